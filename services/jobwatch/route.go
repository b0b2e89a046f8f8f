package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func (a *app) route() *cobra.Command {
	imagined := jobs.Run{Job: "JOB"}
	cmd := online(&cobra.Command{
		Use:   "route [JOB]",
		Short: "Say who would be told about a job, and why",
		Long: `Say who would be told about a job, and why. Nothing is sent.
With --user or --account in place of a job, it reads only the settings and needs no server.`,
		Example: `  jobwatch route 4242
  jobwatch route --config new.yaml --user u1001 --account vision`,
		Args: needs("one job's id, or --user and --account", 0, 1),
	}, func(ctx context.Context, c *connection, ids []string) error {
		if offline := imagined.User != "" || imagined.Account != ""; offline == (len(ids) == 1) {
			return usagef("route takes one job's id, or else --user and --account")
		}
		if len(ids) == 0 {
			routing := a.settings.Routing()
			imagined.People = a.newAsker(a.settings).about(ctx, imagined.User, imagined.Account)
			return a.listRoutes(&v1.RouteResponse{Routes: access.RouteMessages(routing.Routes(&imagined, nil)), Shadow: routing.Shadow})
		}
		response, err := call(ctx, c.Route, &v1.RouteRequest{Cluster: c.cluster, Job: ids[0]})
		if err != nil {
			return err
		}
		return a.listRoutes(response)
	})
	cmd.Flags().StringVar(&imagined.User, "user", "", "imagine a job of this `USER`")
	cmd.Flags().StringVar(&imagined.Account, "account", "", "imagine a job of this `ACCOUNT`")
	return cmd
}

const shadowNote = "Shadow mode is on: for now only the operators are told."

func (a *app) listRoutes(response *v1.RouteResponse) error {
	if response.Shadow {
		fmt.Fprintln(a.stderr, shadowNote)
	}
	rows := [][]string{{"CHANNEL", "TO", "WHY", "FROM", "KINDS"}}
	for _, r := range response.Routes {
		kinds := cmp.Or(strings.Join(r.Kinds, ","), "all")
		if r.Finished {
			kinds += ",finished"
		}
		rows = append(rows, []string{r.Recipient.GetChannel(), r.Recipient.GetTo(), r.Why, r.Severity, kinds})
	}
	return a.list(rows, "Nobody would be told. Set email.domain, accounts or operators in the settings.")
}
