// Package collect polls live sources side by side, and hands over what they find as one batch an interval.
package collect

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

const (
	defaultInterval = 10 * time.Second
	defaultTimeout  = 30 * time.Second
	// maxGather is the longest that a batch waits for a slow poll, whose events then go in a later one.
	maxGather = 2 * time.Second
	// stopTimeout bounds the last batch, so that a dead server cannot hold up a shutdown.
	stopTimeout = 3 * time.Second
	// maxOwed bounds the events that are kept for another try while publishing fails.
	maxOwed = 100_000
)

// Poller polls a list of sources.
type Poller struct {
	Sources []ingest.Source
	Cluster string
	// Node is the host that the sources watch. It is empty for sources of the whole cluster.
	Node string
	// Interval is the time between batches, by default 10 s.
	Interval time.Duration
	// Timeout is when a poll is cancelled and reported as failed, by default 30 s.
	Timeout time.Duration
	// Publish takes each batch, and retries until its context ends. Of a batch that ran out of time,
	// all but the periodic samples are offered again with the next. Any other error is final.
	Publish func(context.Context, []event.Event) error
	Log     *zap.Logger
	// OnProblem, if set, counts each piece of input that a source left out. Sources call it concurrently.
	OnProblem func(source string)
}

// Run polls until ctx ends, and then reports the sources as stopped and closes them.
func (p Poller) Run(ctx context.Context) {
	p.Interval, p.Timeout = cmp.Or(p.Interval, defaultInterval), cmp.Or(p.Timeout, defaultTimeout)
	p.Log = cmp.Or(p.Log, zap.NewNop())
	watches := make([]*watch, len(p.Sources))
	for i, source := range p.Sources {
		watches[i] = newWatch(&p, source)
	}
	unpublished := occasionally()
	var owed []event.Event
	wait.Every(ctx, p.Interval, func() {
		batch := append(owed, p.round(ctx, watches)...)
		owed = nil
		late, err := p.publish(ctx, batch, p.Timeout)
		if err != nil && ctx.Err() == nil {
			unpublished.Do(func() { p.Log.Warn("cannot publish what was collected", zap.Error(err)) })
		}
		if late {
			owed = slices.DeleteFunc(slices.Clone(batch), periodic)
			owed = owed[max(0, len(owed)-maxOwed):]
		}
	})
	p.stop(context.WithoutCancel(ctx), watches, owed)
}

// round starts every poll that is due, and returns what has come in after a short wait for them.
func (p *Poller) round(ctx context.Context, watches []*watch) []event.Event {
	now := time.Now()
	var batch []event.Event
	var started []*poll
	for _, w := range watches {
		// Collect a poll that ended since the last batch, so that its source can be polled again now.
		if w.poll != nil && w.poll.ended() {
			batch = append(batch, w.collect(now)...)
		}
		if w.due(now) {
			started = append(started, w.start(ctx, now))
		}
	}
	gather, cancel := context.WithTimeout(ctx, min(p.Interval/2, maxGather))
	defer cancel()
	for _, poll := range started {
		poll.wait(gather)
	}
	if ctx.Err() != nil {
		return batch
	}
	for _, w := range watches {
		batch = append(batch, w.collect(now)...)
	}
	if len(batch) == 0 && p.Node != "" {
		// A node with nothing to report must still be seen to be alive.
		batch = append(batch, p.health(event.SourceAgent, event.StatusOK, "", now))
	}
	return batch
}

func (p *Poller) stop(ctx context.Context, watches []*watch, batch []event.Event) {
	grace, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for _, w := range watches {
		batch = append(batch, w.stop(grace)...)
	}
	if p.Node != "" {
		batch = append(batch, p.health(event.SourceAgent, event.StatusStopped, "", time.Now()))
	}
	if _, err := p.publish(ctx, batch, stopTimeout); err != nil {
		p.Log.Warn("cannot report a clean stop", zap.Error(err))
	}
}

func (p *Poller) publish(ctx context.Context, batch []event.Event, timeout time.Duration) (late bool, err error) {
	if len(batch) == 0 {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = p.Publish(ctx, batch)
	return err != nil && ctx.Err() != nil, err
}

func (p *Poller) health(source string, status event.Status, text string, now time.Time) event.Event {
	return event.Event{
		Type: event.TypeHealth, Time: now, Cluster: p.Cluster, Node: p.Node, Source: source, Status: status, Text: text,
	}
}

// periodic reports whether a later poll makes up for the loss of the event.
func periodic(e event.Event) bool {
	_, xid := e.Values.Get(event.GPUXid)
	_, sxid := e.Values.Get(event.GPUSXid)
	logged := len(e.Values) > 0 && e.Values[0].Signal.Logged()
	return e.Type == event.TypeProcesses || e.Type == event.TypeDevice && !xid && !sxid && !logged
}
