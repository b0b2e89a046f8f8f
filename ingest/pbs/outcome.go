package pbs

import (
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// The exit statuses that are not the job's own. Above bySignal, the rest is a signal's number.
const (
	bySignal           = 256
	terminated, killed = bySignal + 15, bySignal + 9
	overWalltime       = -29
	overMemory         = -27
	overVirtualMemory  = -26
	sisterFailed       = -14
	motherFailed       = -20
	// substateDeleted is the substate of a finished job that qdel ended.
	substateDeleted = "91"
)

// pendingReason uses Slurm's words where they fit. Only the server can write a job's comment.
func (e *entry) pendingReason(letter string) string {
	comment := e.get("comment")
	switch {
	case letter == "W":
		return "BeginTime"
	case letter == "H" && e.get("depend") != "" && e.get("hold_types") == "s":
		return "Dependency"
	case letter == "H":
		return "JobHeld"
	case strings.HasPrefix(comment, "Can Never Run"):
		return "CanNeverRun" + strings.TrimPrefix(comment, "Can Never Run")
	case strings.HasPrefix(comment, "Job run at"):
		return ""
	}
	return strings.TrimPrefix(comment, "Not Running: ")
}

func (e *entry) readOutcome(job *scheduler.Job, letter string) {
	status, err := strconv.Atoi(e.get("exit_status"))
	if job.ExitCode = status; status > bySignal {
		job.ExitCode = 128 + status - bySignal
	}
	stopped := status == terminated || status == killed
	switch {
	case status == overWalltime, status != 0 && e.outOfTime():
		job.State, job.Reason = event.StateTimeout, "TimeLimit"
	case status == overMemory, status == overVirtualMemory:
		job.State, job.Reason = event.StateFailed, "OutOfMemory"
	case status == sisterFailed, status == motherFailed:
		job.State = event.StateNodeFail
	case stopped, e.get("substate") == substateDeleted, err != nil && letter == "F" && job.Started.IsZero():
		job.State = event.StateCancelled
	case status != 0:
		job.State = event.StateFailed
	default:
		job.State, job.Finishing = event.StateCompleted, err != nil && letter == "E"
	}
}

func (e *entry) outOfTime() bool {
	limit := seconds(e.get("resource_list.walltime"))
	return limit > 0 && seconds(e.get("resources_used.walltime")) >= limit
}

// seconds reads HH:MM:SS.
func seconds(clock string) (total float64) {
	for part := range strings.SplitSeq(clock, ":") {
		n, _ := strconv.ParseUint(part, 10, 32)
		total = total*60 + float64(n)
	}
	return total
}
