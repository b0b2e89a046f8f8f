package action

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// WatchEvery is how often Watch must be given each running job, and it must also be given one that changes.
const WatchEvery = 30 * time.Second

// Watch notes the signal that a run is to get ahead of its time limit, once that is near.
func (r *Round) Watch(run *jobs.Run) {
	warn, due, asked := r.warning(run)
	if !asked || due.After(r.Now.Add(2*WatchEvery)) {
		return
	}
	for _, a := range r.of(run.Key) {
		switch {
		case a.Kind != "":
		case !a.decided():
			a.Due = due
			return
		case due.Before(a.At.Add(again)):
			return // The deadline has not moved far enough for another.
		}
	}
	record := recordOf(run, event.Reaction{Act: event.ActSignal, With: warn.Signal})
	record.ID = incident.Hash(r.Name, run.Key, run.Started.Unix(), due.Unix())
	r.add(&act{ActRecord: record, Seen: r.Now, Due: due})
}

func (r *Round) warning(run *jobs.Run) (warn event.Warn, due time.Time, asked bool) {
	if run.State != event.StateRunning || !run.Deadline.After(r.Now) {
		return warn, due, false
	}
	warn = r.Choices(run).Warn
	return warn, run.Deadline.Add(-warn.Before), warn.Before > 0 && slices.Contains(event.ProcessSignals, warn.Signal)
}

func (r *Round) decideWarning(a *act, request *Request) bool {
	run := r.Timeline().Run(a.Run)
	if run == nil || r.ending(run) {
		return false
	}
	warn, due, asked := r.warning(run)
	if !asked || due.After(r.Now) {
		return false
	}
	// A program that has not yet set its handler would die of the signal.
	tooSoon := words.If(!due.After(run.Started), "its whole time limit is within the %s ahead that were asked for", words.Duration(warn.Before))
	a.With, a.Why = warn.Signal, cmp.Or(tooSoon, r.Forbids(nil, nil, run, ""))
	request.With, request.Job = warn.Signal, jobOf(run)
	return true
}
