package engine

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	gpufault "github.com/jobwatch-hpc/jobwatch/detectors/gpu"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// as gives an actor's events another node.
func as(node string, act actor) actor {
	return func(second int, add func(event.Event)) {
		act(second, func(e event.Event) { e.Node = node; add(e) })
	}
}

// listedAt is the scheduler's first word of a job that has held a node's GPU 0 from the start.
func listedAt(second int, job, node string) actor {
	spec := &event.JobSpec{State: event.StateRunning, User: "u" + job, Account: "a" + job, Started: start, Nodes: map[string][]string{node: {"0"}}}
	return once(second, event.Event{Type: event.TypeJob, Job: job, Spec: spec})
}

func fallsOff(second int, node string) actor { return as(node, gpuSays(second, event.GPUXid, 79)) }

// causes lists each incident as "kind node [jobs] state".
func (o *outcome) causes() string {
	var lines []string
	for _, i := range o.whole() {
		var jobs []string
		for _, job := range i.Jobs {
			jobs = append(jobs, job.Job)
		}
		lines = append(lines, fmt.Sprint(i.Cause.Kind, " ", i.Cause.Node, " ", jobs, " ", i.State))
	}
	return strings.Join(lines, "; ")
}

// playAcross restarts the engine at a second.
func playAcross(t *testing.T, second int, events []event.Event) (o outcome) {
	t.Helper()
	before, after := cut(events, second)
	e := New(siteSettings())
	o.take(e.Apply(before))
	o.take(restart(t, e, siteSettings()).Apply(after))
	return o
}

// eachNaming runs a test for each way in which a scheduler and a node's sources may name one node.
func eachNaming(t *testing.T, test func(t *testing.T, scheduled, own string)) {
	for _, scheduled := range []string{"n2", "n2.example.org"} {
		for _, own := range []string{"n2", "n2.example.org"} {
			t.Run(scheduled+" as "+own, func(t *testing.T) { test(t, scheduled, own) })
		}
	}
}

func TestAFaultMeetsItsJobUnderTheSchedulersName(t *testing.T) {
	eachNaming(t, func(t *testing.T, scheduled, own string) {
		for _, listed := range []int{0, 101, 200} {
			o := playAcross(t, 150, scene(400, as(own, healthyGPU("0", forever)), fallsOff(100, own), listedAt(listed, "1", scheduled)))
			if got, want := o.causes(), "gpu_fault "+scheduled+" [1] open"; got != want {
				t.Fatalf("with the job listed at %d, got %s, want %s", listed, got, want)
			}
			o.says(t, "u1", "GPU 0 on "+scheduled+" ")
		}
	})
}

func TestAGPUKnownByItsAddressMeetsTheJobThatHasThemAll(t *testing.T) {
	eachNaming(t, func(t *testing.T, scheduled, own string) {
		spec := &event.JobSpec{State: event.StateRunning, User: "u1", Nodes: map[string][]string{scheduled: {"0", "1"}}}
		e := New(siteSettings())
		e.Apply(scene(2, once(0, event.Event{Type: event.TypeJob, Job: "1", Spec: spec})))
		if found := e.Timeline.Holders(nil, own, "0000:3b:00", at(1), at(1)); len(found) != 1 {
			t.Errorf("got %d holders", len(found))
		}
	})
}

func TestANodesSourcesShareItsDetectors(t *testing.T) {
	// The exporter is heard first, and the agent has the full name, as the settings do.
	s := siteSettings()
	s.Detectors.GPUFault.Expect = []gpufault.Expected{{Nodes: "*.example.org", GPUs: 2}}
	o := playWith(s, scene(1200, as("n2", healthyGPU("0", forever)), reports("n2.example.org", 5, forever), listedAt(20, "1", "n2.example.org")))
	if got := o.causes(); !strings.HasPrefix(got, "gpu_fault n2.example.org ") || len(o.whole()) != 1 {
		t.Errorf("a missing GPU gave %q", got)
	}
}

