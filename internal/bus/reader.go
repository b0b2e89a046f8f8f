package bus

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
	"github.com/jobwatch-hpc/jobwatch/internal/wire"
)

const (
	// readEvents is about the most that one Read returns.
	readEvents = 4096
	// shedInterval is the gap that a shedding reader leaves between a node's device samples.
	shedInterval = 15 * time.Second
)

// Positions are how far a reader has come in each stream.
type Positions map[string]Position

// Batch is some events in the order stored, with Cluster and Arrived set. All are valid.
type Batch struct {
	Events []event.Event
	// Senders has an entry for each event: the node whose credential sent it, or empty for a server.
	Senders []string
	// Through is when the last message was stored.
	Through time.Time
	// Repeat is set if an earlier reader may already have processed this batch.
	Repeat  bool
	Dropped Dropped
}

// Dropped counts what a reader left out.
type Dropped struct {
	// Malformed counts messages that could not be decoded, and events that are not valid.
	Malformed int
	// Forbidden counts events that their node has no right to send.
	Forbidden int
	// Shed counts messages that were skipped under overload, or that the buffer let go unread.
	Shed int
}

// Reader merges all of a cluster's streams by the time stored. A sample is held until a later fact,
// usually the next tick, so the order is the same live, in a backlog, and when work is repeated.
// One goroutine uses it at a time.
type Reader struct {
	cluster   *Cluster
	facts     *cursor
	samples   []*cursor
	positions Positions
	batch     Batch
	log       *zap.Logger
	warn      rate.Sometimes
	// oldFacts is the number of the last fact that was stored when the reader was made.
	oldFacts uint64

	// round counts the times that the facts were read to their end. It orders messages without trusting clocks:
	// a sample fetched before a round was stored before any fact that first appears after that round.
	round, factsRound int
	fetched           map[*cursor]fetchedAt
	// kept is when each subject's last message was let through. It is nil unless shedding.
	kept map[string]time.Time
}

type fetchedAt struct {
	next  uint64
	round int
}

// NewReader resumes after the positions. With none, it starts at the oldest message.
func (c *Cluster) NewReader(ctx context.Context, from Positions) (*Reader, error) {
	r := &Reader{
		cluster: c, positions: Positions{}, fetched: map[*cursor]fetchedAt{}, log: c.bus.log,
		facts: c.cursor(c.factsStream(), everySubject), warn: rate.Sometimes{First: 20, Interval: 10 * time.Second},
	}
	maps.Copy(r.positions, from)
	for shard := range c.shards {
		r.samples = append(r.samples, c.cursor(c.samplesStream(shard), everySubject))
	}
	for _, cursor := range append([]*cursor{r.facts}, r.samples...) {
		if err := cursor.seek(ctx, from[cursor.stream]); err != nil {
			return nil, err
		}
	}
	return r, retry(ctx, func(ctx context.Context) error {
		stream, err := c.bus.js.Stream(ctx, c.factsStream())
		if err == nil {
			r.oldFacts = stream.CachedInfo().State.LastSeq
		}
		return err
	})
}

func (c *Cluster) cursor(stream, filter string) *cursor {
	return &cursor{bus: c.bus, stream: stream, filter: filter}
}

// Positions are those just after the last Batch.
func (r *Reader) Positions() Positions { return maps.Clone(r.positions) }

// Shed turns on or off the thinning of nodes' device samples. Facts and steps are never shed.
func (r *Reader) Shed(on bool) {
	if !on {
		r.kept = nil
	} else if r.kept == nil {
		r.kept = map[string]time.Time{}
	}
}

// Read waits for the next messages, through any outage of NATS. The batch's slices are reused by the
// next call, but not what its events point to.
func (r *Reader) Read(ctx context.Context) (*Batch, error) {
	r.batch = Batch{Events: r.batch.Events[:0], Senders: r.batch.Senders[:0]}
	if err := cmp.Or(ctx.Err(), r.awaitFacts(ctx)); err != nil {
		return nil, err
	}
	for len(r.facts.buffer) > 0 && len(r.batch.Events) < readEvents {
		next, err := earliest(ctx, r.samples)
		if err != nil && r.batch.Through.IsZero() {
			return nil, err
		} else if err != nil {
			break // What was taken is handed over, and the next call meets the error.
		}
		if next == nil || r.facts.buffer[0].Stored.Before(next.buffer[0].Stored) {
			next = r.overdue()
		}
		r.take(next)
	}
	r.batch.Repeat = r.positions[r.facts.stream].Sequence <= r.oldFacts
	return &r.batch, nil
}

