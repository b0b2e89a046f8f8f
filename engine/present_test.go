package engine

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// ofKind returns the one incident with a cause.
func (o *outcome) ofKind(t *testing.T, cause event.Kind) (found incident.Incident) {
	t.Helper()
	for _, i := range o.incidents {
		if i.Cause.Kind == cause {
			if found.ID != "" {
				t.Fatalf("there are two of %s", cause)
			}
			found = i
		}
	}
	if found.ID == "" {
		t.Fatalf("there is no %s among %q", cause, o.mails())
	}
	return found
}

func TestAnIncidentHasItsJobsPresentStep(t *testing.T) {
	running, polls := jobState(0, "1", event.StateRunning, "0"), logPolls("1", forever, growsUntil(forever))
	secondStage := every(1, 700, forever, func(second int, add func(event.Event)) {
		add(event.Event{Type: event.TypeStep, Source: event.SourceLog, Job: "1", Step: int64(second - 700), Stage: event.Stage{Number: 1}})
	})
	for name, c := range map[string]struct {
		actors []actor
		cause  event.Kind
		want   int64
	}{
		"it runs on":                  {[]actor{logSteps("1", 1, 0, forever), hotGPU("0", 300)}, "gpu_throttling", 1010},
		"it ends":                     {[]actor{logSteps("1", 1, 0, 904), hotGPU("0", 300), jobState(904, "1", event.StateCompleted)}, "gpu_throttling", 903},
		"a later stage counts from 0": {[]actor{logSteps("1", 1, 0, 700), secondStage, hotGPU("0", 300)}, "gpu_throttling", 310},
		"the node of its fault falls silent": {[]actor{
			logSteps("1", 1, 0, forever), once(300, event.Event{Type: event.TypeDevice, Node: "n01", Device: "0", Values: event.Values{{Signal: event.GPUXid, Number: 79}}}),
		}, "gpu_fault", 1010},
	} {
		t.Run(name, func(t *testing.T) {
			o := play(scene(1015, append(c.actors, running, polls)...))
			if step := o.ofKind(t, c.cause).Jobs[0].LastStep; step == nil || *step != c.want {
				t.Errorf("its last step is %v, want %d", *step, c.want)
			}
		})
	}
}

func TestLengthsGrowWhileOpenAndAreWholeAtTheEnd(t *testing.T) {
	running := jobState(0, "1", event.StateRunning, "0")
	use := func(from, to int, share float64) actor {
		return every(10, from, to, func(_ int, add func(event.Event)) {
			add(event.Event{Type: event.TypeDevice, Source: "gpu", Node: "n01", Device: "0", Values: event.Values{{Signal: event.GPUUtilization, Number: share}}})
		})
	}
	pending := every(30, 0, 5000, func(_ int, add func(event.Event)) {
		add(event.Event{Type: event.TypeJob, Job: "1", Spec: &event.JobSpec{State: event.StatePending, User: "u1", Submitted: start, Reason: "Priority"}})
	})
	for cause, c := range map[event.Kind]struct {
		actors      []actor
		open, ended string
	}{
		"training_stalled": {
			[]actor{running, logSteps("1", 1, 0, 601), logSteps("1", 1, 5000, forever), logPolls("1", forever, growsUntil(forever))},
			"has made no step for 62 min", "made no step for 73 min",
		},
		"gpu_idle": {[]actor{running, use(0, 5000, 0), use(5000, forever, 1)}, "has left GPU 0 on n01 unused for 72 min", "left GPU 0 on n01 unused for 83 min"},
		"telemetry_lost": {
			[]actor{running, logSteps("1", 1, 0, 601), logPolls("1", 601, growsUntil(forever)), logSteps("1", 1, 5000, forever)},
			"cannot be watched: its log follower has been silent for 62 min", "could not be watched: its log follower was silent for 73 min",
		},
		"queue_wait": {[]actor{pending, jobState(5000, "1", event.StateRunning)}, "has waited 72 min to start", "waited 83 min to start"},
	} {
		t.Run(string(cause), func(t *testing.T) {
			s := siteSettings()
			s.Detectors.QueueWait.MaxWait = time.Hour
			before, after := cut(scene(5300, c.actors...), 4325)
			var o outcome
			e := New(s)
			if o.take(e.Apply(before)); o.ofKind(t, cause).Title != "Job 1 "+c.open {
				t.Errorf("while open: %s", o.ofKind(t, cause).Title)
			}
			if o.take(restart(t, e, s).Apply(after)); o.ofKind(t, cause).Title != "Job 1 "+c.ended {
				t.Errorf("at the end: %s", o.ofKind(t, cause).Title)
			}
		})
	}
}

