package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func (a *app) nodes() *cobra.Command {
	var asJSON bool
	cmd := online(&cobra.Command{
		Use:     "nodes [NODE]",
		Short:   "List the nodes that need attention, or tell one node's story",
		Example: "  jobwatch nodes\n  jobwatch nodes n07 --json",
		Args:    needs("at most one node's name", 0, 1),
	}, func(ctx context.Context, c *connection, names []string) error {
		response, err := call(ctx, c.ListNodes, &v1.ListNodesRequest{Cluster: c.cluster, Node: strings.Join(names, "")})
		if err != nil {
			return err
		}
		rows := [][]string{{"NODE", "STATE", "SINCE", "WHY"}}
		for _, told := range response.Nodes {
			var node access.Node
			if err := json.Unmarshal([]byte(told.Line), &node); err != nil {
				return err
			}
			switch {
			case asJSON:
				fmt.Fprintln(a.stdout, told.Line)
			case len(names) > 0:
				return a.tellNode(&node, response.Operator)
			default:
				rows = append(rows, attentionRows(&node)...)
			}
		}
		if asJSON {
			return nil
		}
		return a.list(rows, "No node needs attention.")
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a line of JSON for each node")
	return cmd
}

// attentionRows has a row for each reason to look at a node.
func attentionRows(node *access.Node) (rows [][]string) {
	for _, f := range node.Faults {
		rows = append(rows, []string{node.Name, string(node.State), stamp(f.Onset), faultLine(&f)})
	}
	quoted := slices.ContainsFunc(node.Faults, func(f access.NodeFault) bool { return f.Effect == event.Crashed && f.Quote == node.Reason })
	if why := schedulersWord(node.NodeStatus); why != "" && !quoted {
		rows = append(rows, []string{node.Name, string(node.State), stamp(node.Since), why})
	}
	return rows
}

func schedulersWord(s event.NodeStatus) string {
	switch {
	case s.State == event.NodeUp && s.Unresponsive:
		return "The scheduler cannot reach it"
	case s.State == event.NodeUp, !slices.Contains(event.NodeStates(), s.State):
		return ""
	}
	return cmp.Or(s.Reason, "-") + words.If(s.By != "", " (by %s)", s.By)
}

func faultLine(f *access.NodeFault) string {
	notes := []string{string(f.Severity), string(f.Kind), words.If(f.Needs != "", "standing"), words.If(f.Acknowledged, "taken"), "incident " + f.Incident}
	return fmt.Sprintf("%s%s (%s)", f.Headline, words.If(f.Effect == event.Crashed && f.Quote != "", ": %s", f.Quote),
		strings.Join(slices.DeleteFunc(notes, func(note string) bool { return note == "" }), ", "))
}

func (a *app) tellNode(node *access.Node, operator bool) error {
	library, err := runbooks.Load(a.settings.Channels.Runbooks)
	if err != nil {
		return usagef("%w", err)
	}
	var faults, changes, incidents, ran, steps [][]string
	for _, f := range node.Faults {
		faults = append(faults, []string{"", stamp(f.Onset), faultLine(&f)}, []string{"", "", f.Summary})
	}
	for _, step := range node.Steps(library, operator) {
		steps = append(steps, []string{"", step})
	}
	for _, change := range node.Changes {
		changes = append(changes, []string{"", stamp(change.At), change.String() + words.If(change.By != "", " (by %s)", change.By)})
	}
	for _, i := range node.Incidents {
		repair := words.If(i.Repair.Evidence != "", "repaired (%s)", cmp.Or(i.Repair.Note, i.Repair.By, string(i.Repair.Evidence)))
		incidents = append(incidents, []string{"", stamp(i.Opened), i.ID, cmp.Or(repair, i.Outcome, i.State), i.Title})
	}
	if node.MoreIncidents > 0 {
		incidents = append(incidents, []string{"", "", "", "", fmt.Sprintf("And %d more: jobwatch incidents --node %s", node.MoreIncidents, node.Name)})
	}
	for _, job := range node.Jobs {
		gpus := words.If(len(job.GPUs) > 0, "GPU %s", strings.Join(job.GPUs, ","))
		ran = append(ran, []string{"", "started " + stamp(job.Started), job.Job, job.User, gpus, string(job.State), words.If(job.State.Ended() && job.Summary != string(job.State), "%s", job.Summary)})
	}
	state := "The scheduler has said nothing of " + node.Name
	if len(node.Changes) > 0 {
		state = fmt.Sprintf("%s is %s, since %s", node.Name, node.NodeStatus, stamp(node.Since)) + words.If(node.State == event.NodeUp, ", by the scheduler's word")
	}
	fmt.Fprintln(a.stdout, event.Printable(state)+words.If(!node.Attention, ". No fault is open%s.", words.If(!operator, " that touches your jobs"))+
		words.If(!node.Attention && node.Condition == access.Unknown, " %s.", event.Printable(node.Why)))
	for _, part := range []struct {
		title string
		rows  [][]string
	}{{"Faults", faults}, {"States", changes}, {"Incidents", incidents}, {"Jobs", ran}, {"What to do", steps}} {
		if len(part.rows) > 0 {
			fmt.Fprintf(a.stdout, "\n%s:\n", part.title)
			err = cmp.Or(err, writeTable(a.stdout, part.rows))
		}
	}
	return err
}
