package access

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// admit checks that the caller may send an event, and clears the fields that they cannot vouch for.
// It waits until the deadline for a job that the scheduler has not reported.
func (s *Session) admit(ctx context.Context, e *event.Event, deadline time.Time) error {
	switch progress := e.Type == event.TypeStep || e.Type == event.TypeHeartbeat || e.Type == event.TypeError; {
	case e.Type == event.TypeTick || e.Type == event.TypeCommand:
		return Denied("only jobwatch itself makes ticks and commands")
	case s.caller.Operator():
		return nil
	case progress:
		return s.admitProgress(ctx, e, deadline)
	case !s.caller.IsNode():
		return Denied("a user may send only steps, heartbeats and errors")
	case e.Type == event.TypeJob || e.Node != s.caller.Node:
		return Denied("a node may send only its own devices, and the progress of its own jobs")
	case e.Job != "":
		_, err := s.findJob(ctx, e.Job, e.Attempt, deadline)
		return err
	}
	return nil
}

func (s *Session) admitProgress(ctx context.Context, e *event.Event, deadline time.Time) error {
	job, err := s.findJob(ctx, e.Job, e.Attempt, deadline)
	if err != nil {
		return err
	}
	if e.Source != event.SourceSDK && e.Source != event.SourceLog {
		return Denied(`the "source" of a job's progress is sdk or log`)
	}
	if slices.ContainsFunc(e.Values, func(v event.Value) bool { return v.Signal.Family() != event.FamilyModel }) {
		return Denied("a job's progress holds only model signals")
	}
	// An earlier run with the same id may have been somebody else's.
	for _, earlier := range s.runs[e.Job][1:] {
		if !s.sees(&earlier.Run) && earlier.User != job.User && !e.Time.IsZero() && (e.Time.Before(earlier.Updated) || e.Time.Before(job.Started)) {
			return Denied(`the "time" is before this job started`)
		}
	}
	if s.caller.Node != "" {
		e.Node = s.caller.Node
	}
	Confine(e, &job.Run)
	return nil
}

// Confine ties a rank's event to its run, and clears a node or GPU that the run does not hold,
// so that a job's reports cannot put blame on a neighbour's device.
func Confine(e *event.Event, run *jobs.Run) {
	e.Job, e.GPUs = run.Job, nil
	// PBS does not tell a job that it is a rerun.
	if e.Attempt == 0 && !run.Started.IsZero() && e.Time.After(run.Started) {
		e.Attempt = run.Attempt
	}
	if _, ok := run.Nodes[e.Node]; !ok {
		e.Node, _, _ = strings.Cut(e.Node, ".")
	}
	granted, ok := run.Nodes[e.Node]
	if !ok {
		e.Node, e.Device, e.UUID = "", "", ""
		return
	}
	// Only GPU indices are compared here. The engine matches UUIDs and minor numbers.
	held := slices.Concat(granted, run.Held[e.Node])
	if isIndex(e.Device) && len(held) > 0 && !slices.ContainsFunc(held, func(gpu string) bool { return gpu == e.Device || !isIndex(gpu) }) {
		e.Device = ""
	}
}

func isIndex(device string) bool {
	_, err := strconv.Atoi(device)
	return err == nil
}
