package run

import (
	"cmp"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Lifecycle is what the scheduler has said of a run.
type Lifecycle struct {
	// Scheduled is set once a scheduler has spoken of the run.
	Scheduled   bool          `cbor:"scheduled,omitzero"`
	Interactive bool          `cbor:"interactive,omitzero"`
	Deadline    stats.Instant `cbor:"deadline,omitzero"`
	// Chained is set once the job is known to go on after its time limit.
	Chained bool `cbor:"chained,omitzero"`
	// Nodes is how many it has given the run.
	Nodes int `cbor:"nodes,omitzero"`
	// Allocated is set if it has given the run GPUs.
	Allocated bool          `cbor:"allocated,omitzero"`
	Started   stats.Instant `cbor:"started,omitzero"`
	// The last suspension lasted from Paused until Resumed.
	Paused    stats.Instant `cbor:"paused,omitzero"`
	Resumed   stats.Instant `cbor:"resumed,omitzero"`
	Suspended bool          `cbor:"suspended,omitzero"`
	// Woken is when word of the resumption arrived, on the service's clock.
	Woken   stats.Instant `cbor:"woken,omitzero"`
	Ended   bool          `cbor:"ended,omitzero"`
	EndedAt stats.Instant `cbor:"ended_at,omitzero"`
	// Cancelled is set from a cancel or a preemption until the job is seen to train on.
	Cancelled   bool          `cbor:"cancelled,omitzero"`
	CancelledAt stats.Instant `cbor:"cancelled_at,omitzero"`
	// Unpolled is set while the scheduler cannot be reached.
	Unpolled bool `cbor:"unpolled,omitzero"`
}

const (
	// SchedulerLag is how long after the fact a scheduler's word may be stamped.
	SchedulerLag = 30 * time.Second
	// UnpolledWait is how long a job that looks ended or suspended waits for the scheduler to come back and say.
	UnpolledWait = 30 * time.Minute
)

// PerhapsStopped reports whether the job's GPUs are idle, as after an end or a suspension, while the scheduler is unreachable.
func (r *Run) PerhapsStopped() bool {
	return r.Unpolled && r.GPUs.Rested > max(r.GPUs.Busy, r.GPUs.Spun)
}

// HoldsGPUs reports whether the run is known to have GPUs.
func (r *Run) HoldsGPUs() bool { return r.Allocated || len(r.GPUs.Held) > 0 }

// Over reports whether the run had ended by a time.
func (l *Lifecycle) Over(at stats.Instant) bool { return l.Ended && (at == 0 || at > l.EndedAt) }

// RunningSince says since when the job had run unsuspended at a time, which may be in a backlog.
func (l *Lifecycle) RunningSince(at stats.Instant) (since stats.Instant, running bool) {
	switch {
	case l.Over(at):
		return 0, false
	case at < l.Paused:
		return 0, true
	}
	return l.Resumed, !l.Suspended && at >= l.Resumed
}

// StartsAgain reports whether the scheduler has the job running from after this run's end.
func (l *Lifecycle) StartsAgain(spec *event.JobSpec, at stats.Instant) bool {
	return l.Ended && spec.State == event.StateRunning && cmp.Or(stats.InstantOf(spec.Started), at) > l.EndedAt
}

func (l *Lifecycle) observe(spec *event.JobSpec, at, now stats.Instant) {
	l.Scheduled, l.Interactive, l.Allocated = true, l.Interactive || spec.Interactive, l.Allocated || spec.GPUCount > 0
	l.Deadline, l.Chained = cmp.Or(stats.InstantOf(spec.Deadline), l.Deadline), l.Chained || spec.Chained
	l.Nodes = cmp.Or(len(spec.Nodes), l.Nodes)
	for _, gpus := range spec.Nodes {
		l.Allocated = l.Allocated || len(gpus) > 0
	}
	switch state := spec.State; {
	case state.Ended():
		if !l.Ended {
			l.Ended, l.EndedAt = true, cmp.Or(stats.InstantOf(spec.Ended), at)
		}
		l.Started = cmp.Or(stats.InstantOf(spec.Started), l.Started)
		switch state {
		case event.StateCompleted:
		case event.StateFailed, event.StateTimeout, event.StateNodeFail:
			l.Cancelled = false
		default:
			l.cancel(l.EndedAt)
		}
	case l.Ended:
	case state == event.StateSuspended && !l.Suspended && at >= l.Resumed:
		l.Suspended, l.Paused = true, at
	case state == event.StateRunning && l.Suspended && at >= l.Paused:
		l.Suspended, l.Resumed, l.Woken = false, at, now
		if spec.Deadline.IsZero() {
			l.Deadline = l.Deadline.Add(at.Since(l.Paused))
		}
	case state == event.StateRunning:
		l.Started = cmp.Or(stats.InstantOf(spec.Started), l.Started, at)
	}
}

func (l *Lifecycle) cancel(at stats.Instant) {
	if !l.Cancelled || at < l.CancelledAt {
		l.Cancelled, l.CancelledAt = true, at
	}
}
