package engine

import (
	"cmp"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// takeNode takes the scheduler's word on a node. Most nodes of a large cluster are only ever on the timeline, and need no detectors.
func (e *Engine) takeNode(ev *event.Event) {
	changed := e.Timeline.RecordNode(ev)
	if changed {
		e.Correlator.NodeChanged(ev.Node)
	}
	if changed && ev.NodeStatus.State == event.NodeDown {
		view{e}.AddNode(ev.Node)
	}
	node := e.watcher(ev.Node)
	if node == nil {
		return
	}
	node.Detectors.Booted(e.checkFor(nil), ev)
	if changed {
		tick := e.Clock.Tick
		tick.Now = event.Later(tick.Now, ev.Arrived)
		node.Detectors.Review(e.checkFor(nil), tick, false)
	}
}

// review runs the detectors that weigh nodes against their jobs.
func (e *Engine) review(final bool) {
	e.Cluster.Review(e.checkFor(nil), e.Clock.Tick, final)
	for node := range (view{e}).Nodes {
		name := e.Timeline.Name(node.Name)
		if len(node.Alarms) > 0 || e.Timeline.Nodes[name].Now().State == event.NodeDown && node == (view{e}).Node(name) {
			node.Review(e.checkFor(nil), e.Clock.Tick, final)
		}
	}
}

func (v view) Node(name string) *detect.Node {
	if w := v.e.watcher(name); w != nil {
		return &w.Detectors
	}
	return nil
}

func (v view) AddNode(name string) *detect.Node {
	w := v.e.watcher(name)
	if w == nil {
		w = v.e.node(name)
	}
	w.Detectors.Name, w.Arrived = w.Name, cmp.Or(w.Arrived, v.e.Clock.Now)
	return &w.Detectors
}

func (v view) Nodes(yield func(*detect.Node) bool) {
	for _, w := range v.e.Nodes {
		if w.Name != "" && !yield(&w.Detectors) {
			return
		}
	}
}

func (v view) Job(run string) *detect.Job {
	if w := v.e.jobs[run]; w != nil {
		return &w.Detectors
	}
	return nil
}
