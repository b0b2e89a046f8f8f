package agent

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/follow"
	"github.com/jobwatch-hpc/jobwatch/ingest/procs"
	"github.com/jobwatch-hpc/jobwatch/internal/app/socket"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

// findMetrics follows the metrics files of each job whose first rank is here, for as long as the job has processes here.
// Its other nodes do not search, or a large job would send them all through the same folders.
func (a *agent) findMetrics(ctx context.Context, o *Options) {
	finder := follow.NewFinder(o.Sources.Model.Logs, a.processes.Proc(), time.Now())
	defer finder.Close()
	following := map[procs.Claim]context.CancelFunc{}
	wait.Every(ctx, min(followEvery, o.Interval), func() {
		finder.Retire()
		here := a.processes.Jobs()
		maps.DeleteFunc(following, func(claim procs.Claim, stop context.CancelFunc) bool {
			_, lives := here[claim]
			if !lives {
				stop()
			}
			return !lives
		})
		for claim, job := range here {
			if following[claim] == nil && job.HasFirstRank {
				running, stop := context.WithCancel(ctx)
				following[claim] = stop
				go a.followMetrics(running, finder, claim)
			}
		}
	})
}

func (a *agent) followMetrics(ctx context.Context, finder *follow.Finder, claim procs.Claim) {
	seen := time.Now()
	run := a.awaitRun(ctx, claim)
	if run == nil {
		return
	}
	job := follow.Job{ID: run.Job, Attempt: run.Attempt, User: run.User, UID: &claim.UID, Started: cmp.Or(run.Started, seen), Metrics: follow.MetricsOf(run)}.Under(run.Policy)
	// The server may not yet have heard of the job's environment.
	for _, o := range policy.ParseEnvironment(a.processes.Jobs()[claim].Options) {
		if o.Key == "loss" {
			job.Loss = o.Value
		}
	}
	finder.Follow(ctx, job, func() []int { return a.processes.Jobs()[claim].PIDs }, func(events ...event.Event) {
		for i := range events {
			events[i].Node = a.credential.Node
		}
		_ = a.sender.offer(ctx, events, false) // A full queue costs some steps.
	})
}

// awaitRun returns the run once the server says that it is this user's, since any process can claim any job.
func (a *agent) awaitRun(ctx context.Context, claim procs.Claim) *jobs.Run {
	const longestPause = 5 * time.Minute
	peer := socket.Peer{UID: claim.UID, User: socket.UserName(ctx, claim.UID)}
	for pause := followEvery; ; pause = min(2*pause, longestPause) {
		if run, err := a.owners.check(ctx, peer, claim.ShortID(), claim.Attempt); err == nil && !run.Over() {
			return run
		}
		if !wait.Sleep(ctx, pause) {
			return nil
		}
	}
}
