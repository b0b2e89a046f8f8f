package bus

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/wire"
)

// maxBatchBytes leaves room for headers under the payload limit that NATS has by default.
const maxBatchBytes = 900 << 10

// ErrUnfit marks an event that no message can hold. The events around it were stored.
var ErrUnfit = errors.New("an event was left out")

// Publisher stores events in a cluster's streams.
type Publisher struct {
	js      jetstream.JetStream
	cluster string
	// node is set when the events are that node's own.
	node    string
	ordered bool
	// onAttempt, if set, is told how each attempt went, and when it began.
	onAttempt func(began time.Time, err error)
}

// Ordered stores every event in the facts stream: synced, in order, and never shed. It is for commands, ticks and `send`.
func (c *Cluster) Ordered() Publisher { return Publisher{js: c.bus.js, cluster: c.name, ordered: true} }

// Relay is for events that a server has authorised or fetched on behalf of others.
func (c *Cluster) Relay() Publisher { return Publisher{js: c.bus.js, cluster: c.name} }

// Local is for the samples that this host takes of itself, as the named node.
func (c *Cluster) Local(node string) Publisher {
	return Publisher{js: c.bus.js, cluster: c.name, node: node}
}

// Publish returns once the events are stored, and keeps trying until ctx ends. Its own retries store
// nothing twice. Except when Ordered, neither does a second call with the same events within two minutes.
func (p Publisher) Publish(ctx context.Context, events []event.Event) error {
	bySubject := map[route][]event.Event{}
	for _, e := range events {
		e.Cluster, e.Sent, e.Arrived = "", time.Time{}, time.Time{}
		r := p.route(&e)
		bySubject[r] = append(bySubject[r], e)
	}
	var unfit error
	// Facts go last: an error, or the end of a job, follows the samples that led to it.
	for _, r := range slices.SortedFunc(maps.Keys(bySubject), func(a, b route) int { return b.partition - a.partition }) {
		batches, err := wire.Split(bySubject[r], maxBatchBytes)
		if err != nil {
			unfit = fmt.Errorf("%w: %w", ErrUnfit, err)
		}
		for _, batch := range batches {
			if err := p.store(ctx, p.subject(r), batch); err != nil {
				return fmt.Errorf("storing events: %w", err)
			}
		}
	}
	return unfit
}

// route is a partition and class of samples, or the facts.
type route struct {
	partition int
	class     string
}

func (p Publisher) route(e *event.Event) route {
	if p.ordered || !periodic(e) {
		return route{partition: -1}
	}
	class, key := devicesClass, e.Node
	// A node's processes go with its devices: a second message at each interval would cost more than reading them does.
	if e.Type != event.TypeDevice && e.Type != event.TypeHealth && (e.Type != event.TypeProcesses || p.node == "") {
		class, key = stepsClass, e.Job
	}
	if p.node != "" {
		key = p.node
	}
	return route{partition(key), class}
}

// periodic reports whether another event like this one will soon follow, so that its loss harms nothing.
func periodic(e *event.Event) bool {
	switch e.Type {
	case event.TypeDevice:
		_, xid := e.Values.Get(event.GPUXid)
		_, sxid := e.Values.Get(event.GPUSXid)
		return !xid && !sxid && e.Text == ""
	case event.TypeHolding, event.TypeProcesses, event.TypeStacks:
		return true
	case event.TypeStep, event.TypeHeartbeat:
		return e.Phase != event.PhaseDone
	case event.TypeHealth:
		// A failure is repeated at each poll, as is the OK of a server's source or an agent. A node's source sends OK only once.
		again := e.Status == event.StatusFailed || e.Status == event.StatusOK && (e.Node == "" || e.Source == event.SourceAgent)
		return again && e.Source != event.SourceService && e.Job == ""
	}
	return false
}

func (p Publisher) subject(r route) string {
	if r.class == "" {
		return factsSubject(p.cluster, sender(p.node))
	}
	return samplesSubject(p.cluster, r.partition, sender(p.node), r.class)
}

func (p Publisher) store(ctx context.Context, subject string, batch []byte) error {
	id := jetstream.WithMsgID(p.messageID(subject, batch))
	return retry(ctx, func(attempt context.Context) error {
		payload, began := batch, time.Now()
		if p.node != "" {
			payload = wire.Stamp(batch, began)
		}
		_, err := p.js.Publish(attempt, subject, payload, id, jetstream.WithRetryAttempts(0))
		if p.onAttempt != nil {
			p.onAttempt(began, err)
		}
		return err
	})
}

func (p Publisher) messageID(subject string, batch []byte) string {
	if p.ordered {
		return rand.Text()
	}
	sum := sha256.New()
	sum.Write([]byte(subject))
	sum.Write(batch)
	return base64.RawURLEncoding.EncodeToString(sum.Sum(nil)[:15])
}
