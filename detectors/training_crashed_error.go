package detectors

import (
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

type jobError struct {
	Class        event.ErrorClass
	Text         string
	When         moment
	Arrived      instant
	Node, Device string
	Rank         int
	Ranked       bool
	// Lived is set when the process showed life afterwards.
	Lived bool
	// Flushed is when the first steps after it came, which a dying process may have let out of its buffers.
	Flushed instant
}

// errorTraits say how far an error of some class can be believed.
type errorTraits struct {
	headline string
	// final errors come from the scheduler, and no job survives them.
	final bool
	// echo errors are often set off by another rank's error, or by a cancel.
	echo bool
}

// classFailed stands for a failure of which only the scheduler has spoken.
const classFailed event.ErrorClass = "failed"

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
	classFailed:            {headline: "failed", echo: true},
}

func (e *jobError) traits() errorTraits { return errorClasses[e.Class] }

func (e *jobError) catchable() bool {
	return e.Class == event.ClassException || e.Class == event.ClassCUDAOOM
}

func (e *jobError) lastSign() instant { return max(e.When.At, e.Flushed) }

// explains reports whether e is a better account of the crash than the error that came in before it.
func (e *jobError) explains(first *jobError) bool {
	apart := e.When.At.since(first.When.At)
	if e.When.At == 0 || first.When.At == 0 {
		apart = 0
	}
	switch mine, theirs := e.traits(), first.traits(); {
	case first.Class == event.ClassSignal && e.Class != event.ClassSignal:
		return apart <= schedulerLag
	case first.Class == event.ClassException && e.Class == first.Class && first.When.At == 0 && !first.Ranked && e.Ranked:
		// Where ranks sign their tracebacks, an unsigned one is some other program's in the batch script.
		return true
	case theirs.echo && !mine.echo:
		// An exception is the real error unless a plain cause stands right beside it.
		return apart <= echoTime && (first.Class != event.ClassException || !mine.final && e.Class != event.ClassNCCLTimeout)
	case mine.echo && !theirs.echo:
		return apart < -echoTime
	}
	return apart < 0
}
