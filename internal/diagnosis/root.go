package diagnosis

import (
	"regexp"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var failedStart = regexp.MustCompile(`^.*(: line \d+: |sh: |: \d+: .*not found|Command not found|failed to run command|env: |in @INC|shared libraries|not found \(required by)|^[uU]sage: `)

// FailedStart reports whether an error says that a command could not start, and so that it broke off no work.
func FailedStart(e *event.Event) bool { return failedStart.MatchString(e.Text) }

// Overrules reports whether a later error of a run is a better account of its end than an earlier one.
// Among equals the first is the cause, and the others are what it set off.
func Overrules(later, first *event.Event) bool {
	return weight(later) > weight(first)
}

func weight(e *event.Event) int {
	switch {
	case e.Bearing == event.BearingIfFailed && e.Class == event.ClassFailed:
		return 0
	case e.Bearing == event.BearingIfFailed:
		return 1
	case e.Bearing == event.BearingPossible:
		return 2
	case e.Bearing == event.BearingEcho || e.Class == event.ClassFailed:
		return 3
	case e.Bearing == event.BearingRoot:
		return 6
	case e.Class == event.ClassSignal:
		// A signal says how a process died, and any other error why.
		return 4
	}
	return 5
}
