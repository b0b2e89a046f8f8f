package replay

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Input reads one file or one range of history into a sink, oldest first.
type Input func(ctx context.Context, sink ingest.Sink) error

// placed is an event with its place in time, which an event with no clock takes from its neighbours.
type placed struct {
	event.Event
	at time.Time
	// stepless marks an error from a file with no steps, which belongs to whatever attempt its job is in.
	stepless bool
}

// Merge reads the inputs side by side, and gives each of their events to play, oldest first.
// It reads what it can of each, and returns their errors in order. problem is never called twice at once.
func Merge(ctx context.Context, inputs []Input, play func(event.Event), problem func(error)) []error {
	failures := make([]error, len(inputs))
	var reporting sync.Mutex
	var streams []*stream
	for i, input := range inputs {
		batches := make(chan []placed, 1)
		streams = append(streams, &stream{order: i, batches: batches})
		go func() {
			defer close(batches)
			file := newPlacer(ctx, batches, func(err error) {
				reporting.Lock()
				defer reporting.Unlock()
				problem(err)
			})
			failures[i] = input(ctx, file)
			file.end()
		}()
	}
	for _, s := range streams {
		s.batch = <-s.batches
	}
	streams = slices.DeleteFunc(streams, func(s *stream) bool { return len(s.batch) == 0 })
	slices.SortFunc(streams, compareStreams)

	attempts := map[string]int{}
	for len(streams) > 0 {
		s := streams[0]
		next := &s.batch[0]
		if next.stepless {
			next.Attempt = attempts[next.Job]
		} else if next.Source == event.SourceLog && next.Attempt != attempts[next.Job] {
			attempts[next.Job] = next.Attempt
		}
		play(next.Event)
		s.batch = s.batch[1:]
		if len(s.batch) == 0 {
			s.batch = <-s.batches
		}
		if len(s.batch) == 0 {
			streams = streams[1:]
			continue
		}
		// The first stream moves back to its place in the order.
		place, _ := slices.BinarySearchFunc(streams[1:], s, compareStreams)
		copy(streams, streams[1:place+1])
		streams[place] = s
	}
	if err := ctx.Err(); err != nil && len(failures) > 0 {
		failures[0] = errors.Join(failures[0], err)
	}
	return failures
}

type stream struct {
	order   int
	batches <-chan []placed
	batch   []placed
}

// compareStreams orders streams by their next event's time, and then as the inputs were given.
func compareStreams(a, b *stream) int {
	return cmp.Or(a.batch[0].at.Compare(b.batch[0].at), a.order-b.order)
}
