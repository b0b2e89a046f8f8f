package engine

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
)

// watchedJob is job 1 on two nodes, with every witness. Each reports until the second that stops gives for it, or for ever.
func watchedJob(stops map[string]int) (actors []actor) {
	repeat := func(name string, period int, e event.Event) {
		to := forever
		for prefix, second := range stops {
			if strings.HasPrefix(name, prefix) || strings.HasSuffix(name, prefix) {
				to = second
			}
		}
		actors = append(actors, every(period, 0, to, func(_ int, add func(event.Event)) { add(e) }))
	}
	spec := &event.JobSpec{State: event.StateRunning, User: "ann", Nodes: map[string][]string{"n0": {"0", "1"}, "n1": {"0", "1"}}}
	actors = append(actors, once(0, event.Event{Type: event.TypeJob, Job: "1", Spec: spec}))
	repeat("scheduler", 2, event.Event{Type: event.TypeHealth, Source: event.SourceScheduler, Status: event.StatusOK})
	repeat("log", 2, event.Event{Type: event.TypeHeartbeat, Source: event.SourceLog, Job: "1", Values: event.Values{{Signal: event.LogBytes}}})
	for rank, node := range []string{"n0", "n1"} {
		repeat("sdk "+node, 5, event.Event{Type: event.TypeHeartbeat, Source: event.SourceSDK, Job: "1", Rank: rank, Node: node, Phase: event.PhaseTrain})
		repeat("processes "+node, 10, event.Event{Type: event.TypeProcesses, Job: "1", Node: node, Processes: &event.Processes{
			Groups: []event.RankGroup{{Ranks: []int{rank}, State: event.ProcessRunning}},
		}})
		repeat("port "+node, 10, event.Event{Type: event.TypeDevice, Node: node, Device: "ib0", Values: event.Values{{Signal: event.NetTransmitBytes}}})
		for _, gpu := range []string{"0", "1"} {
			repeat("gpu"+gpu+" "+node, 60, event.Event{Type: event.TypeDevice, Node: node, Device: gpu, Values: event.Values{{Signal: event.GPUUtilization, Number: 0.9}}})
		}
	}
	return actors
}

// unheard lists an engine's lapses, with the second at which each was last heard.
func unheard(e *Engine) string {
	var all []string
	add := func(of string, lapses []Lapse) {
		for _, l := range lapses {
			heard := fmt.Sprint(l.Heard.Sub(start).Seconds())
			if l.Heard.IsZero() {
				heard = "never"
			} else if l.Finished {
				heard += " finished"
			}
			all = append(all, fmt.Sprintf("%s%s %d/%d %s", of, l.Witness, l.Silent, l.All, heard))
		}
	}
	hearing := e.Overview().Hearing
	add("all ", hearing.Outages)
	for _, lapses := range hearing.Runs {
		add("", lapses)
	}
	return strings.Join(all, ", ")
}

// follow applies events, and fails at any tick before a second at which something is unheard.
func follow(t *testing.T, e *Engine, events []event.Event, heardUntil int) {
	t.Helper()
	for _, ev := range events {
		if e.Apply([]event.Event{ev}); ev.Type == event.TypeTick && ev.Time.Before(at(heardUntil)) && unheard(e) != "" {
			t.Fatalf("after %v: %s", ev.Time.Sub(start), unheard(e))
		}
	}
}

func TestWhatFallsSilentIsUnheardAndStaysSoAfterARestart(t *testing.T) {
	failing := every(2, 301, forever, func(_ int, add func(event.Event)) {
		add(event.Event{Type: event.TypeHealth, Source: event.SourceScheduler, Status: event.StatusFailed, Text: "timed out"})
	})
	goodbye := once(301, event.Event{Type: event.TypeHealth, Source: event.SourceSDK, Job: "1", Status: event.StatusStopped})
	for _, c := range []struct {
		stop string
		more []actor
		want string
	}{
		{"nothing", nil, ""},
		{"scheduler", nil, "all scheduler 0/0 300"},
		{"scheduler", []actor{failing}, "all scheduler 0/0 300"},
		{"log", nil, "log 1/1 300"},
		{"sdk", nil, "sdk 1/1 300"},
		{"sdk", []actor{goodbye}, "sdk 1/1 300 finished"},
		{"sdk n1", nil, "sdk 1/2 300"},
		{"processes", nil, "processes 2/2 300"},
		{"gpu", nil, "all gpu 2/2 300, gpu 2/2 300"},
		{"gpu1 n1", nil, "gpu 1/2 300"},
		{"n1", nil, "sdk 1/2 300, processes 1/2 300, gpu 1/2 300, nodes 1/2 300, network 1/2 300"},
		{"sdk", []actor{jobState(302, "1", event.StateSuspended)}, ""},
		{"sdk", []actor{jobState(302, "1", event.StateCompleted)}, ""},
	} {
		t.Run(c.stop+" "+c.want, func(t *testing.T) {
			e := New(siteSettings())
			before, rest := cut(scene(700, append(watchedJob(map[string]int{c.stop: 301}), c.more...)...), 540)
			follow(t, e, before, 345)
			if got := unheard(e); got != c.want {
				t.Fatalf("unheard: %q, want %q", got, c.want)
			}
			// The service is away for two minutes, and what was sent meanwhile is lost.
			_, rest = cut(rest, 661)
			e = restart(t, e, siteSettings())
			for _, ev := range append([]event.Event{{Type: event.TypeTick, Time: at(660), Arrived: at(660)}}, rest...) {
				if e.Apply([]event.Event{ev}); unheard(e) != c.want {
					t.Fatalf("after the restart, at %v: %q, want %q", ev.Time.Sub(start), unheard(e), c.want)
				}
			}
		})
	}
}

