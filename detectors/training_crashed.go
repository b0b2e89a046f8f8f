package detectors

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// crash is the state of training_crashed.
type crash struct {
	Alarm alarm
	// Error is the first real one since the job last stepped. It is pending until the alarm opens.
	Error *jobError
	// Sequel is the first error of another plain class that followed it.
	Sequel event.ErrorClass
	// Cancelled is set from a cancel or a preemption until the job is seen to train on.
	Cancelled   bool
	CancelledAt instant
	// Verdict is the scheduler's word for a run that ended badly, and Class what that means.
	Verdict string
	Class   event.ErrorClass
}

const (
	// inFlight is how long steps from before an error may go on being reported.
	inFlight = 2 * time.Second
	// flushTime is how long it takes to read what a process writes at its exit.
	flushTime = 500 * time.Millisecond
	// echoTime is how far apart an error and those that it sets off may be stamped.
	echoTime = 5 * time.Second
	// cancelGrace is how long a cancelled job may step on while it saves its work.
	cancelGrace = 5 * time.Minute
	// quietPhaseWait is how long an exception that the process outlived waits, in a phase that makes no steps.
	quietPhaseWait = 30 * time.Minute
	// activeWait is the longest that devices at work put off a crash, and activeSlack allows for their next samples.
	activeWait, activeSlack = 5 * time.Minute, 30 * time.Second
)

func (j *Job) observeError(p *pass, e *event.Event, at instant) {
	c, lead := &j.Crash, j.stepper()
	if e.Class == event.ClassCancelled {
		j.cancel(p, at, false)
		return
	}
	err := &jobError{
		Class: event.ErrorClass(strings.Clone(string(e.Class))), Text: strings.Clone(e.Text), When: lead.Pace.Last.at(at), Arrived: p.now,
		Node: strings.Clone(e.Node), Device: strings.Clone(e.Device), Rank: e.Rank,
		Ranked: e.Source != event.SourceLog || e.Rank != 0,
	}
	if _, known := errorClasses[err.Class]; !known {
		err.Class = event.ClassException
	}
	if i, known := j.SDK.Index[e.Rank]; known && err.Ranked && err.Node == "" {
		err.Node, err.Device = j.SDK.Ranks[i].Node, j.SDK.Ranks[i].Device
	}
	traits := err.traits()
	outlived := at != 0 && lead.Pace.Last.At >= at.add(inFlight) && !c.Alarm.open()
	afterCancel := c.Cancelled && (traits.echo || at == 0 || at >= c.CancelledAt)
	teardown := traits.echo && j.finished() && c.Verdict == ""
	if !traits.final && (outlived || afterCancel || teardown) {
		return
	}
	if c.Error == nil || err.explains(c.Error) || traits.final && !c.Alarm.open() && c.Error.Lived {
		c.Error, c.Sequel = err, ""
	} else if c.Sequel == "" && !traits.echo && err.Class != c.Error.Class {
		c.Sequel = err.Class
	}
	switch {
	case c.Alarm.open():
		c.Alarm.update(p, c.describe())
	case traits.final || j.Run.Ended:
		j.confirmCrash(p, at)
	}
}

// cancel drops the error that a cancel has caused. A launcher cancels the other tasks when one
// fails, so an exception before a log's cancel line stands unless the scheduler says the same.
func (j *Job) cancel(p *pass, at instant, byScheduler bool) {
	c := &j.Crash
	if !c.Cancelled || at < c.CancelledAt {
		c.Cancelled, c.CancelledAt = true, at
	}
	err := c.Error
	if err == nil || c.Verdict != "" || err.traits().final {
		return
	}
	lead := at.since(err.When.At)
	if at == 0 || err.When.At == 0 {
		lead = 0
	}
	near := echoTime
	if byScheduler && err.Class == event.ClassSignal {
		near = schedulerLag
	}
	if lead < 0 || err.traits().echo && lead <= near && (byScheduler || err.Class != event.ClassException) {
		c.Error = nil
		c.Alarm.withdraw(p, "The job had been cancelled.")
	}
}

