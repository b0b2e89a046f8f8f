package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func (a *app) route() *cobra.Command {
	var asJSON bool
	var nodes []string
	imagined := jobs.Run{Job: "JOB", JobSpec: event.JobSpec{State: event.StateRunning}}
	cmd := online(&cobra.Command{
		Use:   "route [JOB]",
		Short: "Say who would be told about a job, and why",
		Long: `Say who would be told about a job, and why, and which entry decided each of its options. Nothing is sent.
With --user, --account or another description in place of a job, it reads only the settings and needs no server.`,
		Example: `  jobwatch route 4242
  jobwatch route --config new.yaml --user u1001 --account vision`,
		Args: needs("one job's id, or --user and --account", 0, 1),
	}, func(ctx context.Context, c *connection, ids []string) error {
		if offline := imagined.User+imagined.Account+imagined.Partition+imagined.QOS+imagined.Name+imagined.Comment != "" || imagined.Interactive || nodes != nil; offline == (len(ids) == 1) {
			return usagef("route takes one job's id, or else --user and --account")
		}
		if len(ids) == 0 {
			a.sayIdle(a.settings)
			routing := a.settings.Routing()
			imagined.People = a.newAsker(a.settings).about(ctx, imagined.User, imagined.Account)
			imagined.Nodes = map[string][]string{}
			names, err := hostlist.Expand(strings.Join(nodes, ","))
			if err != nil {
				return usagef("--node: %w", err)
			}
			for _, node := range names {
				imagined.Nodes[node] = nil
			}
			imagined.Policy = a.settings.Engine().Policy().Decide(&imagined, nil)
			prospects := routing.Prospects(&imagined, route.Circumstances{Channel: a.settings.Channels.State})
			var response v1.RouteResponse
			access.DescribeRouting(&response, routing, &engine.Job{Run: imagined}, prospects)
			return a.listRoutes(&response, asJSON)
		}
		response, err := call(ctx, c.Route, &v1.RouteRequest{Cluster: c.cluster, Job: ids[0]})
		if err != nil {
			return err
		}
		return a.listRoutes(response, asJSON)
	})
	cmd.Flags().StringVar(&imagined.User, "user", "", "imagine a job of this `USER`")
	cmd.Flags().StringVar(&imagined.Account, "account", "", "imagine a job of this `ACCOUNT`")
	cmd.Flags().StringVar(&imagined.Partition, "partition", "", "imagine a job in this `PARTITION`")
	cmd.Flags().StringVar(&imagined.QOS, "qos", "", "imagine a job with this `QOS`")
	cmd.Flags().StringVar(&imagined.Name, "name", "", "imagine a job with this `NAME`")
	cmd.Flags().StringVar(&imagined.Comment, "comment", "", "imagine a job with this `COMMENT`")
	cmd.Flags().StringArrayVar(&nodes, "node", nil, "imagine a job on these `NODES`: a name or a host list (repeatable)")
	cmd.Flags().BoolVar(&imagined.Interactive, "interactive", false, "imagine an interactive job")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

const shadowNote = "Shadow mode is on: for now only the operators are told."

func (a *app) listRoutes(response *v1.RouteResponse, asJSON bool) error {
	if asJSON {
		return a.printMessage(response)
	}
	if response.Shadow {
		fmt.Fprintln(a.stderr, shadowNote)
	}
	rows := [][]string{{"CHANNEL", "TO", "WHY", "FROM", "KINDS"}}
	noted := slices.ContainsFunc(response.Routes, func(r *v1.Route) bool { return len(r.Notes) > 0 })
	if noted {
		rows[0] = append(rows[0], "NOW")
	}
	for _, r := range response.Routes {
		kinds := cmp.Or(strings.Join(r.Kinds, ","), "all")
		if r.Finished {
			kinds += ",finished"
		}
		rows = append(rows, []string{r.Recipient.GetChannel(), r.Recipient.GetTo(), r.Why, r.Severity, kinds, outlook(r)}[:len(rows[0])])
	}
	err := a.list(rows, "Nobody would be told. Set email.domain, accounts or operators in the settings.")
	a.sayNotes(response.Routes)
	if owner := response.OwnerWithoutAddress; owner != "" {
		fmt.Fprintf(a.stderr, "No address is known for its owner, %s, who hears only by subscribing.\n", event.Printable(owner))
	}
	rows = [][]string{{"OPTION", "DECIDED BY", ""}}
	for _, d := range slices.Concat(response.Decisions, response.Refused) {
		o := event.Option{Key: d.Key, Value: d.Value, From: event.Origin(d.From), Entry: int(d.Entry), Line: int(d.Line)}
		rows = append(rows, []string{o.String(), policy.Source(o), words.If(d.Problem != "", "refused: %s", d.Problem)})
	}
	if err != nil || len(rows) == 1 {
		return err
	}
	fmt.Fprintln(a.stdout)
	return writeTable(a.stdout, rows)
}

// outlook says in a word or two what would come of a route.
func outlook(r *v1.Route) string {
	if r.Held != "" {
		return "not told: " + r.Held
	} else if len(r.Notes) > 0 {
		return "partly muted"
	}
	return "told"
}

// sayNotes gives each of the routes' notes once, with whom it is about.
func (a *app) sayNotes(routes []*v1.Route) {
	var notes []string
	about := map[string][]string{}
	for _, r := range routes {
		for n, note := range r.Notes {
			if n == 0 && r.Held == string(route.HoldShadow) {
				continue // shadowNote has said so.
			}
			if about[note] == nil {
				notes = append(notes, note)
			}
			if to := r.Recipient.GetTo(); !slices.Contains(about[note], to) {
				about[note] = append(about[note], to)
			}
		}
	}
	for _, note := range notes {
		fmt.Fprintln(a.stderr, event.PrintableLines(words.Few(about[note])+": "+note))
	}
}

// printMessage prints an answer of the API on one line.
func (a *app) printMessage(m proto.Message) error {
	text, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(m)
	if err != nil {
		return err
	}
	return json.NewEncoder(a.stdout).Encode(json.RawMessage(text))
}
