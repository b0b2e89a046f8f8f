package chart

import (
	"cmp"
	"math"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// maxBuckets bounds a series. Beyond it, neighbouring buckets are joined.
const maxBuckets = 600

// huge is the size beyond which a value is shown as not finite, so that no scale overflows.
const huge = 1e200

// point is a value at a time in Unix seconds, or at a step. A value that was not finite is NaN.
type point struct{ x, y float64 }

type bucket struct {
	index                  int64
	count, x, sum, highest float64
}

// series takes any number of samples, in any order, in bounded memory.
type series struct {
	name string
	// focus marks a series that the chart is about. The others are drawn faintly, for comparison.
	focus   bool
	width   float64
	buckets []bucket
	// The last readings of a counter and of its divisor.
	read                 bool
	lastX, last, lastPer float64
}

// take adds an event's reading of a signal.
func (s *series) take(m *measure, x, value float64, values event.Values) {
	if !m.rate {
		s.add(x, value*m.scale)
		return
	}
	per, known := x, true
	if m.per != 0 {
		per, known = values.Get(m.per)
	}
	if !known || s.read && x <= s.lastX {
		return
	}
	// A counter that fell was reset, and says nothing of the interval.
	if s.read && value >= s.last && per > s.lastPer {
		s.add(x, m.scale*(value-s.last)/(per-s.lastPer))
	}
	s.read, s.lastX, s.last, s.lastPer = true, x, value, per
}

func (s *series) add(x, y float64) {
	if !(math.Abs(y) < huge) {
		y = math.NaN()
	}
	s.width = cmp.Or(s.width, 0.25)
	s.put(bucket{int64(math.Floor(x / s.width)), 1, x, y, y})
	for len(s.buckets) > maxBuckets {
		finer := s.buckets
		s.width, s.buckets = 2*s.width, make([]bucket, 0, len(finer))
		for _, b := range finer {
			b.index >>= 1
			s.put(b)
		}
	}
}

func (s *series) put(b bucket) {
	at, found := slices.BinarySearchFunc(s.buckets, b.index, func(b bucket, index int64) int { return cmp.Compare(b.index, index) })
	if !found {
		s.buckets = slices.Insert(s.buckets, at, b)
		return
	}
	old := &s.buckets[at]
	old.count, old.x, old.sum, old.highest = old.count+b.count, old.x+b.x, old.sum+b.sum, max(old.highest, b.highest)
}

func (s *series) points(peak bool) []point {
	points := make([]point, len(s.buckets))
	for i, b := range s.buckets {
		points[i] = point{b.x / b.count, b.sum / b.count}
		if peak {
			points[i].y = b.highest
		}
	}
	return points
}

// finite returns the values of the points that have one, from the lowest up.
func finite(points []point) []float64 {
	var values []float64
	for _, p := range points {
		if !math.IsNaN(p.y) {
			values = append(values, p.y)
		}
	}
	slices.Sort(values)
	return values
}

// quantile needs values that are sorted, and gives zero for none.
func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return 0
	}
	return values[int(math.Round(q*float64(len(values)-1)))]
}

// unbroken cuts a line where data is missing or not finite, so that a gap never looks like a reading.
func unbroken(points []point) [][]point {
	var spacings []float64
	for i := 1; i < len(points); i++ {
		spacings = append(spacings, points[i].x-points[i-1].x)
	}
	slices.Sort(spacings)
	gap := 6 * quantile(spacings, 0.8)
	var runs [][]point
	for i, p := range points {
		if math.IsNaN(p.y) {
			continue
		}
		if i == 0 || math.IsNaN(points[i-1].y) || p.x-points[i-1].x > gap {
			runs = append(runs, nil)
		}
		runs[len(runs)-1] = append(runs[len(runs)-1], p)
	}
	return runs
}
