package collect

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// poll is one call of a source, and the sink of that call.
type poll struct {
	started time.Time
	problem func(error)
	done    chan struct{}
	// err and took may be read once done is closed.
	err  error
	took time.Duration

	mu     sync.Mutex
	events []event.Event
}

func startPoll(ctx context.Context, source ingest.Source, now time.Time, timeout time.Duration, problem func(error)) *poll {
	p := &poll{started: now, problem: problem, done: make(chan struct{})}
	go func() {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer func() {
			// One parser's bug must not take every other source down.
			if cause := recover(); cause != nil {
				p.err = fmt.Errorf("the collector panicked: %v", cause)
			}
			cancel()
			p.took = time.Since(now)
			close(p.done)
		}()
		p.err = source.Poll(ctx, now, p)
	}()
	return p
}

func (p *poll) Emit(e event.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.events = append(p.events, e)
}

func (p *poll) Problem(err error) { p.problem(err) }

func (p *poll) take() []event.Event {
	p.mu.Lock()
	defer p.mu.Unlock()
	events := p.events
	p.events = nil
	return events
}

func (p *poll) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// wait reports whether the poll has ended by the time that ctx does.
func (p *poll) wait(ctx context.Context) bool {
	select {
	case <-p.done:
	case <-ctx.Done():
	}
	return p.ended()
}

func unanswered(after time.Duration) error {
	return fmt.Errorf("no answer for %s", after.Round(time.Second))
}

func closeSource(source ingest.Source) {
	if closer, ok := source.(io.Closer); ok {
		_ = closer.Close() // Nothing more will be read from it.
	}
}
