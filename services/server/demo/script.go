package demo

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
)

const (
	// history is how much has already happened when the demo first starts.
	history = 45 * time.Minute
	// faultEvery is how often something else breaks from then on.
	faultEvery = 3 * time.Minute
)

// scriptedFault is a fault that begins some minutes before the first start. A size of zero is drawn.
type scriptedFault struct {
	before   time.Duration
	scenario string
	size     float64
	lasts    time.Duration
}

// script is the simulated cluster, and what is yet to happen to it.
type script struct {
	*sim.Cluster
	opening time.Time
	faults  []scriptedFault
	later   int
}

// newScript re-runs the simulation up to the position, and discards the events, which were already published.
func newScript(at position) *script {
	s := &script{
		Cluster: sim.New(sim.Config{
			Seed: 3, Start: at.Start, FirstJob: at.FirstJob, Nodes: 16, GPUs: 4, Detailed: true, Sensors: true,
			Follow: func(emit func(event.Event)) sim.Log {
				return trainlog.New(trainlog.Settings{}, trainlog.Options{Now: func() time.Time { return time.Time{} }}, emit)
			},
			Shapes: []sim.Shape{{Nodes: 2, GPUs: 4}, {Nodes: 2, GPUs: 2}, {Nodes: 1, GPUs: 4}, {Nodes: 1, GPUs: 2}},
		}),
		opening: at.Start.Add(history),
		faults: []scriptedFault{
			{30 * time.Minute, "metadata server overloaded", 0.9, 4 * time.Minute},
			{19 * time.Minute, "RDMA loses packets", 0.05, 7 * time.Minute},
			{14 * time.Minute, "out of GPU memory", 0, time.Minute},
			{11 * time.Minute, "cooling fails under a parallel job", 0.4, 30 * time.Minute},
			{6 * time.Minute, "collective hangs", 0, 25 * time.Minute},
			{3 * time.Minute, "loss becomes NaN", 0, 15 * time.Minute},
		},
	}
	for s.Now().Before(at.Fed) {
		s.next()
	}
	return s
}

// next simulates a second. A fault that finds no victim waits for one.
func (s *script) next() []event.Event {
	since := s.Now().Sub(s.opening)
	if len(s.faults) > 0 && since >= -s.faults[0].before {
		if _, err := s.Inject(s.faults[0].scenario, s.faults[0].size, s.faults[0].lasts); err == nil {
			s.faults = s.faults[1:]
		}
	}
	if since > 0 && since%faultEvery == 0 {
		s.injectNext()
	}
	return s.Advance(time.Second)
}

// injectNext begins the next fault that finds a victim. A prime stride mixes the kinds.
func (s *script) injectNext() {
	all := sim.Scenarios()
	for range all {
		s.later += 17
		scenario := all[s.later%len(all)]
		if _, err := s.Inject(scenario.Name, (scenario.Least+scenario.Most)/2, 6*time.Minute); err == nil {
			return
		}
	}
}
