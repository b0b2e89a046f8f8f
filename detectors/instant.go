package detectors

import "time"

// instant is a time in a third of the space of a time.Time. Zero is unknown.
type instant int64

func instantOf(t time.Time) instant {
	if t.IsZero() {
		return 0
	}
	return instant(t.UnixNano())
}

func (i instant) time() time.Time {
	if i == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(i)).UTC()
}

func (i instant) since(earlier instant) time.Duration { return time.Duration(i - earlier) }

// add leaves an unknown time unknown.
func (i instant) add(d time.Duration) instant {
	if i == 0 {
		return 0
	}
	return i + instant(d)
}
