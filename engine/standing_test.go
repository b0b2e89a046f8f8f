package engine

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func gpuSays(second int, signal event.Signal, value float64) actor {
	return once(second, event.Event{Type: event.TypeDevice, Source: "kernel-log", Node: "n01", Device: "0", Values: event.Values{{Signal: signal, Number: value}}})
}

func repaired(second int) actor {
	return once(second, event.Event{Type: event.TypeCommand, Node: "n01", Command: &event.Command{Action: event.ActionRepaired, By: "eve", Operator: true, Note: "reseated"}})
}

// idle lets days go by, with a tick every ten minutes.
func (o *outcome) idle(e *Engine, days int) {
	for end := e.Clock.Now.AddDate(0, 0, days); e.Clock.Now.Before(end); {
		o.take(e.Apply([]event.Event{{Type: event.TypeTick, Time: e.Clock.Now.Add(10 * time.Minute)}}))
	}
}

func (o *outcome) whole() []incident.Incident {
	all := slices.DeleteFunc(slices.Collect(maps.Values(o.incidents)), func(i incident.Incident) bool { return i.MergedInto != "" })
	slices.SortFunc(all, func(a, b incident.Incident) int { return a.Opened.Compare(b.Opened) })
	return all
}

func TestAStandingFaultOutlastsItsJobsAndASilentNode(t *testing.T) {
	s := siteSettings()
	s.Alerting.Operators.Escalation = &route.Contact{Email: route.List{"pager@example.org"}}
	s.Detectors.TelemetryLost.Disabled = true
	var o outcome
	e := New(s)
	o.take(e.Apply(scene(2000, healthyGPU("0", 700), gpuSays(100, event.GPUXid, 95), gpuSays(600, event.GPUXid, 31),
		jobState(0, "1", event.StateRunning, "0"), jobState(200, "1", event.StateCancelled),
		jobState(0, "2", event.StateRunning, "1"), jobState(300, "2", event.StateCompleted),
		jobState(1000, "3", event.StateRunning, "0"), jobState(1100, "3", event.StateCancelled))))
	e = restart(t, e, s)
	o.idle(e, 10)
	if renewed := e.Apply([]event.Event{{Type: event.TypeTick, Time: e.Clock.Now.Add(time.Hour)}}).Incidents; len(renewed) != 1 {
		t.Errorf("%d incidents were stored again", len(renewed))
	}
	all := o.whole()
	if len(all) != 1 || all[0].State != incident.StateOpen || len(all[0].Findings) != 2 || len(all[0].Jobs) != 2 || all[0].GPUHoursLost != 0 {
		t.Fatalf("got %+v", all)
	}
	if mails := o.to("oncall").mails(); len(mails) < 60 || mails[59] != "oncall reminder gpu_fault" || o.to("pager").mails()[0] != "pager escalated gpu_fault" {
		t.Errorf("the operators got %q", o.mails())
	}

	repaired(0)(0, func(ev event.Event) { o.take(e.Apply([]event.Event{ev})) })
	o.deliveries = slices.DeleteFunc(o.deliveries, func(d notify.Delivery) bool { return d.Viewer.Operator })
	o.idle(e, 1)
	o.to("oncall").expect(t, "oncall resolved gpu_fault recovered")
	o.to("u1").expect(t, "u1 opened gpu_fault", "u1 resolved gpu_fault job_ended")
	o.to("u2").expect(t)
	o.to("u3").expect(t, "u3 opened gpu_fault", "u3 resolved gpu_fault job_ended")
	if got := o.whole()[0].Repair(); got != (event.Repair{Evidence: event.EvidenceOperator, By: "eve", Note: "reseated"}) {
		t.Errorf("it ended on %+v", got)
	}
}

func TestAnOwnerIsToldOfEachResubmissionOntoABrokenGPUWithinLimits(t *testing.T) {
	actors := []actor{healthyGPU("0", forever), gpuSays(10, event.GPUXid, 95)}
	for n := range 20 {
		// Each is so short that the scheduler first speaks of it when it has ended.
		spec := &event.JobSpec{State: event.StateFailed, User: "ann", Nodes: map[string][]string{"n01": {"0"}}, Started: at(90 + 100*n), Ended: at(95 + 100*n)}
		actors = append(actors, once(100+100*n, event.Event{Type: event.TypeJob, Job: strings.Repeat("1", n+1), Spec: spec}))
	}
	o := play(scene(4500, actors...))
	told := o.to("ann").deliveries
	if len(told) != 6 || told[1].Created.After(at(230)) || len(told[5].Incident.Jobs) != 20 {
		t.Errorf("got %q", o.to("ann").mails())
	}
}

func TestAPendingRemapRemindsTheOperatorsDailyAndTellsNoOwner(t *testing.T) {
	s := siteSettings()
	s.Detectors.TelemetryLost.Disabled = true
	var o outcome
	e := New(s)
	o.take(e.Apply(scene(300, gpuSays(100, event.GPURemapPending, 1), jobState(0, "1", event.StateRunning, "0"), jobState(200, "1", event.StateCompleted))))
	o.idle(e, 2)
	o.expect(t, "oncall opened gpu_fault", "oncall reminder gpu_fault", "oncall reminder gpu_fault")
}

func TestAFaultThatIsStillReportedAfterARepairIsANewIncident(t *testing.T) {
	asks := every(10, 0, forever, func(second int, add func(event.Event)) { gpuSays(second, event.GPURecoveryAction, 1)(second, add) })
	o := play(scene(300, asks, repaired(105)))
	o.expect(t, "oncall opened gpu_fault", "oncall resolved gpu_fault recovered", "oncall opened gpu_fault")
}

func TestARebuiltEngineKeepsBothWhatStandsAndWhatWasRepaired(t *testing.T) {
	reset := gpuSays(200, event.GPUDriverLoaded, 1)
	facts := []actor{gpuSays(100, event.GPUXid, 119), repaired(300), gpuSays(600, event.GPUXid, 94), gpuSays(605, event.GPUXid, 95)}
	first := play(scene(900, append(facts, reset)...))
	stored := first.whole()
	for name, left := range map[string][]actor{"no events": nil, "all but the evidence": facts} {
		var o outcome
		e := New(siteSettings())
		e.Recall(stored)
		o.take(e.Apply(scene(900, left...)))
		if all := o.whole(); len(stored) != 2 || len(all) != 1 || all[0].ID != stored[1].ID || all[0].Needs() != event.NeedsReset || all[0].Title != stored[1].Title {
			t.Errorf("with %s: got %+v from %+v", name, all, stored)
		}
	}
}
