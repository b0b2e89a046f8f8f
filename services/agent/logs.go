package agent

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/follow"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

const followEvery = 2 * time.Second

// followLocalLogs reads the logs that no server can see. While the server is away, the last list of jobs holds.
func (a *agent) followLocalLogs(ctx context.Context, o *Options) {
	follower := follow.New(o.Sources.Model.Logs)
	defer follower.Close()
	var listed time.Time
	wait.Every(ctx, min(followEvery, o.Interval), func() {
		if time.Since(listed) >= o.Interval {
			listed = time.Now()
			if runs, err := listRuns(ctx, a.client, connect.NewRequest(&v1.ListJobsRequest{OnlyRunning: true})); err == nil {
				follower.SetJobs(localJobs(runs, a.credential.Node, o.LocalLogs))
			}
		}
		var found ingest.Collected
		now := time.Now()
		_ = follower.Poll(ctx, now, &found) // A log that cannot be read gets a health event of its own.
		for i := range found.Events {
			if found.Events[i].Time.IsZero() {
				found.Events[i].Time = now
			}
		}
		a.sender.add(found.Events...)
	})
}

// localJobs picks the runs that write into one of the folders. A log has one follower: the run's first node, where its script runs.
func localJobs(runs []jobs.Run, node string, folders []string) []follow.Job {
	var local []follow.Job
	for _, run := range runs {
		holdsLog := func(folder string) bool {
			inside, err := filepath.Rel(folder, run.Stdout)
			return err == nil && filepath.IsLocal(inside)
		}
		if nodes := run.NodeNames(); len(nodes) > 0 && nodes[0] == run.NodeFor(node) && slices.ContainsFunc(folders, holdsLog) {
			local = append(local, follow.Job{
				ID: run.Job, Attempt: run.Attempt, User: run.User, UID: run.UID,
				Stdout: run.Stdout, Stderr: run.Stderr, Nodes: nodes, Started: run.Started, Comment: run.Comment, Metrics: follow.MetricsOf(&run),
			}.Under(run.Policy))
		}
	}
	return local
}
