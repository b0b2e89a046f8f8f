package pbs

import (
	"bytes"
	"context"
	"strings"
	"syscall"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
)

// Program implements scheduler.Desk. It looks beside qstat.
func (q Queue) Program(name string, args ...string) (tool.Command, error) {
	command, err := q.qstat(args...)
	if err == nil {
		command.Path, err = tool.Beside(command.Path, name)
	}
	return command, err
}

// Job implements scheduler.Desk. A job that has finished is not listed.
func (q Queue) Job(ctx context.Context, id string, as *syscall.Credential) (scheduler.Job, error) {
	command, err := q.qstat("-f", id)
	if err != nil {
		return scheduler.Job{}, err
	}
	if !jobID.MatchString(id) {
		return scheduler.Job{}, scheduler.ErrNotListed
	}
	command.As = as
	text, stderr, err := command.Output(ctx)
	if err != nil && !strings.Contains(stderr, "Unknown Job Id") && !strings.Contains(stderr, "Job has finished") {
		return scheduler.Job{}, err
	}
	listing, _ := readText(bytes.NewReader(text), output(), &ingest.Collected{})
	if len(listing.Jobs) == 0 || listing.Jobs[0].ID != id {
		return scheduler.Job{}, scheduler.ErrNotListed
	}
	return listing.Jobs[0], listing.Jobs[0].Err
}

// Node implements scheduler.Desk.
func (q Queue) Node(ctx context.Context, name string) (scheduler.Node, error) {
	nodes, err := q.pbsnodes(ctx, name)
	switch {
	case err == nil && len(nodes) == 1 && nodes[0].Name == name:
		return nodes[0], nodes[0].Err
	case err == nil, strings.Contains(err.Error(), "Unknown node"):
		return scheduler.Node{}, scheduler.ErrNotListed
	}
	return scheduler.Node{}, err
}
