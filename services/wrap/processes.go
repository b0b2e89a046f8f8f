package wrap

import (
	"context"
	"os"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/ingest/follow"
	"github.com/jobwatch-hpc/jobwatch/ingest/procs"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

func (w *watcher) watchProcesses() *procs.Watcher {
	command := &procs.Command{Job: w.job.id, Attempt: w.job.attempt, Parent: os.Getpid()}
	if w.listener != nil {
		command.Socket = w.listener.Addr().String()
	}
	return procs.New(w.options.Settings.Sources.Node.Processes, w.job.host, procs.Options{Command: command})
}

func (w *watcher) askForStacks() {
	select {
	case w.looks <- struct{}{}:
	default:
	}
}

// metrics are those that the job's rules now read.
func (w *watcher) metrics() (names []string) {
	for _, job := range w.engine.Jobs() {
		if job.Job == w.job.id {
			names = follow.MetricsOf(&job.Run)
		}
	}
	return names
}

// followMetrics takes steps from the metrics files that the command writes.
func (w *watcher) followMetrics(ctx context.Context) {
	defer survive(w.options.Log, func() {})
	finder := follow.NewFinder(w.options.Settings.Sources.Model.Logs, w.processes.Proc(), w.started)
	defer finder.Close()
	job := follow.Job{ID: w.job.id, Attempt: w.job.attempt, UID: new(os.Geteuid()), Started: w.started, Metrics: w.metrics()}.Under(w.policy())
	pids := func() (pids []int) {
		for _, members := range w.processes.Jobs() {
			pids = append(pids, members.PIDs...)
		}
		// What this process writes is the command's output, to files that others may share.
		return slices.DeleteFunc(pids, func(pid int) bool { return pid == os.Getpid() })
	}
	finder.Follow(ctx, job, pids, w.engine.apply)
}

// served is the engine as the socket serves it.
type served struct {
	*local
	watcher *watcher
}

func (s served) Stacks(ctx context.Context, _ *jobs.Run) ([]event.Event, error) {
	return []event.Event{s.watcher.processes.Stacks(ctx, s.watcher.job.id, nil)}, nil
}

// takeStacks answers the engine's requests until ctx ends.
func (w *watcher) takeStacks(ctx context.Context) {
	defer survive(w.options.Log, func() {})
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.looks:
		}
		if stacks := w.processes.Stacks(ctx, w.job.id, nil); ctx.Err() == nil {
			w.engine.apply(stacks)
		}
	}
}
