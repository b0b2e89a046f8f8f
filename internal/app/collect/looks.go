package collect

import (
	"context"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/ingest/procs"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Answering returns what a node does with a request for stacks: it takes them in the background, and publishes them.
func Answering(ctx context.Context, processes *procs.Watcher, publish func(context.Context, []event.Event) error, log *zap.Logger) func(bus.Look) {
	answer := func(look bus.Look) {
		defer func() {
			if fault := recover(); fault != nil {
				log.Error("the taking of stacks has failed", zap.Any("fault", fault), zap.Stack("stack"))
			}
		}()
		stacks := processes.Stacks(ctx, look.Job, look.UID)
		// A process may know its job by a longer id, and need not know its attempt.
		stacks.Job, stacks.Attempt = look.Job, look.Attempt
		soon, cancel := context.WithTimeout(ctx, defaultTimeout)
		defer cancel()
		if ctx.Err() == nil {
			_ = publish(soon, []event.Event{stacks}) // Whoever needs them asks again.
		}
	}
	return func(look bus.Look) { go answer(look) }
}
