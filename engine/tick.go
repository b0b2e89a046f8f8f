package engine

import (
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

const (
	sweepEvery = 5 * time.Second
	pruneEvery = 5 * time.Minute
	// forgetEvery is longer, because forgetting goes through half a day of runs.
	forgetEvery = time.Hour
	// backlogPause is how long after its last event a backlog is taken to be whole.
	backlogPause = time.Second

	// A gap between ticks longer than these is an outage of the service. A replay's ticks are only as dense as its events.
	liveOutage, replayOutage = 5 * time.Second, 90 * time.Second

	// keepDetectors is how long after a run's end its last events are still judged, and keepRun how
	// long late findings can still be attributed to it.
	keepDetectors, keepRun = 15 * time.Minute, 12 * time.Hour
	// keepUnclaimed is how long a silent run that no scheduler has spoken of is kept.
	keepUnclaimed = 24 * time.Hour
	keepNode      = 7 * 24 * time.Hour
)

// clock is the service's own, with when each periodic duty was last done.
type clock struct {
	event.Tick
	Swept     time.Time `cbor:"swept,omitzero"`
	Refreshed time.Time `cbor:"regrouped,omitzero"`
	Pruned    time.Time `cbor:"pruned,omitzero"`
	Forgot    time.Time `cbor:"forgot,omitzero"`
	Watched   time.Time `cbor:"watched,omitzero"`
	// Left is the last tick before the outage that ended at Since.
	Left time.Time `cbor:"left,omitzero"`
	// Gone says when each ended run's detectors were dropped.
	Gone map[string]time.Time `cbor:"gone,omitzero"`
}

// due reports whether a periodic duty is due, and if so marks it done. Periods are aligned to the clock, so that a replay agrees with the live run.
func due(last *time.Time, now time.Time, every time.Duration) bool {
	if !now.Truncate(every).After(*last) {
		return false
	}
	*last = now
	return true
}

func (e *Engine) tick(ev *event.Event) {
	now, c := ev.Time.UTC(), &e.Clock
	outage := liveOutage
	if ev.Arrived.IsZero() {
		outage = replayOutage
	}
	switch gap := now.Sub(c.Now); {
	case gap < -outage:
		// The service's clock was set back. Its duties must not wait for it to catch up.
		c.Since, c.Swept, c.Refreshed, c.Pruned, c.Forgot, c.Watched = now, now, now, now, now, now
		e.Notifier.Reconsider()
	case gap <= 0:
		return
	case gap > outage:
		// Outages with too little time between them to hear anything count as one.
		if c.Left.IsZero() || c.Now.Sub(c.Since) > e.listener().least {
			c.Left = c.Now
		}
		if c.Since = now; !e.replay && !c.Now.IsZero() {
			e.Notifier.AllowFor(gap)
		}
	}
	c.Now = now
	swept := due(&c.Swept, now, sweepEvery)
	if swept {
		e.sweep()
		e.publishProgress()
		e.tellRefused(false)
	}
	if swept || e.Unreviewed {
		e.review(false) // What a new finding says of a node must be in its first message.
	}
	if last := c.Refreshed; due(&c.Refreshed, now, incident.RefreshEvery) {
		e.Correlator.Refresh(last, now, view{e})
	}
	e.alert(false)
	if due(&c.Pruned, now, pruneEvery) {
		e.prune(now)
	}
	if due(&c.Forgot, now, forgetEvery) {
		e.forget(now)
		e.Notifier.RenewStanding()
		e.planner().Prune()
	}
}

func (e *Engine) sweep() {
	e.Cluster.Tick(e.checkFor(nil), e.Clock.Tick)
	for _, node := range e.Nodes {
		if node.Name != "" {
			node.Detectors.Tick(e.checkFor(nil), e.Clock.Tick)
		}
	}
	tick := e.Clock.Tick
	tick.SchedulerDown = slices.ContainsFunc(e.Sources, func(s Source) bool {
		return s.Name == event.SourceScheduler && s.Status == event.StatusFailed
	})
	for _, job := range e.Jobs {
		if job.Over.IsZero() {
			job.Detectors.Tick(e.checkFor(job), tick)
		} else if !job.Detectors.Concluded && e.Clock.Now.Sub(job.Arrived) >= backlogPause {
			// A backlog may come after the word that its job has ended.
			job.Detectors.End(e.checkFor(job))
		}
	}
}

// alert turns findings into incidents, and incidents into deliveries.
func (e *Engine) alert(flush bool) {
	settings, now := &e.settings.Alerting, e.Clock.Now
	ends := e.takeEnds(flush)
	for _, end := range ends {
		e.Cluster.Finish(e.checkFor(nil), e.Clock.Tick, end.Run)
	}
	if flush {
		e.review(true)
	}
	e.Unreviewed = false
	changes := e.Correlator.Changes(now, view{e}, flush)
	e.Notifier.Update(settings, e.settings.Cluster, changes, now)
	e.planner().Consider(changes.Incidents)
	e.act(flush)
	e.out.Deliveries = append(e.out.Deliveries, e.Notifier.Plan(settings, &e.Timeline, now, flush)...)
	e.out.Deliveries = append(e.out.Deliveries, e.Notifier.PlanFinished(settings, e.settings.Cluster, view{e}, ends, now, flush)...)
}

// prune keeps memory flat, however many jobs come and go.
func (e *Engine) prune(now time.Time) {
	if e.Clock.Gone == nil {
		e.Clock.Gone = map[string]time.Time{}
	}
	e.Nodes = slices.DeleteFunc(e.Nodes, func(node *nodeWatcher) bool {
		gone := !node.Arrived.IsZero() && now.Sub(node.Arrived) > keepNode && !node.Detectors.Stands() &&
			e.Timeline.History(node.Name).Now().State != event.NodeDown
		if gone {
			e.Correlator.Abandon(node.Name, "")
			delete(e.Timeline.GPUs, node.Name)
			delete(e.Timeline.GPUs, e.Timeline.Name(node.Name))
		}
		return gone
	})
	e.Jobs = slices.DeleteFunc(e.Jobs, func(job *jobWatcher) bool {
		run, quiet := e.Timeline.Run(job.Run), now.Sub(event.Later(job.Arrived, job.Over))
		unclaimed := run.State == "" && !run.Over() && !job.Arrived.IsZero() && quiet > keepUnclaimed
		if unclaimed {
			e.Correlator.Abandon("", run.Key)
		}
		gone := unclaimed || run.Over() && quiet > keepDetectors
		if gone {
			e.Clock.Gone[run.Key] = now
			if e.changedRuns[run.Key] && e.lastCurves[run.Key] == nil {
				e.lastCurves[run.Key] = e.curvesOf(job).Pack()
			}
			if _, finished := e.Finished[run.Key]; finished {
				e.Finished[run.Key] = e.progress(run.Key)
			}
		}
		return gone
	})
	e.indexWatchers()
}

// forget drops the runs that nothing can be attributed to any longer.
func (e *Engine) forget(now time.Time) {
	inUse := e.Correlator.RunsInUse(view{e})
	forgotten := map[string]bool{}
	e.Timeline.Forget(func(run *jobs.Run) bool {
		since, gone := e.Clock.Gone[run.Key]
		gone = gone && now.Sub(since) > keepRun && !inUse[run.Key] && e.jobs[run.Key] == nil
		if gone {
			delete(e.Finished, run.Key)
			for _, id := range append([]string{run.Job, run.Array}, run.Aliases...) {
				forgotten[id] = true
			}
		}
		return gone
	})
	maps.DeleteFunc(e.Clock.Gone, func(key string, _ time.Time) bool { return e.Timeline.Run(key) == nil || e.jobs[key] != nil })
	arrays := map[string]bool{}
	for _, run := range e.Timeline.Runs {
		arrays[run.Array] = true
	}
	e.forgetRequests(func(job string) bool { return forgotten[job] && len(e.Timeline.Attempts(job)) == 0 && !arrays[job] })
	e.Book.forget(now)
	e.Timeline.ForgetNodes(now.Add(-keepNode))
	e.indexNames()
	e.Correlator.AllChanged()
	e.Correlator.ForgetBlame(now)
	e.Leads.forget(now)
	maps.DeleteFunc(e.Skews, func(_ string, s *skew) bool { return now.Sub(s.Arrived) > time.Hour })
}