func TestAStallGrowsNoLongerThanItIsWatched(t *testing.T) {
	sdk := every(1, 0, 1200, func(second int, add func(event.Event)) {
		if second <= 600 {
			add(event.Event{Type: event.TypeStep, Source: event.SourceSDK, Job: "1", Step: int64(second)})
		}
		add(event.Event{Type: event.TypeHeartbeat, Source: event.SourceSDK, Job: "1", Phase: event.PhaseTrain})
	})
	scheduler := every(30, 0, forever, func(_ int, add func(event.Event)) { jobState(0, "1", event.StateRunning)(0, add) })
	o := play(scene(4000, sdk, scheduler, logPolls("1", forever, growsUntil(0))))
	if i := o.ofKind(t, "training_stalled"); !strings.Contains(i.Title, "no step for 10 min") || !strings.Contains(i.Findings[0].Summary, "its heartbeats went on") {
		t.Errorf("long after its SDK was last heard: %s. %s", i.Title, i.Findings[0].Summary)
	}
}

func TestLaterMessagesHavePresentFiguresAndTimeAloneSendsFew(t *testing.T) {
	s := siteSettings()
	s.Alerting.Alerts.RemindEvery = 17 * time.Minute
	s.Alerting.Accounts = map[string]route.Contact{"vision": {Slack: route.List{"#vision"}}}
	e, stored, news := New(s), 0, map[string]bool{}
	var o outcome
	for _, ev := range scene(3300, jobState(0, "1", event.StateRunning, "0", "1"), logSteps("1", 1, 0, 601), logSteps("1", 1, 3000, forever), logPolls("1", forever, growsUntil(forever))) {
		out := e.Apply([]event.Event{ev})
		o.take(out)
		for _, i := range out.Incidents {
			line, _ := json.Marshal(i.Ageless()) // It is plain data.
			stored, news[string(line)] = stored+1, true
		}
	}
	// It opens, its people are told, and it ends.
	if len(news) != 3 {
		t.Errorf("a job's SDK would be called %d times", len(news))
	}
	var got []string
	for _, d := range o.to("u1").deliveries {
		got = append(got, fmt.Sprintf("%s: %s, step %d, %.1f", d.Reason, d.Incident.Title, *d.Incident.Jobs[0].LastStep, d.Incident.GPUHoursLost))
	}
	if want := []string{
		"opened: Job 1 has made no step for 5 min, step 600, 0.2", "reminder: Job 1 has made no step for 22 min, step 600, 0.7",
		"reminder: Job 1 has made no step for 39 min, step 600, 1.3", "resolved: Job 1 made no step for 40 min, step 3000, 1.3",
	}; !slices.Equal(got, want) {
		t.Errorf("got\n%s", strings.Join(got, "\n"))
	}
	edits := slices.DeleteFunc(o.to("#vision").deliveries, func(d notify.Delivery) bool { return d.Reason != notify.ReasonEdited })
	if len(edits) < 5 || len(edits) > 8 || stored > 35*6+10 {
		t.Errorf("in 35 minutes it edited the post %d times, and stored the incident %d times", len(edits), stored)
	}
}
