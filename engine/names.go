package engine

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

// A node has one watcher, which keeps the name that it was first heard under, so that its findings keep their keys.
// Jobs' detectors and the incidents get the timeline's name for it.

// sender returns the watcher of an event's node, and gives the event the timeline's name.
func (e *Engine) sender(ev *event.Event) *nodeWatcher {
	node := e.node(ev.Node)
	ev.Node = e.Timeline.Name(ev.Node)
	return node
}

// node returns the watcher of a node, which it begins if there is none under any of the node's names.
func (e *Engine) node(name string) *nodeWatcher {
	if e.lastNode != nil && e.lastNode.Name == name {
		return e.lastNode
	}
	node := e.watcher(name)
	if node == nil || node.Name != name && !slices.Contains(node.Detectors.Aliases, name) {
		e.Timeline.Hear(name)
		e.noteRenamed()
		if node = e.watcher(name); node == nil {
			node = &nodeWatcher{Name: name, shard: len(e.Nodes)}
			e.Nodes = append(e.Nodes, node)
			e.indexNode(node)
		} else {
			e.detect() // Settings that choose nodes by this name apply only from here on.
			node.Detectors.Aliases = append(node.Detectors.Aliases, name)
		}
	}
	e.lastNode = node
	return node
}

// watcher returns nil for a node that has none.
func (e *Engine) watcher(name string) *nodeWatcher {
	if node := e.nodes[name]; node != nil {
		return node
	}
	for node := range e.watchersOf(name) {
		return node
	}
	return nil
}

// watchersOf yields several only where an earlier release took a node's two names for two nodes.
func (e *Engine) watchersOf(name string) func(yield func(*nodeWatcher) bool) {
	return func(yield func(*nodeWatcher) bool) {
		for _, node := range e.namesakes[hostlist.Short(name)] {
			if e.Timeline.Name(node.Name) == e.Timeline.Name(name) && !yield(node) {
				return
			}
		}
	}
}

// names are all that a node was heard under.
func (n *nodeWatcher) names() []string { return append([]string{n.Name}, n.Detectors.Aliases...) }

// otherNames lists what a node's sources call it, where that is not the timeline's name.
func (e *Engine) otherNames(node string) (names []string) {
	for w := range e.watchersOf(node) {
		for _, name := range w.names() {
			if name != node && e.Timeline.Name(name) == node && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// noteRenamed has the incidents worked out again once a node has another name.
func (e *Engine) noteRenamed() {
	renamed, runs := e.Timeline.Renamed()
	if renamed {
		e.Unreviewed = true
		e.Correlator.AllChanged()
	}
	for _, key := range runs {
		e.changedRuns[key] = true
	}
}

// indexNames has the timeline learn the names afresh, so that it forgets those of nodes that are gone.
func (e *Engine) indexNames() {
	e.Timeline.Index()
	for _, node := range e.Nodes {
		for _, name := range node.names() {
			e.Timeline.Hear(name)
		}
	}
	e.Timeline.Renamed() // None of it is news.
}
