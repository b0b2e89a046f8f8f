package access

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const maxSilence = 366 * 24 * time.Hour

// Silence mutes what matches want's Job, Node, Incident, Kinds and Recipient for a time, and returns what it made.
func (s *Session) Silence(ctx context.Context, want route.Silence, length time.Duration) ([]route.Silence, error) {
	if err := s.checkSilence(want, length); err != nil {
		return nil, err
	}
	jobs, err := s.scopeSilence(ctx, &want)
	if err != nil {
		return nil, err
	}
	want.Until, want.By, want.Operator = time.Now().Add(length), s.caller.User, s.caller.Operator()
	var made []route.Silence
	var commands []event.Event
	for _, want.Job = range jobs {
		want.ID = strings.ToLower(rand.Text()[:10])
		command := s.command(want.Job, event.Command{
			Action: event.ActionSilence, ID: want.ID, Incident: want.Incident, Kinds: want.Kinds,
			Channel: want.Recipient.Channel, To: want.Recipient.To, Until: want.Until, Note: want.Note,
		})
		command.Node = want.Node
		if err := command.Validate(); err != nil {
			return nil, Invalid("%w", err)
		}
		made, commands = append(made, want), append(commands, command)
	}
	return made, s.change(ctx, func() bool { return s.inForce(want.ID) }, commands...)
}

func (s *Session) checkSilence(want route.Silence, length time.Duration) error {
	switch named := want.Job != "" || want.Incident != ""; {
	case length <= 0 || length > maxSilence:
		return Invalid("a silence needs a length, of at most 366 days")
	case !named && want.Node == "" && len(want.Kinds) == 0:
		return Invalid("name a job, an incident, a node or a kind to silence")
	case !named && !s.caller.Operator():
		return Denied("only an operator may silence a node or a kind for everyone: name one of your jobs too")
	}
	if err := s.checkKinds(want.Kinds); err != nil {
		return err
	}
	return checkNote(want.Note)
}

// scopeSilence returns the jobs to make a silence for. A user's always names a job, so that it mutes no other account.
func (s *Session) scopeSilence(ctx context.Context, want *route.Silence) ([]string, error) {
	var view incident.Incident
	if want.Incident != "" {
		var err error
		if view, err = s.Incident(want.Incident); err != nil {
			return nil, err
		}
		want.Incident = view.ID
	}
	if want.Job != "" {
		job, err := s.ownJob(ctx, want.Job)
		return []string{job}, err
	}
	if s.caller.Operator() {
		return []string{""}, nil
	}
	var jobs []string
	for _, job := range view.Jobs {
		jobs = append(jobs, job.Job)
	}
	slices.Sort(jobs)
	return slices.Compact(jobs), nil
}

// Silences lists those in force: all to an operator, and to a user those of their jobs.
func (s *Session) Silences(ctx context.Context) ([]route.Silence, error) {
	if err := s.needPerson(); err != nil {
		return nil, err
	}
	var seen []route.Silence
	for _, silence := range s.cluster.Silences() {
		if !time.Now().Before(silence.Until) {
			continue
		}
		if _, err := s.knownJob(ctx, silence.Job); err == nil || s.caller.Operator() {
			seen = append(seen, silence)
		}
	}
	return seen, nil
}

// EndSilence ends a silence early. A user cannot end an operator's.
func (s *Session) EndSilence(ctx context.Context, id string) error {
	seen, err := s.Silences(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(seen, func(silence route.Silence) bool { return silence.ID == id })
	if i < 0 {
		return Errorf(connect.CodeNotFound, "there is no silence %.80q among those that you may see", id)
	}
	if seen[i].Operator && !s.caller.Operator() {
		return Denied("only an operator may end an operator's silence")
	}
	return s.change(ctx, func() bool { return !s.inForce(id) }, s.command("", event.Command{Action: event.ActionUnsilence, ID: id}))
}

func (s *Session) inForce(id string) bool {
	return slices.ContainsFunc(s.cluster.Silences(), func(silence route.Silence) bool {
		return silence.ID == id && time.Now().Before(silence.Until)
	})
}
