package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func (a *app) incidents() *cobra.Command {
	var asJSON bool
	var request v1.ListIncidentsRequest
	var filter incidentFilter
	cmd := online(&cobra.Command{
		Use:   "incidents [INCIDENT]",
		Short: "List the incidents that you may see",
		Long:  "List the incidents that you may see, open and resolved, in the order opened, or show one in full.",
		Example: `  jobwatch incidents --open
  jobwatch incidents --job 4242 --json
  jobwatch incidents 7f3a9c21`,
		Args: needs("at most one incident's id", 0, 1),
	}, func(ctx context.Context, c *connection, ids []string) error {
		if strings.ContainsAny(request.Node, ",*?[") {
			return usagef("--node takes one node's name, not a list or a pattern")
		}
		if len(ids) == 1 && (filter.account != "" || filter.given() || request.Node != "") {
			return usagef("an incident's id takes no filter")
		} else if len(ids) == 1 {
			return a.showIncident(ctx, c, ids[0], asJSON)
		}
		if err := filter.check(); err != nil {
			return err
		}
		rows := [][]string{{"ID", "STATE", "SEVERITY", "OPENED", "TITLE"}}
		if err := filter.each(ctx, c, filter.resolve(ctx, c), &request, func(i *v1.Incident, view *incident.Incident) error {
			if asJSON {
				return a.printLines(i)
			}
			rows = append(rows, []string{i.Id, markedState(view), i.Severity, stampOf(i.Opened), i.Title})
			return nil
		}); err != nil || asJSON {
			return err
		}
		return a.list(rows, "No incidents.")
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print incident lines")
	cmd.Flags().BoolVar(&request.OnlyOpen, "open", false, "leave out those that are resolved")
	filter.flags(cmd)
	cmd.Flags().StringVar(&request.Node, "node", "", "only those that concern the `NODE`")
	return cmd
}

// eachIncident visits what a request lists, a page at a time.
func eachIncident(ctx context.Context, c *connection, request *v1.ListIncidentsRequest, visit func(*v1.Incident) error) error {
	request.PageSize = access.MaxPage
	for {
		page, err := call(ctx, c.ListIncidents, request)
		for n := 0; n < len(page.GetIncidents()) && err == nil; n++ {
			err = visit(page.Incidents[n])
		}
		if request.PageToken = page.GetNextPageToken(); err != nil || request.PageToken == "" {
			return err
		}
	}
}

func markedState(i *incident.Incident) string {
	state := i.State
	if deed := i.Deed(true); deed != "" {
		state += ", " + deed
	} else if deed := i.Deed(false); deed != "" {
		state += ", " + deed
	}
	mistaken, taken := message.MarkedBy(i, event.ActionFalseAlarm), message.MarkedBy(i, event.ActionAcknowledge)
	if i.FalseAlarm != nil {
		return state + ", false alarm"
	} else if mistaken != "" && mistaken == taken {
		taken = ""
	}
	return state + words.If(mistaken != "", ", false alarm by %s", mistaken) + words.If(taken != "", ", taken by %s", taken)
}

func (a *app) printLines(incidents ...*v1.Incident) error {
	for _, incident := range incidents {
		if _, err := fmt.Fprintln(a.stdout, incident.GetLine()); err != nil {
			return err
		}
	}
	return nil
}

func (a *app) showIncident(ctx context.Context, c *connection, id string, asJSON bool) error {
	response, err := call(ctx, c.GetIncident, &v1.GetIncidentRequest{Cluster: c.cluster, Id: id})
	if err != nil {
		return err
	}
	i := response.Incident
	if asJSON {
		return a.printLines(i)
	}
	var whole incident.Incident
	if err := json.Unmarshal([]byte(i.Line), &whole); err != nil {
		return err
	}
	rows := [][]string{{i.Id, i.Title}, {"state", markedState(&whole) + ", " + i.Severity}, {"opened", stampOf(i.Opened)}}
	if i.Resolved != nil {
		rows = append(rows, []string{"resolved", stampOf(i.Resolved)})
	}
	rows = append(rows, markRows(&whole)...)
	for _, job := range i.Jobs {
		rows = append(rows, []string{"job", fmt.Sprintf("%s of %s (%s)", whole.KnownAs(job.Job), job.User, job.Account)})
	}
	for _, job := range whole.PossiblyHurt {
		rows = append(rows, []string{"possibly hurt", fmt.Sprintf("%s of %s (%s)", job.AsJob().KnownAs(), job.User, job.Account)})
	}
	for _, finding := range whole.Findings {
		// The title names the place of a lone finding.
		what := words.If(finding.Job != "", "Job %s ", whole.KnownAs(finding.Job)) + words.If(finding.Headline != "", "%s.", finding.Headline)
		rows = append(rows, []string{string(finding.Kind), words.Sentences(words.If(len(whole.Findings) > 1, "%s", what), finding.Summary)})
		rows = append(rows, stackRows(finding.Stacks)...)
	}
	for _, act := range whole.Actions {
		rows = append(rows, []string{"action", act.String()})
	}
	for _, told := range whole.Recipients {
		if told.Unsent() {
			told.Status = "not sent"
		}
		rows = append(rows, []string{told.Status, strings.TrimSuffix(told.Channel+" "+told.To+": "+told.Error, ": ")})
	}
	return writeTable(a.stdout, append(rows, []string{"runbook", i.Runbook}))
}
