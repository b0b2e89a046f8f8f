package access

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/internal/app/store"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// storyLength is how many incidents, and how many ended jobs, a node's story tells.
const storyLength = 20

// NodeIncident is an incident that was on a node, in brief.
type NodeIncident struct {
	ID       string         `json:"id"`
	Kind     event.Kind     `json:"kind"`
	Severity event.Severity `json:"severity"`
	State    string         `json:"state"`
	Outcome  string         `json:"outcome,omitempty"`
	Opened   time.Time      `json:"opened,omitzero"`
	Resolved time.Time      `json:"resolved,omitzero"`
	Title    string         `json:"title"`
	Repair   event.Repair   `json:"repair,omitzero"`
	// View is all that the caller may see of it.
	View *incident.Incident `json:"-"`
}

// NodeJob is a run that held a node, and what became of it.
type NodeJob struct {
	Job     string          `json:"job"`
	Attempt int             `json:"attempt"`
	User    string          `json:"user,omitempty"`
	GPUs    []string        `json:"gpus,omitempty"`
	State   event.State     `json:"state,omitempty"`
	Started time.Time       `json:"started,omitzero"`
	Ended   time.Time       `json:"ended,omitzero"`
	Outcome account.Outcome `json:"outcome"`
	Summary string          `json:"summary"`
	Run     *jobs.Run       `json:"-"`
}

// Node tells one node's story. Anyone but an operator gets only their own jobs and incidents, and only of a node that has had some.
func (s *Session) Node(ctx context.Context, name string) (Node, error) {
	if err := s.needPerson(); err != nil {
		return Node{}, err
	}
	if name == "" || (&event.Event{Type: event.TypeTick, Time: time.Now(), Node: name}).Validate() != nil {
		return Node{}, Invalid("%.80q is not a node's name", name)
	}
	overview, err := s.overview(ctx)
	if err != nil {
		return Node{}, err
	}
	typed := name
	name = overview.Name(name)
	open, err := s.Incidents(ctx, Filter{Node: name, OnlyOpen: true})
	if err != nil {
		return Node{}, err
	}
	facts := s.surveyNodes(&overview, s.Jobs(), open).facts(name)
	node := facts.node()
	node.Devices, node.Changes, node.Aliases = append(node.Devices, facts.others()...), s.history(&overview, name), overview.Aliases[name]
	node.SchedulerHeard = schedulerLapse(&overview)
	if node.Jobs, err = s.jobsOn(ctx, name, node.Aliases); err != nil {
		return Node{}, err
	}
	if err = s.addIncidents(ctx, &node); err != nil {
		return Node{}, err
	}
	if len(node.Jobs)+len(node.Incidents) == 0 && (!s.caller.Operator() || !overview.Knows(name)) {
		return Node{}, Errorf(connect.CodeNotFound, "there is no node %.80q among those that you may see", typed)
	}
	node.Silences, err = s.Silences(ctx)
	node.Silences = slices.DeleteFunc(node.Silences, func(silence route.Silence) bool { return !silence.CoversNode(name, overview.Name) })
	return node, err
}

// schedulerLapse is when the scheduler last reported, if it is silent or has failed for more than a few polls.
func schedulerLapse(overview *engine.Overview) time.Time {
	lapsed := slices.ContainsFunc(overview.Hearing.Outages, func(l engine.Lapse) bool { return l.Witness == engine.WitnessScheduler })
	for _, source := range overview.Sources {
		if source.Name == event.SourceScheduler && (lapsed || source.Status != event.StatusStopped && time.Since(source.At) > StaleAfter) {
			return source.At
		}
	}
	return time.Time{}
}

