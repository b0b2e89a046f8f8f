package main

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
)

// rule is an alerting rule of the kind that sites write: a condition that must hold for some time.
type rule struct {
	kind event.Kind
	hold time.Duration
	test func(*series) bool
}

// The kinds of the alerts that the monitor raises by itself, or ties to the job that holds the device.
const stalled, crashed, idle, telemetryLost event.Kind = "training_stalled", "training_crashed", "gpu_idle", "telemetry_lost"

// The rules are those of a careful site. They pass over the power cap, impossible values, counter
// resets, quiet links, ports that were never up, read-only mounts, suspensions, held jobs, time limits
// and the exit codes of interactive jobs.
var rulesByFamily = map[event.Family][]rule{
	event.FamilyGPU: {
		{"gpu_throttling", time.Minute, func(s *series) bool {
			if bits := s.get(event.GPUThrottleReasons); bits >= 0 {
				return int(bits)&0xe8 != 0
			}
			return s.get(event.GPUTemperature) >= 83
		}},
		{"gpu_fault", 0, func(s *series) bool {
			return s.get(event.GPUMissing) == 1 || s.get(event.GPURemapFailed) == 1 || s.get(event.GPURemapPending) == 1 || s.get(event.GPURecoveryAction) > 0 ||
				s.rate(event.GPUECCUncorrected) > 0 || s.rate(event.GPUNVLinkErrors) > 0
		}},
		{idle, 30 * time.Minute, func(s *series) bool { return s.job != "" && s.get(event.GPUUtilization) < 0.05 }},
	},
	event.FamilyNetwork: {
		{"retransmit_spike", time.Minute, func(s *series) bool {
			return s.rate(event.NetRetransmits) > max(5, 0.02*s.rate(event.NetTransmitPackets))
		}},
		{"link_degraded", 0, func(s *series) bool {
			return s.get(event.NetLinkUp) < s.was(event.NetLinkUp) || s.get(event.NetLinkRate) < s.was(event.NetLinkRate) || s.rate(event.NetSymbolErrors) > 0.2
		}},
		{"fabric_congestion", time.Minute, func(s *series) bool { return s.rate(event.NetPause) > 0.2 }},
	},
	event.FamilyStorage: {
		{"metadata_stall", time.Minute, func(s *series) bool {
			return s.get(event.FSProbe) > 5 || s.rate(event.FSMetadataSeconds) > 0.1*s.rate(event.FSMetadataOps)
		}},
		{"storage_slow", time.Minute, func(s *series) bool { return s.rate(event.FSReadSeconds) > 0.1*s.rate(event.FSReadOps) }},
		{"storage_full", 0, func(s *series) bool {
			return s.get(event.FSFree) < 0.05*s.get(event.FSSize) && s.get(event.FSReadOnly) != 1
		}},
	},
	event.FamilyNode: {
		{"node_hardware", 0, func(s *series) bool {
			return s.get(event.NodeFanOK) == 0 || s.get(event.NodePowerSupplyOK) == 0 || s.get(event.NodeInletTemperature) >= 35 ||
				s.rate(event.NodeRAMCorrected) > 0.08 || s.get(event.NodeRAIDActiveDisks) < s.get(event.NodeRAIDDisks)
		}},
	},
	// No one number suits every job, so these compare with the last hour's mean.
	event.FamilyModel: {
		{"step_slowdown", 2 * time.Minute, func(s *series) bool { return s.overMean(event.StepSeconds, 1.25) }},
		{"allreduce_slow", 2 * time.Minute, func(s *series) bool { return s.overMean(event.AllReduceSeconds, 2) }},
		{"straggler", 2 * time.Minute, func(s *series) bool { return s.overMean(event.ComputeSeconds, 1.25) }},
		{"loss_nonfinite", time.Minute, func(s *series) bool { return math.IsNaN(s.get(event.Loss)) && s.get(event.StepSkipped) != 1 }},
		{"loss_spike", time.Minute, func(s *series) bool { return s.overMean(event.Loss, 1.5) }},
		{"loss_divergence", 10 * time.Minute, func(s *series) bool { return s.overMean(event.Loss, 1.1) }},
		{"gradient_anomaly", time.Minute, func(s *series) bool {
			norm := s.get(event.GradNorm)
			return s.overMean(event.GradNorm, 5) || norm == 0 || math.IsNaN(norm)
		}},
	},
}

// The limits of the rules that fire on an absence.
const (
	noStepFor, pendingFor, noSampleFor = 10 * time.Minute, 4 * time.Hour, 2 * time.Minute
	// groupFor is how long alerts of one kind are grouped, as Alertmanager would, and how long a series stays quiet after one.
	groupFor = 5 * time.Minute
)

// series is one device or rank. A value that is missing is NaN, for which every comparison is false.
type series struct {
	now, before event.Values
	at          time.Time
	seconds     float64
	job         string
	rules       []rule
	// since and last say from when and until when each rule has held.
	since, last []time.Time
	// means and weights are those of the model signals.
	means, weights [event.DataWaitSeconds - event.Loss]float64
}

func lookup(values event.Values, signal event.Signal) float64 {
	if v, ok := values.Get(signal); ok && signal.Possible(v) {
		return v
	}
	return math.NaN()
}

func (s *series) get(signal event.Signal) float64 { return lookup(s.now, signal) }
func (s *series) was(signal event.Signal) float64 { return lookup(s.before, signal) }

func (s *series) rate(signal event.Signal) float64 {
	if growth := s.get(signal) - s.was(signal); growth >= 0 {
		return growth / s.seconds
	}
	return math.NaN()
}

func (s *series) overMean(signal event.Signal, factor float64) bool {
	mean := s.means[signal-event.Loss]
	return mean > 0 && s.get(signal) > factor*mean
}

// learn keeps moving means whose samples are half an hour old on average, as those of an hour's window are.
func (s *series) learn() {
	keep := max(0, 1-s.seconds/1800)
	for i := range s.means {
		if v := s.get(event.Loss + event.Signal(i)); !math.IsNaN(v) && !math.IsInf(v, 0) {
			s.weights[i] = s.weights[i]*keep + 1
			s.means[i] += (v - s.means[i]) / s.weights[i]
		}
	}
}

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
		case e.Phase == event.PhaseDone:
			delete(m.deadlines, subject{kind: stalled, job: e.Job})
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
	case event.StateFailed, event.StateNodeFail:
		if !e.Spec.Interactive {
			m.fire(event.Finding{Kind: crashed, Job: e.Job})
		}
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
	for i := len(m.alarms) - 1; i >= 0 && m.now.Sub(m.alarms[i].sent) < groupFor; i-- {
		if m.alarms[i].cause.Kind == f.Kind {
			m.alarms[i].news = append(m.alarms[i].news, f)
			return
		}
	}
	m.alarms = append(m.alarms, alarm{sent: m.now, cause: f, news: []event.Finding{f}})
}
