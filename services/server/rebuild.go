package server

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// rebuild starts a new engine with the jobs, silences and standing faults in the store, whose events may have aged out of
// the streams. The events that are left are then applied on top.
func (r *runner) rebuild(ctx context.Context, saved time.Time) error {
	now := time.Now()
	jobs, jobsErr := r.cluster.Active.List(ctx)
	silences, silencesErr := r.cluster.ListSilences(ctx, now)
	stored := 0
	incidents, incidentsErr := r.cluster.SelectIncidents(ctx, func(i *incident.Incident) bool {
		stored++
		return i.State == incident.StateOpen || slices.ContainsFunc(i.Findings, func(f event.Finding) bool { return f.Stands() || f.Repair.Evidence != "" })
	})
	preferences, preferencesErr := r.cluster.Preferred.List(ctx)
	if err := cmp.Or(jobsErr, preferencesErr, silencesErr, incidentsErr); err != nil {
		return err
	}
	if len(jobs)+len(silences)+stored > 0 {
		r.log.Warn("there is no usable snapshot, so the engine is rebuilt from the buckets and the streams")
	}
	var events []event.Event
	for _, p := range preferences {
		events = append(events, p.Value.Event())
	}
	for _, job := range jobs {
		events = append(events, jobEvents(&job.Value)...)
	}
	for _, silence := range silences {
		events = append(events, silence.Event())
	}
	r.engine = engine.New(r.config.engine(r.cluster.Name()))
	r.engine.Recall(incidents)
	r.writer.note(r.engine.Apply(events))
	for _, job := range jobs {
		// A run whose curves cannot be read begins them again from the streams.
		if whole, err := r.cluster.Jobs.Get(ctx, job.Key); err == nil {
			r.engine.RecallCurves(&whole.Value)
		}
	}

	// The first snapshot is taken at once, so that a crash is followed by a repeat and not by another rebuild.
	r.writer.sentThrough, r.snapshots.due = cmp.Or(saved, now), time.Time{}
	for _, inc := range incidents {
		if inc.State == incident.StateOpen {
			r.lost = append(r.lost, inc)
		}
	}
	return nil
}

// finishRebuild ends the open incidents that the streams did not show. A fault whose first samples have aged out
// is found under another id, and that incident is announced and takes over the marks and silences.
func (r *runner) finishRebuild() {
	found := map[incident.Cause]string{}
	for id, inc := range r.writer.incidents {
		if inc.State == incident.StateOpen {
			inc.Cause.Rank = nil
			found[inc.Cause] = id
		}
	}
	var events []event.Event
	now := time.Now()
	for _, lost := range r.lost {
		if _, shown := r.writer.incidents[lost.ID]; shown {
			events = append(events, markEvents(lost.Marks, lost.ID)...)
			continue
		}
		r.writer.note(r.engine.EndLost(lost, now))
		lost.Cause.Rank = nil
		id, ok := found[lost.Cause]
		if !ok {
			continue
		}
		r.engine.Notifier.Announce(id, r.writer.sentThrough, now)
		events = append(events, markEvents(lost.Marks, id)...)
		for _, silence := range r.writer.silences {
			if silence.Incident == lost.ID {
				silence.Incident = id
				events = append(events, silence.Event())
			}
		}
	}
	r.lost = nil
	r.writer.note(r.engine.Apply(events))
}

// markEvents put acknowledgements and false alarms on an incident. One that it already has changes nothing.
func markEvents(marks []incident.Mark, id string) (events []event.Event) {
	for _, m := range marks {
		events = append(events, event.Event{Type: event.TypeCommand, Time: m.At, Job: m.Job, Command: &event.Command{
			Action: m.Action, Incident: id, By: m.By, Operator: m.Operator, Note: m.Note, For: m.For,
		}})
	}
	return events
}

// jobEvents tell an engine of a run that has not ended.
func jobEvents(job *engine.Job) []event.Event {
	events := job.Opening()
	if job.State == event.StateSuspended {
		events = append(events, event.Event{Type: event.TypeJob, Time: job.Updated, Job: job.Job, Attempt: job.Attempt, Spec: &job.JobSpec})
	}
	command := func(c event.Command) {
		events = append(events, event.Event{Type: event.TypeCommand, Job: job.Job, Attempt: job.Attempt, Command: &c})
	}
	for _, answer := range job.People {
		events = append(events, answer.Event(time.Time{}))
	}
	for _, s := range job.Subscribers {
		events = append(events, s.Event(&job.Run))
	}
	if job.Guest || !reflect.ValueOf(job.Limits).IsZero() {
		command(event.Command{Action: event.ActionLimit, Limits: job.Limits, Guest: job.Guest})
	}
	return events
}