// addIncidents lists a node's latest incidents and their drains. Of too many, the users' own resolved ones go first, and open ones last.
func (s *Session) addIncidents(ctx context.Context, node *Node) error {
	var kept []store.Summary
	if err := s.Summaries(ctx, Filter{Node: node.Name}, func(found store.Summary) {
		if kept = append(kept, found); len(kept) > storyLength {
			at := slices.IndexFunc(kept, func(k store.Summary) bool { return !k.Open && !k.Infrastructure })
			if at < 0 {
				at = max(slices.IndexFunc(kept, func(k store.Summary) bool { return !k.Open }), 0)
			}
			kept, node.MoreIncidents = slices.Delete(kept, at, at+1), node.MoreIncidents+1
		}
	}); err != nil {
		return err
	}
	for _, found := range kept {
		i, err := s.Incident(found.ID)
		if connect.CodeOf(err) == connect.CodeNotFound {
			continue // It has just expired.
		} else if err != nil {
			return err
		}
		node.Incidents = append(node.Incidents, NodeIncident{i.ID, i.Cause.Kind, i.Severity, i.State, i.Outcome, i.Opened, i.Resolved, i.Title, i.Repair(), &i})
		for _, act := range i.Actions {
			if act.Act == event.ActDrain && hostlist.Alike(act.Node, node.Name) {
				node.Drains = append(node.Drains, act)
			}
		}
	}
	return nil
}

// jobsOn lists the latest runs that ended on a node and then those that hold it, as far as the caller may see them.
func (s *Session) jobsOn(ctx context.Context, node string, aliases []string) (told []NodeJob, err error) {
	var ended []engine.Job
	ids := []string{jobs.EndedOn(node), jobs.EndedOnMany}
	for _, alias := range aliases {
		ids = append(ids, jobs.EndedOn(alias))
	}
	for _, id := range ids {
		if err := s.lookUp(ctx, id); err != nil {
			return nil, err
		}
		ended = append(ended, s.runs[id]...)
	}
	elsewhere := func(run engine.Job) bool {
		return !s.sees(&run.Run) || run.NodeFor(node) == "" && run.Held[node] == nil
	}
	ended = slices.DeleteFunc(ended, elsewhere)
	slices.SortStableFunc(ended, func(a, b engine.Job) int { return a.Ended.Compare(b.Ended) })
	running := slices.DeleteFunc(s.Jobs(), elsewhere)
	slices.SortStableFunc(running, func(a, b engine.Job) int { return a.Started.Compare(b.Started) })
	for _, run := range append(ended[max(0, len(ended)-storyLength):], running...) {
		// The search takes the id as it stands, where it would look up the newest run that goes by it.
		var incidents []incident.Incident
		if err := s.cluster.Incidents().Views(ctx, s.viewer(), Filter{Job: run.Job}, nil, func(view incident.Incident, _ store.Position) bool {
			incidents = append(incidents, view)
			return true
		}); err != nil {
			return nil, s.gate.Unavailable(err)
		}
		a := run.Explain(incidents, s.gate.options.Diagnoses())
		gpus := run.GPUsOn(cmp.Or(run.NodeFor(node), node))
		told = append(told, NodeJob{run.KnownAs(), run.Attempt, run.User, gpus, run.State, run.Started, run.Ended, a.Outcome, a.Summary, &run.Run})
	}
	return told, nil
}

// Standing reports whether the node has a fault that only a repair ends.
func (n *Node) Standing() bool {
	return slices.ContainsFunc(n.Faults, func(f NodeFault) bool { return f.Stands() })
}

// Steps says what to do about the node, the most urgent first.
func (n *Node) Steps(library *runbooks.Library, operator bool) (steps []string) {
	for _, f := range n.Faults {
		step := strings.Replace(library.Next(f.Finding, operator), "the node", n.Name, 1)
		if n.State == event.NodeDrained {
			step = message.LessDrain(step)
		}
		if step != "" && !slices.Contains(steps, step) {
			steps = append(steps, step)
		}
	}
	switch {
	case !operator:
	case n.Standing():
		steps = append(steps, "Once it is repaired, run: jobwatch repaired "+n.Name)
	case len(n.Faults) > 0:
	case n.Attention:
		steps = append(steps, "jobwatch finds no fault of its own. See to the scheduler's reason, and then return "+n.Name+" to service.")
	case n.Why == useUnknown:
		steps = append(steps, "Run jobwatch doctor on the server, to see why the scheduler does not answer.")
	case n.Condition == Unknown:
		steps = append(steps, "Check that jobwatch agent, or its exporters, run on "+n.Name+". jobwatch doctor there says what is missing.")
	}
	return steps
}

// Drained reports to an operator whether the scheduler has a node drained.
func (s *Session) Drained(ctx context.Context, node string) bool {
	if !s.caller.Operator() {
		return false
	}
	overview, err := s.overview(ctx)
	return err == nil && overview.Histories[overview.Name(node)].Now().State == event.NodeDrained
}