// judgeEnd takes the scheduler's word that the run is over.
func (j *Job) judgeEnd(p *pass, spec *event.JobSpec) {
	c := &j.Crash
	reason := strings.ToLower(strings.ReplaceAll(spec.Reason, "_", ""))
	switch {
	case spec.State == event.StateTimeout:
		c.Class = event.ClassTimeLimit
	case spec.State == event.StateNodeFail:
		c.Class = event.ClassNodeFailure
	case spec.State == event.StateFailed && strings.Contains(reason, "outofmemory"):
		c.Class = event.ClassHostOOM
	case spec.State == event.StateFailed:
		c.Class = classFailed
	default:
		if spec.State != event.StateCompleted {
			j.cancel(p, j.Run.EndedAt, true)
		}
		// A batch script often exits 0 after the training in it has died.
		j.concludeCrash(p)
		return
	}
	c.Cancelled, c.Verdict = false, "The job's final state is "+strings.ToUpper(string(spec.State))
	if spec.Reason != "" && reason != "none" {
		c.Verdict += fmt.Sprintf(" (%s)", spec.Reason)
	}
	if spec.ExitCode != 0 {
		c.Verdict += fmt.Sprintf(", with exit code %d", spec.ExitCode)
	}
	c.Verdict += "."
	if err := c.Error; err != nil && c.Class != classFailed && (err.Class == event.ClassSignal || err.Lived && !c.Alarm.open()) {
		c.Error = nil
	}
	j.confirmCrash(p, j.Run.EndedAt)
}

// crashWait is how long the pending error waits for a step: long enough for the next two of a slow job.
func (j *Job) crashWait(p *pass) time.Duration {
	err, lead, least := j.Crash.Error, j.stepper(), p.Job.TrainingCrashed.Wait
	switch {
	case err.Class == event.ClassNCCLTimeout || err.Class == event.ClassECC:
		return least
	case j.probablyCaught():
		return max(least, quietPhaseWait)
	case err.Class == event.ClassSignal && j.Run.Unpolled:
		// Only the scheduler can tell a cancel from a kill.
		return max(least, unpolledWait)
	}
	wait := max(least, 2*lead.Pace.Typical)
	// A process that has died neither works its GPUs nor saves. Where the next step is slow to tell, they put the verdict off.
	if !err.catchable() {
		return wait
	}
	a := &j.GPUs
	held := max(a.Busy, a.Spun) > err.When.At.add(inFlight) && a.Rested < err.When.At
	if active := max(a.Worked, a.Saved); (wait > least || err.Lived || held && lead.Pace.Typical == 0) && active > err.When.At.add(inFlight) {
		wait += min(max(active.since(err.lastSign()), 0)+activeSlack, activeWait)
	}
	// A process that still holds all its GPUs may be in one of its longer steps, such as one with an evaluation.
	if held {
		gap, _ := j.normalGap(p, lead)
		wait = max(wait, min(gap+gap/4, activeWait))
	}
	return wait
}

// probablyCaught reports whether the process lived on after an exception, in a phase where no step could show that.
func (j *Job) probablyCaught() bool {
	err := j.Crash.Error
	if err.Class == event.ClassCUDAOOM {
		// A process that runs out of memory inside a phase seldom survives, but one that goes on to the next has.
		return j.phase().long() && err.When.At != 0 && j.phaseChanged() > err.When.At
	}
	lived := err.Lived || err.When.At != 0 && j.phaseChanged() > err.When.At
	return lived && err.Class == event.ClassException && (j.phase().long() || !j.stepper().stepped())
}

func (c *crash) pending() bool { return c.Error != nil && !c.Alarm.open() }

func (j *Job) confirmCrash(p *pass, at instant) {
	c := &j.Crash
	if c.Alarm.open() {
		c.Alarm.update(p, c.describe())
		return
	}
	onset := j.stepper().Pace.Last.at(at)
	if c.Error != nil {
		onset = c.Error.When
		onset.At = cmp.Or(onset.At, at)
	}
	if c.Alarm.raise(p, c.describe(), onset, onset.at(max(at, onset.At))); !c.Alarm.open() {
		c.Error = nil
	}
}

// confirmIfWaited opens the pending error once its wait is over.
func (j *Job) confirmIfWaited(p *pass, waited time.Duration) {
	if wait := j.crashWait(p); waited >= wait && !j.Run.Suspended {
		j.confirmCrash(p, j.Crash.Error.lastSign().add(wait))
	}
}

// tickCrash judges by arrival, because a process that has died sends nothing that would move its clock.
func (j *Job) tickCrash(p *pass) {
	if c := &j.Crash; c.pending() && c.Error.Arrived != 0 {
		j.confirmIfWaited(p, p.now.since(max(c.Error.Arrived, j.Stall.Progressed)))
	}
}

func (j *Job) concludeCrash(p *pass) {
	c := &j.Crash
	if !c.pending() || j.probablyCaught() && j.Run.Ended {
		return
	}
	// Steps after the error were its process's last words only if they came at once, and the run is over.
	if err := c.Error; err.Flushed > err.When.At && (!j.Run.Ended || j.finished() || err.Flushed.since(err.When.At) > echoTime) {
		return
	}
	j.confirmCrash(p, min(j.Run.EndedAt, c.Error.When.At.add(j.crashWait(p))))
}

