package engine

import (
	"maps"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/budget"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// Servers, agents and log followers each refuse a flood by themselves. Only the engine sees all that one tenant
// has sent through any of them, so it bounds what they make it keep. A run with no known owner has no budget.

// tenant is the memory that one user's runs hold.
type tenant struct {
	held int
	// queued is the most that their events which have yet to be judged can add.
	queued int
}

// usage is what one run takes of its owner's budgets.
type usage struct {
	Tenant string `cbor:"tenant,omitzero"`
	Held   int    `cbor:"held,omitzero"`
	// Refusal is why something was last left out, and Told when the detectors last heard of that from the engine.
	Refusal string    `cbor:"refusal,omitzero"`
	Told    time.Time `cbor:"told,omitzero"`
	// Closed counts its findings that have ended. Muted has those that are not to open again yet, by key, with until when.
	Closed int                  `cbor:"closed,omitzero"`
	Muted  map[string]time.Time `cbor:"muted,omitzero"`

	tenant *tenant
}

// charge adds a run to a user's.
func (w *watchers) charge(job *jobWatcher, user string) {
	if user == "" {
		return
	}
	if w.tenants[user] == nil {
		w.tenants[user] = &tenant{}
	}
	job.Tenant, job.tenant = user, w.tenants[user]
	job.tenant.held += job.Held
}

// hold takes the run's memory after one of its events.
func (u *usage) hold(bytes int) {
	if u.tenant != nil {
		u.tenant.held, u.tenant.queued = u.tenant.held+bytes-u.Held, 0
	}
	u.Held = bytes
}

// afford reports whether the run's owner has room for an event. A heartbeat with no room for its stack loses only that.
func (e *Engine) afford(job *jobWatcher, run *jobs.Run, ev *event.Event) bool {
	if job.tenant == nil {
		if e.charge(job, run.User); job.tenant == nil {
			return true
		}
	}
	t := job.tenant
	rank, stack := job.Detectors.Run.Growth(ev)
	if rank+stack > 0 && t.held+t.queued+rank+stack > budget.Memory.Size {
		// The verdict must not depend on how the events were cut into batches.
		e.detect()
		if rank, stack = job.Detectors.Run.Growth(ev); rank > 0 && t.held+rank > budget.Memory.Size {
			e.stats.OverBudget++
			e.leaveOut(job, ev, &budget.Exceeded{Budget: budget.Memory})
			return false
		}
		if stack > 0 && t.held+rank+stack > budget.Memory.Size {
			e.stats.OverBudget++
			ev.Text = ""
		}
	}
	// A log's ranks bring rank 0 with them, and a timeout brings a position.
	const unforeseen = 1 << 10
	t.queued += rank + stack + unforeseen
	return true
}

// leaveOut tells a run's detectors that they are missing one of its events.
func (e *Engine) leaveOut(job *jobWatcher, ev *event.Event, why error) {
	if ev.Arrived.Sub(job.Told) >= event.RefusalLasts/3 {
		job.Told = ev.Arrived
		notice := event.Refusal(ev, time.Time{}, why) // With no time, it counts from when the run was last heard.
		notice.Arrived = ev.Arrived
		job.Refusal, e.changedRuns[job.Run] = notice.Text, true
		e.work = append(e.work, task{event: &notice, job: job})
	}
}

const (
	// freeFindings is how many of a run's findings may end before more count against its owner.
	freeFindings = 16
	muteTime     = time.Minute
)

// affordFinding keeps a job from making findings without end, as by failing and starting again at every step.
func (e *Engine) affordFinding(job *jobWatcher, f *event.Finding) bool {
	now := e.Clock.Now
	if len(job.Muted) > 0 && now.Before(job.Muted[f.Key()]) {
		e.stats.OverBudget++
		return false
	}
	if !f.Closed {
		return true
	}
	user := e.Timeline.Run(job.Run).User
	if job.Closed++; job.Closed <= freeFindings || user == "" {
		return true
	}
	if e.Flapping == nil {
		e.Flapping = map[string]budget.Balance{}
	}
	var err error
	if e.Flapping[user], err = e.Flapping[user].Spend(budget.Findings, 1, now); err != nil {
		if job.Muted == nil {
			job.Muted = map[string]time.Time{}
		}
		maps.DeleteFunc(job.Muted, func(_ string, until time.Time) bool { return !now.Before(until) })
		job.Muted[f.Key()], job.Refusal = now.Add(muteTime), err.Error()
	}
	return true
}
