package engine

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// Rehearse makes every act from now on a dry run, as a replay needs.
func (e *Engine) Rehearse() { e.replay = true }

// Conclude puts out the requests that are still waiting, as when a wrapped command has ended. Flush can then say how they turned out.
func (e *Engine) Conclude() Output {
	for _, w := range e.Jobs {
		w.Detectors.End(e.checkFor(w))
	}
	e.alert(false)
	e.act(true)
	return e.output()
}

func (e *Engine) planner() *action.Round {
	return &action.Round{
		Planner: &e.Planner, Cluster: view{e}, Tick: e.Clock.Tick, Settings: &e.settings.Actions, Name: e.settings.Cluster, Replay: e.replay,
	}
}

// act puts out the requests that are due.
func (e *Engine) act(flush bool) {
	planner := e.planner()
	if due(&e.Clock.Watched, e.Clock.Now, action.WatchEvery) {
		for _, w := range e.Jobs {
			if w.Over.IsZero() {
				planner.Watch(e.Timeline.Run(w.Run))
			}
		}
	}
	e.out.Actions = append(e.out.Actions, planner.Decide(flush)...)
}

// actsOn lists what was done to a run, after what ended the job's earlier attempts.
func (e *Engine) actsOn(run *jobs.Run) (acts []event.ActRecord) {
	runs := e.Timeline.Attempts(run.Job)
	at := max(slices.Index(runs, run), 0)
	first := at
	for first > 0 && runs[first].Continues(runs[first-1]) {
		first--
	}
	for _, attempt := range runs[first:at] {
		for _, act := range e.Planner.Records(attempt.Key) {
			if act.Ended() {
				acts = append(acts, act)
			}
		}
	}
	return append(acts, e.Planner.Records(run.Key)...)
}

func (v view) Reached(run *jobs.Run) action.Reached {
	p := v.e.progress(run.Key)
	return action.Reached{Step: p.LastStep, Stage: p.Stage.Number, Checkpoint: run.Checkpoint}
}

func (v view) Incident(id string) *incident.Incident { return v.e.Notifier.Incident(id) }

func (v view) Forbids(inc *incident.Incident, kinds []event.Kind, run *jobs.Run, node string) string {
	settings := &v.e.settings.Alerting
	switch router := v.e.Notifier.Router(settings, &v.e.Timeline, v.e.Clock.Now); {
	case run == nil && settings.Shadow, run != nil && settings.Shadowed(run):
		return "jobwatch is in shadow mode"
	case router.SilencesAct(inc, kinds, run, node):
		return "a silence covers it"
	}
	return ""
}

func (v view) NoteAction(incidents []string, record event.ActRecord) {
	for _, id := range incidents {
		v.e.Notifier.NoteAction(id, record, v.e.Clock.Now)
	}
	if record.Run != "" && record.Status != "" {
		v.e.changedRuns[record.Run] = true
	}
}
