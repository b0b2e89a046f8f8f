package progress

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Slowdown is step_slowdown: the job's steps take longer than they did.
type Slowdown struct {
	detect.Switch `yaml:",inline"`
	// Growth is the least rise in the time of a step that counts: 0.15 is 15%.
	Growth float64 `yaml:"growth"`
}

// SetDefaults implements detect.Definition.
func (s *Slowdown) SetDefaults() { s.Growth = 0.15 }

// Validate checks the threshold.
func (s *Slowdown) Validate() error { return detect.Growth(s.Growth) }

// Kind implements detect.Definition.
func (s *Slowdown) Kind() (kind.Spec, []detect.Maker) {
	return kind.Spec{Name: "step_slowdown", Effect: event.SlowSteps, Words: slowdownWords, Charts: kind.Beside(event.Loss)},
		[]detect.Maker{detect.On(detect.Steps, func(d *slowdown) { d.growth = s.Growth })}
}

func slowdownWords(f *event.Finding) kind.Words {
	before, wait := "its usual", f.Facts.Number("wait")
	if f.Facts.Is("crept") {
		before = "the run's early"
	}
	return kind.Words{
		Predicate: fmt.Sprintf("is %s slower", words.PercentOver(f.Value, f.Usual)),
		Summary: words.Sentences(fmt.Sprintf("A step takes %s, against %s %s.", words.Seconds(f.Value), before, words.Seconds(f.Usual)),
			words.If(wait > 0, "It waits %s a step for data, against %s before, so the data loader is probably starved.",
				words.Seconds(wait), words.Seconds(f.Facts.Number("usual_wait"))),
			run.HostLoadWords(f.Facts)),
		Advice: words.If(wait > 0, "Give the data loader more workers or CPUs, or copy its data to local disk."),
	}
}

const (
	// warmUpRecords is how many of a job's first logged steps are left out, as they hold compilation and the like.
	warmUpRecords = 3
	// A window lasts a minute and holds 20 records, or fewer that stand for many steps each.
	windowSeconds   = 60
	windowRecords   = 20
	windowSamples   = 12
	sparseSteps     = 1000
	leastPastTimes  = 12
	prefetchSamples = 32
	earlyLevels     = 5
)

// slowdown compares a window of recent step times with those before it.
type slowdown struct {
	growth float64
	Series run.Series `cbor:"series,omitzero"`
	stepTimer
	Window []stepSample `cbor:"window,omitzero"`
	// Past and Waits are the samples that left the window, and Usual and Spread describe Past.
	Past   stats.Trail `cbor:"past,omitzero"`
	Waits  stats.Trail `cbor:"waits,omitzero"`
	Learnt int         `cbor:"learnt,omitzero"`
	Usual  float64     `cbor:"usual,omitzero"`
	Spread float64     `cbor:"spread,omitzero"`
	// Early holds the first few medians of a full Past. They reveal a slowdown so gradual that Usual rises with it.
	Early stats.Trail `cbor:"early,omitzero"`
	// Against is the step time that the open finding is measured from.
	Against float64 `cbor:"against,omitzero"`
}

func (s *slowdown) Observe(c *detect.Check) {
	if !c.Step.Timed && !c.Step.Advanced || c.From.Stage.Uneven {
		return
	}
	taken, again := s.Series.Take(&c.Step)
	if again {
		*s = slowdown{growth: s.growth, Series: s.Series, Against: s.Against}
	}
	if !taken {
		return
	}
	sample, ok := s.sample(c.From, &c.Step)
	if !ok {
		return
	}
	s.Window = append(s.Window, sample)
	open := c.IsOpen("")
	if !s.slide(open) || len(s.Past) < leastPastTimes && !open {
		return
	}
	growth, early := cmp.Or(max(c.Run.Limits.Slowdown, 0), s.growth), s.Early.Median()
	if open || sample.Seconds > min(s.Usual, cmp.Or(early, s.Usual))*(1+growth/2) {
		s.judge(c, growth, early)
	}
}

