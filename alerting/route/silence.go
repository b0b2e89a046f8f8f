package route

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// Silence mutes, until a time, what matches all of its other fields that are set.
type Silence struct {
	ID        string              `json:"id" cbor:"id"`
	Job       string              `json:"job,omitempty" cbor:"job,omitempty"`
	Node      string              `json:"node,omitempty" cbor:"node,omitempty"`
	Incident  string              `json:"incident,omitempty" cbor:"incident,omitempty"`
	Kinds     []event.Kind        `json:"kinds,omitempty" cbor:"kinds,omitempty"`
	Recipient recipient.Recipient `json:"recipient,omitzero" cbor:"recipient,omitzero"`
	Until     time.Time           `json:"until" cbor:"until"`
	By        string              `json:"by,omitempty" cbor:"by,omitempty"`
	// Operator is set when an operator made it. A user's silence never mutes the operators.
	Operator bool   `json:"operator,omitempty" cbor:"operator,omitempty"`
	Note     string `json:"note,omitempty" cbor:"note,omitempty"`
}

func (s *Silence) holdsFor(to recipient.Recipient, now time.Time) bool {
	return now.Before(s.Until) && (s.Recipient == recipient.Recipient{} || s.Recipient == to)
}

// mutedForJob reports whether the job's comment or a silence mutes one of the job's recipients.
func (r *Router) mutedForJob(inc *incident.Incident, findings []*event.Finding, job incident.Job, run *jobs.Run, to recipient.Recipient) bool {
	comment := r.Settings.Site.parseComment(run.Comment)
	return comment.muteAll || covered(findings, comment.mute) || slices.ContainsFunc(r.Silences, func(s Silence) bool {
		switch {
		case !r.matches(&s, inc, findings, to):
			return false
		case s.Job != "":
			return run.Named(s.Job) || run.Array == s.Job
		}
		return s.Operator || s.Recipient == to || s.By == job.User || s.Incident != "" && inc.SpeaksFor(s.By, job)
	})
}

func (r *Router) mutedForOperator(inc *incident.Incident, findings []*event.Finding, to recipient.Recipient) bool {
	return slices.ContainsFunc(r.Silences, func(s Silence) bool {
		return s.Operator && r.matches(&s, inc, findings, to) && (s.Job == "" || len(inc.Jobs) == 1 && inc.Jobs[0].Job == s.Job)
	})
}

// matches tests all of a silence but its job and its author, whose meaning depends on the recipient's role.
func (r *Router) matches(s *Silence, inc *incident.Incident, findings []*event.Finding, to recipient.Recipient) bool {
	return s.holdsFor(to, r.Now) &&
		(s.Incident == "" || r.Resolve(s.Incident) == inc.ID) &&
		(len(s.Kinds) == 0 || covered(findings, s.Kinds)) &&
		(s.Node == "" || r.onlyOn(inc, findings, r.Timeline.Name(s.Node)))
}

// covered reports whether muting some kinds mutes these findings: it takes in the cause's lesser symptoms,
// but never a critical finding of another kind.
func covered(findings []*event.Finding, kinds []event.Kind) bool {
	return slices.Contains(kinds, findings[0].Kind) && !slices.ContainsFunc(findings, func(f *event.Finding) bool {
		return f.Severity == event.Critical && !slices.Contains(kinds, f.Kind)
	})
}

// onlyOn reports whether the cause is on a node, and no other node's device or crash is involved.
// A crash that names no node is on each of its job's.
func (r *Router) onlyOn(inc *incident.Incident, findings []*event.Finding, node string) bool {
	on := func(f *event.Finding) bool {
		if f.Node != "" || len(f.Nodes) < event.MaxFindingNodes {
			return f.Node == node || f.Node == "" && slices.Contains(f.Nodes, node)
		}
		run := r.Timeline.Find(f.Job, f.Attempt, inc.Opened)
		return run != nil && run.Nodes[node] != nil
	}
	return on(findings[0]) && !slices.ContainsFunc(findings, func(f *event.Finding) bool {
		return (f.Job == "" || f.Kind == findings[0].Kind) && !on(f)
	})
}
