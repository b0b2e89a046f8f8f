package detectors

import (
	"slices"
	"time"
)

const baselineMinutes = 30

// baseline is the usual level of a reading: the median of its one-minute means over the last half hour.
// Minutes are the clock's own, so a replay that starts half an hour earlier arrives at the same level.
type baseline struct {
	Means [baselineMinutes]float32
	// Filled has a bit for each of Means that is in use.
	Filled uint32
	Minute int32
	// Samples counts those of the current minute, whose mean joins the median when the minute is over.
	Samples uint16
	Past    uint8
	Median  float32
}

func minuteOf(at instant) int32 { return int32(max(at, 0) / instant(time.Minute)) }

// age forgets the minutes that have left the window.
func (b *baseline) age(now instant) {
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
	b.Past, b.Median = uint8(len(means)), float32(middleOf(means))
}

// hold keeps the level through a fault, however long that lasts.
func (b *baseline) hold(now instant) {
	if minute := minuteOf(now); minute > b.Minute {
		if b.Past == 0 && b.Samples > 1 {
			b.Past, b.Median = 1, b.Means[b.Minute%baselineMinutes]
		}
		b.Minute, b.Samples = minute, 0
	}
}

func (b *baseline) learn(now instant, v float64) {
	b.age(now)
	slot := b.Minute % baselineMinutes
	b.Filled |= 1 << slot
	if b.Samples == 0 {
		b.Means[slot] = 0
	}
	b.Samples = min(b.Samples+1, 1<<15)
	b.Means[slot] += (float32(v) - b.Means[slot]) / float32(b.Samples)
}

// usual is unknown until there are two samples or a finished minute.
func (b *baseline) usual() (float64, bool) {
	if b.Past > 0 {
		return float64(b.Median), true
	}
	return float64(b.Means[b.Minute%baselineMinutes]), b.Samples > 1
}

// middleOf reorders values and returns their median, or zero if there are none.
func middleOf(values []float64) float64 {
	n := len(values)
	if n == 0 {
		return 0
	}
	upper := nthOf(values, n/2)
	if n%2 == 1 {
		return upper
	}
	return (slices.Max(values[:n/2]) + upper) / 2
}

// nthOf is the value that a sort would put in place n, with none greater before it. It takes
// a third of a sort's time, and medians are most of what a step costs.
func nthOf(values []float64, n int) float64 {
	for low, high := 0, len(values)-1; low < high; {
		pivot, i, j := values[n], low, high
		for i <= j {
			for values[i] < pivot {
				i++
			}
			for pivot < values[j] {
				j--
			}
			if i <= j {
				values[i], values[j] = values[j], values[i]
				i, j = i+1, j-1
			}
		}
		if j < n {
			low = i
		}
		if n < i {
			high = j
		}
	}
	return values[n]
}
