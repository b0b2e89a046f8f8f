package stats

import (
	"time"
)

const baselineMinutes = 30

// Baseline is the usual level of a reading: the median of its one-minute means over the last half hour.
// Minutes are the clock's own, so a replay that starts half an hour earlier arrives at the same level.
type Baseline struct {
	Means [baselineMinutes]float32 `cbor:"means,omitzero"`
	// Filled has a bit for each of Means that is in use.
	Filled uint32 `cbor:"filled,omitzero"`
	Minute int32  `cbor:"minute,omitzero"`
	// Samples counts those of the current minute, whose mean joins the median when the minute is over.
	Samples uint16  `cbor:"samples,omitzero"`
	Past    uint8   `cbor:"past,omitzero"`
	Median  float32 `cbor:"median,omitzero"`
}

func minuteOf(at Instant) int32 { return int32(max(at, 0) / Instant(time.Minute)) }

// Current reports whether the baseline has been kept up until about now.
func (b *Baseline) Current(now Instant) bool { return minuteOf(now)-b.Minute <= 2 }

// Age forgets the minutes that have left the window.
func (b *Baseline) Age(now Instant) {
	minute := minuteOf(now)
	if minute <= b.Minute {
		return
	}
	for m := max(b.Minute+1, minute-baselineMinutes+1); m <= minute; m++ {
		b.Filled &^= 1 << (m % baselineMinutes)
	}
	b.Minute, b.Samples = minute, 0
	var room [baselineMinutes]float64
	means := room[:0]
	for i, mean := range b.Means {
		if b.Filled&(1<<i) != 0 {
			means = append(means, float64(mean))
		}
	}
	b.Past, b.Median = uint8(len(means)), float32(Median(means))
}

// Hold keeps the usual level from ageing during a fault, however long that lasts.
func (b *Baseline) Hold(now Instant) {
	if minute := minuteOf(now); minute > b.Minute {
		if b.Past == 0 && b.Samples > 1 {
			b.Past, b.Median = 1, b.Means[b.Minute%baselineMinutes]
		}
		b.Minute, b.Samples = minute, 0
	}
}

// Learn takes a healthy reading.
func (b *Baseline) Learn(now Instant, v float64) {
	b.Age(now)
	slot := b.Minute % baselineMinutes
	b.Filled |= 1 << slot
	if b.Samples == 0 {
		b.Means[slot] = 0
	}
	b.Samples = min(b.Samples+1, 1<<15)
	b.Means[slot] += (float32(v) - b.Means[slot]) / float32(b.Samples)
}

// Usual is unknown until there are two samples or a finished minute.
func (b *Baseline) Usual() (float64, bool) {
	if b.Past > 0 {
		return float64(b.Median), true
	}
	return float64(b.Means[b.Minute%baselineMinutes]), b.Samples > 1
}
