package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/internal/diagnosis"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

const (
	// A run's account waits lastLines for the end of its log, and at most longestBacklog while lines keep arriving.
	lastLines, longestBacklog = 15 * time.Second, 2 * time.Minute
	// requeueLag is how long a scheduler may take to requeue a job that was preempted or lost a node.
	requeueLag = 2 * time.Minute
	// The progress of one run is published every publishSpacing, and that of each at least every longestUnpublished.
	publishSpacing, longestUnpublished = 200 * time.Millisecond, 3 * time.Minute
)

// Explain says what became of the run, given incidents in the order opened. Those of other runs are passed over.
func (j *Job) Explain(incidents []incident.Incident, site diagnosis.Rows) account.Account {
	p := j.Progress
	stored := account.Stored{Run: &j.Run, LastStep: p.LastStep, PlannedSteps: p.PlannedSteps, Stage: p.Stage, Phase: p.Phase}
	for i := range incidents {
		if job, hurt := j.HurtBy(&incidents[i]); hurt {
			stored.Incidents = append(stored.Incidents, incidents[i].FindingsOf(job))
		}
	}
	a := stored.Account(site)
	a.Name, a.Log = incident.Plain(a.Name, incident.MaxHeadlineBytes), incident.Plain(a.Log, incident.MaxSummaryBytes)
	a.TellActions(j.Key, j.Actions)
	return a
}

// HurtBy returns the incident's entry for the run. An incident that lists the key may be of an earlier or later job.
func (j *Job) HurtBy(inc *incident.Incident) (incident.Job, bool) {
	job, listed := inc.Job(j.Key)
	if !listed || job.User != "" && j.User != "" && job.User != j.User {
		return incident.Job{}, false
	}
	var onset time.Time
	for _, f := range inc.FindingsOf(job) {
		if onset.IsZero() || f.Onset.Before(onset) {
			onset = f.Onset
		}
	}
	return job, j.Overlaps(onset, cmp.Or(job.Ended, inc.Resolved))
}

// progress is how far a run has come. It falls back on what was saved at the run's end, since a late event starts new, empty detectors.
func (e *Engine) progress(key string) Progress {
	w, final := e.jobs[key], e.Finished[key]
	if w == nil {
		return final
	}
	p := w.progress()
	if own := e.curvesOf(w).Stages; len(own) < len(w.Curves.Stages) {
		last := own[len(own)-1]
		p.LastStep, p.PlannedSteps, p.Stage, p.Loss = &last.LastStep, last.Planned, last.Counter(), ""
	}
	if p.LastStep != nil || final.LastStep == nil {
		return p
	}
	return final
}

func (w *jobWatcher) progress() Progress {
	if w.Flushed != nil {
		return *w.Flushed
	}
	known := &w.Detectors.Run
	lead := known.Lead()
	return Progress{
		LastStep: known.LastStep().StepNumber(), PlannedSteps: known.Planned(), Stage: lead.Stage, Phase: known.Phase().Name(), Witnesses: known.Witnesses(),
		Loss: words.If(lead.HasLoss, "%.4g", lead.Loss), ExpectedEnd: known.Forecast().Time(),
	}
}

// noteFlushed records a step stamped after the run's end, which the detectors ignore.
func (w *jobWatcher) noteFlushed(step *event.Event) {
	if !flushed(&w.Detectors.Run, step) {
		return
	}
	p := w.progress()
	if step.Stage.Number != p.Stage.Number {
		p.LastStep, p.PlannedSteps = nil, 0
	}
	if p.LastStep == nil || step.Step > *p.LastStep {
		p.LastStep, p.PlannedSteps, p.Stage = new(step.Step), cmp.Or(step.PlannedSteps, p.PlannedSteps), step.Stage
		w.Flushed = &p
	}
}

// publishProgress marks the runs that have moved on as changed: the more runs there are, the less often.
func (e *Engine) publishProgress() {
	wait := min(time.Duration(len(e.Jobs))*publishSpacing, longestUnpublished)
	for _, w := range e.Jobs {
		if !w.Unpublished.IsZero() && e.Clock.Now.Sub(w.Unpublished).Abs() >= wait {
			w.Unpublished, e.changedRuns[w.Run] = time.Time{}, true
		}
	}
}

// takeEnds returns each job's last run once, when its last lines have arrived and any crash in them has been told.
func (e *Engine) takeEnds(flush bool) (ends []notify.End) {
	now := e.Clock.Now
	for _, w := range e.Jobs {
		if w.Over.IsZero() || w.endTaken {
			continue
		}
		run := e.Timeline.Run(w.Run)
		if _, w.endTaken = e.Finished[w.Run]; w.endTaken || !flush && !now.After(e.settledAt(w, run)) {
			continue
		}
		if e.Finished == nil {
			e.Finished = map[string]Progress{}
		}
		e.Finished[w.Run] = e.progress(w.Run)
		// An end older than keepRun is left out: it may have been told already, before the run was forgotten.
		if now.Sub(run.Ended) < keepRun && !e.requeued(run) {
			ends = append(ends, notify.End{Run: run, Learnt: w.Over})
		}
	}
	return ends
}

func (e *Engine) settledAt(w *jobWatcher, run *jobs.Run) time.Time {
	wait := max(lastLines, min(w.Arrived.Sub(w.Over)+sweepEvery, longestBacklog))
	if run.State == event.StatePreempted || run.State == event.StateNodeFail {
		wait = requeueLag
	}
	return w.Over.Add(wait + e.settings.Alerting.Alerts.Wait)
}

// requeued reports whether the job goes on in a later run.
func (e *Engine) requeued(run *jobs.Run) bool {
	later := func(next *jobs.Run) bool {
		return next.Job == run.Job && (next.Ended.After(run.Ended) || next.State != "" && !next.Over())
	}
	return run.State == event.StateRequeued || slices.ContainsFunc(e.Timeline.Attempts(run.Job), later) && !e.Timeline.Superseded(run)
}

func (v view) Account(run *jobs.Run, incidents []incident.Incident) account.Account {
	job := Job{Run: *run, Progress: v.e.progress(run.Key)}
	return job.Explain(incidents, v.e.settings.Detectors.TrainingCrashed.Diagnoses)
}

func (v view) Unfinished(run *jobs.Run) bool {
	_, finished := v.e.Finished[run.Key]
	return run.State != "" && !finished && (!run.Over() || v.e.jobs[run.Key] != nil)
}
