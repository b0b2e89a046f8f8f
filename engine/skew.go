package engine

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// wrongClock is the least offset that is corrected, and jitter how much a steady offset seems to vary.
	wrongClock = 30 * time.Second
	jitter     = 3 * time.Second
)

// skew is how far a sender's clock is from the service's.
type skew struct {
	// Offset is the correction being applied. Seen is the offset of the last message, which was stored at Arrived.
	Offset  time.Duration `cbor:"offset,omitzero"`
	Seen    time.Duration `cbor:"seen,omitzero"`
	Arrived time.Time     `cbor:"arrived,omitzero"`
}

// correctClock moves the time of a sender with a wrong clock onto the service's, so that its
// findings meet the right jobs. A backlog is left alone: it is old, but was sent just now.
func (e *Engine) correctClock(ev *event.Event) {
	if ev.Arrived.IsZero() {
		ev.Arrived = e.Clock.Now
		return
	}
	if ev.Sent.IsZero() || ev.Time.IsZero() {
		return
	}
	seen := ev.Sent.Sub(ev.Arrived)
	if seen.Abs() < wrongClock-jitter && len(e.Skews) == 0 {
		return
	}
	sender := ev.Node
	if sender == "" {
		sender = " " + ev.Job
	}
	s := e.Skews[sender]
	if s == nil && seen.Abs() < wrongClock {
		return
	}
	if s == nil {
		if e.Skews == nil {
			e.Skews = map[string]*skew{}
		}
		s = &skew{}
		e.Skews[sender] = s
	}
	s.observe(seen, ev.Arrived)
	if s.Offset == 0 && seen.Abs() < wrongClock {
		delete(e.Skews, sender)
	}
	ev.Time = ev.Time.Add(-s.Offset)
	if booted, ok := ev.Values.Get(event.NodeBootTime); ok {
		ev.Values.Set(event.NodeBootTime, booted-s.Offset.Seconds())
	}
}

func (s *skew) observe(seen time.Duration, arrived time.Time) {
	if arrived.Equal(s.Arrived) {
		return
	}
	// No delay can make a message seem sent later, but one held up on its way seems sent earlier.
	// So a clock that is behind is believed only when a second message agrees.
	// One that is right again needs no second, or one message from the future would shift the next.
	confirmed := seen > s.Offset || seen.Abs() <= jitter || (seen-s.Seen).Abs() <= jitter && arrived.Sub(s.Arrived) > time.Second/2
	if (seen-s.Offset).Abs() > jitter && confirmed {
		s.Offset = seen.Round(time.Second)
		if seen.Abs() < wrongClock {
			s.Offset = 0
		}
	}
	s.Seen, s.Arrived = seen, arrived
}
