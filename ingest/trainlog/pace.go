package trainlog

import (
	"math"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// pace works out the time of a step from when the steps happened. A job's own timer leaves out
// whatever it does not wrap, and tqdm's rate remembers old pauses, so they only refine a coarse clock.
type pace struct {
	started bool
	step    int64
	// wall reads the lines' times, bar a progress bar's elapsed time, and total a running total.
	wall, bar, total stopwatch
	// spent is the last of an ambiguous time, and rises and falls are how it has moved.
	spent        float64
	rises, falls int
}

// measure sets the record's step_seconds if it can, and returns the steps since the last record.
// paused says that the job has evaluated or saved since then.
func (p *pace) measure(r *record, step int64, paused bool) (stride int64) {
	if p.started {
		stride = step - p.step
	}
	p.started, p.step = true, step
	hint, hinted := r.values.Get(event.StepSeconds)
	if !hinted && r.spent != nil {
		hint, hinted = p.fromSpent(r, step, stride)
	}
	p.bar.paused, p.wall.paused = p.bar.paused || paused, p.wall.paused || paused
	var measured span
	trusted := hinted
	switch {
	case r.bar && r.clocked:
		if !p.bar.started || r.barSeconds < p.bar.last.seconds {
			// A resumed bar's rate counts the steps that it skipped.
			p.bar.disturbed = r.count.at > 1
		}
		measured = p.bar.lap(r.barSeconds, step, true)
		trusted = hinted && measured.allows(hint) && (measured.readable() || !p.bar.disturbed)
	case !r.bar && r.stamp.found():
		measured = p.wall.lap(float64(r.stamp.time.UnixMicro())/1e6, step, r.stamp.coarse)
		trusted = hinted && (measured.allows(hint) || measured.burst(hint))
	}
	switch {
	case trusted:
		r.values.Set(event.StepSeconds, hint)
	case measured.readable():
		r.values.Set(event.StepSeconds, measured.each())
	case hinted:
		r.drop(event.StepSeconds)
	}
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
	lap := p.total.lap(now, step, r.spentCoarse)
	switch {
	case p.rises > 4*p.falls || r.spent.elapsed && p.falls == 0:
		return lap.each(), lap.readable()
	case r.spent.elapsed:
		return now / float64(stride), stride > 0
	}
	return now, true
}

// span is some steps and the time that they took. A coarse one may be out by a second.
type span struct {
	seconds, steps float64
	coarse         bool
}

func (s span) each() float64 { return s.seconds / s.steps }

func (s span) readable() bool { return s.seconds > 0 && (!s.coarse || s.seconds >= 4) }

// allows reports whether the clock leaves room for steps of that length.
func (s span) allows(seconds float64) bool {
	return s.steps == 0 || s.coarse && math.Abs(seconds*s.steps-s.seconds) < 1
}

// burst reports whether the lines were stamped together, as a collector does with buffered output.
func (s span) burst(seconds float64) bool {
	return !s.readable() || s.seconds < 0.02 && seconds*s.steps > 10*s.seconds
}

// stopwatch finds the time between records, and the steps between them.
type stopwatch struct {
	older, newer, last reading
	started            bool
	// usual is the recent time of a step, by which a pause is known.
	usual float64
	// paused says that there has been a pause since the last reading, and disturbed that there has been any.
	paused, disturbed bool
}

type reading struct {
	seconds float64
	step    int64
}

func (r reading) since(from reading, coarse bool) span {
	return span{math.Round((r.seconds-from.seconds)*1e6) / 1e6, float64(r.step - from.step), coarse}
}

// coarseSpan is the seconds over which a clock of whole seconds is read, so that rounding is no slowdown.
const coarseSpan = 10

func (w *stopwatch) startAt(now reading) {
	w.older, w.newer, w.last, w.started, w.paused = now, now, now, true, false
}

func (w *stopwatch) lap(seconds float64, step int64, coarse bool) span {
	now := reading{seconds, step}
	if !w.started || seconds < w.last.seconds || step < w.older.step {
		w.startAt(now)
	}
	if step <= w.last.step {
		return span{}
	}
	gap := now.since(w.last, coarse)
	// A pause belongs to one step, and must not be spread over those that follow.
	if w.usual > 0 && gap.seconds > 3*w.usual*gap.steps+2 {
		w.paused = true
		w.usual *= 2 // in case the steps have slowed for good
	}
	w.disturbed = w.disturbed || w.paused
	if w.paused || !coarse || gap.seconds >= coarseSpan {
		w.startAt(now)
		return gap
	}
	w.last = now
	if seconds-w.newer.seconds >= coarseSpan {
		w.older, w.newer = w.newer, now
	}
	lap := now.since(w.older, coarse)
	if lap.seconds >= 2 {
		w.usual = lap.each()
	}
	return lap
}
