package progress

import (
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/diagnosis"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// echoTime is how far apart an error and those that it sets off may be stamped.
	echoTime = 5 * time.Second
	// quietPhaseWait is how long an exception that the process outlived waits, in a phase that makes no steps.
	quietPhaseWait = 30 * time.Minute
	// activeWait is the longest that devices at work put off a crash, and activeSlack allows for their next samples.
	activeWait, activeSlack = 5 * time.Minute, 30 * time.Second
)

// jobError is an error that a job has reported, and may yet survive.
type jobError struct {
	Class   event.ErrorClass `cbor:"class,omitzero"`
	Text    string           `cbor:"text,omitzero"`
	When    stats.Moment     `cbor:"when,omitzero"`
	Arrived stats.Instant    `cbor:"arrived,omitzero"`
	Node    string           `cbor:"node,omitzero"`
	Device  string           `cbor:"device,omitzero"`
	Rank    int              `cbor:"rank,omitzero"`
	Ranked  bool             `cbor:"ranked,omitzero"`
	Bearing event.Bearing    `cbor:"bearing,omitzero"`
	// Lived is set when the process showed life afterwards.
	Lived bool `cbor:"lived,omitzero"`
	// Flushed is when the first steps after it came, which a dying process may have let out of its buffers.
	Flushed stats.Instant `cbor:"flushed,omitzero"`
}

// errorTraits say how far an error of some class can be believed.
type errorTraits struct {
	// headline is for an error that followed the first.
	headline string
	// final errors come from the scheduler, and no job survives them.
	final bool
	// echo errors are often set off by another rank's error, or by a cancel.
	echo bool
}

var errorClasses = map[event.ErrorClass]errorTraits{
	event.ClassCUDAOOM:     {headline: "ran out of GPU memory"},
	event.ClassHostOOM:     {headline: "ran out of host memory"},
	event.ClassCUDAError:   {headline: "hit a CUDA error"},
	event.ClassECC:         {headline: "hit an uncorrectable GPU memory error"},
	event.ClassNCCLTimeout: {headline: "timed out in a NCCL collective"},
	event.ClassNCCLError:   {headline: "hit a NCCL error", echo: true},
	event.ClassException:   {headline: "crashed with an exception", echo: true},
	event.ClassSignal:      {headline: "was killed by a signal", echo: true},
	event.ClassNodeFailure: {headline: "lost a node", final: true},
	event.ClassTimeLimit:   {headline: "reached its time limit", final: true},
	event.ClassFailed:      {headline: "failed", echo: true},
}

func newJobError(c *detect.Check) *jobError {
	e, sdk := c.Event, &c.Run.SDK
	err := &jobError{
		Class: event.ErrorClass(strings.Clone(string(e.Class))), Text: strings.Clone(e.Text), When: c.Run.LastStep().WithTime(c.At), Arrived: c.Now,
		Node: strings.Clone(e.Node), Device: strings.Clone(e.Device), Rank: e.Rank, Ranked: e.Source != event.SourceLog || e.Rank != 0 || e.Bearing == event.BearingRoot && e.Node != "",
		Bearing: event.Bearing(strings.Clone(string(e.Bearing))),
	}
	if _, known := errorClasses[err.Class]; !known {
		err.Class = event.ClassException
	}
	if i, known := sdk.Index[e.Rank]; known && err.Ranked && err.Node == "" {
		err.Node, err.Device = sdk.Ranks[i].Node, sdk.Ranks[i].Device
	}
	return err
}

func (e *jobError) traits() errorTraits {
	traits := errorClasses[e.Class]
	traits.echo = traits.echo || e.Bearing == event.BearingEcho
	return traits
}

func (e *jobError) catchable() bool {
	return e.Class == event.ClassException || e.Class == event.ClassCUDAOOM
}

func (e *jobError) lastSign() stats.Instant { return max(e.When.At, e.Flushed) }

// apart is how long after b a came, or zero if either has no clock.
func apart(a, b stats.Instant) time.Duration {
	if a == 0 || b == 0 {
		return 0
	}
	return a.Since(b)
}

// explains reports whether e is a better account of the crash than the error that came in before it.
func (e *jobError) explains(first *jobError) bool {
	later := apart(e.When.At, first.When.At)
	switch mine, theirs := e.traits(), first.traits(); {
	case mine.final && theirs.echo && first.When.At != 0 && e.When.At != 0 && later <= echoTime:
		return true // The scheduler's signal set off the error, which was printed first.
	case !mine.final && !theirs.final && (e.Bearing != first.Bearing || (e.Class == event.ClassFailed) != (first.Class == event.ClassFailed)):
		return diagnosis.Overrules(&event.Event{Class: e.Class, Bearing: e.Bearing}, &event.Event{Class: first.Class, Bearing: first.Bearing})
	case first.Class == event.ClassSignal && e.Class != event.ClassSignal:
		return later <= run.SchedulerLag
	case first.Class == event.ClassException && e.Class == first.Class && first.When.At == 0 && !first.Ranked && e.Ranked:
		// Where ranks sign their tracebacks, an unsigned one is some other program's in the batch script.
		return true
	case theirs.echo && !mine.echo:
		// An exception is the real error unless a plain cause stands right beside it.
		return later <= echoTime && (first.Class != event.ClassException || !mine.final && e.Class != event.ClassNCCLTimeout)
	case mine.echo && !theirs.echo:
		return later < -echoTime
	}
	return later < 0
}

// wait is how long the error waits for a step: long enough for the next two of a slow job.
func (e *jobError) wait(r *run.Run, least time.Duration) time.Duration {
	lead, a := r.Lead(), &r.GPUs
	wait := max(least, 2*lead.Pace.Typical)
	switch {
	case e.Class == event.ClassNCCLTimeout || e.Class == event.ClassECC:
		return least
	case e.probablyCaught(r):
		return max(least, quietPhaseWait)
	case e.Class == event.ClassSignal && r.Unpolled:
		return max(least, run.UnpolledWait) // Only the scheduler can tell a cancel from a kill.
	case !e.catchable():
		return wait
	}
	// A process that has died neither works its GPUs nor saves. Where the next step is slow to tell, they put the verdict off.
	held := max(a.Busy, a.Spun) > e.When.At.Add(inFlight) && a.Rested < e.When.At
	if active := max(a.Worked, a.Saved); (wait > least || e.Lived || held && lead.Pace.Typical == 0) && active > e.When.At.Add(inFlight) {
		wait += min(max(active.Since(e.lastSign()), 0)+activeSlack, activeWait)
	}
	// A process that still holds all its GPUs may be in one of its longer steps, such as one with an evaluation.
	if held {
		gap, _ := r.NormalGap(lead)
		wait = max(wait, min(gap+gap/4, activeWait))
	}
	return wait
}

// probablyCaught reports whether the process lived on after an exception, in a phase where no step could show that.
func (e *jobError) probablyCaught(r *run.Run) bool {
	movedOn := e.When.At != 0 && r.PhaseChanged() > e.When.At
	if r.Phase() == run.PhaseDone && !movedOn {
		return false // What fails after the last step, such as the final save, has nothing left to go on with.
	}
	if e.Class == event.ClassCUDAOOM {
		// A process that runs out of memory inside a phase seldom survives, but one that goes on to the next has.
		return r.Phase().Long() && movedOn
	}
	return (e.Lived || movedOn) && e.Class == event.ClassException && (r.Phase().Long() || !r.Lead().Stepped())
}
