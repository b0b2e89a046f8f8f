package courier

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
)

const (
	sendTimeout = 45 * time.Second
	giveUpAfter = 24 * time.Hour
)

// work sends one recipient's items until there are none.
func (c *Courier) work(q *queue) {
	for c.ctx.Err() == nil {
		superseded, p, wait, more := c.next(q)
		switch {
		case !more:
			return
		case superseded != nil:
			for _, p := range superseded {
				c.finish(q, p, Dropped, nil)
			}
		case p != nil:
			err := c.send(q, p)
			// A send that Close cut short says nothing about the channel.
			if err == nil || c.ctx.Err() == nil {
				c.settle(q, p, err)
			}
		default:
			select {
			case <-time.After(wait):
			case <-q.wake:
			case <-c.ctx.Done():
			}
		}
	}
}

// next gives the queue's next piece of work, or retires the queue when there is no more.
func (c *Courier) next(q *queue) (superseded []*item, p *item, wait time.Duration, more bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	superseded, q.superseded = q.superseded, nil
	if superseded != nil {
		return superseded, nil, 0, true
	}
	if len(q.news)+len(q.upkeep) == 0 {
		delete(c.queues, q.to)
		if len(c.queues) == 0 {
			close(c.idle)
		}
		return nil, nil, 0, false
	}
	p, wait = q.take(time.Now())
	return nil, p, wait, true
}

// send makes one attempt.
func (c *Courier) send(q *queue, p *item) error {
	if !c.awaitTurn(q, p) {
		return c.ctx.Err()
	}
	defer c.endTurn(q, p)
	c.mu.Lock()
	ch, composer, crowded, hurry := c.channels[p.Channel], c.composer, q.rank.crowded(), make(chan struct{})
	if q.lane.hurries[q] = hurry; len(q.news) > 0 {
		q.lane.hurry(q)
	}
	if p.rushed || len(q.lane.waiting) > 0 {
		composer.Chart = nil
	}
	c.mu.Unlock()
	if p.unsent = ch == nil && p.HasAddress(); ch == nil {
		return c.screen.show(composer.Compose(p.Delivery))
	}
	ctx, cancel := context.WithTimeout(c.ctx, sendTimeout)
	defer cancel()
	known, err := c.loadThread(ctx, p.Delivery)
	switch {
	case err != nil && !message.First(p.Delivery):
		// A first message needs no thread, so it does not wait for the store.
		return fmt.Errorf("cannot load the thread: %w", err)
	case p.ID != "" && known.Last == p.ID:
		// It was sent just before a crash, so it is not sent again.
		return nil
	}
	d := p.Delivery
	if c.present != nil {
		d = c.present(ctx, d)
	}
	m := composer.Compose(d)
	m.Hurry, m.Crowded = hurry, crowded
	thread, err := ch.Send(ctx, m, known.Thread)
	if err == nil || errors.Is(err, channel.ErrStale) {
		c.saveThread(p.Delivery, known, thread)
	}
	return err
}

// settle finishes an item, or puts it back for another attempt.
func (c *Courier) settle(q *queue, p *item, err error) {
	now, stale := time.Now(), errors.Is(err, channel.ErrStale)
	final := channel.IsPermanent(err) || now.Sub(p.queued) >= giveUpAfter
	harmless := p.Optional || message.Quiet(p.Delivery)
	log := c.log.With(zap.String("channel", p.Channel), zap.String("to", p.To), zap.String("delivery", p.ID))

	c.mu.Lock()
	health := &q.lane.health
	repeated := err != nil && health.Error == err.Error()
	before, newRefusal := health.refused, false
	switch {
	case err == nil || stale:
		health.Delivered++
		health.LastSuccess, health.Error = now, ""
		*q.paceOf(p) = newPace()
		if stale && !q.holdsThreadOf(p) {
			edit := &item{Delivery: p.Delivery, own: true}
			edit.ID, edit.Reason = p.ID+"/edit", notify.ReasonEdited
			q.editPace.failed(now, channel.Delay(err))
			q.add(edit, 0)
		}
	case !final:
		health.Error, health.refused = err.Error(), recipient.Recipient{}
		q.paceOf(p).failed(now, channel.Delay(err))
		q.putBack(p)
	case !harmless:
		health.Failed++
		health.Error = err.Error()
		// A refusal may be of one address, until another's is refused in the same words.
		if health.refused = p.Recipient; repeated && !before.Same(p.Recipient) {
			health.refused = recipient.Recipient{}
		}
	case !message.Quiet(p.Delivery) && !errors.Is(err, channel.ErrUnknownPerson):
		// What refuses a direct message to someone who has an account will refuse every owner's.
		newRefusal, q.lane.refusal = q.lane.refusal != err.Error(), err.Error()
	}
	c.mu.Unlock()

	switch {
	case err == nil || stale:
		log.Debug("delivered")
		c.finish(q, p, Delivered, nil)
	case newRefusal:
		log.Warn("direct messages are refused", zap.Error(err))
		c.finish(q, p, Dropped, err)
	case final && harmless:
		log.Debug("dropped", zap.Error(err))
		c.finish(q, p, Dropped, err)
	case final:
		log.Error("delivery failed for good", zap.Error(err))
		c.finish(q, p, Failed, err)
	case !repeated:
		log.Warn("delivery failed, and will be retried", zap.Error(err))
	}
}

func (c *Courier) finish(q *queue, p *item, outcome Outcome, err error) {
	if !p.own {
		c.done(Result{Delivery: p.Delivery, Outcome: outcome, Err: err, Unsent: p.unsent})
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(q.ids, p.ID)
	q.lane.health.Pending--
	q.lane.shares.leave(&p.Delivery)
}

// terminal shows messages whole, one at a time.
type terminal struct {
	mu  sync.Mutex
	out io.Writer
}

func (t *terminal) show(m message.Message) error {
	if t.out == nil || message.Quiet(m.Delivery) {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, err := io.WriteString(t.out, m.Terminal()); err != nil {
		return channel.Permanent(err)
	}
	return nil
}
