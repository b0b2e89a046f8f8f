package wrap

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/internal/app/control"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

// The scheduler is asked for a job's deadline more often as that comes nearer, but within these bounds.
const leastDeadlinePoll, mostDeadlinePoll = 30 * time.Second, 10 * time.Minute

func (w *watcher) controller() *control.Controller {
	return control.New(w.options.Settings.Sources, action.Settings{})
}

// requeue has the scheduler start the whole job again, which also ends this process.
func (w *watcher) requeue(r *action.Request) control.Outcome {
	if !w.job.scheduled {
		return control.OutcomeOf("", control.Held("it runs under no scheduler"))
	}
	ctx, scheduler := context.Background(), w.controller()
	own, err := scheduler.Own(ctx, w.job.id)
	if err != nil {
		return control.OutcomeOf("", err)
	}
	// This process runs in the attempt that is running, and only the scheduler knows when that began.
	r.Job = action.Job{ID: w.job.id, Attempt: own.Attempt, User: own.User, UID: new(os.Geteuid()), Started: own.Started}
	if err := w.job.saveTries(w.tries()); err != nil {
		w.options.Log.Warn("the next attempt will not know how far this one came", zap.Error(err))
	}
	w.requeuing.Store(true)
	outcome := scheduler.Do(ctx, r)
	// The requeue's own signal may end the program that asked for it.
	if outcome.Status == event.ActFailed && scheduler.Shows(ctx, r) {
		outcome = control.Outcome{Status: event.ActDone}
	}
	w.requeuing.Store(outcome.Status == event.ActDone)
	return outcome
}

// triesFile carries the count and the progress of a job's restarts over a requeue, since most sites share home folders between nodes.
func (j *job) triesFile() (string, error) {
	cache, err := os.UserCacheDir()
	return filepath.Join(cache, "jobwatch", "restarts-"+url.PathEscape(j.cluster+"-"+j.id)+".json"), err
}

func (j *job) saveTries(tries action.Tries) error {
	path, err := j.triesFile()
	if err != nil {
		return err
	}
	content, err := json.Marshal(tries)
	return errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600))
}

// loadTries falls back on the scheduler's count of attempts for a job that requeues itself, so that the cap holds with no file.
func (j *job) loadTries(on []event.Reaction) (tries action.Tries) {
	path, _ := j.triesFile()
	if content, err := os.ReadFile(path); j.scheduled && err == nil && json.Unmarshal(content, &tries) == nil && tries.Count > 0 {
		return tries
	}
	if slices.ContainsFunc(on, func(r event.Reaction) bool { return r.Act == event.ActRequeue }) {
		return action.Tries{Count: j.attempt}
	}
	return action.Tries{}
}

func (j *job) dropTries() {
	if path, err := j.triesFile(); j.scheduled && err == nil {
		_ = os.Remove(path) // There seldom is one.
	}
}

// followDeadline keeps the engine's deadline current for as long as the job wants a signal ahead of it.
func (w *watcher) followDeadline(ctx context.Context) {
	defer survive(w.options.Log, func() {})
	deadline, warned := w.job.deadline, false
	for pause := time.Duration(0); wait.Sleep(ctx, pause); {
		before := w.choices().Warn.Before
		if pause = time.Second; before == 0 {
			continue
		}
		own, err := w.controller().Own(ctx, w.job.id)
		if err == nil {
			deadline = own.Deadline
		}
		if ctx.Err() != nil {
			return
		}
		if !deadline.IsZero() {
			w.report(event.JobSpec{State: event.StateRunning, Deadline: deadline})
		} else if !warned {
			warned = true
			w.options.Log.Warn("the job's time limit is not known, so no signal can be sent ahead of it", zap.Error(err))
		}
		if pause = mostDeadlinePoll; !deadline.IsZero() {
			pause = min(max(time.Until(deadline.Add(-before)).Abs()/2, leastDeadlinePoll), pause)
		}
	}
}
