package gpus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Candidate is one way to read a node's GPUs.
type Candidate struct {
	ingest.Source
	// Guessed marks a default address that nobody configured. Until it has answered once, a failure only means that it is absent.
	Guessed bool
}

// retryPreferredEvery is how often the more preferred candidates are retried while a later one is in use.
const retryPreferredEvery = time.Minute

// Fallback is the source of a node's GPUs. It uses the first candidate that works, so that no GPU is reported twice.
type Fallback struct {
	inventory  *Inventory
	candidates []Candidate
	serving    int
	tried      time.Time
}

// NewFallback takes the candidates in order of preference.
func NewFallback(inventory *Inventory, candidates ...Candidate) *Fallback {
	return &Fallback{inventory: inventory, candidates: candidates}
}

// Name is "gpu".
func (*Fallback) Name() string { return "gpu" }

// Poll reads the GPUs. When the candidate in use fails, the next takes over in the same poll.
func (f *Fallback) Poll(ctx context.Context, now time.Time, sink ingest.Sink) error {
	start := f.serving
	if now.Sub(f.tried).Abs() >= retryPreferredEvery {
		start, f.tried = 0, now
	}
	var failures []error
	for step := range f.candidates {
		i := (start + step) % len(f.candidates)
		c := &f.candidates[i]
		var found ingest.Collected
		err := c.Poll(ctx, now, &found)
		if err == nil && !slices.ContainsFunc(found.Events, isGPU) {
			err = errors.New("it reports no GPU")
		}
		if err == nil {
			f.serving, c.Guessed = i, false
			f.inventory.Refresh(now)
			f.pass(found, sink)
			return nil
		}
		if !c.Guessed && !errors.Is(err, ingest.ErrAbsent) {
			failures = append(failures, fmt.Errorf("%s: %w", c.Name(), err))
		}
	}
	if len(failures) == 0 {
		return ingest.ErrAbsent
	}
	return errors.Join(failures...)
}

func isGPU(e event.Event) bool { return e.Family() == event.FamilyGPU }

func (f *Fallback) pass(found ingest.Collected, sink ingest.Sink) {
	for i := range found.Events {
		e := &found.Events[i]
		// The caller fills in the name "gpu", so that a change of candidate does not look like a source falling silent.
		e.Source = ""
		if isGPU(*e) {
			f.inventory.complete(e)
		}
	}
	readings.Forward(found, sink)
}

// Close closes the candidates.
func (f *Fallback) Close() error {
	var errs []error
	for _, c := range f.candidates {
		if closer, ok := c.Source.(io.Closer); ok {
			errs = append(errs, closer.Close())
		}
	}
	return errors.Join(errs...)
}
