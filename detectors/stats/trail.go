package stats

import (
	"math"
	"slices"
)

// Trail is the latest values of a series, oldest first.
type Trail []float64

// LongestTrail is the most values that a Trail holds.
const LongestTrail = 128

// Push adds a value, and drops the oldest beyond the limit.
func (t *Trail) Push(v float64, limit int) {
	if len(*t) >= limit {
		*t = (*t)[:copy(*t, (*t)[len(*t)-limit+1:])]
	}
	*t = append(*t, v)
}

// Last returns at most the n newest values.
func (t Trail) Last(n int) Trail { return t[max(len(t)-n, 0):] }

// Median is zero for an empty trail.
func (t Trail) Median() float64 {
	if len(t) <= 32 { // Clearing the larger room would take as long as the median does.
		var room [32]float64
		return Median(append(room[:0], t...))
	}
	var room [LongestTrail]float64
	return Median(append(room[:0], t...))
}

// ClippedMean counts no value as more than a limit, so that a few long pauses hardly move it.
func (t Trail) ClippedMean(limit float64) (mean float64) {
	for _, v := range t {
		mean += min(v, limit) / float64(len(t))
	}
	return mean
}

// Quantile is the value that the given share of the trail lies under.
func (t Trail) Quantile(share float64) float64 {
	var room [LongestTrail]float64
	return nthOf(append(room[:0], t...), int(share*float64(len(t))))
}

// Spread estimates the standard deviation about the median, slow swings included.
func (t Trail) Spread(median float64) float64 {
	var room [LongestTrail]float64
	distances := room[:0]
	for _, v := range t {
		distances = append(distances, math.Abs(v-median))
	}
	return 1.48 * Median(distances)
}

// Noise estimates the standard deviation from successive differences, which a trend hardly moves.
func (t Trail) Noise() float64 {
	var room [LongestTrail]float64
	differences := room[:0]
	for i := 1; i < len(t); i++ {
		differences = append(differences, math.Abs(t[i]-t[i-1]))
	}
	return 1.05 * Median(differences)
}

// RefreshDue reports whether statistics that move slowly should be worked out again after the nth value.
func RefreshDue(n int) bool { return n < 32 || n%8 == 0 }

// Finite reports whether v is neither NaN nor infinite.
func Finite(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) }

// Median reorders values and returns their median, or zero if there are none.
func Median(values []float64) float64 {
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
