package event

import (
	"slices"
	"time"
)

// OrderWindow is how many events are put in order at a time.
const OrderWindow = 100_000

// Order merges by time the events of a file that lists one rank or device after another. Each series
// keeps its own order, so a late sample is still late. T is what stands for an event. The zero value is ready.
type Order[T any] struct {
	held   []placed[T]
	newest map[series]time.Time
	last   time.Time
}

type placed[T any] struct {
	at   time.Time
	item T
}

type series struct {
	kind                      Type
	source, node, device, job string
	rank                      int
	// signals has a bit for each signal of a device's sample, since the collectors of one device may interleave.
	signals uint64
}

// Add holds the next event's item. An event with no time stays behind the one before it.
func (o *Order[T]) Add(e *Event, item T) {
	if !e.Time.IsZero() {
		s := series{kind: e.Type, source: e.Source, node: e.Node, device: e.Device, job: e.Job, rank: e.Rank}
		for _, v := range e.Values {
			if e.Type == TypeDevice {
				s.signals |= 1 << (v.Signal % 64)
			}
		}
		if o.newest == nil {
			o.newest = map[series]time.Time{}
		}
		o.last = o.newest[s]
		if e.Time.After(o.last) {
			o.last, o.newest[s] = e.Time, e.Time
		}
	}
	o.held = append(o.held, placed[T]{o.last, item})
}

// Len counts the items held.
func (o *Order[T]) Len() int { return len(o.held) }

// Take returns the items held, oldest first, and starts afresh.
func (o *Order[T]) Take() []T {
	slices.SortStableFunc(o.held, func(a, b placed[T]) int { return a.at.Compare(b.at) })
	items := make([]T, len(o.held))
	for i, p := range o.held {
		items[i] = p.item
	}
	*o = Order[T]{}
	return items
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
