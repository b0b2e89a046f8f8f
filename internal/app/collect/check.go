package collect

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
)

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
