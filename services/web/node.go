package web

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
	"github.com/jobwatch-hpc/jobwatch/services/web/chart"
)

const (
	// nodeWindow is how much of a node's past is charted.
	nodeWindow = time.Hour
	nodePanels = 12
)

type nodesPage struct {
	frame
	Legend []legendEntry
	// Only is the condition that was asked for. Without one, Nodes are those in trouble.
	Only  access.Condition
	Nodes []access.Node
}

func (*site) nodes(v *visit) error {
	page := nodesPage{frame: v.frame("Nodes", "nodes"), Only: access.Condition(v.r.FormValue("condition"))}
	if page.Only != "" && !slices.Contains(access.Conditions(), page.Only) {
		return access.Invalid("condition must be one of %v", access.Conditions())
	}
	nodes, err := v.session.AllNodes(v.ctx)
	if err != nil {
		return err
	}
	page.Legend, page.Live = legendOf(nodes), true
	page.Nodes = slices.DeleteFunc(nodes, func(n access.Node) bool { return n.Condition != page.Only && (page.Only != "" || !troubled(&n)) })
	access.ByGravity(page.Nodes)
	return v.show("nodes", page)
}

type nodePage struct {
	frame
	// Node's lists are newest first.
	Node      *access.Node
	Status    badge
	Verdict   string
	Steps     []string
	Incidents []summary
	Groups    []deviceGroup
	Charts    drawing
	Form      nodeForm
}

// nodeForm is the form that was just refused, with what it held.
type nodeForm struct{ Name, Problem, Note, For string }

// deviceGroup is a node's devices of one family, with their charts.
type deviceGroup struct {
	Title   string
	Family  event.Family
	Devices []access.NodeDevice
	Plots   []plot
}

func (*site) node(v *visit) error {
	node, err := v.session.Node(v.ctx, v.r.PathValue("node"))
	if connect.CodeOf(err) == connect.CodeInvalidArgument {
		return access.Errorf(connect.CodeNotFound, "%s", access.Reason(err))
	} else if err != nil {
		return err
	}
	page := v.nodePage(&node)
	page.Live = true
	return v.show("node", page)
}

func (v *visit) nodePage(node *access.Node) nodePage {
	operator := v.caller.Operator()
	page := nodePage{frame: v.frame(node.Name, "nodes"), Node: node, Steps: node.Steps(v.service.Runbooks(), operator), Charts: v.nodeCharts(node)}
	page.Status, page.Verdict = nodeVerdict(node, operator)
	var views []incident.Incident
	for _, told := range slices.Backward(node.Incidents) {
		views = append(views, *told.View)
	}
	page.Incidents = v.summaries(page.frame, views)
	slices.Reverse(node.Jobs)
	slices.Reverse(node.Changes)
	slices.Reverse(node.Drains)
	for _, group := range []deviceGroup{
		{Title: "GPUs", Family: event.FamilyGPU}, {Title: "Links", Family: event.FamilyNetwork}, {Title: "File systems", Family: event.FamilyStorage}, {Title: "Sources"},
	} {
		group.Devices = slices.DeleteFunc(slices.Clone(node.Devices), func(d access.NodeDevice) bool { return d.Family != group.Family })
		if group.Plots = page.Charts.Of(string(group.Family)); operator || len(group.Devices)+len(group.Plots) > 0 {
			page.Groups = append(page.Groups, group)
		}
	}
	return page
}

// nodeVerdict never calls a node well to someone who is not shown all of its faults.
func nodeVerdict(node *access.Node, operator bool) (badge, string) {
	status := conditionBadge(node.Condition)
	switch node.Condition {
	case access.Down, access.Drained, access.Maintenance:
		return status, "The scheduler gives it no new work."
	case access.Busy, access.Free, access.Working:
		if !operator {
			return badge{neutral, "Reporting"}, "No open fault on it touches your jobs."
		}
		return status, "It is reporting, and no fault is open."
	}
	// A headline may begin with the node's name, whose case must stay.
	return status, node.Why + words.If(len(node.Faults) > 1, ", and it has %s", words.Count(len(node.Faults)-1, "more fault")) + "."
}

