package scheduler

import (
	"context"
	"errors"
	"syscall"

	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
)

// Desk is a scheduler that can be asked about one job or node, through its own programs.
type Desk interface {
	// Program is a run of one of them. It returns ingest.ErrAbsent where the scheduler is not installed.
	Program(name string, args ...string) (tool.Command, error)
	// Job asks as a user, or with nil as this process. Both return ErrNotListed for a name that is not known.
	Job(ctx context.Context, id string, as *syscall.Credential) (Job, error)
	Node(ctx context.Context, name string) (Node, error)
}

// ErrNotListed means that the scheduler answered, and has no such job or node.
var ErrNotListed = errors.New("the scheduler does not list it")
