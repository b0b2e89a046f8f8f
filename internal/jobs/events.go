package jobs

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Opening returns the events that tell another timeline how the run began and what it holds.
// They say nothing of how it ended.
func (r *Run) Opening() []event.Event {
	spec, at := r.JobSpec, r.Started
	spec.State, spec.Ended, spec.ExitCode = event.StateRunning, time.Time{}, 0
	switch {
	case r.State == "" && r.Started.IsZero():
		return nil
	case r.Started.IsZero():
		spec.State, at = event.StatePending, cmp.Or(r.Submitted, r.Updated)
	case r.State != event.StateRunning:
		spec.Reason = ""
	}
	if !r.StartStated {
		spec.Started = time.Time{}
	}
	events := []event.Event{{Type: event.TypeJob, Time: at, Source: event.SourceScheduler, Job: r.Job, Attempt: r.Attempt, Spec: &spec}}
	for _, node := range slices.Sorted(maps.Keys(r.Held)) {
		events = append(events, event.Event{Type: event.TypeHolding, Time: at, Job: r.Job, Attempt: r.Attempt, Node: node, GPUs: r.Held[node]})
	}
	return events
}