func TestAResumedJobHasItsFullTimeAgain(t *testing.T) {
	e := New(siteSettings())
	before, after := cut(scene(1100, append(watchedJob(map[string]int{"sdk": 301}), jobState(302, "1", event.StateSuspended), jobState(900, "1", event.StateRunning))...), 940)
	follow(t, e, before, 940)
	if e.Apply(after); unheard(e) != "sdk 1/1 300" {
		t.Errorf("unheard: %q", unheard(e))
	}
}

func TestANodeThatWasNeverSampledLeavesAJobPartlyWatched(t *testing.T) {
	e := New(siteSettings())
	follow(t, e, scene(200, watchedJob(map[string]int{"n1": 0})...), 130)
	if unheard(e) != "gpu 1/2 never" {
		t.Errorf("unheard: %q", unheard(e))
	}
}

func TestAnOutageIsOfManyNodesThatAreInService(t *testing.T) {
	drained := func(node string) event.Event {
		return event.Event{Type: event.TypeNode, Node: node, NodeStatus: &event.NodeStatus{State: event.NodeDrained}}
	}
	stopped := func(node string) event.Event {
		return event.Event{Type: event.TypeHealth, Node: node, Source: event.SourceAgent, Status: event.StatusStopped}
	}
	for _, c := range []struct {
		nodes, silent int
		excuse        func(string) event.Event
		want          string
	}{
		{1, 1, nil, ""}, {2, 2, nil, "all nodes 2/2 100"}, {8, 2, nil, ""}, {8, 3, nil, "all nodes 3/8 100"},
		{100, 9, nil, ""}, {100, 10, nil, "all nodes 10/100 100"}, {8, 8, drained, ""}, {8, 8, stopped, ""},
	} {
		var actors []actor
		for n := range c.nodes {
			node, to := fmt.Sprint("n", n), forever
			if n < c.silent {
				if to = 101; c.excuse != nil {
					actors = append(actors, once(102, c.excuse(node)))
				}
			}
			actors = append(actors, every(10, 0, to, func(_ int, add func(event.Event)) {
				add(event.Event{Type: event.TypeDevice, Node: node, Device: "0", Values: event.Values{{Signal: event.GPUUtilization}}})
			}))
		}
		e := New(siteSettings())
		if e.Apply(scene(200, actors...)); unheard(e) != c.want {
			t.Errorf("%d of %d silent: %q, want %q", c.silent, c.nodes, unheard(e), c.want)
		}
	}
}

func TestNothingInAHealthyClusterIsEverUnheard(t *testing.T) {
	for seed := range uint64(3) {
		one := sim.Shape{Nodes: 1, GPUs: 1}
		cluster := sim.New(sim.Config{
			Seed: seed, Start: start, Nodes: 6, GPUs: 4, Sensors: true, Processes: true, Quirks: true, Shapes: []sim.Shape{one, one, one, {Nodes: 2, GPUs: 2}},
			Follow: func(emit func(event.Event)) sim.Log {
				return trainlog.New(trainlog.Settings{}, trainlog.Options{Now: func() time.Time { return time.Time{} }}, emit)
			},
		})
		e := New(siteSettings())
		for cluster.Now().Sub(start) < 2*time.Hour {
			events := append(cluster.Advance(5*time.Second), event.Event{Type: event.TypeTick, Time: cluster.Now()})
			for i := range events {
				events[i].Arrived = cluster.Now()
			}
			e.Apply(events)
			hearing := e.hearing()
			lapses := hearing.Outages
			for _, ofRun := range hearing.Runs {
				lapses = append(lapses, ofRun...)
			}
			if slices.ContainsFunc(lapses, func(l Lapse) bool { return !l.Finished }) {
				t.Fatalf("seed %d, after %v: %+v", seed, cluster.Now().Sub(start), hearing)
			}
		}
	}
}
