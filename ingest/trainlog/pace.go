package trainlog

import (
	"math"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// pace works out the time of a step for lines that do not state it outright.
type pace struct {
	started bool
	step    int64
	wall    stopwatch
	total   stopwatch
	// spent is the last of an ambiguous time, and rises and falls are how it has moved.
	spent        float64
	rises, falls int
}

// measure sets the record's step_seconds if it can, and returns the steps since the last record.
func (p *pace) measure(r *record, step int64) (stride int64) {
	if p.started {
		stride = step - p.step
	}
	seconds, known := r.values.Get(event.StepSeconds)
	if !known && r.spent != nil {
		seconds, known = p.fromSpent(r, step, stride)
	}
	if r.stamp.found() && !r.bar {
		if measured, ok := p.wall.lap(float64(r.stamp.time.UnixMicro())/1e6, step, r.stamp.coarse); ok && !known {
			seconds, known = measured, true
		}
	}
	if known {
		r.values.Set(event.StepSeconds, seconds)
	}
	p.started, p.step = true, step
	return stride
}

// fromSpent reads "time: 12.5", which is a running total if it nearly always grows, and grows as one would.
func (p *pace) fromSpent(r *record, step, stride int64) (float64, bool) {
	now, grown := r.spentSeconds, r.spentSeconds-p.spent
	if stride > 0 && grown < 0 {
		p.falls++
	} else if stride > 0 && grown > 0 && (r.spent.elapsed || p.rises > 4*p.falls+4 || grown*float64(step)/float64(stride) > now/20) {
		p.rises++
	}
	p.spent = now
	lap, ok := p.total.lap(now, step, r.spentCoarse)
	switch {
	case p.rises > 4*p.falls || r.spent.elapsed && p.falls == 0:
		return lap, ok
	case r.spent.elapsed:
		return now / float64(stride), stride > 0
	}
	return now, true
}

// stopwatch divides the time between records by the steps between them.
type stopwatch struct {
	older, newer reading
	started      bool
}

type reading struct {
	seconds float64
	step    int64
}

// coarseSpan is the seconds over which a clock of whole seconds is read, so that rounding is no slowdown.
const coarseSpan = 10

func (w *stopwatch) lap(seconds float64, step int64, coarse bool) (float64, bool) {
	now := reading{seconds, step}
	if !w.started || seconds < w.newer.seconds || step < w.newer.step {
		*w = stopwatch{now, now, true}
	}
	if step == w.newer.step {
		return 0, false
	}
	if !coarse || seconds-w.newer.seconds >= coarseSpan {
		w.older, w.newer = w.newer, now
	}
	span := math.Round((seconds-w.older.seconds)*1e6) / 1e6
	return span / float64(step-w.older.step), span > 0 && (!coarse || span >= 2)
}
