package bus

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Reading is a query, with what takes its events. Err is how it ended.
type Reading struct {
	Query
	Each func([]event.Event) error
	Err  error

	picks func(*event.Event) bool
	// events are its part of the message in hand, and last is the place there of the latest that it was offered, from 1.
	events []event.Event
	last   int
}

// RangeAll does for each reading what Range would, but reads the buffer only once for those whose times overlap.
func (c *Cluster) RangeAll(ctx context.Context, readings []*Reading) {
	left := slices.SortedFunc(slices.Values(readings), func(a, b *Reading) int { return a.From.Compare(b.From) })
	for len(left) > 0 {
		n, to := 1, left[0].To
		for ; n < len(left) && (to.IsZero() || !left[n].From.After(to)); n++ {
			if !to.IsZero() && (left[n].To.IsZero() || left[n].To.After(to)) {
				to = left[n].To
			}
		}
		c.rangeTogether(ctx, left[:n], to)
		left = left[n:]
	}
}

// audience finds the readings that may want an event.
type audience struct {
	byName     map[string][]*Reading
	ticks, all []*Reading
}

func (c *Cluster) rangeTogether(ctx context.Context, readings []*Reading, to time.Time) {
	a := audience{byName: map[string][]*Reading{}}
	for _, r := range readings {
		r.picks = r.picker()
		for _, name := range slices.Concat(r.Nodes, r.Jobs, slices.Collect(maps.Keys(r.Aliases))) {
			a.byName[name] = append(a.byName[name], r)
		}
		if len(r.Nodes)+len(r.Jobs) == 0 {
			a.all = append(a.all, r)
		} else if r.Ticks {
			a.ticks = append(a.ticks, r)
		}
	}
	union := Query{From: readings[0].From}
	if len(a.all) == 0 {
		union.Nodes = slices.Collect(maps.Keys(a.byName))
	}
	cursors, going := c.cursorsFor(union), len(readings)
	var batch Batch
	var offered []*Reading
	for going > 0 {
		next, err := earliest(ctx, cursors)
		if err != nil || next == nil || !to.IsZero() && next.buffer[0].Stored.After(to) {
			for _, r := range readings {
				r.Err = cmp.Or(r.Err, err)
			}
			return
		}
		batch.Events, batch.Senders, offered = batch.Events[:0], batch.Senders[:0], offered[:0]
		_ = batch.add(c.name, next.pop()) // The engine's reader names and counts what is left out.
		for n := range batch.Events {
			offered = a.offer(offered, &batch.Events[n], n+1)
		}
		for _, r := range offered {
			if len(r.events) > 0 {
				if r.Err = r.Each(r.events); r.Err != nil {
					going--
				}
			}
			r.events, r.last = nil, 0
		}
	}
}

// offer gives an event to those who pick it, and adds to offered those who are offered their first of its message.
func (a *audience) offer(offered []*Reading, e *event.Event, place int) []*Reading {
	groups := [4][]*Reading{a.all}
	if e.Job != "" {
		groups[1] = a.byName[e.Job]
	}
	if e.Job == "" || e.Type == event.TypeDevice {
		groups[2] = a.byName[e.Node]
	}
	if e.Type == event.TypeTick {
		groups[3] = a.ticks
	}
	for _, group := range groups {
		for _, r := range group {
			if r.last == place || r.Err != nil || e.Arrived.Before(r.From) || !r.To.IsZero() && e.Arrived.After(r.To) {
				continue
			}
			if r.last == 0 {
				offered = append(offered, r)
			}
			own := *e
			if r.last, own.Node = place, cmp.Or(r.Aliases[e.Node], e.Node); r.picks(&own) {
				r.events = append(r.events, own)
			}
		}
	}
	return offered
}
