package control

import (
	"context"

	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
)

// Own describes a job of this process's own user, as the scheduler has it now.
func (c *Controller) Own(ctx context.Context, id string) (scheduler.Job, error) {
	_, job, err := ask(ctx, c.desks, func(ctx context.Context, desk scheduler.Desk) (scheduler.Job, error) { return desk.Job(ctx, id, nil) })
	return job, err
}
