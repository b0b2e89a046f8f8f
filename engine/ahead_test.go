package engine

import (
	"slices"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// faults has a GPU grow hot under one job, and another job hang.
func faults(more ...actor) []event.Event {
	return scene(900, append(more, jobState(1, "1", event.StateRunning, "0"), hotGPU("0", 600),
		jobState(1, "2", event.StateRunning), sdkSteps("2", 1, 600), sdkBeats("2", forever), jobState(880, "2", event.StateCancelled))...)
}

func TestOneEventFromTheFutureHarmsNothing(t *testing.T) {
	clean := play(faults())
	if found := clean.kindsFound(); len(found) != 2 {
		t.Fatalf("found %v", found)
	}
	strays := map[string]event.Event{
		"step":      {Type: event.TypeStep, Source: event.SourceSDK, Job: "2", Step: 5},
		"log":       {Type: event.TypeStep, Source: event.SourceLog, Job: "2", Step: 5},
		"heartbeat": {Type: event.TypeHeartbeat, Source: event.SourceSDK, Job: "2"},
		"job":       {Type: event.TypeJob, Job: "2", Spec: &event.JobSpec{State: event.StateRunning}},
		"health":    {Type: event.TypeHealth, Source: "gpu", Node: "n01", Status: event.StatusOK},
		"processes": {Type: event.TypeProcesses, Job: "2", Node: "n02", Processes: &event.Processes{}},
		"device":    {Type: event.TypeDevice, Source: "gpu", Node: "n01", Device: "0", Values: event.Values{{Signal: event.GPUSMClock, Number: 1980}}},
	}
	for name, stray := range strays {
		for _, ahead := range []time.Duration{5 * time.Minute, time.Hour, 24 * time.Hour, 365 * 24 * time.Hour} {
			for _, second := range []int{0, 300} {
				stray.Time = at(second).Add(ahead)
				e := New(siteSettings())
				var o outcome
				o.take(e.Apply(faults(once(second, stray))))
				if !slices.Equal(o.kindsFound(), clean.kindsFound()) || !slices.Equal(o.mails(), clean.mails()) || e.Stats().Ahead != 1 || e.Stats().Late != 0 {
					t.Errorf("%s, %v ahead at %d: %v, %v, %+v", name, ahead, second, o.kindsFound(), o.mails(), e.Stats())
				}
			}
		}
	}
}

func TestAnErrorFromTheFutureIsStillACrash(t *testing.T) {
	o := play(scene(200, jobState(0, "1", event.StateRunning, "0"), sdkSteps("1", 0, 100),
		once(100, event.Event{Type: event.TypeError, Source: event.SourceSDK, Job: "1", Class: event.ClassCUDAOOM, Time: at(3700)})))
	if found := o.kindsFound(); !slices.Equal(found, []string{"training_crashed 10:01"}) {
		t.Errorf("found %v", found)
	}
}

func TestAClockThatIsSteadilyAheadIsBelieved(t *testing.T) {
	events := faults()
	for i := range events {
		if events[i].Type == event.TypeDevice || events[i].Type == event.TypeStep || events[i].Type == event.TypeHeartbeat {
			events[i].Time = events[i].Time.Add(time.Hour)
		}
	}
	before, after := cut(events, 450)
	e := New(siteSettings())
	e.Apply(before)
	doubted := e.Stats().Ahead
	e = restart(t, e, siteSettings())
	var o outcome
	o.take(e.Apply(slices.DeleteFunc(after, func(e event.Event) bool { return e.Type == event.TypeJob })))
	clean := play(faults())
	// Only the first sample of the GPU, and of each rank, has none before it to agree with.
	if len(o.kindsFound()) != len(clean.kindsFound()) || doubted != 3 || e.Stats().Ahead > 0 {
		t.Errorf("found %v, and doubted %d and %d events", o.kindsFound(), doubted, e.Stats().Ahead)
	}
}
