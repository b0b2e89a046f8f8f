package tool

import (
	"context"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
)

// Pace lets a source ask its tool less often than it is polled.
type Pace struct {
	last time.Time
	err  error
}

// Do calls ask if the interval has passed, and otherwise repeats its last result, so that a failure stays one.
func (p *Pace) Do(now time.Time, interval time.Duration, ask func() error) error {
	// A tick that comes a little early must not cost a whole round.
	if since := now.Sub(p.last); since < 0 || since >= interval-interval/10 {
		p.last, p.err = now, ask()
	}
	return p.err
}

// EveryPoll is the interval of a source that is cheap to read.
const EveryPoll = 0

// Source makes a live source of a function, which it calls at most once in an interval.
func Source(name string, interval time.Duration, read func(context.Context, ingest.Sink) error) ingest.Source {
	return &source{name: name, interval: interval, read: read}
}

type source struct {
	name     string
	interval time.Duration
	read     func(context.Context, ingest.Sink) error
	pace     Pace
}

func (s *source) Name() string { return s.name }

func (s *source) Poll(ctx context.Context, now time.Time, sink ingest.Sink) error {
	return s.pace.Do(now, s.interval, func() error { return s.read(ctx, sink) })
}
