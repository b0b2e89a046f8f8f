package wrap

import (
	"context"
	"os"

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
