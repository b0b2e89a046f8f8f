package server

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// An engine is overloaded when it lags by behindAt and has not caught up at all in judgeEvery.
	// It stays so until its lag is under caughtUpAt.
	behindAt   = 20 * time.Second
	caughtUpAt = 3 * time.Second
	judgeEvery = 10 * time.Second
	// calmAfter is how long nothing must be shed before the operators hear that the trouble is over.
	calmAfter = 2 * time.Minute
)

// governor decides when to skip samples. A backlog that is shrinking is not overload, and nothing of it is skipped.
type governor struct {
	shedding bool
	// judged is when the lag was last compared, and lag what it was then. It is zero while the engine keeps up.
	judged time.Time
	lag    time.Duration
	// latest is the lag of the last tick.
	latest time.Duration

	lastShed time.Time
	// told is whether the operators were last told of trouble.
	told bool
}

func (g *governor) observe(now time.Time, lag time.Duration) {
	g.latest = lag
	switch {
	case lag < caughtUpAt:
		g.shedding, g.judged = false, time.Time{}
	case lag < behindAt:
		g.judged = time.Time{}
	case g.judged.IsZero():
		g.judged, g.lag = now, lag
	case now.Sub(g.judged) >= judgeEvery:
		g.shedding = g.shedding || lag >= g.lag
		g.judged, g.lag = now, lag
	}
}

// current reports whether the engine is at work on the present, and not on a backlog.
func (g *governor) current() bool { return g.latest < behindAt/2 }

// news returns a health event when the shedding has begun or ended since the operators were last told.
func (g *governor) news(now time.Time, shed int) []event.Event {
	if shed > 0 {
		g.lastShed = now
	}
	trouble := g.shedding || !g.lastShed.IsZero() && now.Sub(g.lastShed) < calmAfter
	if trouble == g.told {
		return nil
	}
	g.told = trouble
	health := event.Event{Type: event.TypeHealth, Time: now, Source: event.SourceService, Status: event.StatusOK}
	if trouble {
		health.Status = event.StatusFailed
		health.Text = "the engine fell behind, and some periodic samples were skipped. Job states, errors and messages are all kept"
	}
	return []event.Event{health}
}

func troubled(overview engine.Overview) bool {
	return slices.ContainsFunc(overview.Sources, func(s engine.Source) bool {
		return s.Name == event.SourceService && s.Status == event.StatusFailed
	})
}

// govern sheds samples while the engine cannot keep up, and says so.
func (r *runner) govern(ctx context.Context, batch *bus.Batch) error {
	now := time.Now()
	for i := range slices.Backward(batch.Senders) {
		// A tick carries this process's own clock, which that of NATS need not match.
		if e := &batch.Events[i]; e.Type == event.TypeTick {
			r.load.observe(now, now.Sub(e.Time))
			r.service.metrics.lag.WithLabelValues(r.cluster.Name()).Set(now.Sub(e.Time).Seconds())
			break
		}
	}
	r.reader.Shed(r.load.shedding)
	news := r.load.news(now, batch.Dropped.Shed)
	if news == nil {
		return nil
	}
	r.log.Warn("the shedding of samples has changed", zap.Bool("shedding", r.load.told))
	return r.cluster.Ordered().Publish(ctx, news)
}
