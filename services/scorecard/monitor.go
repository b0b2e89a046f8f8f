package main

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
)

// monitor evaluates the fixed-threshold rules. It is given every event that jobwatch gets, and
// the join of GPUs to jobs, which a site would have to script.
type monitor struct {
	devices map[[2]string]*series
	ranks   map[string][]*series
	// deadlines are the alerts that fire unless something is heard first.
	deadlines map[subject]*time.Time
	now       time.Time
	alarms    []alarm
}

type subject struct {
	kind      event.Kind
	node, job string
}

func newMonitor() *monitor {
	return &monitor{devices: map[[2]string]*series{}, ranks: map[string][]*series{}, deadlines: map[subject]*time.Time{}}
}

func (m *monitor) evaluate(events []event.Event, now time.Time) {
	// After the monitor's own outage, deadlines move back by its length.
	if gap := now.Sub(m.now); gap > tickEvery {
		for _, deadline := range m.deadlines {
			*deadline = deadline.Add(gap)
		}
	}
	m.now = now
	for i := range events {
		switch e := &events[i]; {
		case e.Type == event.TypeJob:
			m.takeJob(e)
		case e.Type == event.TypeStep:
			m.takeStep(e)
		case e.Type == event.TypeDevice && e.Text == "":
			m.takeDevice(e)
		case e.Type == event.TypeHealth && e.Status == event.StatusStopped:
			delete(m.deadlines, subject{kind: telemetryLost, node: e.Node})
		case e.Phase == event.PhaseEval || e.Phase == event.PhaseCheckpoint:
			m.expect(subject{kind: stalled, job: e.Job}, 30*time.Minute)
		}
	}
	if now.Second()%15 != 0 {
		return
	}
	var due []subject
	maps.DeleteFunc(m.deadlines, func(s subject, deadline *time.Time) bool {
		if deadline.Before(now) {
			due = append(due, s)
		}
		return deadline.Before(now)
	})
	slices.SortFunc(due, func(a, b subject) int { return cmp.Compare(a.node+a.job, b.node+b.job) })
	for _, s := range due {
		m.fire(event.Finding{Kind: s.kind, Node: s.node, Job: s.job})
	}
}

func (m *monitor) expect(s subject, within time.Duration) {
	deadline := m.deadlines[s]
	if deadline == nil {
		deadline = new(time.Time)
		m.deadlines[s] = deadline
	}
	*deadline = m.now.Add(within)
}

func (m *monitor) takeJob(e *event.Event) {
	delete(m.deadlines, subject{kind: sim.WaitKind, job: e.Job})
	delete(m.deadlines, subject{kind: stalled, job: e.Job})
	delete(m.ranks, e.Job)
	for node, gpus := range e.Spec.Nodes {
		for _, gpu := range gpus {
			s := m.device(node, gpu, event.FamilyGPU)
			s.job = ""
			if e.Spec.State == event.StateRunning {
				s.job = e.Job
			}
		}
	}
	switch e.Spec.State {
	case event.StateFailed, event.StateTimeout, event.StateNodeFail:
		m.fire(event.Finding{Kind: crashed, Job: e.Job})
	case event.StatePending:
		if !slices.Contains([]string{"JobHeldUser", "Dependency", "BeginTime"}, e.Spec.Reason) {
			m.expect(subject{kind: sim.WaitKind, job: e.Job}, pendingFor)
		}
		if slices.Contains([]string{"DependencyNeverSatisfied", "PartitionTimeLimit", "BadConstraints"}, e.Spec.Reason) {
			m.fire(event.Finding{Kind: sim.WaitKind, Job: e.Job})
		}
	}
}

func newSeries(family event.Family) *series {
	rules := rulesByFamily[family]
	return &series{rules: rules, since: make([]time.Time, len(rules)), last: make([]time.Time, len(rules))}
}

func (m *monitor) device(node, name string, family event.Family) *series {
	s := m.devices[[2]string{node, name}]
	if s == nil {
		s = newSeries(family)
		m.devices[[2]string{node, name}] = s
	}
	return s
}

func (m *monitor) takeDevice(e *event.Event) {
	if e.Device == "0" || e.Node == "" {
		m.expect(subject{kind: telemetryLost, node: e.Node}, noSampleFor)
	}
	m.test(m.device(e.Node, e.Device, e.Family()), e)
}

func (m *monitor) takeStep(e *event.Event) {
	stall := subject{kind: stalled, job: e.Job}
	m.expect(stall, noStepFor)
	if e.Step == e.PlannedSteps {
		delete(m.deadlines, stall)
	}
	for len(m.ranks[e.Job]) <= e.Rank {
		m.ranks[e.Job] = append(m.ranks[e.Job], newSeries(event.FamilyModel))
	}
	s := m.ranks[e.Job][e.Rank]
	m.test(s, e)
	s.learn()
}

func (m *monitor) test(s *series, e *event.Event) {
	s.before, s.now = s.now, append(s.before[:0], e.Values...)
	s.seconds, s.at = e.Time.Sub(s.at).Seconds(), e.Time
	for i, r := range s.rules {
		if !r.test(s) {
			s.since[i] = time.Time{}
			continue
		}
		if s.since[i].IsZero() {
			s.since[i] = e.Time
		}
		if e.Time.Sub(s.since[i]) < r.hold {
			continue
		}
		if e.Time.Sub(s.last[i]) > groupFor {
			f := event.Finding{Kind: r.kind, Node: e.Node, Device: e.Device, Job: e.Job, Rank: new(e.Rank)}
			if r.kind == idle {
				f.Job = s.job
			}
			m.fire(f)
		}
		s.last[i] = e.Time
	}
}

// fire adds an alert to the open group of its kind, or begins one.
func (m *monitor) fire(f event.Finding) {
	f.Detected = m.now
	for i := len(m.alarms) - 1; i >= 0 && m.now.Sub(m.alarms[i][0].Detected) < groupFor; i-- {
		if m.alarms[i][0].Kind == f.Kind {
			m.alarms[i] = append(m.alarms[i], f)
			return
		}
	}
	m.alarms = append(m.alarms, alarm{f})
}