func TestCommandsTakeEitherName(t *testing.T) {
	eachNaming(t, func(t *testing.T, scheduled, own string) {
		for _, typed := range []string{scheduled, own} {
			silence := once(1, event.Event{Type: event.TypeCommand, Node: typed, Command: &event.Command{
				Action: event.ActionSilence, ID: "s", Operator: true, By: "eve", Until: at(9000),
			}})
			o := play(scene(400, silence, listedAt(5, "1", scheduled), fallsOff(100, own), as(typed, repaired(300))))
			if got, want := o.causes(), "gpu_fault "+scheduled+" [1] resolved"; got != want || len(o.deliveries) > 0 {
				t.Errorf("with %s typed, got %s and %q", typed, got, o.mails())
			}
		}
	})
}

func TestANodeThatDiesIsOneIncidentUnderAnyNames(t *testing.T) {
	eachNaming(t, func(t *testing.T, scheduled, own string) {
		o := playAcross(t, 500, scene(900, reports(own, 0, 300), nodeIs(1, scheduled, up), jobOn(1, "1", event.StateRunning, scheduled),
			jobOn(600, "1", event.StateRequeued), nodeIs(600, scheduled, dead)))
		if i := o.only(t, "node_down", "Job 1 was requeued: "+scheduled+" is down"); !i.Findings[0].Onset.Equal(at(290)) {
			t.Errorf("the agent's silence did not date it: %v", i.Findings[0].Onset)
		}
	})
}

func TestAHooksNodeIsTheSchedulers(t *testing.T) {
	eachNaming(t, func(t *testing.T, scheduled, own string) {
		e := New(siteSettings())
		hook := event.Event{Type: event.TypeHolding, Job: "1", Node: own, GPUs: []string{"3"}, Spec: &event.JobSpec{User: "u1"}}
		seen := event.Event{Type: event.TypeHolding, Job: "1", Node: own, GPUs: []string{"2"}}
		e.Apply(scene(9, once(1, hook), jobOn(3, "1", event.StateRunning, scheduled), once(5, seen)))
		run := e.Timeline.Runs[0]
		if got, want := fmt.Sprint(run.Nodes, run.Held, run.Released, run.Twins), fmt.Sprintf("map[%s:[3]] map[%[1]s:[2]] map[] []", scheduled); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestNodesThatDifferOnlyInTheirDomainStayApart(t *testing.T) {
	east, west := listedAt(0, "1", "n1.east"), listedAt(0, "2", "n1.west")
	for want, actors := range map[string][]actor{
		"gpu_fault n1.east [1] open":                             {east, west, fallsOff(100, "n1.east")},
		"gpu_fault n1.west [] open":                              {east, fallsOff(100, "n1.west")},
		"gpu_fault n1 [] open":                                   {east, west, fallsOff(100, "n1")},
		"gpu_fault n1 [] resolved":                               {east, fallsOff(100, "n1"), nodeIs(120, "n1.west", up), as("n1", repaired(200))},
		"gpu_fault n1.east [] open":                              {listedAt(0, "1", "n1"), reports("n1.west", 0, forever), fallsOff(100, "n1.east")},
		"gpu_fault n1.west [2] open":                             {listedAt(0, "1", "n1"), west, fallsOff(100, "n1.west"), as("n1", repaired(200))},
		"gpu_fault 10.0.0.7 [] open":                             {listedAt(0, "1", "10"), fallsOff(100, "10.0.0.7")},
		"gpu_fault n1.east [1] open; gpu_fault n1.west [2] open": {east, west, fallsOff(10, "n1.east"), fallsOff(800, "n1.west")},
	} {
		if o := playAcross(t, 150, scene(900, actors...)); o.causes() != want {
			t.Errorf("got %s, want %s", o.causes(), want)
		}
	}
}

func TestARunLearnsOfItsNodesTwin(t *testing.T) {
	e := New(siteSettings())
	before, after := cut(scene(20, listedAt(0, "1", "n1.east"), reports("n1.west", 10, forever)), 5)
	if jobs := e.Apply(before).Jobs; jobs[0].NodeFor("n1") != "n1.east" || jobs[0].NodeFor("n1.west") != "" {
		t.Errorf("with one n1, got %+v", jobs[0].Run)
	}
	if jobs := e.Apply(after).Jobs; len(jobs) != 1 || jobs[0].NodeFor("n1") != "" || !slices.Equal(jobs[0].Twins, []string{"n1"}) {
		t.Errorf("with two, got %+v", jobs)
	}
}
