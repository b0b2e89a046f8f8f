package engine

import (
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// reading has a GPU give a signal: one number until a second, and another from then on.
func reading(gpu actor, signal event.Signal, before float64, from int, after float64) actor {
	return func(second int, add func(event.Event)) {
		gpu(second, func(e event.Event) {
			if e.Values.Set(signal, before); second >= from {
				e.Values.Set(signal, after)
			}
			add(e)
		})
	}
}

func TestALowPowerCapIsTheCauseOfASlowdown(t *testing.T) {
	capped := reading(gpu("1", forever, 1200, event.ThrottlePowerCap, 980, 48), event.GPUPower, 600, 1200, 300)
	slowSteps := every(4, 1200, forever, func(second int, add func(event.Event)) {
		add(event.Event{Type: event.TypeStep, Source: event.SourceLog, Job: "1", Step: int64(300 + second/4), Values: event.Values{{Signal: event.Loss, Number: 2}}})
	})
	o := play(scene(1600, jobState(0, "1", event.StateRunning, "0", "1"), healthyGPU("0", forever), capped, logSteps("1", 2, 0, 1200), slowSteps))
	if len(o.incidents) != 1 {
		t.Fatalf("got %+v", o.incidents)
	}
	for _, incident := range o.incidents {
		if incident.Cause.Kind != "gpu_throttling" || incident.Cause.Device != "1" || len(incident.Findings) != 2 {
			t.Errorf("got %+v", incident)
		}
	}
}

func TestHotMemoryAndItsThrottlingAreOneIncident(t *testing.T) {
	o := play(scene(900, jobState(0, "1", event.StateRunning, "0"), reading(hotGPU("0", 400), event.GPUMemoryTemperature, 70, 300, 96)))
	if len(o.incidents) != 1 {
		t.Errorf("got %+v", o.incidents)
	}
}

func TestWearIsNotBlamedForACrash(t *testing.T) {
	bug := once(480, event.Event{Type: event.TypeError, Source: event.SourceLog, Job: "1", Class: event.ClassException, Text: "KeyError: 'label'"})
	o := play(scene(700, jobState(0, "1", event.StateRunning, "0"), reading(healthyGPU("0", forever), event.GPUPCIeWidth, 16, 300, 4), bug, jobState(490, "1", event.StateFailed)))
	if len(o.incidents) != 2 {
		t.Errorf("got %+v", o.incidents)
	}
}

func TestABusyGPUThatNoJobHolds(t *testing.T) {
	node := func(state event.NodeState) actor {
		return once(0, event.Event{Type: event.TypeNode, Source: event.SourceScheduler, Node: "n01", NodeStatus: &event.NodeStatus{State: state}})
	}
	polls := func(to int, status event.Status) actor {
		return every(10, 0, to, func(_ int, add func(event.Event)) {
			add(event.Event{Type: event.TypeHealth, Source: event.SourceScheduler, Status: status})
		})
	}
	up, polled, busy := node(event.NodeUp), polls(forever, event.StatusOK), healthyGPU("0", forever)
	restsFrom := func(second int) actor { return reading(busy, event.GPUUtilization, 1, second, 0) }
	noGPUNamed := once(100, event.Event{Type: event.TypeJob, Job: "2", Spec: &event.JobSpec{State: event.StateRunning, Nodes: map[string][]string{"n01": nil}}})
	for name, c := range map[string]struct {
		actors []actor
		// want is the state of the one incident, if there is one.
		want string
	}{
		"a process outlives its job":   {[]actor{up, polled, busy}, "open"},
		"nothing polls the scheduler":  {[]actor{up, busy}, "open"},
		"beside another job":           {[]actor{up, polled, busy, healthyGPU("1", forever), jobState(100, "2", event.StateRunning, "1")}, "open"},
		"it is ended":                  {[]actor{up, polled, restsFrom(1200)}, "resolved"},
		"the next job comes":           {[]actor{up, polled, busy, jobState(1200, "2", event.StateRunning, "0")}, "resolved"},
		"an epilog":                    {[]actor{up, polled, restsFrom(600)}, ""},
		"a burn-in on a drained node":  {[]actor{node(event.NodeDrained), polled, busy}, ""},
		"a node with no scheduler":     {[]actor{polled, busy}, ""},
		"the scheduler fails":          {[]actor{up, polls(forever, event.StatusFailed), busy}, ""},
		"its polls stop":               {[]actor{up, polls(100, event.StatusOK), busy}, ""},
		"late word":                    {[]actor{up, polled, busy, jobState(700, "2", event.StateRunning, "0")}, ""},
		"GPUs are numbered otherwise":  {[]actor{up, polled, busy, jobState(100, "2", event.StateRunning, "3")}, ""},
		"a job that has named no GPUs": {[]actor{up, polled, busy, noGPUNamed}, ""},
	} {
		got := ""
		for _, incident := range play(scene(1600, append(c.actors, jobState(0, "1", event.StateRunning, "0"), jobState(60, "1", event.StateCompleted))...)).incidents {
			if incident.Cause.Kind != "gpu_fault" {
				continue
			}
			if got += incident.State; incident.Title != "GPU 0 on n01 is busy, and no job holds it" || len(incident.Jobs) > 0 {
				t.Errorf("%s: %+v", name, incident)
			}
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
