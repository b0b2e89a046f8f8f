package notify

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
)

// replanEvery bounds how late a message can be if a step waits for a time without saying so to planBy.
const replanEvery = 10 * time.Minute

// requests say which open incidents the next Plan must look at, besides those that have changed or are due.
// They are not stored, because the first Plan after a restart looks at all.
type requests struct {
	// planned is the time of the last Plan. While it is zero, all are looked at.
	planned time.Time
	// jobs are ids of jobs and of arrays.
	jobs map[string]bool
}

// Reconsider has every open incident planned again, as after a change of settings.
func (n *Notifier) Reconsider() { n.planned = time.Time{} }

// ReconsiderJob has the open incidents of a job or an array planned again, after a change in who hears of it.
func (n *Notifier) ReconsiderJob(id string) {
	if n.jobs == nil {
		n.jobs = map[string]bool{}
	}
	n.jobs[id] = true
}

// reconsiderSilence has the open incidents planned again that a silence may mute.
func (n *Notifier) reconsiderSilence(s *route.Silence, now time.Time) {
	switch {
	case s.Job != "":
		n.ReconsiderJob(s.Job)
	case s.Incident == "":
		n.Reconsider()
	default:
		if e := n.entry(n.resolve(s.Incident)); e != nil {
			e.reconsider(now)
		}
	}
}

func (e *entry) reconsider(now time.Time) {
	if e.Incident.State == incident.StateOpen {
		e.Due = now
	}
}

// takeRequests makes due the incidents that were asked for, and those of silences that have begun or ended since the last Plan.
func (p *planner) takeRequests() {
	passed := func(at time.Time) bool { return at.After(p.planned) && !at.After(p.now) }
	for n := 0; n < len(p.Silences) && !p.planned.IsZero(); n++ {
		if s := &p.Silences[n]; passed(s.From) || passed(s.Until) {
			p.reconsiderSilence(s, p.now)
		}
	}
	all, ids, runs := p.planned.IsZero(), p.jobs, map[string]bool{}
	p.requests = requests{planned: p.now}
	if !all && len(ids) == 0 {
		return
	}
	for id := range ids {
		for _, run := range p.router.Timeline.Attempts(id) {
			runs[run.Key] = true
		}
	}
	asked := func(job incident.Job) bool { return runs[job.Run] || ids[job.Array] }
	for _, e := range p.Entries {
		if all || e.Incident.State == incident.StateOpen && slices.ContainsFunc(e.Incident.Jobs, asked) {
			e.reconsider(p.now)
		}
	}
}

// AllowFor takes an outage of the service out of the time for which incidents wait for their messages. Those are tried anew after it.
func (n *Notifier) AllowFor(outage time.Duration) {
	for _, e := range n.Entries {
		e.Changed = e.Changed.Add(outage)
	}
}

// dropRetired forgets the retired incidents of which nothing is left to say or to store.
func (n *Notifier) dropRetired(now time.Time) {
	n.Entries = slices.DeleteFunc(n.Entries, func(e *entry) bool {
		if !e.Retired || !e.Due.IsZero() || e.Unsaved {
			return false
		}
		if slices.ContainsFunc(e.Threads, func(t *thread) bool { return len(t.Pending) > 0 }) && now.Sub(e.Changed) <= keepForRetries {
			return false
		}
		delete(n.byID, e.Incident.ID)
		return true
	})
}
