package slurm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
)

// Program implements scheduler.Desk. It looks beside squeue, even where slurmrestd gives the lists.
func (q *Queue) Program(name string, args ...string) (tool.Command, error) {
	if q.settings.Disabled {
		return tool.Command{}, ingest.ErrAbsent
	}
	path, err := q.findSqueue()
	if err == nil {
		path, err = tool.Beside(path, name)
	}
	return q.command(path, args...), err
}

var rawJobID = regexp.MustCompile(`^\d+$`)

// Job implements scheduler.Desk.
func (q *Queue) Job(ctx context.Context, id string, as *syscall.Credential) (scheduler.Job, error) {
	command, err := q.Program("scontrol", "--all", "show", "job", id)
	if err != nil {
		return scheduler.Job{}, err
	}
	if !rawJobID.MatchString(id) {
		return scheduler.Job{}, scheduler.ErrNotListed
	}
	// Seconds are the same in every zone, and in the hour that a change of clocks repeats.
	command.As, command.Set = as, append(command.Set, "SLURM_TIME_FORMAT=%s")
	text, stderr, err := command.Output(ctx)
	if err != nil && !strings.Contains(stderr, "Invalid job id") {
		return scheduler.Job{}, q.absentIfUnconfigured(err)
	}
	listing, err := readScontrol(bytes.NewReader(text), ingest.File{Name: "scontrol"}, &ingest.Collected{}, q.settings.GPUPrefix())
	// An array's own id lists all its tasks.
	if i := slices.IndexFunc(listing.Jobs, func(job scheduler.Job) bool { return job.ID == id }); i >= 0 {
		return listing.Jobs[i], listing.Jobs[i].Err
	}
	return scheduler.Job{}, errors.Join(err, scheduler.ErrNotListed)
}

// Node implements scheduler.Desk.
func (q *Queue) Node(ctx context.Context, name string) (scheduler.Node, error) {
	nodes, err := q.scontrolNodes(ctx, &ingest.Collected{}, name)
	switch exit, _ := errors.AsType[*exec.ExitError](err); {
	case len(nodes) == 1 && nodes[0].Name == name:
		return nodes[0], nodes[0].Err
	case err == nil, exit != nil && strings.HasSuffix(err.Error(), exit.Error()): // It says "not found" on its output, and no error.
		return scheduler.Node{}, scheduler.ErrNotListed
	}
	return scheduler.Node{}, q.absentIfUnconfigured(err)
}

func (q *Queue) absentIfUnconfigured(err error) error {
	if q.settings.Squeue == "" && q.settings.Conf == "" && strings.Contains(err.Error(), unconfigured) {
		return fmt.Errorf("%w: Slurm is installed, but finds no slurm.conf: name it in sources.slurm.conf", ingest.ErrAbsent)
	}
	return err
}
