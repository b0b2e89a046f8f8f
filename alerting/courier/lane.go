package courier

import (
	"container/heap"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
)

const (
	// maxSending bounds the messages in flight on one lane.
	maxSending = 16
	// maxOfCrowds leaves some of those free, however slowly the messages of a crowd go.
	maxOfCrowds = 12
	// headStart is the longest that a storm's messages wait for the operators' to go first.
	headStart = time.Second
)

// lane is one channel or named webhook, which all its recipients share. The Courier's lock guards it.
type lane struct {
	health Health
	// refusal is the last reason that was logged for dropping an optional message.
	refusal string

	sending int
	waiting line
	shares  shares
	// leading are the operators' rushed messages that are yet to be tried, by incident.
	leading map[string][]*item
	// hurries has, for each message in flight, what ends its wait for a chart.
	hurries map[*queue]chan struct{}
}

func newLane(name string) *lane {
	return &lane{health: Health{Channel: name}, shares: shares{}, leading: map[string][]*item{}, hurries: map[*queue]chan struct{}{}}
}

func laneName(to recipient.Recipient) string {
	if to.Can().Endpoints {
		return to.Channel + " " + to.To
	}
	return to.Channel
}

// admit lets those who are first in line send, while there is room. If any are left, nobody waits for a chart.
func (l *lane) admit() {
	for len(l.waiting) > 0 {
		room := maxSending
		if l.waiting[0].rank.tier > tierFront {
			room = maxOfCrowds
		}
		if l.sending >= room {
			for q := range l.hurries {
				l.hurry(q)
			}
			return
		}
		l.sending++
		heap.Pop(&l.waiting).(*queue).admitted <- struct{}{}
	}
}

func (l *lane) hurry(q *queue) {
	if hurry := l.hurries[q]; hurry != nil {
		close(hurry)
		delete(l.hurries, q)
	}
}

// lead has the other messages of an item's incident wait for it.
func (l *lane) lead(p *item) {
	p.tried = make(chan struct{})
	l.leading[p.Incident.ID] = append(l.leading[p.Incident.ID], p)
}

// stopLeading lets them go.
func (l *lane) stopLeading(p *item) {
	if p.tried == nil || !slices.Contains(l.leading[p.Incident.ID], p) {
		return
	}
	close(p.tried)
	// Those who wait hold the old slice.
	l.leading[p.Incident.ID] = slices.DeleteFunc(slices.Clone(l.leading[p.Incident.ID]), func(other *item) bool { return other == p })
	if len(l.leading[p.Incident.ID]) == 0 {
		delete(l.leading, p.Incident.ID)
	}
}

// line is a heap of the queues that wait to send.
type line []*queue

func (l line) Len() int { return len(l) }

func (l line) Less(i, j int) bool {
	if order := l[i].rank.compare(l[j].rank); order != 0 {
		return order < 0
	}
	return l[i].since.Before(l[j].since)
}

func (l line) Swap(i, j int) {
	l[i], l[j] = l[j], l[i]
	l[i].inLine, l[j].inLine = i, j
}

func (l *line) Push(q any) {
	q.(*queue).inLine = len(*l)
	*l = append(*l, q.(*queue))
}

func (l *line) Pop() any {
	last := len(*l) - 1
	q := (*l)[last]
	(*l)[last], *l, q.inLine = nil, (*l)[:last], -1
	return q
}

// awaitTurn waits until an item may be sent. It returns false if the courier closes first. Otherwise endTurn must follow.
func (c *Courier) awaitTurn(q *queue, p *item) bool {
	c.mu.Lock()
	var leaders []*item
	if p.rushed && p.Incident != nil && p.rank.tier != tierOperators {
		leaders = q.lane.leading[p.Incident.ID]
	}
	c.mu.Unlock()
	for _, leader := range leaders {
		select {
		case <-leader.tried:
		case <-time.After(time.Until(leader.queued.Add(headStart))):
		case <-c.ctx.Done():
		}
	}

	c.mu.Lock()
	q.rank, q.since = p.rank, p.queued
	// A recipient's messages go in order, so one that is urgent takes along those before it.
	for _, behind := range q.news[:min(len(q.news), maxSending)] {
		q.promote(behind.rank)
	}
	heap.Push(&q.lane.waiting, q)
	q.lane.admit()
	c.mu.Unlock()
	select {
	case <-q.admitted:
		return true
	case <-c.ctx.Done():
		return false
	}
}

func (c *Courier) endTurn(q *queue, p *item) {
	c.mu.Lock()
	defer c.mu.Unlock()
	q.lane.sending--
	delete(q.lane.hurries, q)
	q.lane.stopLeading(p)
	q.lane.admit()
}

// promote moves the queue up its lane's line, if the rank is better than its own.
func (q *queue) promote(r rank) {
	if r.compare(q.rank) >= 0 {
		return
	}
	q.rank = r
	if q.inLine >= 0 {
		heap.Fix(&q.lane.waiting, q.inLine)
		q.lane.admit()
	}
}
