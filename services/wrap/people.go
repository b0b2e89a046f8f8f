package wrap

import (
	"context"
	"time"

	"go.uber.org/zap"
)

// lookUpPeople does once what a server does, where the settings have a directory or name coordinators.
func (w *watcher) lookUpPeople(ctx context.Context) {
	for _, q := range w.routing.Questions(w.job.user, w.job.account) {
		answers, err := w.options.Settings.People().Ask(ctx, q)
		if err != nil && ctx.Err() == nil {
			w.options.Log.Warn("a lookup failed", zap.Error(err))
		}
		for _, answer := range answers {
			w.engine.apply(answer.Event(time.Now()))
		}
	}
}
