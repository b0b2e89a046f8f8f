package detectors

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// slowdown is the state of step_slowdown. Fast steps are pooled into samples of a second or more.
type slowdown struct {
	Alarm   alarm
	Records int
	// Anchor is where the clock was last read, for a job that does not time its steps.
	Anchor moment
	Coarse bool
	// Batch is the first batch size, and Ramp how many times that the present one is.
	Batch, Ramp float64

	Pool   stepSample
	Window []stepSample
	// Past and Waits are the samples that left the window, and Usual and Spread describe Past.
	Past, Waits   trail
	Learnt        int
	Usual, Spread float64
	// Early holds the first few medians of a whole Past, which show a creep that Usual follows.
	Early trail
	// Against is the step time that the open finding is measured from.
	Against float64
}

// stepSample is the mean of some records, which cover Span seconds and Steps steps from From.
type stepSample struct {
	From          moment
	Seconds, Wait float64
	Span          float64
	Records       int
	Steps         int64
}

const (
	warmUpRecords = 3
	// A window lasts a minute and holds 20 records, or fewer that stand for many steps each.
	windowSeconds  = 60
	windowRecords  = 20
	windowSamples  = 12
	sparseSteps    = 1000
	leastPastTimes = 12
	earlyLevels    = 5
)

func (j *Job) judgeSlowdown(p *pass, from *reporter, rec *record) {
	s := &j.Model.Slowdown
	sample, ok := s.measure(from, rec)
	if s.Records++; !ok || s.Records <= warmUpRecords || rec.skipped || !s.pool(sample) {
		return
	}
	if !s.slide() || len(s.Past) < leastPastTimes && !s.Alarm.open() {
		return
	}
	growth, early := ownOr(p.limits.Slowdown, p.Job.StepSlowdown.Growth), s.Early.median()
	if newest := s.Window[len(s.Window)-1]; !s.Alarm.open() && newest.Seconds <= min(s.Usual, cmp.Or(early, s.Usual))*(1+growth/2) {
		return
	}
	var room [2][longestTrail]float64
	times, waits := trail(room[0][:0]), trail(room[1][:0])
	for _, w := range s.Window {
		times, waits = append(times, w.Seconds), append(waits, w.Wait)
	}
	now := times.median()
	if s.Alarm.open() {
		s.follow(p, now, growth, rec.At)
		if f := s.Alarm.Finding; f != nil && now > s.Against*(1+growth) && math.Abs(now*s.ramp()/f.Value-1) > 0.1 && times.quantile(0.2) > 0.95*now {
			s.Alarm.update(p, j.describeSlowdown(now, waits.median(), rec.At))
		}
		return
	}
	chance := 6 * s.Spread * math.Sqrt(1/float64(len(times))+1/float64(len(s.Past)))
	switch {
	case now > s.Usual+max(growth*s.Usual, chance) && times.quantile(0.25) > s.Usual*(1+growth/2) && s.steep(now, growth):
		s.Against = s.Usual
	case early > 0 && min(now, s.Usual) > early+max(2*growth*early, chance):
		s.Against = early
	default:
		return
	}
	onset, lasted := s.onset(growth)
	if rec.At != 0 && from.Pace.buffered() {
		// Buffered steps all bear the time of their burst, so their own times say when they were made.
		onset.At = rec.At.add(-lasted)
	}
	s.Alarm.raise(p, j.describeSlowdown(now, waits.median(), rec.At), onset, rec.moment)
}

// steep tells a change from a gentle creep, as of a GPU that warms up, which must go further to count.
func (s *slowdown) steep(now, growth float64) bool {
	return now > s.Past.last(leastPastTimes).median()*(1+growth*2/3) || now > s.Usual*(1+growth*3/2)
}

// follow closes the finding, dating its end from the first fast step and not from when the window showed it.
func (s *slowdown) follow(p *pass, now, growth float64, at instant) {
	slow := now > s.Against*(1+growth/2)
	first := !slow && s.Alarm.Clear == 0
	if s.Alarm.follow(p, slow, at); first && s.Alarm.open() {
		s.Alarm.ClearFrom = s.Window[len(s.Window)/2].From.At
	}
}

func (s *slowdown) ramp() float64 { return max(s.Ramp, 1) }

