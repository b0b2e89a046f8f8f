// Package courier sends deliveries. Each recipient has a queue and retries of their own, so a dead
// channel or address delays no other. When many wait, the operators go first, and then whichever incident
// and user has the least waiting. The caller keeps each delivery on disk until it is given a Result.
package courier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Config is what a Courier needs. All of it is optional.
type Config struct {
	Channels channel.Set
	Composer message.Composer
	// Present gives a delivery as it is to be sent at this attempt, which may be long after it was made.
	Present func(context.Context, notify.Delivery) notify.Delivery
	// Terminal shows the messages of channels that are not configured.
	Terminal io.Writer
	// Threads outlive a restart if the store does. By default they are kept in memory.
	Threads ThreadStore
	// Done is told how each delivery ended, before that recipient's next is sent. Recipients call it concurrently.
	Done func(Result)
	Log  *zap.Logger
}

// Outcome is how a delivery ended.
type Outcome string

// The outcomes.
const (
	Delivered Outcome = "delivered"
	// Failed is final: the channel refused the message, or stayed away for a day.
	Failed Outcome = "failed"
	// Dropped is no cause for alarm: a superseded or failed edit or refresh, or an optional delivery that failed.
	Dropped Outcome = "dropped"
)

// Result is the end of a delivery.
type Result struct {
	Delivery notify.Delivery
	Outcome  Outcome
	Err      error
	// Unsent is set if it was only shown on the terminal, because its channel is not configured.
	Unsent bool
}

// Command is what the engine must be told of the result, if anything.
func (r Result) Command() (event.Command, bool) {
	d := r.Delivery
	command := event.Command{Action: event.ActionDelivered, ID: d.ID, Channel: d.Channel, To: d.To}
	if d.Incident != nil {
		command.Incident = d.Incident.ID
	}
	if r.Err != nil {
		command.Action, command.Note = event.ActionUndeliverable, message.Shorten(r.Err.Error(), 300)
	} else if r.Unsent {
		command.Note = d.Channel + " was not configured, so it went only to the terminal"
	}
	return command, !message.Quiet(d)
}

// Health is the state of one channel, or of one named webhook.
type Health struct {
	Channel           string
	Pending           int
	Delivered, Failed int64
	// LastSuccess is zero until something has been sent, and the channel's health is then unknown.
	LastSuccess time.Time
	// Error is that of the latest attempt, and empty if it worked.
	Error string
	// refused is set when Error may be of this recipient alone.
	refused recipient.Recipient
}

// Fails reports whether the latest attempt says that a message to a recipient would fail too.
func (h Health) Fails(to recipient.Recipient) bool {
	return h.Error != "" && h.Channel == laneName(to) && (h.refused == recipient.Recipient{} || h.refused.Same(to))
}

// Courier sends what it is given until it is closed.
type Courier struct {
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	threads ThreadStore
	done    func(Result)
	present func(context.Context, notify.Delivery) notify.Delivery
	log     *zap.Logger
	screen  *terminal

	mu       sync.Mutex
	channels channel.Set
	composer message.Composer
	queues   map[recipient.Recipient]*queue
	lanes    map[string]*lane
	// idle is closed while there are no queues.
	idle chan struct{}
}

// New returns a courier that is ready for deliveries.
func New(config Config) *Courier {
	c := &Courier{
		threads: config.Threads, done: config.Done, present: config.Present, log: cmp.Or(config.Log, zap.NewNop()), screen: &terminal{out: config.Terminal},
		queues: map[recipient.Recipient]*queue{}, lanes: map[string]*lane{}, idle: make(chan struct{}),
	}
	if c.threads == nil {
		c.threads = &memoryThreads{}
	}
	if c.done == nil {
		c.done = func(Result) {}
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	close(c.idle)
	c.Reconfigure(config.Channels, config.Composer)
	return c
}

// Add queues a delivery, unless its id is already waiting. It never blocks.
func (c *Courier) Add(d notify.Delivery) { c.AddInTurn(d, Turn{}) }

// AddInTurn is Add for a delivery that has come through a Backlog.
func (c *Courier) AddInTurn(d notify.Delivery, turn Turn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return
	}
	q := c.queues[d.Recipient]
	if q == nil {
		if len(c.queues) == 0 {
			c.idle = make(chan struct{})
		}
		q = newQueue(d.Recipient, c.lane(d.Recipient))
		c.queues[d.Recipient] = q
		c.workers.Go(func() { c.work(q) })
	}
	q.add(&item{Delivery: d, rushed: turn.Rushed}, turn.Place)
}

func (c *Courier) lane(to recipient.Recipient) *lane {
	name := laneName(to)
	if c.lanes[name] == nil {
		c.lanes[name] = newLane(name)
	}
	return c.lanes[name]
}

// Reconfigure swaps the channels. What is waiting is retried at once, unless a service asked for a delay.
func (c *Courier) Reconfigure(channels channel.Set, composer message.Composer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.channels, c.composer = channels, composer
	for name := range channels {
		if to := (recipient.Recipient{Channel: name}); !to.Can().Endpoints {
			c.lane(to)
		}
	}
	for _, q := range c.queues {
		q.hurry()
	}
}

// Drain waits until nothing is left to send. When ctx ends first, it says what is left.
func (c *Courier) Drain(ctx context.Context) error {
	c.mu.Lock()
	idle := c.idle
	for _, q := range c.queues {
		q.hurry()
	}
	c.mu.Unlock()
	select {
	case <-idle:
		return nil
	case <-ctx.Done():
	case <-c.ctx.Done():
	}
	var left []error
	for _, h := range c.Health() {
		if h.Pending > 0 {
			left = append(left, fmt.Errorf("%s: %d not sent: %s", h.Channel, h.Pending, cmp.Or(h.Error, "no answer in time")))
		}
	}
	return errors.Join(left...)
}

// Close stops sending. Deliveries that are left get no Result, so the caller still holds them.
func (c *Courier) Close() {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.workers.Wait()
}

// Health lists the channels by name.
func (c *Courier) Health() []Health {
	c.mu.Lock()
	defer c.mu.Unlock()
	var all []Health
	for _, name := range slices.Sorted(maps.Keys(c.lanes)) {
		all = append(all, c.lanes[name].health)
	}
	return all
}

// SendTest sends one test message, with no retry.
func SendTest(ctx context.Context, channels channel.Set, to recipient.Recipient) error {
	ch := channels[to.Channel]
	if ch == nil {
		return fmt.Errorf("%s is not configured", to.Channel)
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	_, err := ch.Send(ctx, message.Test(to, time.Now()), nil)
	return err
}
