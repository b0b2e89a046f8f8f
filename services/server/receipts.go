package server

import (
	"context"
	"sync"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// receiptGap is the least time between two batches of receipts.
const receiptGap = 100 * time.Millisecond

// receipts stores the fates of deliveries. Those that end together share one write, since each write costs a sync.
type receipts struct {
	publish func(context.Context, []event.Event) error

	// writing is held by the one batch that is being stored, and last is when that began.
	writing sync.Mutex
	last    time.Time

	mu   sync.Mutex
	next *receiptBatch
}

type receiptBatch struct {
	events []event.Event
	stored chan struct{}
	err    error
}

// store returns once the receipt is stored. Whoever begins a batch stores it.
func (r *receipts) store(ctx context.Context, receipt event.Command) error {
	r.mu.Lock()
	first := r.next == nil
	if first {
		r.next = &receiptBatch{stored: make(chan struct{})}
	}
	batch := r.next
	batch.events = append(batch.events, event.Event{Type: event.TypeCommand, Time: time.Now(), Source: event.SourceService, Command: &receipt})
	r.mu.Unlock()
	if first {
		r.write(ctx, batch)
	}
	<-batch.stored
	return batch.err
}

func (r *receipts) write(ctx context.Context, batch *receiptBatch) {
	r.writing.Lock()
	defer r.writing.Unlock()
	r.mu.Lock()
	// A lone recipient's next message waits for this, so only a crowd is gathered for longer.
	crowd := len(batch.events) > 1
	r.mu.Unlock()
	if crowd {
		time.Sleep(time.Until(r.last.Add(receiptGap)))
	}
	r.mu.Lock()
	r.next = nil
	r.mu.Unlock()
	r.last = time.Now()
	batch.err = r.publish(ctx, batch.events)
	close(batch.stored)
}
