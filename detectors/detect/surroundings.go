package detect

import (
	"maps"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// Surroundings are what a detector may read of the rest of the cluster. Only ticks, reviews and finishes
// have them, since samples are judged side by side.
type Surroundings interface {
	Timeline() *jobs.Timeline
	// Node returns nil for one that has no detectors yet, and AddNode gives it them.
	Node(name string) *Node
	AddNode(name string) *Node
	Nodes(yield func(*Node) bool)
	// Job returns nil once the run's detectors are gone.
	Job(run string) *Job
}

// Reviewer is a detector of nodes or of the cluster that judges by the Surroundings. It is called every few seconds, and with
// Final set when the input has ended. A node's is called only while that has an alarm or is down, and when the scheduler speaks of it.
type Reviewer interface{ Review(c *Check) }

// Finisher is a detector of the cluster that is given each job's last run once, when all is known of how it ended.
type Finisher interface{ Finish(c *Check, run *jobs.Run) }

// Review has the node's detectors judge by its surroundings.
func (n *Node) Review(c *Check, tick event.Tick, final bool) { n.review(c, Nodes, tick, final) }

// Review has the cluster's detectors judge by their surroundings.
func (n *Cluster) Review(c *Check, tick event.Tick, final bool) { n.review(c, Clusters, tick, final) }

func (n *Node) review(c *Check, scope Scope, tick event.Tick, final bool) {
	c.beginTick(tick)
	n.enter(c, scope)
	c.Final = final
	each(c, Reviewer.Review)
	c.Final = false
}

// Finish tells the cluster's detectors of a run that has ended.
func (n *Cluster) Finish(c *Check, tick event.Tick, run *jobs.Run) {
	c.beginTick(tick)
	n.enter(c, Clusters)
	each(c, func(d Finisher, c *Check) { d.Finish(c, run) })
}

// OfNode returns the kind's findings on any node or, with an index, on one of its GPUs. A detector of the
// cluster keeps its findings there, so that whatever ends the node's standing faults ends these too.
func (c *Check) OfNode(name, gpu string) *Findings {
	n := c.Around.AddNode(name)
	f := &Findings{n, nil, &n.Subject, c.kind, c.report}
	if gpu != "" {
		own := *c
		n.enter(&own, Nodes)
		if d := n.device(&own, event.FamilyGPU, &event.Event{Device: gpu}); d != nil {
			return f.On(d)
		}
	}
	return f
}

// Open goes through the subject's open findings of every kind, in a fixed order.
func (s *Subject) Open(yield func(*Alarm) bool) {
	if len(s.Alarms) == 0 {
		return
	}
	for _, kind := range slices.Sorted(maps.Keys(s.Alarms)) {
		for _, name := range slices.Sorted(maps.Keys(s.Alarms[kind])) {
			if a := s.Alarms[kind][name]; a.Finding != nil && !yield(a) {
				return
			}
		}
	}
}

// Faults goes through the open findings of the node and of its devices.
func (n *Node) Faults(yield func(*Alarm) bool) {
	for a := range n.Open {
		if !yield(a) {
			return
		}
	}
	for d := range n.devices {
		for a := range d.Open {
			if !yield(a) {
				return
			}
		}
	}
}

// Classified returns a finding with all that follows from its kind.
func (c *Check) Classified(f *event.Finding) event.Finding {
	whole := *f
	c.set.Catalog.Of(f.Kind).Classify(&whole)
	return whole
}

// Showing returns a run's open finding with that effect, or nil.
func (c *Check) Showing(run *jobs.Run, effect event.Effect) *event.Finding {
	if job := c.Around.Job(run.Key); job != nil {
		for a := range job.Open {
			if f := c.Classified(a.Finding); f.Effect == effect {
				return &f
			}
		}
	}
	return nil
}

// judges reports whether a kind is in force for a subject: by a detector of its own or, on a node, by the cluster's.
func (f *Findings) judges(set *Set) bool {
	return f.subject.detector(f.kind) != nil ||
		f.Node != nil && slices.ContainsFunc(set.makers, func(m *Maker) bool { return m.name == f.kind && m.scope == Clusters && m.reviews })
}
