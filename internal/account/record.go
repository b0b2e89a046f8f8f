package account

import (
	"cmp"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/arrivals"
	"github.com/jobwatch-hpc/jobwatch/internal/diagnosis"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Record keeps what one job's events say of its fate, in bounded memory. The zero value is ready for use.
// Events must come in order, so each saved file needs a record of its own.
type Record struct {
	// Log is the path of the file that the events were read from, if it is a log.
	Log string
	// Job is the id that the events gave.
	Job string

	spec event.JobSpec
	run
	// earlier is the last fatal error that the job went on from.
	earlier    string
	checkpoint string
}

// run is what a new attempt forgets.
type run struct {
	attempt int
	// last is the last step.
	last *progress
	done bool
	// root is the best account so far of why the run died, and stop the word that it was cancelled or out of time.
	root, stop     *event.Event
	stepsSinceStop int
	// arrivals is how far each rank had come in its collectives, since the last step.
	arrivals arrivals.Tally
}

type progress struct {
	step, planned int64
	stage         event.Stage
	time          time.Time
}

const (
	// inFlight is how long after a live error the steps that came before it may still be reported.
	inFlight = 5 * time.Second
	// graceSteps is how many steps a job that is told to stop may still make. More show that it was started again.
	graceSteps = 100
)

// Add takes the job's next event.
func (r *Record) Add(e *event.Event) {
	if e.Attempt < r.attempt {
		return
	}
	if e.Attempt > r.attempt {
		r.outlive()
		r.run, r.spec.State, r.spec.ExitCode, r.spec.Reason = run{attempt: e.Attempt}, "", 0, ""
	}
	r.Job, r.checkpoint = cmp.Or(e.Job, r.Job), cmp.Or(e.Checkpoint, r.checkpoint)
	r.arrivals.Add(e)
	switch e.Type {
	case event.TypeJob:
		if e.Spec != nil {
			r.spec = merged(r.spec, *e.Spec)
		}
	case event.TypeStep:
		r.addStep(e)
	case event.TypeHeartbeat:
		r.done = r.done || e.Phase == event.PhaseDone
		if e.Bearing == event.BearingOutlived {
			r.outlive()
		}
	case event.TypeError:
		r.addError(*e)
	}
}

func (r *Record) addStep(e *event.Event) {
	if r.last == nil {
		r.last = new(progress)
	} else if r.last.step == e.Step {
		r.last.planned = cmp.Or(e.PlannedSteps, r.last.planned)
		return
	}
	*r.last, r.done = progress{e.Step, e.PlannedSteps, e.Stage, e.Time}, false
	r.stepsSinceStop++
	if r.stepsSinceStop > graceSteps {
		r.stop = nil
	}
	// The reader of a saved log has already put each error after the steps that came before it.
	ordered := e.Source == event.SourceLog && e.Arrived.IsZero() || e.Time.IsZero()
	if r.root != nil && (ordered || e.Time.Sub(r.root.Time) > inFlight) {
		r.outlive()
	}
	if r.root == nil {
		r.arrivals = arrivals.Tally{}
	}
}

func (r *Record) outlive() {
	if r.root != nil && sure(r.root) {
		r.earlier = r.root.Text
	}
	r.root = nil
}

func (r *Record) addError(e event.Event) {
	switch {
	case e.Class == event.ClassCancelled || e.Class == event.ClassTimeLimit:
		if r.stop == nil || r.stop.Class == event.ClassCancelled && e.Class == event.ClassTimeLimit {
			r.stop, r.stepsSinceStop = &e, 0
		}
	case r.stop != nil && e.Class != event.ClassHostOOM && e.Class != event.ClassNodeFailure:
		// It comes of being stopped.
	case r.root == nil || diagnosis.Overrules(&e, r.root):
		r.root = &e
	}
}

// sure reports whether an error shows by itself that a process died.
func sure(e *event.Event) bool {
	return e.Bearing != event.BearingPossible && e.Bearing != event.BearingIfFailed
}

// merged keeps what a scheduler said before of the fields that it now leaves empty.
func merged(old, now event.JobSpec) event.JobSpec {
	now.State, now.Name = cmp.Or(now.State, old.State), cmp.Or(now.Name, old.Name)
	now.Stdout, now.Stderr = cmp.Or(now.Stdout, old.Stdout), cmp.Or(now.Stderr, old.Stderr)
	if now.State == old.State {
		now.Reason, now.ExitCode = cmp.Or(now.Reason, old.Reason), cmp.Or(now.ExitCode, old.ExitCode)
	}
	if len(now.Nodes) == 0 {
		now.Nodes = old.Nodes
	}
	if len(now.Aliases) == 0 {
		now.Aliases = old.Aliases
	}
	return now
}

// IDs are the job's ids, first the one that its owner knows.
func (r *Record) IDs() []string { return append(append([]string{}, r.spec.Aliases...), r.Job) }

// Outputs are the paths of the job's standard output and error, where the scheduler gave them.
func (r *Record) Outputs() []string { return []string{r.spec.Stdout, r.spec.Stderr} }
