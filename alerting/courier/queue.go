package courier

import (
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
)

// item is a delivery on its way.
type item struct {
	notify.Delivery
	// own marks an edit that the courier queued by itself, of which the caller knows nothing.
	own bool
	// unsent marks one that went to the terminal, because its channel is not configured.
	unsent bool
	// queued is when this process queued the item. Retries stop giveUpAfter later, so a restart gives it the full time again.
	queued time.Time
	rank   rank
	rushed bool
	// tried is set on an item that leads its incident's, and is closed after its first attempt.
	tried chan struct{}
}

// queue is what one recipient is owed. The Courier's lock guards it.
type queue struct {
	to   recipient.Recipient
	lane *lane
	wake chan struct{}
	ids  map[string]bool
	// news are the messages that notify, which go first and in order. upkeep are the edits and refreshes, at most one for a thread.
	news, upkeep []*item
	// superseded are edits and refreshes that a newer delivery has replaced. They are not sent, but the caller is still owed their Result.
	superseded []*item
	// Slack limits edits apart from posts, so a refused edit must not hold up a new alert.
	sendPace, editPace pace

	// While the queue waits to send, inLine is its index in the lane's line, which goes by rank and since. It is -1 otherwise.
	inLine   int
	rank     rank
	since    time.Time
	admitted chan struct{}
}

// pace says when the next attempt may be made.
type pace struct {
	backoff *backoff.ExponentialBackOff
	// retryAt comes from the backoff, and notBefore from a delay that the service asked for.
	retryAt, notBefore time.Time
}

func newPace() pace {
	return pace{backoff: &backoff.ExponentialBackOff{
		InitialInterval: time.Second, Multiplier: 1.7, RandomizationFactor: 0.2, MaxInterval: 50 * time.Second,
	}}
}

func (p *pace) failed(now time.Time, demanded time.Duration) {
	p.retryAt, p.notBefore = now.Add(p.backoff.NextBackOff()), now.Add(min(demanded, giveUpAfter))
}

func (p *pace) wait(now time.Time) time.Duration {
	return max(p.retryAt.Sub(now), p.notBefore.Sub(now))
}

func newQueue(to recipient.Recipient, lane *lane) *queue {
	return &queue{
		to: to, lane: lane, wake: make(chan struct{}, 1), ids: map[string]bool{}, sendPace: newPace(), editPace: newPace(),
		inLine: -1, admitted: make(chan struct{}, 1),
	}
}

func (q *queue) paceOf(p *item) *pace {
	if p.Reason == notify.ReasonEdited {
		return &q.editPace
	}
	return &q.sendPace
}

// add queues an item. Every delivery carries the whole incident, so it supersedes its thread's upkeep.
func (q *queue) add(p *item, place int) {
	if p.ID != "" && q.ids[p.ID] {
		return
	}
	q.ids[p.ID], p.queued = true, time.Now()
	q.lane.health.Pending++
	p.rank = rankOf(&p.Delivery, max(place, q.lane.shares.join(&p.Delivery)))
	if p.rushed && p.rank.tier == tierOperators && p.Incident != nil {
		q.lane.lead(p)
	}
	if i := slices.IndexFunc(q.upkeep, p.sameThread); i >= 0 {
		q.superseded = append(q.superseded, q.upkeep[i])
		q.upkeep = slices.Delete(q.upkeep, i, i+1)
	}
	if message.Quiet(p.Delivery) {
		q.upkeep = append(q.upkeep, p)
	} else {
		q.news = append(q.news, p)
		q.lane.hurry(q)
		q.promote(p.rank)
	}
	q.signal()
}

func (p *item) sameThread(other *item) bool { return p.Thread != "" && p.Thread == other.Thread }

func (q *queue) holdsThreadOf(p *item) bool {
	return slices.ContainsFunc(q.news, p.sameThread) || slices.ContainsFunc(q.upkeep, p.sameThread)
}

// take removes the next item if it is due, and otherwise says how long to wait.
func (q *queue) take(now time.Time) (*item, time.Duration) {
	list := &q.news
	if len(q.news) == 0 {
		list = &q.upkeep
	}
	p := (*list)[0]
	if wait := q.paceOf(p).wait(now); wait > 0 {
		return nil, wait
	}
	*list = (*list)[1:]
	return p, 0
}

// putBack returns an item that is to be tried again.
func (q *queue) putBack(p *item) {
	switch {
	case !message.Quiet(p.Delivery):
		q.news = slices.Insert(q.news, 0, p)
	case q.holdsThreadOf(p):
		q.superseded = append(q.superseded, p)
	default:
		q.upkeep = append(q.upkeep, p)
	}
}

// hurry cancels the backoff, but keeps a delay that the service asked for.
func (q *queue) hurry() {
	for _, p := range []*pace{&q.sendPace, &q.editPace} {
		p.retryAt = time.Time{}
		p.backoff.Reset()
	}
	q.signal()
}

func (q *queue) signal() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}
