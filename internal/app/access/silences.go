package access

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

const (
	maxSilence = 366 * 24 * time.Hour
	// Beyond maxSilencedJobs, a user's silence of an incident names no job, and covers all of theirs in it.
	maxSilencedJobs = 100
	// maxUserNodes bounds the nodes and patterns in a user's silence.
	maxUserNodes = 64
)

// Silence mutes what matches want's Job, Node, Incident, Kinds, Recipient and Personal for a time after its From, and returns what it made.
func (s *Session) Silence(ctx context.Context, want route.Silence, length time.Duration) ([]route.Silence, error) {
	if err := s.checkSilence(want, length); err != nil {
		return nil, err
	}
	jobs, err := s.scopeSilence(ctx, &want)
	if err != nil {
		return nil, err
	}
	if err := s.checkKindsOf(ctx, want.Kinds, jobs...); err != nil {
		return nil, err
	}
	if want.Personal && !s.hasAddress(ctx, jobs) {
		return nil, Invalid("the site knows no address of %s's to mute", s.caller.User)
	}
	now := time.Now()
	want.Until, want.By, want.Operator = cmp.Or(want.From, now).Add(length), s.caller.User, s.caller.Operator()
	all := slices.Clip(s.cluster.Silences())
	var commands []event.Event
	for _, want.Job = range jobs {
		if !want.Fits(all, now) {
			return nil, errNoRoom
		}
		want.ID = strings.ToLower(rand.Text()[:10])
		all, commands = append(all, want), append(commands, s.command(want.Job, *want.Event().Command))
	}
	err = s.change(ctx, func() bool { return s.inForce(want.ID) }, commands...)
	// The engine counts too, and may have given the last room to another request.
	if err == nil && !s.inForce(want.ID) && !want.Fits(s.cluster.Silences(), now) {
		return nil, errNoRoom
	}
	return all[len(all)-len(jobs):], err
}

// hasAddress reports whether the caller has one of their own: in the settings, or for one of some jobs.
func (s *Session) hasAddress(ctx context.Context, ids []string) bool {
	routing := s.gate.options.Routing()
	return slices.ContainsFunc(ids, func(id string) bool {
		job, _ := s.knownJob(ctx, id) // With none, only the settings count.
		return len(routing.AddressesOf(s.caller.User, &job.Run)) > 0
	})
}

var errOperatorsSilence = Denied("only an operator may end an operator's silence")

var errNoRoom = Errorf(connect.CodeResourceExhausted,
	"a user may have %d silences, and %d on one job: end some with jobwatch silence end", route.MaxSilences, route.MaxSilencesOfJob)

// UnknownNodes lists the names and patterns in a silence's nodes that fit no known node. Only an operator may learn that.
func (s *Session) UnknownNodes(ctx context.Context, list string) []string {
	set, err := hostlist.ParseSet(list)
	if err != nil || !s.caller.Operator() {
		return nil
	}
	overview, err := s.cluster.Overview(ctx)
	if err != nil {
		return nil
	}
	known := slices.Collect(maps.Keys(overview.Histories))
	for _, node := range overview.Nodes {
		known = append(known, node.Name)
	}
	return set.Unmatched(known)
}

func (s *Session) checkSilence(want route.Silence, length time.Duration) error {
	switch named := want.Job != "" || want.Incident != ""; {
	case length <= 0 || length > maxSilence:
		return Invalid("a silence needs a length, of at most 366 days")
	case !want.From.IsZero() && time.Until(want.From.Add(length)) <= 0:
		return Invalid("that silence would have ended already")
	case time.Until(want.From) > maxSilence:
		return Invalid("a silence must start within 366 days")
	case len(want.Node) > event.MaxTextBytes || strings.ContainsFunc(want.Node, unicode.IsControl):
		return Invalid("the nodes must be at most %d bytes on one line: use a host list such as gpu[001-128]", event.MaxTextBytes)
	case !named && want.Node == "" && len(want.Kinds) == 0:
		return Invalid("name a job, an incident, a node or a kind to silence")
	case !named && !s.caller.Operator():
		return Denied("only an operator may silence a node or a kind for everyone: name one of your jobs too")
	}
	if nodes, err := hostlist.ParseSet(want.Node); err != nil && want.Node != "" {
		return Invalid("the nodes to silence: %w", err)
	} else if err == nil && len(nodes.Names)+len(nodes.Patterns) > maxUserNodes && !s.caller.Operator() {
		return Invalid("a user's silence names at most %d nodes or patterns", maxUserNodes)
	}
	return checkNote(want.Note)
}

// scopeSilence returns the jobs to make a silence for. A user's names a job or an incident, so that it mutes no other account.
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
		t, err := s.ownTarget(ctx, want.Job)
		if t.LastTask {
			t.ID = want.Job
		}
		return []string{t.ID}, err
	}
	if s.caller.Operator() || len(view.Jobs) > maxSilencedJobs {
		return []string{""}, nil
	}
	var jobs []string
	for _, job := range view.Jobs {
		jobs = append(jobs, job.Job)
	}
	slices.Sort(jobs)
	return slices.Compact(jobs), nil
}

// Silences lists those that have not ended: all to an operator, and to a user those of their jobs and any that mute their open incidents.
func (s *Session) Silences(ctx context.Context) (seen []route.Silence, err error) {
	if err := s.needPerson(); err != nil {
		return nil, err
	}
	var applying map[string]bool
	for _, silence := range s.cluster.Silences() {
		if !time.Now().Before(silence.Until) {
			continue
		}
		sees := s.seesSilence(ctx, &silence)
		if !sees && applying == nil {
			if applying, err = s.applyingSilences(ctx); err != nil {
				return nil, err
			}
		}
		if sees || applying[silence.ID] {
			seen = append(seen, s.shownSilence(silence))
		}
	}
	return seen, nil
}

// shownSilence keeps from a user the note of an operator's silence of nodes or kinds, which may name another account's job.
func (s *Session) shownSilence(silence route.Silence) route.Silence {
	if !s.caller.Operator() && silence.Operator && silence.Job == "" && silence.Incident == "" {
		silence.Note = ""
	}
	return silence
}

func (s *Session) seesSilence(ctx context.Context, silence *route.Silence) bool {
	if s.caller.Operator() || silence.Job == "" {
		return s.caller.Operator() || !silence.Operator && silence.By == s.caller.User
	}
	if _, err := s.knownJob(ctx, silence.Job); err == nil {
		return true
	}
	_, isArray := s.arrayOf(ctx, silence.Job)
	return isArray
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
		return errOperatorsSilence
	}
	return s.endSilences(ctx, id)
}

func (s *Session) endSilences(ctx context.Context, ids ...string) error {
	commands := each(ids, func(id string) event.Event {
		return s.command("", event.Command{Action: event.ActionUnsilence, ID: id})
	})
	return s.change(ctx, func() bool { return !slices.ContainsFunc(ids, s.inForce) }, commands...)
}

func (s *Session) inForce(id string) bool {
	return slices.ContainsFunc(s.cluster.Silences(), func(silence route.Silence) bool {
		return silence.ID == id && time.Now().Before(silence.Until)
	})
}

func (s *Session) silenceMessages(ctx context.Context, silences []route.Silence) []*v1.Silence {
	messages := each(silences, silenceMessage)
	for _, m := range messages {
		// An array's id stands for all its tasks, and not for the last, whose real id it also is.
		if run, err := s.knownJob(ctx, m.Job); err == nil && run.Array != m.Job && run.KnownAs() != m.Job {
			m.JobAlias = run.KnownAs()
		}
	}
	return messages
}
