package replay

import (
	"container/heap"
	"context"
	"errors"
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
	// aside marks an error from a file with no steps, which belongs to whatever attempt its job is in.
	aside bool
}

// Merge reads the inputs side by side, and gives each of their events to play, oldest first.
// It reads what it can of each, and returns their errors in order. problem is never called twice at once.
func Merge(ctx context.Context, inputs []Input, play func(event.Event), problem func(error)) []error {
	failures := make([]error, len(inputs))
	var reporting sync.Mutex
	var streams streamHeap
	var all []*stream
	for i, input := range inputs {
		batches := make(chan []placed, 1)
		all = append(all, &stream{order: i, batches: batches})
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
	for _, s := range all {
		if s.refill() {
			streams = append(streams, s)
		}
	}
	heap.Init(&streams)

	attempts := map[string]int{}
	for len(streams) > 0 {
		s := streams[0]
		next := &s.batch[0]
		if next.aside {
			next.Attempt = attempts[next.Job]
		} else if next.Source == event.SourceLog && next.Attempt != attempts[next.Job] {
			attempts[next.Job] = next.Attempt
		}
		play(next.Event)
		if s.batch = s.batch[1:]; len(s.batch) == 0 && !s.refill() {
			heap.Pop(&streams)
		} else if len(streams) > 1 {
			heap.Fix(&streams, 0)
		}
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

func (s *stream) refill() (more bool) {
	s.batch, more = <-s.batches
	return more
}

type streamHeap []*stream

func (h streamHeap) Len() int      { return len(h) }
func (h streamHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }

func (h streamHeap) Less(i, j int) bool {
	if order := h[i].batch[0].at.Compare(h[j].batch[0].at); order != 0 {
		return order < 0
	}
	return h[i].order < h[j].order
}

func (h *streamHeap) Push(s any) { *h = append(*h, s.(*stream)) }

func (h *streamHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
