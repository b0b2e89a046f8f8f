package main

import (
	"context"
	"encoding/json"
	"slices"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/replay/report"
)

// incidentFilter is the flags that narrow a list or a sum of incidents, as the history's filters of the same names do.
type incidentFilter struct {
	account, job string
	timeRange
}

func (f *incidentFilter) flags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.account, "account", "", "only those that hurt a job of the `ACCOUNT`")
	cmd.Flags().StringVar(&f.job, "job", "", "only those that hurt the `JOB`")
	f.timeRange.flags(cmd)
}

// whose takes the job for a task or for its whole array, with no server to say which.
func (f *incidentFilter) whose() report.Whose {
	return report.Whose{Account: f.account, Job: f.job, Array: jobs.ArrayName(f.job)}
}

// resolve gives the job its real id, unless it is an array's, which stands for all its tasks.
func (f *incidentFilter) resolve(ctx context.Context, c *connection) report.Whose {
	whose := f.whose()
	if f.job == "" {
		return whose
	}
	known, err := call(ctx, c.ListJobs, &v1.ListJobsRequest{Cluster: c.cluster, Job: f.job})
	var run jobs.Run
	switch found := known.GetJobs(); {
	case len(found) == 1 && json.Unmarshal([]byte(found[0].Line), &run) == nil && jobs.ArrayName(run.Array) != whose.Array:
		whose.Job, whose.Array = run.Job, ""
	case err != nil && connect.CodeOf(err) != connect.CodeNotFound:
		whose.Array = "" // A job's socket lists no jobs. Any other failure shows when the incidents are listed.
	}
	return whose
}

// each visits the incidents of the period that a request lists and that hurt some jobs, with each one's line decoded.
func (f *incidentFilter) each(ctx context.Context, c *connection, whose report.Whose, request *v1.ListIncidentsRequest, visit func(*v1.Incident, *incident.Incident) error) error {
	request.Cluster, request.OpenedFrom, request.OpenedTo = c.cluster, access.Timestamp(f.from.Time), access.Timestamp(f.to.Time)
	// The server filters by neither an account nor an array.
	rest := access.Filter{Account: whose.Account}
	if whose.Array == "" {
		request.Job = whose.Job
	}
	named := report.Whose{Job: whose.Job, Array: whose.Array}
	return eachIncident(ctx, c, request, func(listed *v1.Incident) error {
		var view incident.Incident
		if err := json.Unmarshal([]byte(listed.Line), &view); err != nil || !rest.Matches(&view) || named.Array != "" && !slices.ContainsFunc(view.Jobs, named.Has) {
			return err
		}
		return visit(listed, &view)
	})
}
