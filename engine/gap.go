package engine

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	sourceGap = "gap"
	// longestFilled bounds the work that a stamp which is years off can cause.
	longestFilled = 31 * 24 * time.Hour
)

// GapUntil is a tick for a gap in a replay's input. It sends on time what falls due before the gap ends,
// such as a reminder or a digest, and shows no detector that time has passed: a gap in a file is no silence.
func GapUntil(end time.Time) event.Event {
	return event.Event{Type: event.TypeTick, Source: sourceGap, Time: end}
}

func (e *Engine) alertUntil(end time.Time) {
	c := &e.Clock
	began := c.Now
	defer func() { c.Now = began }()
	for !began.IsZero() && c.Now.Sub(began) < longestFilled {
		// What waits on a job's end has no time of its own to be woken at, and comes soon after an event.
		next := c.Now.Add(max(c.Now.Sub(began), lastLines+time.Second))
		if due := e.Notifier.NextDue(); !due.IsZero() && due.Before(next) {
			next = event.Later(due, c.Now.Add(time.Second))
		}
		if !next.Before(end) {
			return
		}
		c.Now = next
		e.alert(false)
	}
}
