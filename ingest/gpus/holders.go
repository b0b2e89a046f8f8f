package gpus

import (
	"cmp"
	"context"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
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

// maxEnvironmentBytes bounds what is read of a process's environment, which its owner controls.
const maxEnvironmentBytes = 1 << 20

// claim is the job that a process says it belongs to. A user can claim any job, so the engine compares uid with the job's owner.
type claim struct {
	job          string
	attempt, uid int
}

// Holders is the source of which job really holds which GPU. It emits a holding for each job that has one of the
// processes that list returns, and finds a process's job under proc.
func Holders(proc string, list func(context.Context) ([]Process, error)) ingest.Source {
	return tool.Source("gpu-processes", listEvery, func(ctx context.Context, sink ingest.Sink) error {
		processes, err := list(ctx)
		if err != nil {
			return err
		}
		held := map[claim][]string{}
		for _, p := range processes {
			if c, ok := claimOf(proc, p.PID); ok && !slices.Contains(held[c], p.GPU) {
				held[c] = append(held[c], p.GPU)
			}
		}
		for _, c := range slices.SortedFunc(maps.Keys(held), func(a, b claim) int {
			return cmp.Or(cmp.Compare(a.job, b.job), cmp.Compare(a.attempt, b.attempt), cmp.Compare(a.uid, b.uid))
		}) {
			slices.Sort(held[c])
			sink.Emit(event.Event{Type: event.TypeHolding, Job: c.job, Attempt: c.attempt, GPUs: held[c], Spec: &event.JobSpec{UID: &c.uid}})
		}
		return nil
	})
}

var (
	ownerLine = regexp.MustCompile(`(?m)^Uid:\s+(\d+)`)
	// jobCgroup matches Slurm's paths under cgroup v1 and v2, then those of PBS and Torque.
	jobCgroup = regexp.MustCompile(`(?m)slurm[^/]*/(?:uid_\d+/)?job_(\d+)(?:/|$)|/(?:pbs[^/]*/(?:jobid/)?|torque/)(\d+(?:\[\d+\])?\.[\w.-]+)(?:/|$)`)
	jobID     = regexp.MustCompile(`^\d[\w.\[\]-]{0,200}$`)
)

// claimOf is false for a process that has ended, or that belongs to no job.
func claimOf(proc string, pid int) (claim, bool) {
	read := func(name string) string {
		f, err := os.Open(filepath.Join(proc, strconv.Itoa(pid), name))
		if err != nil {
			return ""
		}
		defer f.Close()
		content, _ := io.ReadAll(io.LimitReader(f, maxEnvironmentBytes))
		return string(content)
	}
	owner := ownerLine.FindStringSubmatch(read("status"))
	if owner == nil {
		return claim{}, false
	}
	environment := "\x00" + read("environ")
	variable := func(name string) string {
		_, rest, _ := strings.Cut(environment, "\x00"+name+"=")
		value, _, _ := strings.Cut(rest, "\x00")
		return value
	}
	c := claim{job: cmp.Or(variable("SLURM_JOB_ID"), variable("PBS_JOBID"))}
	if m := jobCgroup.FindStringSubmatch(read("cgroup")); m != nil {
		c.job = m[1] + m[2]
	}
	c.uid, _ = strconv.Atoi(owner[1])
	if restarts, err := strconv.ParseUint(variable("SLURM_RESTART_COUNT"), 10, 16); err == nil && c.job == variable("SLURM_JOB_ID") {
		c.attempt = int(restarts)
	}
	return c, jobID.MatchString(c.job)
}
