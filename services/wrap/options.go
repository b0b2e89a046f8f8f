package wrap

import (
	"fmt"
	"os"
	"time"

	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
)

// policy is the one in force for the command.
func (w *watcher) policy() *event.Policy {
	p := &event.Policy{}
	w.engine.use(func(e *engine.Engine) engine.Output {
		if run := e.Timeline.Find(w.job.id, w.job.attempt, time.Time{}); run != nil && run.Policy != nil {
			p = run.Policy
		}
		return engine.Output{}
	})
	return p
}

// takeEnvironment puts the environment's options in force, and says once which of them cannot be.
func (w *watcher) takeEnvironment() {
	w.command(event.Command{Action: event.ActionChoose, Options: policy.ParseEnvironment(os.Getenv(policy.Variable))})
	for _, o := range w.policy().Refused {
		if w.job.restarts == 0 {
			fmt.Fprintf(w.options.Stderr, "jobwatch: %.100s (%s) has no effect: %s\n", o, policy.Source(o), o.Problem)
		}
	}
}

// reactions are those that are known before the command starts.
func (o *Options) reactions() []event.Reaction {
	site := o.Settings.Engine().Policy()
	site.Alone = true
	return site.Decide(&jobs.Run{Chosen: policy.ParseEnvironment(os.Getenv(policy.Variable))}, nil).Choices.With(o.Choices).On
}
