package server

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/follow"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/internal/app/collect"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

const (
	logsEvery = 2 * time.Second
	// lastReads is how long after a job's end its log may still give events.
	lastReads = 2 * time.Minute
)

// followLogs reads this process's share of the running jobs' logs. The share goes by user, so that
// one child process serves each user, and jobs that write to one file meet in one follower.
func (s *Service) followLogs(ctx context.Context, settings sources.Settings) error {
	if settings.Model.Logs.Disabled {
		return nil
	}
	s.Bus.Share(ctx, fmt.Sprintf("logs of cluster %q", s.Home.Name()), func(ctx context.Context, mine func(string) bool) {
		logs := &logShare{
			Follower: follow.New(settings.Model.Logs), mine: mine, local: s.Settings().Agent.LocalLogs,
			followed: s.metrics.logs.WithLabelValues(s.Home.Name()), running: map[string]follow.Job{}, owners: map[string]owner{},
		}
		var watching sync.WaitGroup
		defer watching.Wait()
		watching.Go(func() {
			wait.Every(ctx, logsEvery, func() {
				if err := logs.watch(ctx, s.Home); ctx.Err() == nil {
					s.Log.Warn("lost sight of the running jobs, and will look again", zap.Error(err))
				}
			})
		})
		s.poll(ctx, collect.Poller{Sources: []ingest.Source{logs}, Interval: logsEvery, Publish: func(ctx context.Context, events []event.Event) error {
			return s.Home.Relay().Publish(ctx, logs.own(events))
		}})
	})
	return nil
}

// logShare follows only the logs of the jobs that are assigned to this process.
type logShare struct {
	*follow.Follower
	mine func(user string) bool
	// local are the folders that only the nodes can see. Their agents follow the logs in them.
	local    []string
	followed prometheus.Gauge

	mu sync.Mutex
	// running is keyed by run, and owners by job.
	running map[string]follow.Job
	owners  map[string]owner
}

type owner struct {
	user string
	seen time.Time
}

func (l *logShare) watch(ctx context.Context, c *Cluster) error {
	listed, live := map[string]bool{}, false
	return c.Active.Watch(ctx, func(entry bus.Entry[engine.Job]) {
		if !live {
			listed[entry.Key] = true
		} else if entry.Deleted {
			// Its last state matters: a job that failed before it was seen running has an error to read.
			last, _ := c.Jobs.Get(ctx, entry.Key)
			if last.Value.State.Ended() {
				entry.Value = last.Value
			}
		}
		l.update(entry.Key, &entry.Value)
	}, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		maps.DeleteFunc(l.running, func(key string, _ follow.Job) bool { return !listed[key] })
		live = true
	})
}

func (l *logShare) update(key string, run *engine.Job) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.running, key)
	// The components of a heterogeneous job all name the log of the first.
	later := func(alias string) bool { return strings.Contains(alias, "+") && !strings.HasSuffix(alias, "+0") }
	onNode := func(folder string) bool { return strings.HasPrefix(run.Stdout, filepath.Clean(folder)+"/") }
	if run.Stdout+run.Stderr == "" || slices.ContainsFunc(run.Aliases, later) || slices.ContainsFunc(l.local, onNode) {
		return
	}
	l.owners[run.Job] = owner{run.User, time.Now()}
	if run.State == event.StateRunning || run.State == event.StateSuspended {
		l.running[key] = follow.Job{
			ID: run.Job, Attempt: run.Attempt, User: run.User, UID: run.UID, Stdout: run.Stdout, Stderr: run.Stderr,
			Nodes: slices.Sorted(maps.Keys(run.Nodes)), Started: run.Started, Comment: run.Comment, Metrics: follow.MetricsOf(&run.Run),
		}.Under(run.Policy)
	} else if run.State.Ended() && l.mine(run.User) {
		l.Observe(event.Event{Type: event.TypeJob, Job: run.Job, Attempt: run.Attempt, Spec: &run.JobSpec})
	}
}

// Poll reads the logs that are now this process's.
func (l *logShare) Poll(ctx context.Context, now time.Time, sink ingest.Sink) error {
	l.mu.Lock()
	var jobs []follow.Job
	for _, job := range l.running {
		l.owners[job.ID] = (owner{job.User, now})
		if l.mine(job.User) {
			jobs = append(jobs, job)
		}
	}
	maps.DeleteFunc(l.owners, func(_ string, o owner) bool { return now.Sub(o.seen) > lastReads })
	l.SetJobs(jobs)
	l.followed.Set(float64(len(jobs)))
	l.mu.Unlock()
	return l.Follower.Poll(ctx, now, sink)
}

// own leaves out the events of jobs that have passed to another process since they were read.
func (l *logShare) own(events []event.Event) []event.Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(events), func(e event.Event) bool { return e.Job != "" && !l.mine(l.owners[e.Job].user) })
}
