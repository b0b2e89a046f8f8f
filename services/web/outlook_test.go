package web

import (
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/curves"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// advancing has made 100 of 200 steps, one a second.
func advancing(now time.Time) *access.Life {
	life := &access.Life{Attempts: make([]access.Attempt, 1)}
	life.Chosen = &life.Attempts[0]
	a := life.Chosen
	a.Key, a.Job.Job, a.State, a.Started, a.Deadline = "7/0", "7", event.StateRunning, now.Add(-time.Hour), now.Add(time.Hour)
	a.Progress.LastStep, a.Progress.PlannedSteps, a.Progress.ExpectedEnd = new(int64(100)), 200, now.Add(50*time.Minute)
	var s curves.Summary
	for n := range int64(101) {
		s.AddStep(curves.Step{Event: &event.Event{Step: n}, At: now.Unix() - 100 + n, Newest: true})
	}
	a.Curves = s.Pack()
	return life
}

func stalled(state string, closed bool) []incident.Incident {
	f := event.Finding{Job: "7", Effect: event.Stalled, Closed: closed, Stacks: []event.RankGroup{{Ranks: []int{2}, Frames: []string{"<load> (a.py:9)"}}}}
	return []incident.Incident{{State: state, Jobs: []incident.Job{{Job: "7", Run: "7/0", Findings: []int{0}}}, Findings: []event.Finding{f}}}
}

func TestAnEndIsExpectedOnlyOfAJobThatAdvances(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		change func(*access.Life)
		later  time.Duration
		want   string
	}{
		"in time":         {func(*access.Life) {}, 0, "before the limit"},
		"published late":  {func(*access.Life) {}, publishLag, "before the limit"},
		"after a stall":   {func(l *access.Life) { l.Incidents = stalled(incident.StateResolved, true) }, 0, "before the limit"},
		"too slow":        {func(l *access.Life) { l.Chosen.Deadline = now }, 0, "past the limit"},
		"stalled":         {func(l *access.Life) { l.Incidents = stalled(incident.StateOpen, false) }, 0, "not advancing"},
		"suspended":       {func(l *access.Life) { l.Chosen.State = event.StateSuspended }, 0, "not advancing"},
		"silent":          {func(*access.Life) {}, 9 * time.Minute, "no step has been seen lately"},
		"with no plan":    {func(l *access.Life) { l.Chosen.Progress.PlannedSteps = 0 }, 0, "how many steps"},
		"with no pace":    {func(l *access.Life) { l.Chosen.Progress.ExpectedEnd = time.Time{} }, 0, "no steady pace"},
		"ended":           {func(l *access.Life) { l.Chosen.State = event.StateCancelled }, 0, ""},
		"without a limit": {func(l *access.Life) { l.Chosen.Deadline = time.Time{} }, 0, "known"},
	} {
		life := advancing(now)
		c.change(life)
		story, err := tellLife(life, now)
		o := outlookOf(story.This, life.Incidents, nil, now.Add(c.later))
		got := o.Unknown
		if o.Margin != nil {
			got = o.Margin.Text
		} else if !o.End.IsZero() {
			got = "known"
		}
		if err != nil || !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}

func TestNoEndIsExpectedWhileStepsAreNotHeard(t *testing.T) {
	now, life := time.Now(), advancing(time.Now())
	life.Chosen.Progress.SDK = true
	story, _ := tellLife(life, now)
	for _, c := range []struct {
		engine.Lapse
		known bool
	}{
		{engine.Lapse{Witness: engine.WitnessSDK, Silent: 2, All: 2}, false},
		{engine.Lapse{Witness: access.WitnessEngine}, false},
		{engine.Lapse{Witness: engine.WitnessSDK, Silent: 1, All: 2}, true},
		{engine.Lapse{Witness: engine.WitnessLog}, true},
		{engine.Lapse{Witness: engine.WitnessScheduler}, true},
	} {
		if o := outlookOf(story.This, nil, []engine.Lapse{c.Lapse}, now); o.End.IsZero() == c.known {
			t.Errorf("%+v: %+v", c, o)
		}
	}
}

func TestAPastStallsStacksAndAHeldActionAreShownAsText(t *testing.T) {
	life := advancing(time.Now())
	life.Incidents = stalled(incident.StateResolved, true)
	life.Chosen.Actions = []event.ActRecord{{Act: event.ActRequeue, Job: "7", Run: "7/0", Status: event.ActHeld, Why: "a silence covers it"}}
	story, err := tellLife(life, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	page, err := parseTemplates().render("job", jobPage{Job: &life.Chosen.Job, Life: story})
	if err != nil {
		t.Fatal(err)
	}
	mt.Contains(t, string(page), "Rank 2", "&lt;load&gt; (a.py:9)", "was not requeued: a silence covers it")
}

func TestAHangsPageSaysWhatWasSeenApartFromWhatToDo(t *testing.T) {
	life := advancing(time.Now())
	life.Incidents = stalled(incident.StateOpen, false)
	life.Incidents[0].Findings[0].Summary = "Rank 2 stopped first."
	life.Chosen.Told = life.Chosen.Explain(life.Incidents, nil)
	story, _ := tellLife(life, time.Now())
	page, err := parseTemplates().render("job", jobPage{Job: &life.Chosen.Job, Life: story})
	if err != nil {
		t.Fatal(err)
	}
	mt.Contains(t, string(page), "Job 7 hung. Rank 2 stopped first.", "What to do</dt><dd>Find in its stacks")
}

// BenchmarkLongestLife tells and renders a job of as many attempts as are kept, each with full curves.
func BenchmarkLongestLife(b *testing.B) {
	now, life, templates := time.Now(), &access.Life{Attempts: make([]access.Attempt, 32)}, parseTemplates()
	for n := range life.Attempts {
		var s curves.Summary
		for step := range int64(curves.MaxPoints * 64) {
			at, v := int64(n)<<13+step+1<<30, 2+float64(step%7)
			values := event.Values{{Signal: event.Loss, Number: v}, {Signal: event.GradNorm, Number: v}}
			s.AddStep(curves.Step{Event: &event.Event{Step: step, Values: values}, At: at, Seconds: v, Timing: curves.ByJob, Newest: true})
			s.AddGPU(at, v/10)
		}
		life.Chosen = &life.Attempts[n]
		life.Chosen.Curves = s.Pack()
	}
	for b.Loop() {
		story, err := tellLife(life, now)
		if err == nil {
			_, err = templates.render("job", jobPage{Job: &life.Chosen.Job, Life: story})
		}
		if err != nil || len(story.Curves.Plots) != 5 {
			b.Fatal(len(story.Curves.Plots), err)
		}
	}
}
