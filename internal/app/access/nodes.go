package access

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/internal/app/store"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// storyLength is how many incidents, and how many ended jobs, a node's story tells.
const storyLength = 20

// Node is what a caller may know of one node. Its JSON is a line of jobwatch nodes --json.
type Node struct {
	Name string `json:"node"`
	// NodeStatus is the scheduler's word. Its State is "unknown" without one.
	event.NodeStatus
	// Attention is set if the node has faults, or is out of service and not just powered down.
	Attention bool `json:"attention"`
	// Faults are those that are open, the gravest first.
	Faults []NodeFault `json:"faults,omitempty"`
	// The rest is only in one node's story, oldest first.
	Changes   jobs.NodeHistory `json:"changes,omitempty"`
	Incidents []NodeIncident   `json:"incidents,omitempty"`
	Jobs      []NodeJob        `json:"jobs,omitempty"`
}

// NodeFault is an open finding on a node or one of its devices.
type NodeFault struct {
	event.Finding
	Incident     string `json:"incident"`
	Acknowledged bool   `json:"acknowledged,omitempty"`
}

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
}

// Nodes lists those that need attention, the gravest first. Anyone but an operator gets only the nodes of their running jobs and open incidents.
func (s *Session) Nodes(ctx context.Context) ([]Node, error) {
	incidents, err := s.Incidents(ctx, Filter{OnlyOpen: true})
	if err != nil {
		return nil, err
	}
	overview, err := s.overview(ctx)
	if err != nil {
		return nil, err
	}
	faults := faultsByNode(incidents)
	names := slices.Collect(maps.Keys(faults))
	if s.caller.Operator() {
		names = slices.AppendSeq(names, maps.Keys(overview.Histories))
	} else {
		for _, job := range s.Jobs() {
			names = append(names, job.NodeNames()...)
		}
	}
	slices.Sort(names)
	var nodes []Node
	for _, name := range slices.Compact(names) {
		if node := s.node(name, overview.Histories[name], faults[name]); node.Attention {
			node.Changes = nil
			nodes = append(nodes, node)
		}
	}
	slices.SortStableFunc(nodes, func(a, b Node) int { return cmp.Or(b.gravity()-a.gravity(), len(a.Name)-len(b.Name)) })
	return nodes, nil
}

// gravity puts faults before states, and planned work last.
func (n *Node) gravity() int {
	byState := slices.Index([]event.NodeState{event.NodeMaintenance, event.NodeDrained, event.NodeDown}, n.State) + 1
	if len(n.Faults) == 0 {
		return byState
	}
	return 4*n.Faults[0].Severity.Level() + byState
}

func (s *Session) node(name string, history jobs.NodeHistory, faults []NodeFault) Node {
	history = slices.Clone(history)
	for i := range history {
		change := &history[i]
		change.Reason = incident.Plain(change.Reason, incident.MaxSummaryBytes)
		if !s.caller.Operator() {
			change.Reason, change.By = "", "" // A reason may name another account's job.
		}
	}
	now := history.Now().NodeStatus
	away := now.State != "" && now.State != event.NodeUp && !now.Off
	now.State = cmp.Or(now.State, "unknown")
	return Node{Name: name, NodeStatus: now, Attention: len(faults) > 0 || away || now.Unresponsive, Faults: faults, Changes: history}
}

func faultsByNode(incidents []incident.Incident) map[string][]NodeFault {
	faults := map[string][]NodeFault{}
	for i := range incidents {
		inc := &incidents[i]
		for _, f := range inc.Findings {
			dismissed := inc.FalseAlarm != nil || f.Severity == event.Info
			if f.Job == "" && f.Node != "" && f.OfCluster() && !f.Closed && (!dismissed || f.Stands()) {
				faults[f.Node] = append(faults[f.Node], NodeFault{f, inc.ID, inc.Acknowledged != nil})
			}
		}
	}
	for _, list := range faults {
		slices.SortStableFunc(list, func(a, b NodeFault) int { return b.Severity.Level() - a.Severity.Level() })
	}
	return faults
}

// Node tells one node's story. Anyone but an operator gets only their own jobs and incidents, and only of a node that has had some.
func (s *Session) Node(ctx context.Context, name string) (Node, error) {
	if err := s.needPerson(); err != nil {
		return Node{}, err
	}
	overview, err := s.overview(ctx)
	if err != nil {
		return Node{}, err
	}
	name = overview.Name(name)
	runs, err := s.runsOn(ctx, name)
	if err != nil {
		return Node{}, err
	}
	open, err := s.Incidents(ctx, Filter{Node: name, OnlyOpen: true})
	if err != nil {
		return Node{}, err
	}
	node := s.node(name, overview.Histories[name], faultsByNode(open)[name])
	for i := range runs {
		run := &runs[i]
		incidents, err := s.Incidents(ctx, Filter{Job: run.Job})
		if err != nil {
			return Node{}, err
		}
		told := run.Explain(incidents, s.gate.options.Diagnoses())
		node.Jobs = append(node.Jobs, NodeJob{
			run.KnownAs(), run.Attempt, run.User, run.GPUsOn(name), run.State, run.Started, run.Ended, told.Outcome, told.Summary,
		})
	}
	if node.Incidents, err = s.incidentsOn(ctx, name); err != nil {
		return Node{}, err
	}
	if len(node.Jobs)+len(node.Incidents) == 0 && (!s.caller.Operator() || !overview.Knows(name)) {
		return Node{}, Errorf(connect.CodeNotFound, "there is no node %.80q among those that you may see", name)
	}
	return node, nil
}

// incidentsOn lists a node's latest incidents. Of too many, those of the cluster are kept before the users' own crashes.
func (s *Session) incidentsOn(ctx context.Context, node string) (told []NodeIncident, err error) {
	var ofCluster []bool
	err = s.eachIncident(ctx, Filter{Node: node}, nil, func(i incident.Incident, _ store.Position) bool {
		told = append(told, NodeIncident{i.ID, i.Cause.Kind, i.Severity, i.State, i.Outcome, i.Opened, i.Resolved, i.Title, i.Repair()})
		if ofCluster = append(ofCluster, i.Infrastructure); len(told) > storyLength {
			at := max(slices.Index(ofCluster, false), 0)
			told, ofCluster = slices.Delete(told, at, at+1), slices.Delete(ofCluster, at, at+1)
		}
		return true
	})
	return told, err
}

// runsOn lists the latest runs that ended on a node and then those that hold it, as far as the caller may see them.
func (s *Session) runsOn(ctx context.Context, node string) ([]engine.Job, error) {
	if (&event.Event{Type: event.TypeTick, Time: time.Now(), Node: node}).Validate() != nil {
		return nil, Invalid("%.80q is not a node's name", node)
	}
	var ended []engine.Job
	for _, id := range []string{jobs.EndedOn(node), jobs.EndedOnMany} {
		if err := s.lookUp(ctx, id); err != nil {
			return nil, err
		}
		ended = append(ended, s.runs[id]...)
	}
	elsewhere := func(run engine.Job) bool { return !s.sees(&run.Run) || !slices.Contains(run.NodeNames(), node) }
	ended = slices.DeleteFunc(ended, elsewhere)
	slices.SortStableFunc(ended, func(a, b engine.Job) int { return a.Ended.Compare(b.Ended) })
	running := slices.DeleteFunc(s.Jobs(), elsewhere)
	slices.SortStableFunc(running, func(a, b engine.Job) int { return a.Started.Compare(b.Started) })
	return append(ended[max(0, len(ended)-storyLength):], running...), nil
}
