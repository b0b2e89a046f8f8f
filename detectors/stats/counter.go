package stats

import (
	"math"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Reading says when a value was read, and through which of a device's feeds.
type Reading struct {
	At   Instant
	Feed uint8
	Gap  time.Duration
}

// Counter turns a running total into growth. Sources may count from different bases, so
// it follows one feed, and moves to another only when that one has gone quiet.
type Counter struct {
	Total float64 `cbor:"total,omitzero"`
	At    Instant `cbor:"at,omitzero"`
	// Growth has gathered over Span since it was last taken.
	Growth float64       `cbor:"growth,omitzero"`
	Span   time.Duration `cbor:"span,omitzero"`
	Feed   uint8         `cbor:"feed,omitzero"`
	Known  bool          `cbor:"known,omitzero"`
}

// Read returns the growth since the last reading. It is unknown at first sight, after a
// reset or a wrap, and at saturation. Growth across a gap is returned but makes no rate.
func (c *Counter) Read(s event.Signal, total float64, r Reading) (float64, bool) {
	elapsed := r.At.Since(c.At)
	if c.Known && r.Feed != c.Feed && elapsed <= r.Gap {
		return 0, false
	}
	growth := total - c.Total
	known := c.Known && r.Feed == c.Feed && growth >= 0 && !saturated(s, total)
	c.Total, c.At, c.Feed, c.Known = total, r.At, r.Feed, true
	if known && elapsed >= 0 && elapsed <= r.Gap {
		c.Growth += growth
		c.Span += elapsed
	} else {
		c.Growth, c.Span = 0, 0
	}
	return growth, known
}

// FellAfter returns the time of the last reading if a new total shows that the counter has started again since, and else zero.
// A small fall is not believed, since a source may round, or give a value from its cache.
func (c *Counter) FellAfter(total float64, r Reading) Instant {
	if c.Known && r.Feed == c.Feed && total < c.Total/2 {
		return c.At
	}
	return 0
}

// saturated reports whether a port's counter stands at the top of its width.
func saturated(s event.Signal, total float64) bool {
	switch s {
	case event.NetLinkDowned, event.NetLinkRecoveries:
		return total == math.MaxUint8
	case event.NetSymbolErrors, event.NetReceiveErrors:
		return total == math.MaxUint16 || total == math.MaxUint32
	}
	return total == math.MaxUint32
}

const (
	// RateSpan is the least time that a rate is taken over, so that fast polls are no noisier than slow ones.
	RateSpan = 8 * time.Second
	// SamePoll is how far apart the events of one poll may lie.
	SamePoll = 500 * time.Millisecond
	// StaleSpan is how long an exporter may repeat its values between refreshes.
	StaleSpan = 35 * time.Second
)

// Ready reports whether a rate can be taken. A total that has not moved may only be a repeat.
func (c *Counter) Ready() bool { return c.Span >= StaleSpan || c.Span >= RateSpan && c.Growth > 0 }

// Take returns the growth a second and the time that it covers, and starts afresh.
func (c *Counter) Take() (float64, time.Duration) {
	rate, span := c.Growth/c.Span.Seconds(), c.Span
	c.Growth, c.Span = 0, 0
	return rate, span
}

// Meter is two counters whose ratio matters, such as seconds over operations. They may come in separate events.
type Meter struct {
	Top    Counter `cbor:"top,omitzero"`
	Bottom Counter `cbor:"bottom,omitzero"`
}

// Take returns both rates once both counters have been read for long enough.
func (m *Meter) Take() (top, bottom float64, span time.Duration, ok bool) {
	if min(m.Top.Span, m.Bottom.Span) < RateSpan || !m.Top.Ready() && !m.Bottom.Ready() {
		return 0, 0, 0, false
	}
	if m.Top.Ready() != m.Bottom.Ready() && m.Top.At.Since(m.Bottom.At).Abs() >= SamePoll {
		return 0, 0, 0, false // the other half of this poll is still to come
	}
	top, span = m.Top.Take()
	bottom, _ = m.Bottom.Take()
	return top, bottom, span, true
}
