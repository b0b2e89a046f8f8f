package bus

import "time"

// At the real pace, most of a message's cost is that of waking up for it. So the work is done on a
// beat: first the nodes' samples are stored together, then the tick, and then the readers look.
const (
	beat = 250 * time.Millisecond
	// tickOffset and readOffset are how long after the beat those two come.
	tickOffset, readOffset = 30 * time.Millisecond, 60 * time.Millisecond
	// hurry is how soon a node with more to send follows an answer with its next message.
	hurry = 100 * time.Millisecond
)

// UntilTick is the wait for the best moment to store a tick that comes once in each period.
func UntilTick(now time.Time, period time.Duration) time.Duration {
	return untilNext(now.Add(-tickOffset), period)
}

func untilNext(now time.Time, period time.Duration) time.Duration {
	return period - now.Sub(now.Truncate(period))
}
