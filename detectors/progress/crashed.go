package progress

import (
	"cmp"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/arrivals"
	"github.com/jobwatch-hpc/jobwatch/internal/diagnosis"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// Crashed is training_crashed: the job has died, by an error or by the scheduler's word.
type Crashed struct {
	detect.Switch `yaml:",inline"`
	// Wait is the least time that an error waits for a step, which would show that the job caught it.
	Wait time.Duration `yaml:"wait"`
	// Diagnoses are the site's own, which have a key of their own.
	Diagnoses diagnosis.Rows `yaml:"-"`
}

// SetDefaults implements detect.Definition.
func (s *Crashed) SetDefaults() { s.Wait = 8 * time.Second }

// Validate checks the threshold.
func (s *Crashed) Validate() error { return detect.MoreThan("wait", s.Wait, 0) }

// Kind implements detect.Definition.
func (s *Crashed) Kind() (kind.Spec, []detect.Maker) {
	return kind.Spec{
		Name: "training_crashed", Effect: event.Crashed, Words: crashWords, Charts: kind.Only(kind.Steps, event.Loss, event.GPUPower),
		Blame: crashBlame, ShowsCluster: true,
		Groups: []*kind.Group{
			{Places: kind.SameJob, Within: kind.Recent},
			{Places: sameFailure, Within: time.Hour, Unexplained: true, WarnAt: 3, Longest: 24 * time.Hour},
			{Places: sameLostNode, Within: 30 * time.Second, Unexplained: true},
		},
		Explains: []kind.Link{{Effects: kind.Effects(event.Stalled, event.IdleGPUs, event.Unwatched), Tier: kind.Aftermath}},
	}, []detect.Maker{detect.On(detect.Runs, func(d *crash) { d.settings = s })}
}

const (
	// inFlight is how long steps from before an error may go on being reported.
	inFlight = 2 * time.Second
	// flushTime is how long it takes to read what a process writes at its exit.
	flushTime = 500 * time.Millisecond
)

type crash struct {
	settings *Crashed
	// Error is the first real one since the job last stepped. It is pending until the finding opens.
	Error *jobError `cbor:"error,omitzero"`
	// Doubtful is an error of a sort that jobs often survive. It is given as the cause only if the scheduler says that the job failed.
	Doubtful *jobError `cbor:"doubtful,omitzero"`
	// Exited is set when jobwatch run has seen its command fail. Whoever ran it wants to hear of that.
	Exited bool `cbor:"exited,omitzero"`
	// Sequel is the class of the first different error after Error, leaving out those that Error set off.
	Sequel event.ErrorClass `cbor:"sequel,omitzero"`
	// Class is set for a run that the scheduler says ended badly, in this State, for this Reason and with this ExitCode.
	Class    event.ErrorClass `cbor:"class,omitzero"`
	State    event.State      `cbor:"state,omitzero"`
	Reason   string           `cbor:"reason,omitzero"`
	ExitCode int              `cbor:"exit_code,omitzero"`
	// Arrivals is how far each rank had come when one timed out. Unjudged is set while the finding lacks some of it.
	Arrivals arrivals.Tally `cbor:"arrivals,omitzero"`
	Unjudged bool           `cbor:"unjudged,omitzero"`
}

func (d *crash) Suspects() bool { return d.Error != nil }

func (d *crash) pending(c *detect.Check) bool { return d.Error != nil && !c.IsOpen("") }

func (d *crash) Observe(c *detect.Check) {
	switch e := c.Event; {
	case e.Bearing == event.BearingOutlived:
		d.takeOutlived(c)
	case c.Alive:
		d.takeHeartbeat(c)
	case e.Type == event.TypeCollective:
		d.takePosition(c)
	case e.Type == event.TypeError && e.Class == event.ClassCancelled:
		d.takeCancel(c, c.At, false)
	case e.Type == event.TypeError && (e.Bearing == event.BearingPossible || e.Bearing == event.BearingIfFailed) && d.Class == "":
		if err := newJobError(c); d.Doubtful == nil || err.explains(d.Doubtful) {
			d.Doubtful = err
		}
	case e.Type == event.TypeError && e.Bearing == event.BearingExit:
		d.takeExit(c, newJobError(c))
	case e.Type == event.TypeError:
		d.takeError(c, newJobError(c))
		if e.Class == event.ClassNCCLTimeout && e.Source == event.SourceSDK {
			d.takePosition(c)
		}
	case e.Type == event.TypeJob && e.Spec.State.Ended():
		d.takeEnd(c, e.Spec)
	}
}

func (d *crash) takeError(c *detect.Check, err *jobError) {
	r, traits, open := c.Run, err.traits(), c.IsOpen("")
	outlived := c.At != 0 && r.LastStep().At >= c.At.Add(inFlight) && !open
	afterCancel := r.Cancelled && (traits.echo || c.At == 0 || c.At >= r.CancelledAt)
	// Ranks that finish one after another break each other's connections.
	teardown := err.Class == event.ClassNCCLError && r.Finished() && d.Class == ""
	if !traits.final && (outlived || afterCancel || teardown || d.killed(r, err)) {
		return
	}
	if d.Error == nil || err.explains(d.Error) || traits.final && !open && d.Error.Lived {
		d.Error, d.Sequel = err, ""
	} else if d.Sequel == "" && !traits.echo && err.Class != d.Error.Class {
		d.Sequel = err.Class
	} else if open {
		return
	}
	if open || traits.final || r.Ended {
		d.confirm(c, c.At)
	}
}

// takeExit takes a failure that needs no wait, since the command is known to have exited with it.
func (d *crash) takeExit(c *detect.Check, err *jobError) {
	if c.Run.Cancelled {
		return
	}
	d.Exited, d.Error = true, cmp.Or(d.Error, d.Doubtful, err)
	d.confirm(c, c.At)
}

// killed reports whether an error comes of the scheduler's killing the job.
func (d *crash) killed(r *run.Run, err *jobError) bool {
	atTheEnd := err.When.At != 0 && r.EndedAt.Since(err.When.At) <= echoTime
	return d.Class != "" && d.Class != event.ClassFailed && (err.Class == event.ClassSignal || err.traits().echo && atTheEnd)
}

// takeOutlived handles the log reader's report that the job has written much since its errors, and so survived them.
func (d *crash) takeOutlived(c *detect.Check) {
	if d.Error != nil && !d.Error.traits().final && d.Class == "" && !d.Exited {
		d.Error, d.Sequel = nil, ""
		c.Withdraw("", event.EndingOutlived)
	}
}

// takeCancel drops the error that a cancel has caused. A launcher cancels the other tasks when one
// fails, so an exception before a log's cancel line stands unless the scheduler says the same.
func (d *crash) takeCancel(c *detect.Check, at stats.Instant, byScheduler bool) {
	err := d.Error
	if err == nil || d.Class != "" || err.traits().final {
		return
	}
	lead, near := apart(at, err.When.At), echoTime
	if byScheduler && err.Class == event.ClassSignal {
		near = run.SchedulerLag
	}
	if lead < 0 || err.traits().echo && lead <= near && (byScheduler || err.Class != event.ClassException) {
		d.Error = nil
		c.Withdraw("", event.EndingCancelled)
	}
}

// takeEnd takes the scheduler's word that the run is over. A batch script often exits 0 after
// the training in it has died, so a pending error is left for End.
func (d *crash) takeEnd(c *detect.Check, spec *event.JobSpec) {
	reason := strings.ToLower(strings.ReplaceAll(spec.Reason, "_", ""))
	switch {
	case spec.State == event.StateCompleted:
		return
	case spec.State == event.StateTimeout:
		d.Class = event.ClassTimeLimit
	case spec.State == event.StateNodeFail:
		d.Class = event.ClassNodeFailure
	case spec.State != event.StateFailed:
		d.takeCancel(c, c.Run.EndedAt, true)
		return
	case strings.Contains(reason, "outofmemory"):
		d.Class = event.ClassHostOOM
	default:
		d.Class = event.ClassFailed
	}
	d.State, d.Reason, d.ExitCode = spec.State, strings.Clone(spec.Reason), spec.ExitCode
	if reason == "none" {
		d.Reason = ""
	}
	if err := d.Error; err != nil && (d.killed(c.Run, err) || d.Class != event.ClassFailed && err.Lived && !c.IsOpen("")) {
		d.Error = nil
	}
	if d.Class == event.ClassFailed && d.Doubtful != nil && (d.Error == nil || d.Error.Class == event.ClassFailed) {
		d.Error = d.Doubtful
	}
	d.confirm(c, c.Run.EndedAt)
}

// confirm opens the finding as detected at a time, or brings the open one up to date.
func (d *crash) confirm(c *detect.Check, at stats.Instant) {
	onset := c.Run.LastStep().WithTime(at)
	if err := d.Error; err != nil {
		onset = err.When.WithTime(cmp.Or(err.When.At, at))
	}
	f := d.finding(c.Run)
	if c.IsOpen("") {
		c.Change("", f)
	} else {
		c.Open("", f, onset, onset.WithTime(max(at, onset.At)))
	}
}

// confirmIfWaited opens the pending error once its wait is over.
func (d *crash) confirmIfWaited(c *detect.Check, waited time.Duration) {
	if wait := d.Error.wait(c.Run, d.settings.Wait); waited >= wait && !c.Run.Suspended {
		d.confirm(c, d.Error.lastSign().Add(wait))
	}
}

// Tick judges by arrival, because a process that has died sends nothing that would move its clock.
func (d *crash) Tick(c *detect.Check) {
	d.reviseArrivals(c)
	if d.pending(c) && d.Error.Arrived != 0 {
		d.confirmIfWaited(c, c.Now.Since(max(d.Error.Arrived, c.Run.Progressed)))
	} else if open := c.Finding(""); open != nil && open.Severity != event.Critical && d.wastesGPUs(c.Run) {
		d.confirm(c, 0)
	}
}

func (d *crash) End(c *detect.Check) {
	d.reviseArrivals(c)
	r, err := c.Run, d.Error
	if !d.pending(c) || err.probablyCaught(r) && r.Ended {
		return
	}
	// Steps after the error show that the job went on, unless they came at once and the run is over: those were flushed at exit.
	if err.Flushed > err.When.At && (!r.Ended || r.Finished() || err.Flushed.Since(err.When.At) > echoTime) {
		return
	}
	d.confirm(c, min(r.EndedAt, err.When.At.Add(err.wait(r, d.settings.Wait))))
}

func (d *crash) takeHeartbeat(c *detect.Check) {
	r, err, from, rank := c.Run, d.Error, c.From, c.Rank
	if !d.pending(c) || err.When.At == 0 {
		return
	}
	after, own := err.When.At.Add(inFlight), err.Ranked && rank.Number == err.Rank
	if from == &r.SDK {
		err.Lived = err.Lived || c.At > after && (len(from.Ranks) == 1 || own) && rank.Phase != run.PhaseDone
	} else {
		// A launcher, and the rest of the batch script, write a little more after a crash.
		err.Lived = err.Lived || from.Polls.Grew > err.When.At.Add(run.SchedulerLag)
	}
	// A rank that comes back from a phase to its training has survived.
	returned := from == &r.SDK && err.catchable() && own && rank.Phase == run.PhaseTrain && rank.PhaseAt > after
	if returned || r.Phase() == run.PhaseDone && err.probablyCaught(r) {
		d.Error = nil
	} else if from == r.Lead() && (from.OneVoice || rank.Last.Stepped) || !r.Lead().Stepped() {
		// Only a stream that would have carried the next step can say that none came.
		d.confirmIfWaited(c, c.At.Since(max(err.lastSign(), rank.Watch.Since)))
	}
}

// Preview takes a new step, which may show that the job caught the error or has started again.
func (d *crash) Preview(c *detect.Check) {
	r, err, from, step := c.Run, d.Error, c.From, &c.Step
	if step.Newest {
		d.Doubtful = nil
		if err == nil {
			d.Arrivals = arrivals.Tally{}
		}
	}
	if err == nil || !step.Newest || step.Repeats(from.Pace.Last) && !step.NewStage || r.Ended || err.traits().final && !step.Restarted {
		return
	}
	clocked, after := step.At != 0 && err.When.At != 0, step.At.Since(err.When.At)
	// Steps may have been lost while the witness itself was away.
	watch := &from.Voice(step.Rank).Watch
	watched := clocked && from.Stepped() && !r.Phase().Long() && (watch.Beat == 0 || watch.Since <= err.lastSign())
	switch {
	case clocked && after < 0:
		err.When = step.WithTime(err.When.At)
		return
	case clocked && !step.Restarted && !step.NewStage && (after < inFlight || from.OneVoice && from.Beats) && (err.Flushed == 0 || step.At.Since(err.Flushed) < flushTime):
		if err.Flushed == 0 && d.pending(c) && watched {
			d.confirmIfWaited(c, after)
		}
		err.Flushed = cmp.Or(err.Flushed, step.At)
		return
	case c.IsOpen(""):
	case step.Restarted:
		d.confirm(c, min(step.At, err.When.At.Add(err.wait(r, d.settings.Wait))))
	case watched:
		d.confirmIfWaited(c, step.At.Since(err.lastSign()))
	}
	c.End("", cmp.Or(err.Flushed, step.At))
	d.Error, d.Exited, d.Arrivals = nil, false, arrivals.Tally{}
}
