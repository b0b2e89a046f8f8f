package wrap

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/engine"
)

// hintAfter is longer than a short command, and than most jobs take to reach their first step.
const hintAfter = 5 * time.Minute

const noProgressHint = `jobwatch: no progress seen yet, so a stall may go unnoticed: print lines like "step 10 loss 2.5", log a loss to TensorBoard, W&B or a CSV, or use the SDK`

// hintIfNoProgress says once, after a wait, that nothing shows how far the job has come.
// A job with the SDK is watched from its start, however late its first step.
func (w *watcher) hintIfNoProgress(ctx context.Context, wait time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(wait):
		if !slices.ContainsFunc(w.engine.Jobs(), func(j engine.Job) bool { return j.Progress.LastStep != nil || j.Progress.SDK }) {
			fmt.Fprintln(w.options.Stderr, noProgressHint)
		}
	}
}
