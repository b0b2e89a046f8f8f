package demo

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
)

const (
	// history is how much has already happened when the demo first starts.
	history = 45 * time.Minute
	// faultEvery is how often something else breaks from then on.
	faultEvery = 3 * time.Minute
)

// act is a fault that begins some minutes before the first start. A size of zero is drawn.
type act struct {
	before   time.Duration
	scenario string
	size     float64
	lasts    time.Duration
}

// story is the simulated cluster, and what is yet to happen to it.
type story struct {
	*sim.Cluster
	opening time.Time
	acts    []act
	later   int
}

// newStory goes over what has already been fed, and stops at the position.
func newStory(at position) *story {
	s := &story{
		Cluster: sim.New(sim.Config{
			Seed: 3, Start: at.Start, FirstJob: at.FirstJob, Nodes: 16, GPUs: 4, Detailed: true, Sensors: true,
			Shapes: []sim.Shape{{Nodes: 2, GPUs: 4}, {Nodes: 2, GPUs: 2}, {Nodes: 1, GPUs: 4}, {Nodes: 1, GPUs: 2}},
		}),
		opening: at.Start.Add(history),
		acts: []act{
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

// next simulates a second. An act that finds no victim waits for one.
func (s *story) next() []event.Event {
	since := s.Now().Sub(s.opening)
	if len(s.acts) > 0 && since >= -s.acts[0].before {
		if _, err := s.Inject(s.acts[0].scenario, s.acts[0].size, s.acts[0].lasts); err == nil {
			s.acts = s.acts[1:]
		}
	}
	if since > 0 && since%faultEvery == 0 {
		s.improvise()
	}
	return s.Advance(time.Second)
}

// improvise begins the next fault that finds a victim. A prime stride mixes the kinds.
func (s *story) improvise() {
	all := sim.Scenarios()
	for range all {
		s.later += 17
		scenario := all[s.later%len(all)]
		if _, err := s.Inject(scenario.Name, (scenario.Least+scenario.Most)/2, 6*time.Minute); err == nil {
			return
		}
	}
}