// nodeCharts draws all devices for an operator, and for anyone else what their jobs held while they ran.
func (v *visit) nodeCharts(node *access.Node) drawing {
	var runs []*jobs.Run
	for _, job := range node.Jobs {
		runs = append(runs, job.Run)
	}
	var findings []event.Finding
	for _, fault := range node.Faults {
		findings = append(findings, fault.Finding)
	}
	query := bus.Query{Nodes: []string{node.Name}, Aliases: map[string]string{}}
	for _, alias := range node.Aliases {
		query.Aliases[alias] = node.Name
	}
	cluster, viewer, kinds := v.cluster, v.caller.Viewer(), v.kinds()
	return v.drawings.get(v.ctx, fmt.Sprintf("node %q %q %#v", cluster.Name(), node.Name, viewer), func(ctx context.Context) (chart.Figure, error) {
		collector := chart.OfNode(query.Nodes[0], findings, kinds, viewer.Operator, runs)
		query.From = time.Now().Add(-nodeWindow)
		err := cluster.Range(ctx, query, collector.Add)
		return collector.Figure(nodePanels), err
	})
}

// changeNode serves one of the node's forms. What is wrong with it is shown beside it.
func (*site) changeNode(form string, change func(v *visit, node *access.Node) error) func(*visit) error {
	return func(v *visit) error {
		node, err := v.session.Node(v.ctx, v.r.PathValue("node"))
		if err != nil {
			return err
		}
		switch err = change(v, &node); connect.CodeOf(err) {
		case connect.CodeInvalidArgument, connect.CodeFailedPrecondition, connect.CodeNotFound:
			// The page is not live, since this address cannot be fetched again.
			page := v.nodePage(&node)
			page.Form = nodeForm{form, sentence(access.Reason(err)), v.r.PostFormValue("note"), v.r.PostFormValue("for")}
			return v.answer(http.StatusBadRequest, "node", page)
		}
		if err != nil {
			return err
		}
		return v.redirect(v.frame("", "").To("nodes", node.Name))
	}
}

func silenceNode(v *visit, node *access.Node) error {
	if set, err := hostlist.ParseSet(node.Name); err != nil || !slices.Equal(set.Names, []string{node.Name}) {
		return access.Invalid("this node's name reads as a list or a pattern, so a silence cannot name it")
	}
	length, _ := time.ParseDuration(v.r.PostFormValue("for")) // Silence refuses no length.
	_, err := v.session.Silence(v.ctx, route.Silence{Node: node.Name, Note: v.r.PostFormValue("note")}, length)
	return err
}

func unsilenceNode(v *visit, node *access.Node) error {
	id := v.r.PostFormValue("id")
	if !slices.ContainsFunc(node.Silences, func(s route.Silence) bool { return s.ID == id }) {
		return access.Invalid("that silence has ended already, or does not cover this node")
	}
	return v.session.EndSilence(v.ctx, id)
}

func repairNode(v *visit, node *access.Node) error {
	_, err := v.session.MarkRepaired(v.ctx, node.Name, v.r.PostFormValue("note"))
	return err
}

// Ending says how a job ended, or that it has not.
func (nodePage) Ending(job access.NodeJob) badge {
	b := stateBadge(job.State)
	switch job.State {
	case event.StateCompleted:
		b.Tone = good
	case event.StateFailed, event.StateNodeFail:
		b.Tone = warning
	}
	return b
}

// Lengths are those that a silence from the page can have.
func (nodePage) Lengths() []struct{ Value, Text string } {
	return []struct{ Value, Text string }{{"1h", "1 hour"}, {"4h", "4 hours"}, {"24h", "1 day"}, {"168h", "1 week"}, {"720h", "30 days"}}
}

// Nodes are the first of those on which an incident's cause was found.
func (s story) Nodes() some[string] {
	if len(s.View.Findings) == 0 {
		return some[string]{}
	}
	return first(8, s.View.Nodes())
}

// NodesOf are the first of those on which a job met the incident.
func (s story) NodesOf(job incident.Job) []string { return first(4, s.View.NodesOf(job)).Shown }
