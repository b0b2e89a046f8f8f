package engine

import (
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

func (e *Engine) takeChoices(ev *event.Event) {
	run := e.Timeline.Note(ev)
	job := e.job(run)
	job.Arrived, job.Chosen = ev.Arrived, job.Chosen.With(ev.Command.Choices)
	e.revise(run)
}

// Choices are those in force for a run.
func (v view) Choices(run *jobs.Run) event.Choices {
	if w := v.e.jobs[run.Key]; w != nil {
		return w.Chosen
	}
	return event.Choices{}
}
