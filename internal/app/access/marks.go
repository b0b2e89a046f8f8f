package access

import (
	"context"
	"slices"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Acknowledge records that the caller is handling an incident.
func (s *Session) Acknowledge(ctx context.Context, id, note string) error {
	return s.mark(ctx, event.ActionAcknowledge, id, note)
}

// MarkFalseAlarm records that an incident was no fault: for the jobs that the caller sees of it or, from an operator, for all.
func (s *Session) MarkFalseAlarm(ctx context.Context, id, note string) error {
	return s.mark(ctx, event.ActionFalseAlarm, id, note)
}

func (s *Session) mark(ctx context.Context, action event.Action, id, note string) error {
	if err := checkNote(note); err != nil {
		return err
	}
	view, err := s.Incident(id)
	if err != nil {
		return err
	}
	kept := incident.Plain(note, incident.MaxSummaryBytes)
	return s.changeMarks(ctx, &view, event.Command{Action: action, Note: note}, func(marks []incident.Mark) bool {
		return slices.ContainsFunc(marks, func(m incident.Mark) bool { return m.Action == action && s.Made(m) && (kept == "" || m.Note == kept) })
	})
}

// Made reports whether a mark is the caller's own.
func (s *Session) Made(m incident.Mark) bool {
	return m.By == s.caller.User && m.Operator == s.caller.Operator()
}

// MayUndo reports whether the caller may take back a mark that they see.
func (s *Session) MayUndo(m incident.Mark) bool {
	return m.Action == event.ActionFalseAlarm && (s.caller.Operator() || !m.Operator)
}

// UndoFalseAlarm takes back the false alarms that the caller may: all, or those of the person whose.
func (s *Session) UndoFalseAlarm(ctx context.Context, id, whose string) error {
	view, err := s.Incident(id)
	if err != nil {
		return err
	}
	meant := func(m incident.Mark) bool {
		return m.Action == event.ActionFalseAlarm && (whose == "" || m.By == whose)
	}
	undone := func(marks []incident.Mark) bool {
		return !slices.ContainsFunc(marks, func(m incident.Mark) bool { return meant(m) && s.MayUndo(m) })
	}
	switch {
	case !slices.ContainsFunc(view.Marks, meant):
		return Errorf(connect.CodeFailedPrecondition, "incident %s has no such mark of a false alarm to undo", view.ID)
	case undone(view.Marks):
		return Denied("only an operator may undo an operator's mark, since it counts for everybody")
	}
	return s.changeMarks(ctx, &view, event.Command{Action: event.ActionUndoFalseAlarm, Whose: whose}, undone)
}

// changeMarks sends a command in the name of the tenants in the caller's view.
func (s *Session) changeMarks(ctx context.Context, view *incident.Incident, c event.Command, shown func([]incident.Mark) bool) error {
	if c.Incident = view.ID; !s.caller.Operator() {
		c.For = view.Tenants()
	}
	return s.change(ctx, func() bool {
		current, err := s.Incident(view.ID)
		return err == nil && shown(current.Marks)
	}, s.command("", c))
}

func checkNote(note string) error {
	if len(note) > maxNoteBytes {
		return Invalid("a note is at most %d bytes", maxNoteBytes)
	}
	return nil
}
