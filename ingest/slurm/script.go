package slurm

import (
	"path"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// scriptFinder works out which jobs had no batch script. The controller says so, but the accounts do not.
type scriptFinder struct {
	jobs []submission
	// batchStep has the jobs whose steps are listed, and says whether one of them is the batch step.
	batchStep map[string]bool
}

type submission struct {
	// index is the job's place in the listing.
	index       int
	id, command string
	// follower marks a later component of a heterogeneous job, which never has the batch step.
	follower bool
}

// shellNames are what salloc and srun --pty call a job by default. The last is the first, as sacct cuts it short.
var shellNames = []string{"interactive", "bash", "sh", "zsh", "csh", "tcsh", "fish", "interacti+"}

func (f *scriptFinder) addJob(index int, id string, r *record, submitLine string) {
	command, _, _ := strings.Cut(submitLine, " ")
	follower := r.hetOffset != "" && r.hetOffset != "0"
	f.jobs = append(f.jobs, submission{index, id, path.Base(command), follower})
}

func (f *scriptFinder) addStep(job, step string) {
	if f.batchStep == nil {
		f.batchStep = map[string]bool{}
	}
	// A narrow column leaves "ba+", or only "+".
	start, cut := strings.CutSuffix(step, "+")
	f.batchStep[job] = f.batchStep[job] || step == "batch" || cut && strings.HasPrefix("batch", start)
}

// markInteractive judges the jobs added since its last call, each by the best evidence that it has.
func (f *scriptFinder) markInteractive(jobs []scheduler.Job) {
	// The accounts may purge old steps and keep their jobs, so having none means something only after the first that has some.
	var stepsSince time.Time
	for _, s := range f.jobs {
		_, listed := f.batchStep[s.id]
		if started := jobs[s.index].Started; listed && !started.IsZero() && (stepsSince.IsZero() || started.Before(stepsSince)) {
			stepsSince = started
		}
	}
	for _, s := range f.jobs {
		job := &jobs[s.index]
		batch, listed := f.batchStep[s.id]
		stepless := !stepsSince.IsZero() && job.Started.After(stepsSince) && job.State != event.StateNodeFail && job.State != event.StateRequeued
		switch {
		case s.command == "sbatch", batch:
		case s.command == "salloc", s.command == "srun", (listed || stepless) && !s.follower, slices.Contains(shellNames, job.Name):
			job.Interactive = true
		}
	}
	*f = scriptFinder{}
}
