package server

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/courier"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
)

const (
	// outboxAge must be longer than events are kept, or replaying them could send a delivery again.
	outboxAge = 30 * 24 * time.Hour
	// renewTime is how long a late message waits for its present figures.
	renewTime = 2 * time.Second
	// drainTime lets the messages in flight finish at a shutdown, so that none is cut short and repeated.
	drainTime = 2 * time.Second
)

// outboxEntry is stored under its delivery's id. When the delivery ends the entry is emptied but kept,
// so that an engine which repeats work after a crash does not queue it again.
type outboxEntry struct {
	Owed *notify.Delivery `json:"owed,omitempty"`
	courier.Turn
}

// owe stores a delivery, unless it has been stored before.
func (c *Cluster) owe(ctx context.Context, d notify.Delivery, turn courier.Turn) error {
	if _, err := c.outbox.Update(ctx, d.ID, outboxEntry{Owed: &d, Turn: turn}, 0); !errors.Is(err, bus.ErrConflict) {
		return err
	}
	return nil
}

// runOutbox sends what the cluster owes, for as long as this process holds the lease.
func (s *Service) runOutbox(ctx context.Context, c *Cluster, lease *bus.Lease) error {
	threads, err := bus.OpenKV[[]byte](ctx, s.Bus, bus.Bucket{Name: "threads", TTL: 90 * 24 * time.Hour})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	finishing, release := lingering(ctx)
	defer release()
	config, fates := s.config.Load(), &receipts{publish: c.Ordered().Publish}
	sender := courier.New(courier.Config{
		Channels: fence(config.channels, lease), Composer: s.composer(config), Terminal: s.options.Terminal, Present: s.present(c),
		Threads: threadStore{threads}, Log: s.Log, Done: func(result courier.Result) { s.record(finishing, c, fates, result) },
	})
	c.courier.Store(sender)
	defer c.courier.Store(nil)

	var reloading sync.WaitGroup
	reloading.Go(func() {
		for {
			select {
			case <-config.replaced:
				config = s.config.Load()
				sender.Reconfigure(fence(config.channels, lease), s.composer(config))
			case <-ctx.Done():
				return
			}
		}
	})
	err = c.outbox.Watch(ctx, func(entry bus.Entry[outboxEntry]) {
		if entry.Value.Owed != nil {
			sender.AddInTurn(*entry.Value.Owed, entry.Value.Turn)
		}
	}, nil)
	cancel()
	reloading.Wait()
	if lease.Check() == nil {
		draining, stop := context.WithTimeout(finishing, drainTime)
		defer stop()
		_ = sender.Drain(draining) // What is left stays in the outbox.
	}
	sender.Close()
	return err
}

func (s *Service) composer(c *config) message.Composer {
	return message.Composer{Runbooks: c.runbooks, Links: s.Links, Chart: s.Chart}
}

// present renews the figures of a message that has waited. A program gets each state as it was, in order.
func (s *Service) present(c *Cluster) func(context.Context, notify.Delivery) notify.Delivery {
	return func(ctx context.Context, d notify.Delivery) notify.Delivery {
		if d.Can().Program && s.Settings().Engine().Alerting.Site.Can(d.Recipient).Program {
			return d
		}
		ctx, cancel := context.WithTimeout(ctx, renewTime)
		defer cancel()
		return d.At(time.Now(), func(id string) *incident.Incident {
			if c.Index == nil {
				return nil
			}
			whole, _ := c.Index.Get(ctx, id) // Without it, the message says how old its figures are.
			return whole
		})
	}
}

// record tells the engine how a delivery ended, and only then takes it out of what is owed.
func (s *Service) record(ctx context.Context, c *Cluster, fates *receipts, result courier.Result) {
	d := result.Delivery
	var err error
	if command, matters := result.Command(); matters {
		err = fates.store(ctx, command)
	}
	if err == nil {
		err = c.outbox.Put(ctx, d.ID, outboxEntry{})
	}
	if err != nil {
		s.Log.Warn("cannot record a delivery, so it may be repeated", zap.String("delivery", d.ID), zap.Error(err))
	}
	if s.Sent != nil {
		s.Sent(d)
	}
	s.metrics.deliveries.WithLabelValues(c.Name(), d.Channel, string(result.Outcome)).Inc()
}

// fenced is a channel that sends only while the lease holds.
type fenced struct {
	channel.Channel
	lease *bus.Lease
}

func fence(channels channel.Set, lease *bus.Lease) channel.Set {
	set := channel.Set{}
	for name, open := range channels {
		set[name] = fenced{open, lease}
	}
	return set
}

func (f fenced) Send(ctx context.Context, m message.Message, thread channel.Thread) (channel.Thread, error) {
	if err := f.lease.Check(); err != nil {
		return thread, err
	}
	return f.Channel.Send(ctx, m, thread)
}

type threadStore struct{ kv *bus.KV[[]byte] }

func (t threadStore) Load(ctx context.Context, key string) ([]byte, error) {
	entry, err := t.kv.Get(ctx, key)
	if errors.Is(err, bus.ErrNotFound) {
		return nil, nil
	}
	return entry.Value, err
}

func (t threadStore) Save(ctx context.Context, key string, value []byte) error {
	return t.kv.Put(ctx, key, value)
}
