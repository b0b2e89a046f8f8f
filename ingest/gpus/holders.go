package gpus

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/procs"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Process is a process that computes on a GPU.
type Process struct {
	PID int
	// GPU is a UUID, or an index such as "2.1" for a MIG instance.
	GPU string
}

// listEvery is how often the processes are listed. Each time costs a run of nvidia-smi.
const listEvery = 30 * time.Second

// Holders is the source of which job really holds which GPU. It emits a holding for each job that has one of the
// processes that list returns, and finds a process's job under proc.
func Holders(proc string, list func(context.Context) ([]Process, error)) ingest.Source {
	table := procs.NewTable(proc)
	return tool.Source("gpu-processes", listEvery, func(ctx context.Context, sink ingest.Sink) error {
		processes, err := list(ctx)
		if err != nil || len(processes) == 0 {
			return err
		}
		claims, err := table.Claims(ctx, time.Now())
		if err != nil {
			return err
		}
		held := map[procs.Claim][]string{}
		for _, p := range processes {
			if c, ok := claims[p.PID]; ok && !slices.Contains(held[c], p.GPU) {
				held[c] = append(held[c], p.GPU)
			}
		}
		for _, c := range slices.SortedFunc(maps.Keys(held), func(a, b procs.Claim) int {
			return cmp.Or(cmp.Compare(a.Job, b.Job), cmp.Compare(a.Attempt, b.Attempt), cmp.Compare(a.UID, b.UID))
		}) {
			slices.Sort(held[c])
			sink.Emit(event.Event{Type: event.TypeHolding, Job: c.Job, Attempt: c.Attempt, GPUs: held[c], Spec: &event.JobSpec{UID: &c.UID}})
		}
		return nil
	})
}