// measure times a step, per sample of the first batch size where the batch has grown.
func (s *slowdown) measure(from *reporter, rec *record) (stepSample, bool) {
	if batch, _ := rec.values.Get(event.BatchSize); batch > 0 {
		s.Batch = cmp.Or(s.Batch, batch)
		s.Ramp = batch / s.Batch
	}
	anchor := s.Anchor
	steps, elapsed := max(rec.Step-anchor.Step, 1), rec.At.since(anchor.At)
	clocked := anchor.At != 0 && rec.At != 0
	sample := stepSample{From: rec.at(cmp.Or(anchor.At, rec.At)), Seconds: rec.seconds, Records: 1, Steps: steps}
	if !rec.timed {
		if !clocked {
			s.Anchor = rec.moment
			return sample, false
		}
		// Times that are a poll's, or rounded, measure well only over many of their ticks.
		var tick time.Duration
		if s.Coarse = s.Coarse || rec.At == rec.previous.At; s.Coarse {
			tick = time.Second
		}
		if from.OneVoice && from.Beats && !from.Polls.OwnClock {
			tick = max(tick, from.numbered(0).Watch.Every)
		}
		if elapsed <= 0 || elapsed < 15*tick || rec.At == rec.previous.At {
			return sample, false
		}
		sample.Seconds = elapsed.Seconds() / float64(steps)
	}
	s.Anchor = rec.moment
	if sample.Span = sample.Seconds * float64(steps); clocked && elapsed > 0 {
		if sample.Span = min(elapsed.Seconds(), 3*sample.Span); sample.Span < elapsed.Seconds() {
			// A pause or an outage before this record is no part of it.
			sample.From.At = rec.At.add(-time.Duration(sample.Span * float64(time.Second)))
		}
	}
	sample.Seconds /= s.ramp()
	sample.Wait, _ = rec.values.Get(event.DataWaitSeconds)
	return sample, anchor.Stepped
}

// pool reports whether the record has completed a sample, which then joins the window.
func (s *slowdown) pool(next stepSample) bool {
	pool := &s.Pool
	if pool.Records++; pool.Records == 1 {
		pool.From = next.From
	}
	pool.Seconds += (next.Seconds - pool.Seconds) / float64(pool.Records)
	pool.Wait += (next.Wait - pool.Wait) / float64(pool.Records)
	pool.Span, pool.Steps = pool.Span+next.Span, pool.Steps+next.Steps
	if pool.Span < 0.75 {
		return false
	}
	s.Window, *pool = append(s.Window, *pool), stepSample{}
	return true
}

// slide moves what the window no longer needs into the past, and reports whether the window is full.
func (s *slowdown) slide() bool {
	var sum stepSample
	for i := len(s.Window) - 1; i >= 0; i-- {
		w := &s.Window[i]
		sum.Span, sum.Records, sum.Steps = sum.Span+w.Span, sum.Records+w.Records, sum.Steps+w.Steps
		if sum.Span >= windowSeconds && len(s.Window)-i >= windowSamples && (sum.Records >= windowRecords || sum.Steps >= sparseSteps) {
			for _, old := range s.Window[:i] {
				s.learn(old)
			}
			s.Window = s.Window[:copy(s.Window, s.Window[i:])]
			return true
		}
	}
	return false
}

func (s *slowdown) learn(old stepSample) {
	if s.Alarm.open() {
		return
	}
	s.Past.push(old.Seconds, longestTrail)
	s.Waits.push(old.Wait, longestTrail)
	if s.Learnt++; refresh(s.Learnt) {
		s.Usual = s.Past.median()
		s.Spread = s.Past.spread(s.Usual)
	}
	if s.Learnt%longestTrail == 0 && len(s.Early) < earlyLevels {
		s.Early = append(s.Early, s.Usual)
	}
}

// onset is the start of the stretch, up to now, in which slow samples most outnumber the others.
func (s *slowdown) onset(growth float64) (onset moment, lasted time.Duration) {
	onset, lead, best, span := s.Window[0].From, 0, 0, 0.0
	for i := len(s.Window) - 1; i >= 0; i-- {
		span += s.Window[i].Span
		if s.Window[i].Seconds <= s.Against*(1+growth/2) {
			lead--
		} else if lead++; lead > best {
			onset, best, lasted = s.Window[i].From, lead, time.Duration(min(span, 1e6)*float64(time.Second))
		}
	}
	return onset, lasted
}

func (j *Job) describeSlowdown(now, wait float64, at instant) event.Finding {
	s := &j.Model.Slowdown
	now, usual := now*s.ramp(), s.Against*s.ramp()
	before := "its usual"
	if s.Against != s.Usual {
		before = "the run's early"
	}
	var loader string
	if usualWait := s.Waits.median(); wait-usualWait > (now-usual)/2 {
		loader = fmt.Sprintf("It waits %s a step for data, against %s before, so the data loader is probably starved.",
			secondsInWords(wait), secondsInWords(usualWait))
	}
	return event.Finding{
		Kind: event.StepSlowdown, Severity: event.Warning, Headline: fmt.Sprintf("is %s slower", percentOver(now, usual)),
		Summary: sentences(fmt.Sprintf("A step takes %s, against %s %s.", secondsInWords(now), before, secondsInWords(usual)), loader, j.hostEvidence(at)),
		Signal:  event.StepSeconds, Value: now, Usual: usual, Waste: 1 - usual/now,
	}
}
