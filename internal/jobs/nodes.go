package jobs

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// NodeChange is a status that the scheduler gave a node, first heard At a time. Its Since is always set, if At is.
type NodeChange struct {
	event.NodeStatus
	At time.Time `json:"at,omitzero"`
}

// NodeHistory is a node's latest changes, oldest first. It is replaced, never changed.
type NodeHistory []NodeChange

const maxNodeChanges = 12

// Now is the node's status. Its State is empty if no scheduler has spoken of the node.
func (h NodeHistory) Now() NodeChange {
	if len(h) == 0 {
		return NodeChange{}
	}
	return h[len(h)-1]
}

// Before is the state that the node left for its present one, if that is known.
func (h NodeHistory) Before() event.NodeState {
	for _, change := range slices.Backward(h) {
		if change.State != h.Now().State {
			return change.State
		}
	}
	return ""
}

// UnresponsiveSince is when the scheduler began to miss the node, and zero if it does not.
func (h NodeHistory) UnresponsiveSince() (since time.Time) {
	for i := len(h) - 1; i >= 0 && h[i].Unresponsive; i-- {
		since = h[i].At
	}
	return since
}

// RecordNode takes a node event, and reports whether it is news. One that is older than the last is dropped.
func (t *Timeline) RecordNode(e *event.Event) bool {
	t.learn(e.Node, namesakes{scheduled: e.Node})
	history := t.Nodes[e.Node]
	last, change := history.Now(), NodeChange{*e.NodeStatus, cmp.Or(e.Time, e.Arrived).UTC()}
	if change.At.Before(last.At) || last.Same(change.NodeStatus) {
		return false
	}
	switch since := change.Since; {
	case change.State == last.State:
		change.Since = last.Since
	case since.IsZero() || since.Before(last.At) || since.After(change.At):
		change.Since = change.At // Slurm dates the reason, which may be an earlier state's.
	}
	change.Booted = time.Time{}
	// A cloud node's coming and going must not push its troubles out of its history.
	if routine := func(c NodeChange) bool { return c.Off || c.Same(event.NodeStatus{State: event.NodeUp}) }; routine(last) && routine(change) {
		history = history[:len(history)-1]
	}
	if t.Nodes == nil {
		t.Nodes = map[string]NodeHistory{}
	}
	t.Nodes[e.Node] = append(slices.Clone(history[max(0, len(history)+1-maxNodeChanges):]), change)
	return true
}

// ForgetNodes drops those that have been off since before a time, as a cloud's discarded ones are.
func (t *Timeline) ForgetNodes(before time.Time) {
	maps.DeleteFunc(t.Nodes, func(_ string, h NodeHistory) bool { return h.Now().Off && h.Now().At.Before(before) })
}

// OutOfService reports whether the scheduler gives the node no work, and no job is left on it.
func (t *Timeline) OutOfService(node string) bool {
	if state := t.History(node).Now().State; state == "" || state == event.NodeUp {
		return false
	}
	for r, node := range t.runsOn(node) {
		if _, released := r.Released[node]; !r.Over() && !released {
			return false
		}
	}
	return true
}

// OutOfServiceDuring reports whether the node was out of service, and held no job, for the whole of a time.
func (t *Timeline) OutOfServiceDuring(node string, from, to time.Time) bool {
	for _, change := range slices.Backward(t.Nodes[node]) {
		switch {
		case change.Since.After(to):
		case change.State == event.NodeUp:
			return false
		case !change.Since.After(from):
			return len(t.Holders(nil, node, "", from, to)) == 0
		}
	}
	return false
}

// Indices lists by index the GPUs that a run is known to hold on a node.
func (t *Timeline) Indices(r *Run, node string) (indices []string) {
	node = r.NodeFor(t.Name(node))
	for _, name := range r.GPUsOn(node) {
		indices = append(indices, t.indexOf(node, name))
	}
	return indices
}

// EndedOnMany is the id under which the latest runs of very many nodes are looked up, once they have ended.
// No job's id has a control character.
const EndedOnMany = "\x1f"

// EndedOn is the id under which the latest runs that ended on a node are looked up.
func EndedOn(node string) string { return EndedOnMany + node }

// IsEndedOn reports whether an id is one of those, and so no job's.
func IsEndedOn(id string) bool { return strings.HasPrefix(id, EndedOnMany) }

// EndedUnder lists the ids by which an ended run is found from its nodes.
func (r *Run) EndedUnder() (ids []string) {
	const many = 32
	if len(r.Nodes) > many {
		return []string{EndedOnMany}
	}
	for _, node := range r.NodeNames() {
		ids = append(ids, EndedOn(node))
	}
	return ids
}

// NodeCount is how many nodes the scheduler, a job or a source has named.
func (t *Timeline) NodeCount() int { return max(len(t.names), len(t.Nodes)) }
