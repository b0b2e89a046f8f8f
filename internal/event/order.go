package event

import (
	"slices"
	"time"
)

// OrderWindow is how many events are put in order at a time.
const OrderWindow = 100_000

// Order merges by time the events of a file that lists one rank or device after another. Each series keeps its own
// order, so a late sample is still late. A stray keeps its place. T is what stands for an event. The zero value is ready.
type Order[T any] struct {
	// Mend, if set, is given each stray with its right time, and says whether to keep it.
	Mend func(item *T, right time.Time) (keep bool)

	held   []placed[T]
	stamps stamps
}

type placed[T any] struct {
	at   time.Time
	item T
	left bool
}

// Add holds the next event's item. An event with no time stays behind the one before it.
func (o *Order[T]) Add(e *Event, item T) {
	o.stamps.add(e)
	o.held = append(o.held, placed[T]{item: item})
}

// Len counts the items held.
func (o *Order[T]) Len() int { return len(o.held) }

// Take returns the items held, oldest first, and starts afresh.
func (o *Order[T]) Take() []T {
	strays := o.stamps.strays()
	for _, s := range o.stamps.all {
		p := &o.held[s.index]
		p.at = s.at
		if right, stray := strays[s.index]; stray {
			p.at, p.left = right, o.Mend != nil && !o.Mend(&p.item, right)
		}
		if s.before >= 0 {
			p.at = Later(p.at, o.held[o.stamps.all[s.before].index].at)
		}
	}
	for i := 1; i < len(o.held); i++ {
		if o.held[i].at.IsZero() {
			o.held[i].at = o.held[i-1].at
		}
	}
	slices.SortStableFunc(o.held, func(a, b placed[T]) int { return a.at.Compare(b.at) })
	items := make([]T, 0, len(o.held))
	for _, p := range o.held {
		if !p.left {
			items = append(items, p.item)
		}
	}
	*o = Order[T]{Mend: o.Mend}
	return items
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
