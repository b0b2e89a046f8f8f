package bus

import (
	"fmt"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/wire"
)

// add appends those of a message's events that are valid and within their sender's rights.
// It counts the others, and returns why the last of them was left out.
func (b *Batch) add(cluster string, m stored) (problem error) {
	all, err := wire.Decode(b.Events, m.data)
	if err != nil {
		b.Dropped.Malformed++
		return err
	}
	node, kept := senderNode(m.subject), len(b.Events)
	for i := kept; i < len(all); i++ {
		e := &all[i]
		e.Cluster, e.Arrived = cluster, m.Stored
		// A newer agent may know more signals.
		e.Values = slices.DeleteFunc(e.Values, func(v event.Value) bool { return !v.Signal.Known() })
		if err := confine(e, node); err != nil {
			b.Dropped.Forbidden++
			problem = err
		} else if err := e.Validate(); err != nil {
			b.Dropped.Malformed++
			problem = err
		} else {
			if kept != i {
				all[kept] = *e
			}
			kept++
			b.Senders = append(b.Senders, node)
		}
	}
	b.Events = all[:kept]
	return problem
}

// confine holds an event to what the node that sent it may say. A server may say anything.
func confine(e *event.Event, node string) error {
	ofJob := e.Type == event.TypeStep || e.Type == event.TypeHeartbeat || e.Type == event.TypeError ||
		e.Type == event.TypeHealth && e.Job != ""
	switch {
	case node == "":
	case e.Type == event.TypeJob || e.Type == event.TypeCommand || e.Type == event.TypeTick:
		return fmt.Errorf("node %s may not send a %s event", node, e.Type)
	case e.Node == node || ofJob && e.Node == "":
	case ofJob && e.Source == event.SourceLog:
		// A job's log holds the lines of all its nodes. The line counts, but blames no other node.
		e.Node, e.Device, e.UUID = "", "", ""
	default:
		return fmt.Errorf("node %s may not speak for node %.60q", node, e.Node)
	}
	return nil
}
