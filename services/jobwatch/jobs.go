package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/words"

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
		open, err := call(ctx, c.ListIncidents, &v1.ListIncidentsRequest{Cluster: c.cluster, OnlyOpen: true})
		// A node's token may list its jobs, but not their incidents.
		hidden := connect.CodeOf(err) == connect.CodePermissionDenied
		if err != nil && !hidden {
			return err
		}
		faults := worstByJob(open.GetIncidents())
		rows := [][]string{{"JOB", "ATTEMPT", "STATE", "USER", "ACCOUNT", "NAME", "STEP", "LOSS", "HEALTH", "EXPECTED END"}}
		for _, j := range response.Jobs {
			var run jobs.Run
			if err := json.Unmarshal([]byte(j.Line), &run); err != nil {
				return err
			}
			rows = append(rows, append([]string{run.KnownAs(), strconv.Itoa(int(j.Attempt)), j.State, j.User, j.Account, j.Name}, progressCells(j, faults[j.Job], hidden)...))
		}
		return a.list(rows, "No jobs.")
	})
	cmd.Flags().BoolVar(&all, "all", false, "also list those that wait or are suspended")
	return cmd
}

// worstByJob finds each job's most severe incident, other than those that are only for the record.
func worstByJob(incidents []*v1.Incident) map[string]*v1.Incident {
	worst := map[string]*v1.Incident{}
	for _, i := range incidents {
		for _, job := range i.Jobs {
			if event.Severity(i.Severity).Level() > max(event.Info.Level(), event.Severity(worst[job.Job].GetSeverity()).Level()) {
				worst[job.Job] = i
			}
		}
	}
	return worst
}

// progressCells are a job's step, loss, health and expected end. What is not known is a dash.
func progressCells(j *v1.Job, fault *v1.Incident, faultsHidden bool) []string {
	step, loss, health, end := "-", "-", "-", "-"
	if j.LastStep != nil {
		step = fmt.Sprint(*j.LastStep) + words.If(j.PlannedSteps > 0, "/%d", j.PlannedSteps)
	}
	if j.Loss != nil {
		loss = fmt.Sprint(*j.Loss)
	}
	if fault != nil {
		health = fault.Severity + ": " + fault.Cause.GetKind() + words.If(j.Unheard != "", "; unknown: %s", j.Unheard)
	} else if j.Unheard != "" {
		health = "unknown: " + j.Unheard
	} else if j.Watched && !faultsHidden {
		health = "no fault found"
	}
	// A job that has stopped is not getting any nearer to its end.
	if at := j.ExpectedEnd.AsTime(); j.ExpectedEnd != nil && fault.GetSeverity() != string(event.Critical) {
		end = at.Local().Format("Jan 2 15:04") + words.If(j.Deadline != nil && at.After(j.Deadline.AsTime()), ", past its limit")
	}
	return []string{step, loss, health, end}
}
