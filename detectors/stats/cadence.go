package stats

import (
	"cmp"
	"time"
)

// LeastGap is the shortest pause between samples that counts as a gap.
const LeastGap = 50 * time.Second

// Cadence learns how often a series reports.
type Cadence struct {
	// Recent holds the latest pauses, in seconds.
	Recent [6]uint16 `cbor:"recent,omitzero"`
	Next   uint8     `cbor:"next,omitzero"`
	// Seconds is the second longest of them, so that one outage does not pass for a slow source.
	Seconds uint16 `cbor:"seconds,omitzero"`
}

// Add takes the pause between two reports.
func (c *Cadence) Add(pause time.Duration) {
	if pause < SamePoll {
		return
	}
	c.Recent[c.Next] = uint16(min((pause+SamePoll)/time.Second, 1<<15))
	c.Next = (c.Next + 1) % uint8(len(c.Recent))
	var longest, second uint16
	for _, seconds := range c.Recent {
		longest, second = max(longest, seconds), max(second, min(longest, seconds))
	}
	c.Seconds = cmp.Or(second, longest)
}

// Interval is zero until there have been two reports.
func (c *Cadence) Interval() time.Duration { return time.Duration(c.Seconds) * time.Second }

// Settled reports whether there have been three reports.
func (c *Cadence) Settled() bool { return c.Recent[1] > 0 }

// Gap is the longest pause that is no outage.
func (c *Cadence) Gap() time.Duration {
	interval := c.Interval()
	if !c.Settled() {
		interval = min(interval, time.Minute) // A lone long pause may be an outage.
	}
	return max(LeastGap, interval*5/2)
}

// Gauge is the latest reading of a signal, which may have come in an earlier event or from another source.
type Gauge struct {
	Value float32 `cbor:"value,omitzero"`
	// Second is the reading's Unix time plus one, so that zero is unknown.
	Second uint32 `cbor:"second,omitzero"`
}

// Set takes a reading.
func (g *Gauge) Set(v float64, at Instant) {
	g.Value, g.Second = float32(v), uint32(max(at, 0)/Instant(time.Second))+1
}

// Get returns the value, and whether it is still fresh at the time of a later reading.
func (g *Gauge) Get(r Reading) (float64, bool) {
	age := r.At.Since(Instant(g.Second) * Instant(time.Second))
	return float64(g.Value), g.Second != 0 && age <= r.Gap
}
