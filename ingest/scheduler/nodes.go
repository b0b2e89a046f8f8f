package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// MaxNodes bounds one list of nodes.
const MaxNodes = 1 << 18

// ErrTooManyNodes refuses a list over MaxNodes.
var ErrTooManyNodes = fmt.Errorf("the list is over the limit of %d nodes", MaxNodes)

// Node is one entry of a scheduler's list of nodes.
type Node struct {
	Name string
	event.NodeStatus
	// Err is why the entry could not be read. Such a node is still listed.
	Err error
}

// NodeLister is a Queue that also knows its nodes.
type NodeLister interface {
	// Nodes returns every node, or an error if the list may be incomplete. It returns ingest.ErrAbsent without a tool to ask.
	Nodes(ctx context.Context) ([]Node, error)
}

// Check bounds the node's text, and sets Err if it would make no valid event.
func (n Node) Check(file ingest.File, line int) Node {
	reason := strings.Join(strings.Fields(event.Printable(n.Reason)), " ")
	n.Reason = strings.ToValidUTF8(reason[:min(len(reason), event.MaxReasonBytes)], "")
	e := n.event(time.Time{})
	if err := cmp.Or(n.Err, e.Validate()); err != nil {
		n.Err = file.Errorf(line, "node %.40q: %w", n.Name, err)
	}
	return n
}

func (n Node) event(at time.Time) event.Event {
	return event.Event{Type: event.TypeNode, Time: at, Source: event.SourceScheduler, Node: n.Name, NodeStatus: &n.NodeStatus}
}

// NodesFormat makes a file format of a function that reads a saved list of nodes. Each is dated from when its state began.
func NodesFormat(name string, recognise func([]byte) bool, read func(io.Reader, ingest.File, ingest.Sink) ([]Node, error)) ingest.Format {
	return ingest.Format{Name: name, Recognise: recognise, Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
		nodes, err := read(r, file, sink)
		slices.SortStableFunc(nodes, func(a, b Node) int { return a.Since.Compare(b.Since) })
		// A node is listed once for each of its partitions.
		last := map[string]event.NodeStatus{}
		for _, node := range nodes {
			if node.Err != nil {
				sink.Problem(node.Err)
			} else if last[node.Name] != node.NodeStatus {
				last[node.Name] = node.NodeStatus
				sink.Emit(node.event(node.Since))
			}
		}
		return err
	}}
}

const (
	// A list of nodes is long and seldom changes, so it is asked for at one poll of the jobs in nodesEvery.
	nodesEvery = 3
	// nodesRest is how many times as long as the last list took the next one waits, at least.
	nodesRest = 20
	// bootJitter allows for a boot time that is worked out anew from the node's uptime.
	bootJitter    = time.Minute
	reasonRemoved = "No longer in the scheduler's list"
)

// nodePoller turns a scheduler's lists of nodes into the changes between them.
type nodePoller struct {
	reported map[string]event.NodeStatus
	asked    time.Time
	took     time.Duration
	// urgent is set when a job may have lost a node, whose state should then arrive with the job's.
	urgent bool
}

func (p *nodePoller) noteJob(state event.State) {
	p.urgent = p.urgent || state == event.StateRequeued || state == event.StateNodeFail
}

// poll reports a failure as a problem, since the jobs are still known without the nodes.
func (p *nodePoller) poll(ctx context.Context, queue Queue, now time.Time, interval time.Duration, sink ingest.Sink) {
	lister, ok := queue.(NodeLister)
	if wait := max(nodesEvery*interval-interval/2, nodesRest*p.took); !ok || !p.urgent && now.Sub(p.asked).Abs() < wait {
		return
	}
	began := time.Now()
	nodes, err := lister.Nodes(ctx)
	p.asked, p.took, p.urgent = now, time.Since(began), false
	if err == nil {
		p.update(nodes, now, sink)
	} else if !errors.Is(err, ingest.ErrAbsent) {
		sink.Problem(fmt.Errorf("the nodes' states are unknown: %w", err))
	}
}

func (p *nodePoller) update(nodes []Node, now time.Time, sink ingest.Sink) {
	gone, current := p.reported, make(map[string]event.NodeStatus, len(nodes))
	for _, node := range nodes {
		old := gone[node.Name]
		delete(gone, node.Name)
		current[node.Name] = old
		if node.Err != nil {
			sink.Problem(node.Err)
		} else if !old.Same(node.NodeStatus) || node.Booted.Sub(old.Booted) > bootJitter {
			current[node.Name] = node.NodeStatus
			sink.Emit(node.event(now))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(gone)) {
		if gone[name].State != "" {
			sink.Emit(Node{Name: name, NodeStatus: event.NodeStatus{State: event.NodeMaintenance, Reason: reasonRemoved, Off: true}}.event(now))
		}
	}
	p.reported = current
}