// overdue returns a cursor whose next sample was stored before the next fact, though a clock that was set back
// gave it a later time. If there is none, it returns the facts' cursor.
func (r *Reader) overdue() *cursor {
	for _, c := range r.samples {
		if r.fetched[c].next != c.next {
			r.fetched[c] = fetchedAt{c.next, r.round}
		}
		if len(c.buffer) > 0 && r.fetched[c].round < r.factsRound {
			return c
		}
	}
	return r.facts
}

func (r *Reader) awaitFacts(ctx context.Context) error {
	for len(r.facts.buffer) == 0 {
		if r.facts.drained && !wait.Sleep(ctx, untilNext(time.Now().Add(-readOffset), batchPeriod)) {
			return ctx.Err()
		}
		r.factsRound = r.round
		if err := r.facts.fill(ctx); err != nil {
			return err
		}
		if r.facts.drained {
			r.round++
		}
		for _, c := range r.samples {
			c.drained = false
		}
	}
	return nil
}

func (r *Reader) take(from *cursor) {
	m := from.pop()
	if last := r.positions[from.stream].Sequence; last > 0 && m.Sequence > last {
		r.batch.Dropped.Shed += int(m.Sequence - last - 1)
	}
	r.positions[from.stream], r.batch.Through = m.Position, m.Stored
	if r.kept != nil && strings.HasSuffix(m.subject, "."+devicesClass) && senderNode(m.subject) != "" {
		if m.Stored.Sub(r.kept[m.subject]) < shedInterval {
			r.batch.Dropped.Shed++
			return
		}
		r.kept[m.subject] = m.Stored
	}
	if err := r.batch.add(r.cluster.name, m); err != nil {
		r.warn.Do(func() {
			r.log.Warn("left out of a message", zap.String("stream", from.stream), zap.Uint64("sequence", m.Sequence),
				zap.String("subject", m.subject), zap.Error(err))
		})
	}
}

// add appends those of a message's events that are valid and within their sender's rights.
// It counts the others, and returns why the last of them was left out.
func (b *Batch) add(cluster string, m stored) (problem error) {
	for node, data := range m.parts() {
		problem = cmp.Or(b.addFrom(cluster, node, data, m.Stored), problem)
	}
	return problem
}

func (b *Batch) addFrom(cluster, node string, data []byte, arrived time.Time) (problem error) {
	all, err := wire.Decode(b.Events, data)
	if err != nil {
		b.Dropped.Malformed++
		return err
	}
	kept := len(b.Events)
	for i := kept; i < len(all); i++ {
		e := &all[i]
		e.Cluster, e.Arrived = cluster, arrived
		// A newer agent may know more signals.
		e.Values = slices.DeleteFunc(e.Values, func(v event.Value) bool { return !v.Signal.Known() })
		if err := authorise(e, node); err != nil {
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

// authorise refuses an event that its node has no right to send. An empty node is a server, which may send anything.
func authorise(e *event.Event, node string) error {
	ofJob := e.Type == event.TypeStep || e.Type == event.TypeHeartbeat || e.Type == event.TypeError || e.Type == event.TypeCollective ||
		e.Type == event.TypeMetrics || e.Type == event.TypeHealth && e.Job != ""
	switch {
	case node == "":
	case e.Type == event.TypeJob || e.Type == event.TypeNode || e.Type == event.TypeAlert || e.Type == event.TypeCommand || e.Type == event.TypeTick:
		return fmt.Errorf("node %s may not send a %s event", node, e.Type)
	case e.Node == node || ofJob && e.Node == "":
	case ofJob && e.Source == event.SourceLog && hostlist.Alike(e.Node, node):
		e.Node = node
	case ofJob && e.Source == event.SourceLog:
		// A job's log holds the lines of all its nodes. The event is kept, but without the other node's name.
		e.Node, e.Device, e.UUID = "", "", ""
	default:
		return fmt.Errorf("node %s may not speak for node %.60q", node, e.Node)
	}
	return nil
}

// Waking up for a message costs more than handling it, so work is batched in periods:
// first the nodes' samples are stored together, then the tick, and then the readers fetch.
const (
	batchPeriod = 250 * time.Millisecond
	// tickOffset and readOffset are how long after a period's start the tick is stored and the readers fetch.
	tickOffset, readOffset = 30 * time.Millisecond, 60 * time.Millisecond
	// backlogGap is the gap under which a node's next message shows that it has a backlog.
	backlogGap = 100 * time.Millisecond
)

// QuickestTick is the shortest period of ticks that brings samples to the engine any sooner.
const QuickestTick = batchPeriod

// UntilTick is how long to wait before storing the next tick, so that it lands just after the nodes' samples.
func UntilTick(now time.Time, period time.Duration) time.Duration {
	return untilNext(now.Add(-tickOffset), period)
}

func untilNext(now time.Time, period time.Duration) time.Duration {
	return period - now.Sub(now.Truncate(period))
}
