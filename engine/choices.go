package engine

import (
	"reflect"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
)

// Policy returns what options are read against under these settings.
func (s Settings) Policy() *policy.Site { return s.policy(s.Detectors.Set()) }

func (s Settings) policy(kinds *detect.Set) *policy.Site {
	site := s.Alerting.Policy()
	site.Kinds, site.CheckDetector = kinds.Catalog.Names(), kinds.CheckSetting
	return site
}

// Choices are those in force for a run.
func (v view) Choices(run *jobs.Run) event.Choices {
	if run.Policy == nil {
		return event.Choices{}
	}
	return run.Policy.Choices
}

// job returns a run's watcher, and begins one under the run's policy if it has none.
func (e *Engine) job(run *jobs.Run) *jobWatcher {
	known := len(e.Jobs)
	job := e.watchers.job(run)
	if len(e.Jobs) > known {
		e.applyPolicy(run)
	}
	return job
}

// takeChoices adds to the options of a run, and of any later attempt that is already known.
func (e *Engine) takeChoices(ev *event.Event) {
	c, run := ev.Command, e.Timeline.Note(ev)
	added := slices.Concat(c.Options, policy.Parse(policy.Spell(c.Choices), event.Option{From: event.FromRun}))
	for i := range added {
		added[i].By = c.By
	}
	if run.State != event.StatePending && len(added) > 0 {
		e.job(run).Arrived = ev.Arrived
	}
	e.choose(run, added)
}

func (e *Engine) choose(run *jobs.Run, added []event.Option) {
	chosen := policy.Add(run.Chosen, added)
	if slices.Equal(chosen, run.Chosen) {
		return
	}
	run.Chosen = chosen
	e.noteChange(run)
	attempts := e.Timeline.Attempts(run.Job)
	for _, attempt := range attempts[max(0, slices.Index(attempts, run)):] {
		e.applyPolicy(attempt)
	}
}

// applyPolicy works out a run's policy again, after a change to anything that bears on it.
func (e *Engine) applyPolicy(run *jobs.Run) {
	e.inherit(run)
	old, now := run.Policy, e.policy.Decide(run, e.Preferences[run.User])
	run.Policy = now
	if set, job := e.kinds.For(now.Detectors), e.jobs[run.Key]; job != nil {
		job.Detectors.Use(set)
	}
	if old.IsZero() && now.IsZero() || reflect.DeepEqual(old, now) {
		return
	}
	e.revise(run)
	e.noteRefused(run)
}

// applyPolicies is applyPolicy for every run, after a change of settings.
func (e *Engine) applyPolicies() {
	for _, run := range e.Timeline.Runs {
		e.applyPolicy(run)
	}
}

// takePolicy is applyPolicy for the scheduler's word. The first may come after findings that were made under the site's settings.
func (e *Engine) takePolicy(run *jobs.Run) {
	before := run.Policy
	e.applyPolicy(run)
	if job := e.jobs[run.Key]; job != nil && before != nil && !job.Detectors.Run.Scheduled && before.Detectors != run.Policy.Detectors {
		job.Detectors.Rejudge(e.checkFor(job), run.Policy.Detectors)
	}
}

// inherit gives a requeued job the options of its last attempt, under any that it has given since.
func (e *Engine) inherit(run *jobs.Run) {
	if earlier := e.Timeline.Before(run); earlier != nil && len(earlier.Chosen) > 0 {
		run.Chosen = policy.Add(earlier.Chosen, run.Chosen)
	}
}
