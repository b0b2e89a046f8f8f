package detectors

import (
	"math"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// reading says when a value was read, and through which of a device's feeds.
type reading struct {
	at   instant
	feed uint8
	gap  time.Duration
}

// counter turns a running total into growth. Sources may count from different bases, so
// it follows one feed, and moves to another only when that one has gone quiet.
type counter struct {
	Total float64
	At    instant
	// Growth has gathered over Span since it was last taken.
	Growth float64
	Span   time.Duration
	Feed   uint8
	Known  bool
}

// read returns the growth since the last reading. It is unknown at first sight, after a
// reset or a wrap, and at saturation. Growth across a gap is returned but makes no rate.
func (c *counter) read(s event.Signal, total float64, r reading) (float64, bool) {
	elapsed := r.at.since(c.At)
	if c.Known && r.feed != c.Feed && elapsed <= r.gap {
		return 0, false
	}
	growth := total - c.Total
	known := c.Known && r.feed == c.Feed && growth >= 0 && !saturated(s, total)
	c.Total, c.At, c.Feed, c.Known = total, r.at, r.feed, true
	if known && elapsed >= 0 && elapsed <= r.gap {
		c.Growth += growth
		c.Span += elapsed
	} else {
		c.Growth, c.Span = 0, 0
	}
	return growth, known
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
	// rateSpan is the least time that a rate is taken over, so that fast polls are no noisier than slow ones.
	rateSpan = 8 * time.Second
	// samePoll is how far apart the events of one poll may lie.
	samePoll = 500 * time.Millisecond
	// staleSpan is how long an exporter may repeat its values between refreshes.
	staleSpan = 35 * time.Second
)

// ripe reports whether a rate can be taken. A total that has not moved may only be a repeat.
func (c *counter) ripe() bool { return c.Span >= staleSpan || c.Span >= rateSpan && c.Growth > 0 }

// take returns the growth a second and the time that it covers, and starts afresh.
func (c *counter) take() (float64, time.Duration) {
	rate, span := c.Growth/c.Span.Seconds(), c.Span
	c.Growth, c.Span = 0, 0
	return rate, span
}

// meter is two counters whose ratio matters, such as seconds over operations. They may come in separate events.
type meter struct{ Top, Bottom counter }

// take returns both rates once both counters have been read for long enough.
func (m *meter) take() (top, bottom float64, span time.Duration, ok bool) {
	if min(m.Top.Span, m.Bottom.Span) < rateSpan || !m.Top.ripe() && !m.Bottom.ripe() {
		return 0, 0, 0, false
	}
	if m.Top.ripe() != m.Bottom.ripe() && m.Top.At.since(m.Bottom.At).Abs() >= samePoll {
		return 0, 0, 0, false // the other half of this poll is still to come
	}
	top, span = m.Top.take()
	bottom, _ = m.Bottom.take()
	return top, bottom, span, true
}
