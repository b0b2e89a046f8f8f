package bus

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Look is a request to a node for the stacks of a run's ranks. It is not stored: a node that is away never hears of it.
type Look struct {
	Job     string `json:"job"`
	Attempt int    `json:"attempt"`
	// UID is the job's owner's, if the scheduler gives it.
	UID *int `json:"uid,omitempty"`
}

// looks is a Look for many nodes. Every server process gets it, and passes it on to those that are connected to it.
type looks struct {
	Look
	Cluster string   `json:"cluster"`
	Nodes   []string `json:"nodes"`
}

const (
	// looksSubject is in no stream. On a node's connection it carries that node's own requests.
	looksSubject = "jw.looks"
	// nodesPerMessage keeps even the longest names under NATS's payload limit.
	nodesPerMessage = 512
)

// Ask sends a Look to the nodes, and does not wait.
func (c *Cluster) Ask(look Look, nodes []string) error {
	for some := range slices.Chunk(nodes, nodesPerMessage) {
		payload, _ := json.Marshal(looks{look, c.name, some}) // It is plain data.
		if err := c.bus.conn.Publish(looksSubject, payload); err != nil {
			return err
		}
	}
	return nil
}

// Gather asks the nodes, and returns the stacks event of each once all have answered or ctx has ended.
// It overhears the answers on their way to the streams, and so reads nothing that is stored.
// aliases are other names under which the nodes' agents may have joined.
func (c *Cluster) Gather(ctx context.Context, look Look, nodes []string, aliases ...string) ([]event.Event, error) {
	wanted, nodes := len(nodes), slices.Concat(nodes, aliases)
	heard := make(chan *nats.Msg, 8*len(nodes))
	for _, node := range nodes {
		if bundler := c.bus.bundlerOf(NodeIdentity{c.name, node}); bundler != nil {
			defer bundler.overhear(node)()
		}
		sub, err := c.bus.conn.ChanSubscribe(samplesSubject(c.name, partition(node), sender(node), stepsClass), heard)
		if err != nil {
			return nil, err
		}
		defer func() { _ = sub.Unsubscribe() }() // It fails only on a closed connection.
	}
	if err := c.Ask(look, nodes); err != nil {
		return nil, err
	}
	answers := map[string]event.Event{}
	for len(answers) < wanted && ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case m := <-heard:
			var batch Batch
			_ = batch.add(c.name, stored{subject: m.Subject, data: m.Data}) // The engine's reader names and counts what is left out.
			for _, e := range batch.Events {
				if e.Type == event.TypeStacks && e.Job == look.Job && e.Attempt == look.Attempt {
					answers[e.Node] = e
				}
			}
		}
	}
	return slices.Collect(maps.Values(answers)), nil
}

// OnLook hands over the requests to a node that is this process's own host, until the result is called. hear must not wait.
func (c *Cluster) OnLook(node string, hear func(Look)) (stop func()) {
	return c.bus.listeners.add(NodeIdentity{c.name, node}, hear)
}

// OnLook hands over the requests to this node. hear must not wait.
func (n *Node) OnLook(hear func(Look)) error {
	_, err := n.conn.Subscribe(looksSubject, func(m *nats.Msg) {
		var look Look
		if json.Unmarshal(m.Data, &look) == nil {
			hear(look)
		}
	})
	return err
}

// listeners are the nodes that this process can reach. One subscription serves them all, so that NATS keeps nothing for each.
type listeners struct {
	mu sync.Mutex
	// byNode can have several for a node, as when its last connection is dead and not yet known to be.
	byNode map[NodeIdentity][]*func(Look)
}

func (l *listeners) add(who NodeIdentity, hear func(Look)) (remove func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.byNode[who] = append(l.byNode[who], &hear)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.byNode[who] = slices.DeleteFunc(l.byNode[who], func(other *func(Look)) bool { return other == &hear })
		if len(l.byNode[who]) == 0 {
			delete(l.byNode, who)
		}
	}
}

func (l *listeners) pass(m *nats.Msg) {
	var asked looks
	if json.Unmarshal(m.Data, &asked) != nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, node := range asked.Nodes {
		for _, hear := range l.byNode[NodeIdentity{asked.Cluster, node}] {
			(*hear)(asked.Look)
		}
	}
}
