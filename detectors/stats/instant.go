// Package stats holds the small, fixed-size summaries that detectors keep of a series: rates, baselines and medians.
package stats

import "time"

// Instant is a time in a third of the space of a time.Time. Zero is unknown.
type Instant int64

// InstantOf converts a time, whose zero stays zero.
func InstantOf(t time.Time) Instant {
	if t.IsZero() {
		return 0
	}
	return Instant(t.UnixNano())
}

// Time converts back, to UTC.
func (i Instant) Time() time.Time {
	if i == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(i)).UTC()
}

// Since is the time from an earlier instant to this one.
func (i Instant) Since(earlier Instant) time.Duration { return time.Duration(i - earlier) }

// Add leaves an unknown time unknown.
func (i Instant) Add(d time.Duration) Instant {
	if i == 0 {
		return 0
	}
	return i + Instant(d)
}