func (j *Job) beatAfterError(p *pass, from *reporter, r *rankState, at instant) {
	c := &j.Crash
	if !c.pending() || c.Error.When.At == 0 {
		return
	}
	err := c.Error
	if after := err.When.At.add(inFlight); from == &j.SDK {
		err.Lived = err.Lived || at > after && (len(from.Ranks) == 1 || err.Ranked && r.Number == err.Rank) && r.Phase != phaseDone
	} else {
		err.Lived = err.Lived || from.Polls.Grew > after
	}
	// A rank that comes back from a phase to its training has survived.
	returned := from == &j.SDK && err.catchable() && err.Ranked && r.Number == err.Rank && r.Phase == phaseTrain && r.PhaseAt > err.When.At.add(inFlight)
	if returned || j.phase() == phaseDone && j.probablyCaught() {
		c.Error = nil
	} else if from == j.stepper() && (from.OneVoice || r.Last.Stepped) || !j.stepper().stepped() {
		// Only a stream that would have carried the next step can say that none came.
		j.confirmIfWaited(p, at.since(max(err.lastSign(), r.Watch.Since)))
	}
}

// stepAfterError takes a new step, which may show that the job caught the error or has started again.
func (j *Job) stepAfterError(p *pass, from *reporter, rec *record) {
	c, last := &j.Crash, from.Pace.Last
	if last.Stepped && rec.Step == last.Step || from == &j.Log && j.SDK.stepped() && rec.Step <= j.SDK.Pace.Last.Step {
		return
	}
	if c.Cancelled && !j.Run.Ended && (rec.At == 0 || c.CancelledAt == 0 || rec.At.since(c.CancelledAt) > cancelGrace || rec.restarted) {
		c.Cancelled = false
	}
	err := c.Error
	if err == nil || j.Run.Ended || err.traits().final && !rec.restarted {
		return
	}
	clocked := rec.At != 0 && err.When.At != 0
	after := rec.At.since(err.When.At)
	// Steps may have been lost while the witness itself was away.
	watch := &from.voice(rec.rank).Watch
	watched := clocked && last.Stepped && !j.phase().long() && (watch.Beat == 0 || watch.Since <= err.lastSign())
	switch {
	case clocked && after < 0:
		err.When = rec.at(err.When.At)
		return
	case clocked && !rec.restarted && (after < inFlight || from.OneVoice && from.Beats) && (err.Flushed == 0 || rec.At.since(err.Flushed) < flushTime):
		if err.Flushed == 0 && c.pending() && watched {
			j.confirmIfWaited(p, after)
		}
		err.Flushed = cmp.Or(err.Flushed, rec.At)
		return
	case c.Alarm.open():
	case rec.restarted:
		j.confirmCrash(p, min(rec.At, err.When.At.add(j.crashWait(p))))
	case watched:
		j.confirmIfWaited(p, rec.At.since(err.lastSign()))
	}
	c.Alarm.close(p, cmp.Or(err.Flushed, rec.At))
	c.Error = nil
}

func (c *crash) describe() event.Finding {
	f := event.Finding{Kind: event.TrainingCrashed, Severity: event.Critical, Waste: 1}
	class, evidence := c.Class, ""
	if err := c.Error; err != nil {
		class, f.Quote, f.Node, f.Device = err.Class, err.Text, err.Node, err.Device
		who, when := "The job", "before any step was seen"
		if err.Ranked {
			f.Rank, who = new(err.Rank), capitalised((&rankState{Number: err.Rank, Node: err.Node}).String())
		}
		if err.When.Stepped {
			when = fmt.Sprintf("after step %d", err.When.Step)
		}
		evidence = fmt.Sprintf("%s reported the first error %s, and training did not go on.", who, when)
		if c.Sequel != "" {
			evidence += fmt.Sprintf(" The job then %s.", errorClasses[c.Sequel].headline)
		}
	}
	f.Variant, f.Headline, f.Summary = string(class), errorClasses[class].headline, sentences(evidence, c.Verdict)
	if name := exceptionName.FindStringSubmatch(f.Quote); name != nil && class == event.ClassException {
		f.Headline = "crashed with " + name[1]
	}
	return f
}

var exceptionName = regexp.MustCompile(`^(?:\w+\.)*([A-Z]\w{0,40}(?:Error|Exception|Iteration))(?:[:\n]|$)`)
