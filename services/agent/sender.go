package agent

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// packEvery is how long the reports of a node's ranks gather into one message.
	packEvery      = time.Second
	publishTimeout = 3 * time.Second
	// maxPending bounds the memory of events that wait for the next message.
	maxPending = 100_000
)

var errBusy = errors.New("the agent has too many events waiting")

// sender packs events into messages. Those that cannot be published go to the spool, and are sent from it in order.
type sender struct {
	publish func(context.Context, []event.Event) error
	spool   *spool
	log     *zap.Logger
	wake    chan struct{}

	mu      sync.Mutex
	pending *batch
}

// batch is the events of the next message. Its err is set before done is closed.
type batch struct {
	events []event.Event
	done   chan struct{}
	err    error
}

func newSender(publish func(context.Context, []event.Event) error, spool *spool, log *zap.Logger) *sender {
	return &sender{publish: publish, spool: spool, log: log, wake: make(chan struct{}, 1), pending: &batch{done: make(chan struct{})}}
}

// add queues events for the next message, and never waits.
func (s *sender) add(events ...event.Event) *batch {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending.events = append(s.pending.events, events...)
	return s.pending
}

// offer is like add, but refuses events when too many are waiting. With wait, it returns once they are on the bus or on disk.
func (s *sender) offer(ctx context.Context, events []event.Event, wait bool) error {
	s.mu.Lock()
	full := len(s.pending.events) >= maxPending
	s.mu.Unlock()
	if full {
		return errBusy
	}
	p := s.add(events...)
	if !wait {
		return nil
	}
	s.hurry()
	select {
	case <-p.done:
		return p.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// hurry sends what is queued without waiting for more.
func (s *sender) hurry() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// run sends until ctx ends. A last flush then takes what is left.
func (s *sender) run(ctx context.Context) {
	pack := time.NewTicker(packEvery)
	defer pack.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-pack.C:
		case <-s.wake:
		}
		s.flush(ctx)
	}
}

func (s *sender) flush(ctx context.Context) {
	s.mu.Lock()
	p := s.pending
	s.pending = &batch{done: make(chan struct{})}
	s.mu.Unlock()
	if len(p.events) > 0 {
		p.err = s.sendOrSpool(ctx, p.events)
	}
	close(p.done)
	// Catching up pauses each second, so that new events reach the disk meanwhile.
	for pause := time.Now().Add(packEvery); !s.spool.empty() && time.Now().Before(pause); {
		if s.spool.sendOldest(func(events []event.Event) error { return s.send(ctx, events) }) != nil {
			return
		}
	}
}

func (s *sender) sendOrSpool(ctx context.Context, events []event.Event) error {
	if s.spool.empty() {
		err := s.send(ctx, events)
		if err == nil {
			return nil
		}
		s.log.Warn("the server is not taking events: they go to the spool until it does", zap.Error(err))
	}
	err := s.spool.add(events)
	if err != nil {
		s.log.Error("events were lost, because the spool cannot be written", zap.Error(err))
	}
	return err
}

func (s *sender) send(ctx context.Context, events []event.Event) error {
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	err := s.publish(ctx, events)
	if errors.Is(err, bus.ErrUnfit) {
		s.log.Warn("an event was too large to send", zap.Error(err))
		return nil
	}
	return err
}
