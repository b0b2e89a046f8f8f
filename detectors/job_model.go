package detectors

import (
	"math"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// record is one rank's logged step.
type record struct {
	moment
	rank   *rankState
	values event.Values
	// advanced is set when the rank's step number has changed, and restarted when it went back.
	advanced, restarted bool
	// previous is the rank's step before this one.
	previous moment
	// seconds is the time of one step: the job's own figure if timed, otherwise from the clock, or zero.
	seconds float64
	timed   bool
	skipped bool
}

func recordOf(e *event.Event, r *rankState, at instant) record {
	rec := record{moment: moment{At: at, Step: e.Step, Stepped: true}, rank: r, values: e.Values, previous: r.Last}
	rec.advanced = !r.Last.Stepped || e.Step != r.Last.Step
	rec.restarted = r.Last.Stepped && e.Step < r.Last.Step
	rec.seconds, _ = e.Values.Get(event.StepSeconds)
	if rec.timed = rec.seconds > 0; !rec.timed && r.Last.At != 0 && at > r.Last.At && e.Step > r.Last.Step {
		rec.seconds = at.since(r.Last.At).Seconds() / float64(e.Step-r.Last.Step)
	}
	skipped, _ := e.Values.Get(event.StepSkipped)
	rec.skipped = skipped > 0
	return rec
}

// model holds the detectors that read the values of steps.
type model struct {
	Times, Losses, Norms series

	Slowdown   slowdown
	NonFinite  nonFinite
	Spike      spike
	Divergence divergence
	Gradient   gradient
	Ranks      comparison
}

func (j *Job) observeModel(p *pass, from *reporter, r *rankState, rec *record) {
	m := &j.Model
	if rec.restarted {
		r.NaN, r.Times.Records = nonFiniteRun{}, 0
	}
	if rec.timed || rec.advanced {
		if taken, again := m.Times.take(rec); taken {
			if again {
				m.Slowdown = slowdown{Alarm: m.Slowdown.Alarm, Against: m.Slowdown.Against}
			}
			j.judgeSlowdown(p, from, rec)
		}
	}
	if loss, known := rec.values.Get(event.Loss); known {
		m.observeLoss(p, rec, loss)
	}
	if norm, known := rec.values.Get(event.GradNorm); known {
		if taken, again := m.Norms.take(rec); taken {
			if again && !m.Gradient.Alarm.open() {
				m.Gradient = gradient{}
			}
			m.Gradient.observe(p, rec, norm)
		}
	}
	if rec.advanced {
		m.Ranks.observe(p, rec)
	}
}

func (m *model) observeLoss(p *pass, rec *record, loss float64) {
	taken, again := m.Losses.take(rec)
	m.NonFinite.observe(p, rec, loss, taken)
	if again {
		m.Spike, m.Divergence = spike{Alarm: m.Spike.Alarm, Earlier: m.Spike.Swing}, m.Divergence.resumed()
	}
	if !taken || !finite(loss) {
		return
	}
	if loss < 0 {
		// A loss that can be negative has no scale, and often no direction.
		m.Spike.Off, m.Divergence.Off = true, true
	}
	m.Spike.observe(p, rec.moment, loss)
	m.Divergence.observe(p, rec.moment, loss)
}

// restart makes each series begin again with its next record, as when the SDK takes over from the log.
func (m *model) restart() {
	m.Times.Stale, m.Losses.Stale, m.Norms.Stale = true, true, true
	m.Ranks.Known = 0
}

func (m *model) conclude(p *pass) {
	m.Ranks.flush(p)
	m.Spike.conclude(p)
	m.NonFinite.conclude(p)
}

func (m *model) alarms() []*alarm {
	all := []*alarm{&m.Slowdown.Alarm, &m.NonFinite.Alarm, &m.Spike.Alarm, &m.Divergence.Alarm, &m.Gradient.Alarm, &m.Ranks.AllReduce.Alarm}
	for _, s := range m.Ranks.Suspects {
		all = append(all, &s.Alarm)
	}
	return all
}

// series picks one record a step from all ranks. It follows one rank, since ranks may differ
// in scale, and moves to another only when that one has fallen well behind.
type series struct {
	Rank  int
	Last  moment
	Stale bool
	// Ahead is the furthest step of any other rank, which has advanced Missed times since Last.
	Ahead  int64
	Missed int
}

// take reports whether the record is the series' next, and whether the series starts again with it.
func (s *series) take(rec *record) (taken, again bool) {
	const patience = 5
	switch own := rec.rank.Number == s.Rank; {
	case s.Stale || !s.Last.Stepped:
		again = s.Last.Stepped
	case own && rec.Step == s.Last.Step:
		return false, false
	case own:
		again = rec.Step < s.Last.Step
	case rec.Step <= max(s.Ahead, s.Last.Step):
		return false, false
	default:
		s.Ahead = rec.Step
		if s.Missed++; s.Missed <= patience {
			return false, false
		}
	}
	*s = series{Rank: rec.rank.Number, Last: rec.moment}
	return true, again
}

func finite(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) }

// trail is the latest values of a series, oldest first.
type trail []float64

const longestTrail = 128

func (t *trail) push(v float64, limit int) {
	if len(*t) >= limit {
		*t = (*t)[:copy(*t, (*t)[len(*t)-limit+1:])]
	}
	*t = append(*t, v)
}

func (t trail) last(n int) trail { return t[max(len(t)-n, 0):] }

func (t trail) median() float64 {
	var room [longestTrail]float64
	return middleOf(append(room[:0], t...))
}

// quantile is the value that the given share of the trail lies under.
func (t trail) quantile(share float64) float64 {
	var room [longestTrail]float64
	return nthOf(append(room[:0], t...), int(share*float64(len(t))))
}

// spread estimates the standard deviation about the median, slow swings included.
func (t trail) spread(median float64) float64 {
	var room [longestTrail]float64
	distances := room[:0]
	for _, v := range t {
		distances = append(distances, math.Abs(v-median))
	}
	return 1.48 * middleOf(distances)
}

// noise estimates the standard deviation from successive differences, which a trend hardly moves.
func (t trail) noise() float64 {
	var room [longestTrail]float64
	differences := room[:0]
	for i := 1; i < len(t); i++ {
		differences = append(differences, math.Abs(t[i]-t[i-1]))
	}
	return 1.05 * middleOf(differences)
}

// refresh reports whether statistics that move slowly are due again after the nth value.
func refresh(n int) bool { return n < 32 || n%8 == 0 }

// marks are the verdicts on the latest records, the newest in the lowest bit.
type marks struct {
	Bits uint16
	// Times are those of the marked records, oldest first.
	Times []moment
}

// add takes a verdict, and returns how many of the last n are bad.
func (m *marks) add(bad bool, when moment, n int) int {
	if m.Bits&(1<<(n-1)) != 0 {
		m.Times = slices.Delete(m.Times, 0, 1)
	}
	if m.Bits = m.Bits << 1 & (1<<n - 1); bad {
		m.Bits |= 1
		m.Times = append(m.Times, when)
	}
	return len(m.Times)
}
