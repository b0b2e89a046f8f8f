package route

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// The most silences that one user may have: in all, and on one job. Operators have no limit.
const MaxSilences, MaxSilencesOfJob = 1000, 50

// Silence mutes, for a time, what matches all of its other fields that are set.
type Silence struct {
	ID  string `json:"id" cbor:"id"`
	Job string `json:"job,omitempty" cbor:"job,omitempty"`
	// Node is a hostlist.Set as it was written.
	Node      string              `json:"node,omitempty" cbor:"node,omitempty"`
	Incident  string              `json:"incident,omitempty" cbor:"incident,omitempty"`
	Kinds     []event.Kind        `json:"kinds,omitempty" cbor:"kinds,omitempty"`
	Recipient recipient.Recipient `json:"recipient,omitzero" cbor:"recipient,omitzero"`
	// From is zero for one that began when it was made.
	From  time.Time `json:"from,omitzero" cbor:"from,omitzero"`
	Until time.Time `json:"until" cbor:"until"`
	By    string    `json:"by,omitempty" cbor:"by,omitempty"`
	// Operator is set when an operator made it. A user's silence never mutes the operators.
	Operator bool   `json:"operator,omitempty" cbor:"operator,omitempty"`
	Note     string `json:"note,omitempty" cbor:"note,omitempty"`
	// Personal is set when it mutes only the addresses of By.
	Personal bool `json:"personal,omitempty" cbor:"personal,omitempty"`
}

// SilenceOf is the silence that a command makes.
func SilenceOf(e *event.Event) Silence {
	c := e.Command
	return Silence{
		ID: c.ID, Job: e.Job, Node: cmp.Or(c.Nodes, e.Node), Incident: c.Incident, Kinds: slices.Clone(c.Kinds), Recipient: recipient.Recipient{Channel: c.Channel, To: c.To},
		From: c.From, Until: c.Until, By: c.By, Operator: c.Operator, Personal: c.Personal, Note: incident.Plain(c.Note, incident.MaxSummaryBytes),
	}
}

// Event is the command that makes the silence.
func (s *Silence) Event() event.Event {
	return event.Event{Type: event.TypeCommand, Job: s.Job, Command: &event.Command{
		Action: event.ActionSilence, ID: s.ID, Nodes: s.Node, Incident: s.Incident, Kinds: s.Kinds, Channel: s.Recipient.Channel, To: s.Recipient.To,
		From: s.From, Until: s.Until, By: s.By, Operator: s.Operator, Personal: s.Personal, Note: s.Note,
	}}
}

// Fits reports whether the silence's author has room for it beside the others that have not ended.
func (s *Silence) Fits(others []Silence, now time.Time) bool {
	var all, ofJob int
	for i := range others {
		if other := &others[i]; other.By == s.By && !other.Operator && now.Before(other.Until) {
			all++
			if other.Job == s.Job {
				ofJob++
			}
		}
	}
	return s.Operator || all < MaxSilences && ofJob < MaxSilencesOfJob
}

// Silences files each silence under what it names, so that it costs nothing to jobs and incidents that it cannot mute.
// A nil one has none.
type Silences struct {
	byJob, byIncident map[string][]*filed
	rest              []*filed
}

type filed struct {
	Silence
	nodes *hostlist.Set
}

// FileSilences copies the silences.
func FileSilences(all []Silence) *Silences {
	s := &Silences{byJob: map[string][]*filed{}, byIncident: map[string][]*filed{}}
	for _, silence := range all {
		f := &filed{Silence: silence}
		if f.Node != "" {
			// An earlier release took any text. What names no node mutes none.
			nodes, _ := hostlist.ParseSet(f.Node)
			f.nodes = cmp.Or(nodes, &hostlist.Set{})
		}
		switch {
		case f.Job != "":
			s.byJob[f.Job] = append(s.byJob[f.Job], f)
		case f.Incident != "":
			s.byIncident[f.Incident] = append(s.byIncident[f.Incident], f)
		default:
			s.rest = append(s.rest, f)
		}
	}
	return s
}

// idsOf lists those by which a silence may name a run.
func idsOf(run *jobs.Run) []string { return append([]string{run.Job, run.Array}, run.Aliases...) }

// silenced reports whether a silence that holds now for a recipient passes a test. It offers those that
// name no other job than one of ids, and no other incident.
func (r *Router) silenced(to recipient.Recipient, incident string, ids []string, test func(*filed) bool) bool {
	if r.Silences == nil {
		return false
	}
	passes := func(s *filed) bool {
		return r.Now.Before(s.Until) && !r.Now.Before(s.From) && (s.Recipient == recipient.Recipient{} || s.Recipient.Same(to)) &&
			(s.Incident == "" || r.Resolve(s.Incident) == incident) && test(s)
	}
	for id, silences := range r.Silences.byIncident {
		if r.Resolve(id) == incident && slices.ContainsFunc(silences, passes) {
			return true
		}
	}
	return slices.ContainsFunc(r.Silences.rest, passes) || slices.ContainsFunc(ids, func(id string) bool { return slices.ContainsFunc(r.Silences.byJob[id], passes) })
}

// covers reports whether a node is among a silence's. A short name that two nodes share stands for neither.
func (r *Router) covers(s *filed, node string) bool {
	return inSet(s.nodes, node, r.Timeline.Name)
}

func inSet(nodes *hostlist.Set, node string, fullName func(string) string) bool {
	short := hostlist.Short(node)
	return nodes.Has(node) && (short == node || fullName(short) == node || slices.Contains(nodes.Names, node) || len(nodes.Patterns) > 0)
}

// CoversNode reports whether the silence names a node, or mutes some kinds everywhere. fullName gives a short name's node.
func (s *Silence) CoversNode(node string, fullName func(string) string) bool {
	if s.Node == "" {
		return s.Job == "" && s.Incident == ""
	}
	nodes, err := hostlist.ParseSet(s.Node)
	return err == nil && inSet(nodes, node, fullName)
}
