package engine

import (
	"bytes"
	"runtime"
	"slices"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/curves"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// published keeps each run as a store does.
type published map[string]Job

func (p published) take(out Output) {
	for _, job := range out.Jobs {
		earlier := p[job.Key]
		job.KeepCurves(&earlier)
		p[job.Key] = job
	}
}

func (p published) curves(t *testing.T, key string) curves.Summary {
	t.Helper()
	s, err := p[key].Curves.Unpack()
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestCurvesAreTheSameHoweverEventsAreCutAndOutlastLateOnes(t *testing.T) {
	flush := event.Event{Type: event.TypeStep, Source: event.SourceLog, Job: "1", Step: 500}
	late := event.Event{Type: event.TypeStep, Source: event.SourceLog, Job: "1", Step: 3, Time: at(6)}
	events := scene(2600,
		jobState(0, "1", event.StateRunning, "0"), logSteps("1", 2, 0, 900), healthyGPU("0", forever), jobState(900, "1", event.StateCompleted),
		once(903, flush), once(2500, late), jobState(0, "2", event.StateRunning, "1"), healthyGPU("1", 2000), jobState(0, "3", event.StateRunning, "2"))
	var first published
	for _, size := range []int{len(events), 1, 7, 1000} {
		e, got := New(siteSettings()), published{}
		for batch := range slices.Chunk(slices.Clone(events), size) {
			if got.take(e.Apply(batch)); size == 1000 {
				e = restart(t, e, siteSettings())
			}
		}
		if first == nil {
			first = got
		} else if !bytes.Equal(got["1/0"].Curves, first["1/0"].Curves) {
			t.Errorf("in batches of %d: %+v", size, got.curves(t, "1/0"))
		}
		// A job with no steps is published as its curve grows, and one with nothing to show has none.
		if gpus := got.curves(t, "2/0").GPUs.Points; len(gpus) == 0 || gpus[len(gpus)-1].To < at(1950).Unix() || got["3/0"].Curves != nil {
			t.Errorf("in batches of %d: %+v and %v", size, gpus, got["3/0"].Curves)
		}
	}
	s := first.curves(t, "1/0")
	if len(s.Stages) != 1 || s.Stages[0].From != at(0).Unix() || s.Stages[0].To != at(900).Unix() || s.Stages[0].LastStep != 500 {
		t.Errorf("stages %+v", s.Stages)
	}
	if p := s.Steps.Points[5]; p.Values[curves.Loss].Mean() != 2 || p.Values[curves.StepSeconds].Mean() != 2 {
		t.Errorf("%+v", p)
	}
	if last := s.GPUs.Points[len(s.GPUs.Points)-1]; last.To != at(900).Unix() {
		t.Errorf("the GPU was the job's until second 900: %+v", last)
	}
}

func TestStepsThatAreReadInBurstsHaveTheirMeanTimeAndNoSpike(t *testing.T) {
	bursts := every(10, 0, 300, func(second int, add func(event.Event)) {
		for n := range 20 {
			add(event.Event{Type: event.TypeStep, Source: event.SourceLog, Job: "1", Step: int64(2*second + n)})
		}
	})
	got := published{}
	got.take(New(siteSettings()).Apply(scene(300, jobState(0, "1", event.StateRunning), bursts)))
	points := got.curves(t, "1/0").Steps.Points
	for i, p := range points {
		if v := p.Values[curves.StepSeconds]; i == 0 && v.Count > 0 || i > 0 && (v.Mean() != 0.5 || v.Peak > 0.5) {
			t.Errorf("point %d has %+v", i, v)
		}
	}
	if len(points) != 30 {
		t.Errorf("%d points", len(points))
	}
}

func TestCurvesDoNotDependOnShards(t *testing.T) {
	var actors []actor
	for _, job := range []string{"1", "2", "3"} {
		actors = append(actors, jobState(0, job, event.StateRunning, job), healthyGPU(job, forever), logSteps(job, 1, 0, forever))
	}
	// With no ticks, the events are judged together.
	events := slices.DeleteFunc(scene(4000, actors...), func(e event.Event) bool { return e.Type == event.TypeTick })
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	one := New(siteSettings()).Apply(slices.Clone(events)).Jobs
	runtime.GOMAXPROCS(4)
	same := func(a, b Job) bool { return a.Curves != nil && bytes.Equal(a.Curves, b.Curves) }
	if four := New(siteSettings()).Apply(events).Jobs; len(four) != 3 || !slices.EqualFunc(one, four, same) {
		t.Error("they differ")
	}
}

func TestARebuiltEngineGoesOnWithTheStoredCurves(t *testing.T) {
	events := scene(600, jobState(0, "1", event.StateRunning, "0"), logSteps("1", 2, 0, 590), jobState(590, "1", event.StateCompleted))
	before, _ := cut(events, 400)
	_, buffered := cut(events, 300)
	got := published{}
	got.take(New(siteSettings()).Apply(slices.Clone(before)))
	stored, e := got["1/0"], New(siteSettings())
	e.Apply(stored.Opening())
	e.RecallCurves(&stored)
	got.take(e.Apply(buffered))
	if s := got.curves(t, "1/0"); len(s.Stages) != 1 || s.Steps.Points[0].From != at(0).Unix() || s.Stages[0].LastStep != 294 {
		t.Errorf("stages %+v, from %+v", s.Stages, s.Steps.Points[0])
	}
}

// A scheduler may start the next attempt between two polls, and the log's new lines are then read as the old attempt's.
func TestARequeuedRunKeepsNothingOfTheAttemptAfterIt(t *testing.T) {
	for _, c := range []struct {
		state  event.State
		work   event.Work
		stages int
	}{{event.StateRequeued, "", 1}, {event.StateCompleted, "", 2}, {event.StateRequeued, event.WorkPrepare, 2}} {
		steps := every(1, 1, 110, func(second int, add func(event.Event)) {
			step := event.Event{Type: event.TypeStep, Source: event.SourceLog, Job: "1", Step: int64(second), PlannedSteps: 900}
			if second > 100 {
				step.Step, step.Stage = step.Step-100, event.Stage{Number: 1, Work: c.work}
			}
			add(step)
		})
		end := once(111, event.Event{Type: event.TypeJob, Job: "1", Spec: &event.JobSpec{State: c.state, Ended: at(100)}})
		e, got := New(siteSettings()), published{}
		for batch := range slices.Chunk(scene(2000, jobState(0, "1", event.StateRunning, "0"), steps, end, healthyGPU("0", forever)), 7) {
			got.take(e.Apply(batch))
		}
		s, last := got.curves(t, "1/0"), *got["1/0"].Progress.LastStep
		if len(s.Stages) != c.stages || (last == 100) != (c.stages == 1) || s.Steps.Points[len(s.Steps.Points)-1].LastStep != last {
			t.Errorf("%+v: step %d, in %+v", c, last, s.Stages)
		}
	}
}

func TestAWarmUpIsNotForecastToPassTheLimit(t *testing.T) {
	// Each makes 12 steps of 20 s, and then one a second, with an hour to run. 3,000 steps fit, and 9,000 do not.
	for _, planned := range []int64{3000, 9000} {
		begin := once(0, event.Event{Type: event.TypeJob, Job: "1", Spec: &event.JobSpec{State: event.StateRunning, User: "ann", Started: at(0), Deadline: at(3600)}})
		steps := every(1, 1, 1500, func(second int, add func(event.Event)) {
			if second > 240 || second%20 == 0 {
				add(event.Event{Type: event.TypeStep, Source: event.SourceLog, Job: "1", Step: int64(max(second/20, second-228)), PlannedSteps: planned})
			}
		})
		e, late := New(siteSettings()), 0
		for batch := range slices.Chunk(scene(1500, begin, steps), 5) {
			if e.Apply(batch); e.progress("1/0").ExpectedEnd.After(at(3600)) {
				late++
			}
		}
		if end := e.progress("1/0").ExpectedEnd; end.IsZero() || (late > 0) != (planned == 9000) {
			t.Errorf("%d steps were %d times forecast to be late, and at last to end at %v", planned, late, end)
		}
	}
}
