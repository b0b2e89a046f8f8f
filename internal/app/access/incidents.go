package access

import (
	"context"
	"slices"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// maxMerges bounds the chain from a merged incident to the one that took it in.
const maxMerges = 100

// Filter narrows a list of incidents. Its zero value keeps them all.
type Filter struct {
	// Job is an id or an alias.
	Job      string
	OnlyOpen bool
}

// Incidents lists the caller's view of each incident that they may see, in the order opened.
func (s *Session) Incidents(ctx context.Context, filter Filter) ([]incident.Incident, error) {
	if err := s.needPerson(); err != nil {
		return nil, err
	}
	if run, err := s.knownJob(ctx, filter.Job); err == nil {
		filter.Job = run.Job
	}
	matches := func(i *incident.Incident) bool {
		return i.MergedInto == "" && (!filter.OnlyOpen || i.State == incident.StateOpen) &&
			(filter.Job == "" || i.Hurts(filter.Job))
	}
	viewer := s.viewer()
	var views []incident.Incident
	all := s.cluster.Incidents()
	if viewer.Operator && filter == (Filter{}) {
		views = slices.Grow(views, len(all))
	}
	for i := range all {
		incident := &all[i]
		if !matches(incident) {
			continue
		}
		// The view must match too, or a filter would tell who else shares a fault.
		if view, ok := incident.For(viewer); ok && matches(&view) {
			views = append(views, view)
		}
	}
	return views, nil
}

// Incident returns the caller's view of an incident, or of the one that it was merged into.
func (s *Session) Incident(id string) (incident.Incident, error) {
	if err := s.needPerson(); err != nil {
		return incident.Incident{}, err
	}
	inc, ok := s.cluster.Incident(id)
	for merges := 0; ok && inc.MergedInto != "" && merges < maxMerges; merges++ {
		inc, ok = s.cluster.Incident(inc.MergedInto)
	}
	if ok {
		if view, ok := inc.For(s.viewer()); ok {
			return view, nil
		}
	}
	return incident.Incident{}, Errorf(connect.CodeNotFound, "there is no incident %.80q among those that you may see", id)
}

// Acknowledge records that the caller is handling an incident.
func (s *Session) Acknowledge(ctx context.Context, id, note string) error {
	return s.mark(ctx, event.ActionAcknowledge, id, note, func(i incident.Incident) bool { return i.Acknowledged != nil })
}

// MarkFalseAlarm records that an incident was no fault.
func (s *Session) MarkFalseAlarm(ctx context.Context, id, note string) error {
	return s.mark(ctx, event.ActionFalseAlarm, id, note, func(i incident.Incident) bool { return i.FalseAlarm != nil })
}

func (s *Session) mark(ctx context.Context, action event.Action, id, note string, marked func(incident.Incident) bool) error {
	if err := checkNote(note); err != nil {
		return err
	}
	view, err := s.Incident(id)
	if err != nil {
		return err
	}
	var job string
	if len(s.caller.Runs) > 0 {
		job = view.Jobs[0].Job
	}
	return s.change(ctx, func() bool {
		current, _ := s.Incident(view.ID)
		return marked(current)
	}, s.command(job, event.Command{Action: action, Incident: view.ID, Note: note}))
}

func checkNote(note string) error {
	if len(note) > maxNoteBytes {
		return Invalid("a note is at most %d bytes", maxNoteBytes)
	}
	return nil
}
