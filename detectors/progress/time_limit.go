package progress

import (
	"cmp"
	"fmt"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// TimeLimit is time_limit_risk: at its present pace, the job will not reach its last planned step before its deadline.
type TimeLimit struct {
	detect.Switch `yaml:",inline"`
	// Watch is how long the pace is watched first, or a fifth of the job's limit if that is less.
	Watch time.Duration `yaml:"watch"`
}

// SetDefaults implements detect.Definition.
func (s *TimeLimit) SetDefaults() { s.Watch = 10 * time.Minute }

// Validate checks the threshold.
func (s *TimeLimit) Validate() error { return detect.MoreThan("watch", s.Watch, 0) }

// Kind implements detect.Definition.
func (s *TimeLimit) Kind() (kind.Spec, []detect.Maker) {
	timedOut := func(_, crash *event.Finding) bool { return event.ErrorClass(crash.Variant) == event.ClassTimeLimit }
	return kind.Spec{
		Name: "time_limit_risk", Blame: kind.Always(event.BlameJob), Words: timeLimitWords, Charts: kind.Only(kind.Steps),
		Explains: []kind.Link{{Effects: kind.Effects(event.Crashed), When: timedOut, Tier: kind.Aftermath}},
	}, []detect.Maker{detect.On(detect.Steps, func(d *forecast) { d.watch = s.Watch })}
}

func timeLimitWords(f *event.Finding) kind.Words {
	short := words.Span(f.Value - f.Usual)
	advice := "Make sure that it saves its state before the limit, or ask the operators to extend the limit by more than " + short + "."
	if f.Facts.Is("requeues") {
		advice = "It says that it will requeue itself. That works only if it was submitted with --signal, as in --signal=USR1@90."
	}
	return kind.Words{
		Predicate: "will not finish before its time limit: it needs about " + short + " more",
		Summary: fmt.Sprintf(kind.AtDetection+"it was at step %d of %d, with %s of work to do and %s left. At that pace it stops near step %d.",
			*f.DetectedStep, f.Facts.Int("planned"), words.Span(f.Value), words.Span(f.Usual), f.Facts.Int("reaches")),
		Advice: advice,
	}
}

const (
	// forecastRecords is how many logged steps a forecast needs.
	forecastRecords = 10
	// forecastMargin is the share by which a forecast may be wrong, and by which the recent pace may differ from the average.
	forecastMargin = 0.1
)

// forecast compares a stage's expected end with the job's deadline.
type forecast struct {
	watch time.Duration
	// Recent is a step a quarter to a half of the way back to the start of the steady pace, and Next takes its place in turn.
	Recent stats.Moment `cbor:"recent,omitzero"`
	Next   stats.Moment `cbor:"next,omitzero"`
	// First is the first step that was seen, and Told is set once the owner has been warned.
	First stats.Moment `cbor:"first,omitzero"`
	Told  bool         `cbor:"told,omitzero"`
}

func (d *forecast) Observe(c *detect.Check) {
	r, pace := c.Run, &c.From.Pace
	d.First = cmp.Or(d.First, c.Step.Moment)
	if r.Deadline == 0 || c.At == 0 || !c.Step.Newest {
		return
	}
	watched := c.At.Since(pace.Steady.At)
	if d.Next.At < pace.Steady.At {
		d.Recent, d.Next = pace.Steady, pace.Steady
	} else if c.At.Since(d.Next.At) > watched/4 {
		d.Recent, d.Next = d.Next, c.Step.Moment
	}
	average, recent := r.ExpectedEnd(pace.Steady).Since(c.At), r.ExpectedEnd(d.Recent).Since(c.At)
	needs, left := min(average, recent), r.Deadline.Since(c.At)
	settled := pace.Records >= forecastRecords && watched >= min(d.watch, r.Deadline.Since(r.Started)/5)
	pace.Doubtful = !c.IsOpen("") && (!settled || needs <= left)
	if c.IsOpen("") {
		c.Follow("", max(average, recent) > left && !r.Chained, c.At)
		return
	}
	sure := settled && (average-recent).Abs().Seconds() <= forecastMargin*needs.Seconds()
	if d.Told || r.Chained || d.resumed(c, needs) || !sure || r.Interactive || left <= 0 || needs.Seconds()*(1-forecastMargin/2) <= left.Seconds() {
		return
	}
	d.Told = true
	reaches := c.Step.Step + int64(float64(r.Planned()-c.Step.Step)*left.Seconds()/needs.Seconds())
	f := event.Finding{Value: needs.Seconds(), Usual: left.Seconds(), Facts: event.Facts{"planned": r.Planned(), "reaches": reaches}}
	if c.Event.Bearing == event.BearingRequeues {
		// Lightning says so in every Slurm job, and the scheduler seldom shows whether the signal will come. So this is recorded, and not sent.
		f.Severity, f.Facts["requeues"] = event.Info, true
	}
	c.Open("", f, c.Step.Moment, c.Step.Moment)
}

// resumed reports whether the run began in the middle of its plan, as a later link of a chain does.
// In a long chain that may be early in the plan, but further than the run could have come by itself.
func (d *forecast) resumed(c *detect.Check, needs time.Duration) bool {
	r := c.Run
	toFirst := needs.Seconds() * float64(d.First.Step) / float64(max(r.Planned()-c.Step.Step, 1))
	tooSoon := r.Started != 0 && toFirst > 2*d.First.At.Since(r.Started).Seconds()
	return d.First.Step > 10*c.From.Pace.Stride && (d.First.Step > r.Planned()/50 || tooSoon)
}
