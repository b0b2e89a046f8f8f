package access

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// Node is what a caller may know of one node. Its JSON is a line of jobwatch nodes --json.
type Node struct {
	Name string `json:"node"`
	// NodeStatus is the scheduler's word. Its State is "unknown" without one.
	event.NodeStatus
	// Condition is the verdict, and Why its reason.
	Condition Condition `json:"condition"`
	Why       string    `json:"why,omitempty"`
	// Attention is set if the node has faults, or is out of service and not just powered down.
	Attention bool `json:"attention"`
	// Silent is set if all that is wrong is that something on it is no longer heard.
	Silent bool `json:"-"`
	// Faults are those that are open, the gravest first.
	Faults []NodeFault `json:"faults,omitempty"`
	// The rest is only in one node's story, oldest first. The map has its GPUs too.
	Devices   []NodeDevice     `json:"devices,omitempty"`
	Changes   jobs.NodeHistory `json:"changes,omitempty"`
	Incidents []NodeIncident   `json:"incidents,omitempty"`
	// MoreIncidents counts those that are not listed.
	MoreIncidents int               `json:"more_incidents,omitempty"`
	Jobs          []NodeJob         `json:"jobs,omitempty"`
	Drains        []event.ActRecord `json:"drains,omitempty"`
	Silences      []route.Silence   `json:"silences,omitempty"`
	// Aliases are what its sources call it.
	Aliases []string `json:"aliases,omitempty"`
	// SchedulerHeard is set while the scheduler is failing or silent, so that its word may be out of date.
	SchedulerHeard time.Time `json:"-"`
}

// NodeFault is an open finding on a node or one of its devices.
type NodeFault struct {
	event.Finding
	Incident     string `json:"incident"`
	Acknowledged bool   `json:"acknowledged,omitempty"`
}

// Nodes lists those that need attention, the gravest first.
func (s *Session) Nodes(ctx context.Context) ([]Node, error) {
	nodes, err := s.AllNodes(ctx)
	nodes = slices.DeleteFunc(nodes, func(n Node) bool { return !n.Attention })
	for i := range nodes {
		nodes[i].Devices = nil
	}
	ByGravity(nodes)
	return nodes, err
}

// AllNodes lists nodes by name. Anyone but an operator gets only those of their running jobs and open incidents.
func (s *Session) AllNodes(ctx context.Context) ([]Node, error) {
	open, err := s.Incidents(ctx, Filter{OnlyOpen: true})
	if err != nil {
		return nil, err
	}
	overview, err := s.overview(ctx)
	return s.NodesIn(&overview, s.Jobs(), open), err
}

// NodesIn is AllNodes for a caller who has read the overview, their jobs and their open incidents already.
func (s *Session) NodesIn(overview *engine.Overview, running []engine.Job, open []incident.Incident) []Node {
	survey := s.surveyNodes(overview, running, open)
	names := slices.AppendSeq(slices.Collect(maps.Keys(survey.faults)), maps.Keys(survey.running))
	if s.caller.Operator() {
		names = slices.AppendSeq(slices.AppendSeq(names, maps.Keys(overview.Histories)), maps.Keys(survey.heard))
	}
	// The shorter name goes first, which puts n9 before n10.
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) })
	names = slices.Compact(names)
	nodes := make([]Node, len(names))
	for i, name := range names {
		nodes[i] = survey.facts(name).node()
	}
	return nodes
}

// ByGravity sorts nodes that are in the order of their names.
func ByGravity(nodes []Node) {
	slices.SortStableFunc(nodes, func(a, b Node) int { return b.gravity() - a.gravity() })
}

// gravity puts faults before states, and planned work last.
func (n *Node) gravity() int {
	byState := slices.Index([]event.NodeState{event.NodeMaintenance, event.NodeDrained, event.NodeDown}, n.State) + 1
	if len(n.Faults) == 0 {
		return byState
	}
	return 4*n.Faults[0].Severity.Level() + byState
}

// nodeSurvey files what a caller may see under each node.
type nodeSurvey struct {
	session  *Session
	overview *engine.Overview
	heard    map[string]engine.Node
	faults   map[string][]NodeFault
	running  map[string][]*engine.Job
}

func (s *Session) surveyNodes(overview *engine.Overview, running []engine.Job, open []incident.Incident) *nodeSurvey {
	survey := &nodeSurvey{s, overview, make(map[string]engine.Node, len(overview.Nodes)), faultsByNode(open), map[string][]*engine.Job{}}
	for _, node := range overview.Nodes {
		survey.heard[node.Name] = node
	}
	named := map[string]string{}
	for name, aliases := range overview.Aliases {
		for _, alias := range aliases {
			named[alias] = name
		}
	}
	for i := range running {
		for _, node := range running[i].NodeNames() {
			if _, released := running[i].Released[node]; !released {
				node = cmp.Or(named[node], node)
				survey.running[node] = append(survey.running[node], &running[i])
			}
		}
	}
	return survey
}

func (v *nodeSurvey) facts(name string) *nodeFacts {
	f := &nodeFacts{
		Node: v.heard[name], status: v.session.status(v.overview.Histories[name].Now().NodeStatus),
		faults: v.faults[name], running: v.running[name], operator: v.session.caller.Operator(), now: time.Now(),
		unscheduled: !schedulerLapse(v.overview).IsZero(),
	}
	f.Name = name
	return f
}

func (f *nodeFacts) node() Node {
	n := Node{Name: f.Name, NodeStatus: f.status, Faults: f.faults, Attention: len(f.faults) > 0 || f.away() != "" && !f.status.Off || f.status.Unresponsive}
	n.State = cmp.Or(n.State, "unknown")
	f.judge(&n)
	return n
}

// status is the scheduler's word as the caller may see it.
func (s *Session) status(said event.NodeStatus) event.NodeStatus {
	if said.Reason = incident.Plain(said.Reason, incident.MaxSummaryBytes); !s.caller.Operator() {
		said.Reason, said.By = "", "" // A reason may name another account's job.
	}
	return said
}

func (s *Session) history(overview *engine.Overview, node string) jobs.NodeHistory {
	history := slices.Clone(overview.Histories[node])
	for i := range history {
		history[i].NodeStatus = s.status(history[i].NodeStatus)
	}
	return history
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
