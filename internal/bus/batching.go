package bus

import "time"

// Waking up for a message costs more than handling it, so work is batched in periods:
// first the nodes' samples are stored together, then the tick, and then the readers fetch.
const (
	batchPeriod = 250 * time.Millisecond
	// tickOffset and readOffset are how long after a period's start the tick is stored and the readers fetch.
	tickOffset, readOffset = 30 * time.Millisecond, 60 * time.Millisecond
	// backlogGap is the gap under which a node's next message shows that it has a backlog.
	backlogGap = 100 * time.Millisecond
)

// UntilTick is how long to wait before storing the next tick, so that it lands just after the nodes' samples.
func UntilTick(now time.Time, period time.Duration) time.Duration {
	return untilNext(now.Add(-tickOffset), period)
}

func untilNext(now time.Time, period time.Duration) time.Duration {
	return period - now.Sub(now.Truncate(period))
}
