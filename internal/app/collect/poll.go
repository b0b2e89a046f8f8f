package collect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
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

// Result is how one poll of a source went.
type Result struct {
	Source string
	// Absent is set when this host has no such thing. Err is then nil.
	Absent   bool
	Events   int
	Problems []error
	Took     time.Duration
	Err      error
}

// Check polls each source once, side by side, and closes it. It returns within the timeout even if one is stuck.
func Check(ctx context.Context, sources []ingest.Source, timeout time.Duration) []Result {
	timeout = cmp.Or(timeout, defaultTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	results := make([]Result, len(sources))
	var all sync.WaitGroup
	for i, source := range sources {
		all.Go(func() { results[i] = check(ctx, source, timeout) })
	}
	all.Wait()
	return results
}

func check(ctx context.Context, source ingest.Source, timeout time.Duration) Result {
	var mu sync.Mutex
	var problems []error
	p := startPoll(ctx, source, time.Now(), timeout, func(err error) {
		mu.Lock()
		defer mu.Unlock()
		problems = append(problems, err)
	})
	result := Result{Source: source.Name(), Took: timeout, Err: unanswered(timeout)}
	if p.wait(ctx) {
		result.Took, result.Err = p.took, p.err
		closeSource(source)
	}
	if errors.Is(result.Err, ingest.ErrAbsent) {
		result.Absent, result.Err = true, nil
	}
	mu.Lock()
	defer mu.Unlock()
	result.Events, result.Problems = len(p.take()), slices.Clone(problems)
	return result
}