func (s *slowdown) judge(c *detect.Check, growth, early float64) {
	var room [2][stats.LongestTrail]float64
	times, waits := stats.Trail(room[0][:0]), stats.Trail(room[1][:0])
	for _, w := range s.Window {
		times, waits = append(times, w.Seconds), append(waits, w.Wait)
	}
	now := times.Median()
	if c.IsOpen("") {
		s.follow(c, now > s.Against*(1+growth/2))
		if f := c.Finding(""); f != nil && now > s.Against*(1+growth) && math.Abs(now*s.ramp()/f.Value-1) > 0.1 && times.Quantile(0.2) > 0.95*now {
			c.Change("", s.finding(c, now, waits.Median()))
		}
		return
	}
	if s.Learnt < prefetchSamples && now > 5*s.Usual && s.Usual*float64(s.Learnt) < windowSeconds/2 {
		// A loader's first batches were ready before the first step, so this is the job's real pace.
		s.Past, s.Waits, s.Learnt, s.Window = nil, nil, 0, s.Window[len(s.Window)-1:]
		return
	}
	chance := 6 * s.Spread * math.Sqrt(1/float64(len(times))+1/float64(len(s.Past)))
	switch {
	case now > s.Usual+max(growth*s.Usual, chance) && times.Quantile(0.25) > s.Usual*(1+growth/2) && s.steep(now, growth) &&
		// Times from a coarse clock take two values, between which the median can flip while the mean stays.
		times.ClippedMean(2*now) > s.Past.ClippedMean(1.5*s.Usual)*(1+growth/2):
		s.Against = s.Usual
	case early > 0 && min(now, s.Usual, times.ClippedMean(2*now)) > early+max(2*growth*early, chance):
		s.Against = early
	default:
		return
	}
	onset, lasted := s.onset(growth)
	if c.At != 0 && c.From.Pace.Buffered() {
		// Buffered steps all bear the time of their burst, so their own times say when they were made.
		onset.At = c.At.Add(-lasted)
	}
	c.Open("", s.finding(c, now, waits.Median()), onset, c.Step.Moment)
}

// steep tells a sudden slowdown from a gradual one, as when a GPU warms up. A gradual one must be larger to count.
func (s *slowdown) steep(now, growth float64) bool {
	return now > s.Past.Last(leastPastTimes).Median()*(1+growth*2/3) || now > s.Usual*(1+growth*3/2)
}

// follow dates the finding's end from the first fast step, and not from when the window showed it.
func (s *slowdown) follow(c *detect.Check, slow bool) {
	c.Follow("", slow, c.At)
	if a := c.Alarm(""); a != nil && a.Clears == 1 {
		a.ClearSince = s.Window[len(s.Window)/2].From.At
	}
}

// slide moves what the window no longer needs into the past, unless the job is slow. It reports whether the window is full.
func (s *slowdown) slide(slow bool) bool {
	var sum stepSample
	for i, w := range slices.Backward(s.Window) {
		sum.Span, sum.Records, sum.Steps = sum.Span+w.Span, sum.Records+w.Records, sum.Steps+w.Steps
		if sum.Span < windowSeconds || len(s.Window)-i < windowSamples || sum.Records < windowRecords && sum.Steps < sparseSteps {
			continue
		}
		for _, old := range s.Window[:i] {
			if !slow {
				s.learn(old)
			}
		}
		s.Window = slices.Delete(s.Window, 0, i)
		return true
	}
	return false
}

func (s *slowdown) learn(old stepSample) {
	s.Past.Push(old.Seconds, stats.LongestTrail)
	s.Waits.Push(old.Wait, stats.LongestTrail)
	s.Learnt++
	if stats.RefreshDue(s.Learnt) {
		s.Usual = s.Past.Median()
		s.Spread = s.Past.Spread(s.Usual)
	}
	if s.Learnt%stats.LongestTrail == 0 && len(s.Early) < earlyLevels {
		s.Early = append(s.Early, s.Usual)
	}
}

// onset is the start of the stretch, up to now, in which slow samples most outnumber the others.
func (s *slowdown) onset(growth float64) (onset stats.Moment, lasted time.Duration) {
	onset, lead, best, span := s.Window[0].From, 0, 0, 0.0
	for _, w := range slices.Backward(s.Window) {
		span += w.Span
		if w.Seconds <= s.Against*(1+growth/2) {
			lead--
		} else {
			lead++
		}
		if lead > best {
			onset, best, lasted = w.From, lead, time.Duration(min(span, 1e6)*float64(time.Second))
		}
	}
	return onset, lasted
}

func (s *slowdown) finding(c *detect.Check, now, wait float64) event.Finding {
	now, usual := now*s.ramp(), s.Against*s.ramp()
	f := event.Finding{Signal: event.StepSeconds, Value: now, Usual: usual, Waste: 1 - usual/now, Facts: event.Facts{"crept": s.Against != s.Usual}}
	if !c.Run.Trains() {
		// Steps that are not training need not keep their pace. This is still told if a fault of the cluster explains it.
		f.Severity = event.Info
	}
	if usualWait := s.Waits.Median(); wait-usualWait > (now-usual)/2 {
		f.Facts["wait"], f.Facts["usual_wait"] = wait, usualWait
	}
	c.Run.AddHostLoad(f.Facts, c.At)
	return f
}
