package demo

import (
	"slices"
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

// script is the simulated cluster, and what is yet to happen to it.
type script struct {
	*sim.Cluster
	opening time.Time
	cues    []cue
	orders  []order
	// later is the place of the last fault that followed the story, and nextFault when the next is due.
	later     int
	nextFault time.Time
}

// newScript re-runs the simulation up to the position, and discards the events, which were already published.
func newScript(at position) *script {
	s := &script{
		Cluster: sim.New(sim.Config{
			Seed: 3, Start: at.Start, FirstJob: at.FirstJob, Nodes: 16, GPUs: 4, Plans: plans(),
			Detailed: true, Sensors: true, Processes: true, AllStacks: true, Managed: true,
			Follow: func(emit func(event.Event)) sim.Log {
				return trainlog.New(trainlog.Settings{}, trainlog.Options{Now: func() time.Time { return time.Time{} }}, emit)
			},
			Shapes: []sim.Shape{{Nodes: 2, GPUs: 4}, {Nodes: 2, GPUs: 2}, {Nodes: 1, GPUs: 4}, {Nodes: 1, GPUs: 2}},
		}),
		opening: at.Start.Add(history), nextFault: at.Start.Add(history + faultEvery), cues: story(), orders: slices.Clone(at.Orders),
	}
	for s.Now().Before(at.Fed) {
		s.next()
	}
	return s
}

// next simulates a second.
func (s *script) next() []event.Event {
	since := s.Now().Sub(s.opening)
	s.cues = slices.DeleteFunc(s.cues, func(c cue) bool { return since >= -c.before && c.happen(s.Cluster) == nil })
	for ; len(s.orders) > 0 && !s.orders[0].At.After(s.Now()); s.orders = s.orders[1:] {
		if o := s.orders[0]; o.Act == event.ActRequeue {
			s.Requeue(o.Job, o.Attempt)
		} else {
			s.Cancel(o.Job, o.Attempt)
		}
	}
	if !s.Now().Before(s.nextFault) {
		s.nextFault = s.nextFault.Add(faultEvery)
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
