package main

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func (a *app) jobs() *cobra.Command {
	var all bool
	cmd := online(&cobra.Command{
		Use:     "jobs",
		Short:   "List the running jobs that jobwatch knows of and you may see",
		Example: "  jobwatch jobs --all",
		Args:    cobra.NoArgs,
	}, func(ctx context.Context, c *connection, _ []string) error {
		response, err := call(ctx, c.ListJobs, &v1.ListJobsRequest{Cluster: c.cluster, OnlyRunning: !all})
		if err != nil {
			return err
		}
		rows := [][]string{{"JOB", "ATTEMPT", "STATE", "USER", "ACCOUNT", "NAME"}}
		for _, j := range response.Jobs {
			rows = append(rows, []string{j.Job, strconv.Itoa(int(j.Attempt)), j.State, j.User, j.Account, j.Name})
		}
		return a.list(rows, "No jobs.")
	})
	cmd.Flags().BoolVar(&all, "all", false, "also list those that wait or are suspended")
	return cmd
}
