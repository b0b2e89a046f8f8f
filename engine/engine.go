// Package engine joins the detectors, the ownership timeline and the incidents of one cluster.
// Events go in, and incidents and deliveries come out. It does no I/O and reads no clock, so a
// live run, a backlog and a replay are one and the same.
package engine

import (
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/detectors"
	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/internal/budget"
	"github.com/jobwatch-hpc/jobwatch/internal/curves"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
)

// Settings are all that decide what an engine makes of its events.
type Settings struct {
	Cluster   string
	Detectors detectors.Settings
	Alerting  route.Settings
	Actions   action.Settings
}

// DefaultSettings returns those of a site that has set nothing.
func DefaultSettings() Settings {
	return Settings{Detectors: detectors.DefaultSettings(), Alerting: route.DefaultSettings(), Actions: action.DefaultSettings()}
}

// Engine serves one cluster. One goroutine uses it at a time.
type Engine struct {
	settings Settings
	kinds    *detect.Set
	policy   *policy.Site
	state
	watchers

	stats Stats
	// replay is set where nothing can be done to a job or a node.
	replay bool
	// out and changedRuns gather what the current call has changed.
	out         Output
	changedRuns map[string]bool
	// lastCurves are those of the changed runs whose detectors have been dropped since.
	lastCurves map[string]curves.Packed
	// check reports for the run that is being checked. It, work and holders are kept between calls to save allocating them.
	check   *detect.Check
	checked *jobWatcher
	work    []task
	holders []*jobs.Run
}

// state is all that is stored, other than the detectors'.
type state struct {
	Timeline   jobs.Timeline       `cbor:"timeline,omitzero"`
	Correlator incident.Correlator `cbor:"correlator,omitzero"`
	Notifier   notify.Notifier     `cbor:"notifier,omitzero"`
	Planner    action.Planner      `cbor:"planner,omitzero"`
	Clock      clock               `cbor:"clock,omitzero"`
	Skews      map[string]*skew    `cbor:"skews,omitzero"`
	Sources    []Source            `cbor:"sources,omitzero"`
	Queues     []Queue             `cbor:"queues,omitzero"`
	Leads      leads               `cbor:"leads,omitzero"`
	// Worked says when each of Sources last worked.
	Worked map[string]heard `cbor:"worked,omitzero"`
	// Flapping is what each user has spent of their budget of findings.
	Flapping map[string]budget.Balance `cbor:"flapping,omitzero"`
	// Finished has the last progress of each run whose end has been dealt with.
	Finished map[string]Progress `cbor:"finished,omitzero"`
	Book     book                `cbor:"book,omitzero"`
	// Preferences are by user.
	Preferences map[string][]event.Preference `cbor:"preferences,omitzero"`
	// Untold says since when each run has had refused options of which its owner may not know.
	Untold   map[string]time.Time `cbor:"untold,omitzero"`
	Refusals notify.Refusals      `cbor:"refusals,omitzero"`
	// Unreviewed is set when findings or the timeline have changed since the last tick.
	Unreviewed bool `cbor:"stale,omitzero"`
}

// New returns an engine that has seen nothing.
func New(s Settings) *Engine {
	e := &Engine{}
	e.configure(s)
	e.index()
	return e
}

// Reconfigure puts other settings in force, and keeps the state.
func (e *Engine) Reconfigure(s Settings) {
	e.configure(s)
	e.applyPolicies()
	e.Unreviewed = true
	e.Correlator.AllChanged()
	e.Notifier.Reconsider()
}

func (e *Engine) configure(s Settings) {
	e.settings, e.kinds = s, s.Detectors.Set()
	e.settings.Alerting.Site.Kinds = e.kinds.Catalog.Names()
	e.policy = e.settings.policy(e.kinds)
	e.check = e.kinds.NewCheck(func(f event.Finding) { e.report(f, e.checked) })
	e.check.Around = view{e}
}

// Apply takes events in the order that they were stored. How they are cut into calls changes nothing.
// It may change the events, and keeps neither them nor their Values. Only ticks, one a second, bring
// deliveries. An event with no Arrived time is taken to have arrived at the last tick.
func (e *Engine) Apply(events []event.Event) Output {
	e.stats.Events += int64(len(events))
	for i := range events {
		ev := &events[i]
		if ev.Type == event.TypeTick {
			e.detect()
			if ev.Source == sourceGap {
				e.alertUntil(ev.Time.UTC())
			} else {
				e.tick(ev)
			}
			continue
		}
		stored := !ev.Arrived.IsZero()
		if e.correctClock(ev); stored && !e.checkTime(ev) {
			continue
		}
		switch ev.Type {
		case event.TypeDevice:
			e.takeDevice(ev)
		case event.TypeStep, event.TypeHeartbeat, event.TypeError, event.TypeCollective, event.TypeMetrics:
			e.takeProgress(ev)
		case event.TypeProcesses, event.TypeStacks:
			e.takeProcesses(ev)
		case event.TypeHealth:
			e.takeHealth(ev)
		case event.TypeJob, event.TypeNode, event.TypeAlert, event.TypeHolding, event.TypeCommand:
			// These change what findings mean, so the events before them are judged first.
			e.detect()
			e.takeFact(ev)
			e.noteRenamed()
		}
	}
	e.detect()
	return e.output()
}

// Flush ends every deliberate wait, as at the end of a replay or of a wrapped command.
func (e *Engine) Flush() Output {
	for _, w := range e.Jobs {
		w.Detectors.End(e.checkFor(w))
	}
	e.alert(true)
	e.tellRefused(true)
	return e.output()
}

// EndLost closes a stored open incident that a rebuilt engine has not found, and tells its recipients.
func (e *Engine) EndLost(lost incident.Incident, now time.Time) Output {
	closed, endings := e.Notifier.EndLost(&e.settings.Alerting, &e.Timeline, lost, now)
	return Output{Deliveries: endings, Incidents: []incident.Incident{closed}}
}

// RunsOn reports whether the scheduler has placed a job, and whether on this node.
func (e *Engine) RunsOn(job string, attempt int, node string) (known, holds bool) {
	run := e.Timeline.Find(job, attempt, time.Time{})
	if run == nil || run.State == "" || len(run.Nodes) == 0 {
		return false, false
	}
	return true, run.NodeFor(e.Timeline.Name(node)) != ""
}

// Stats returns the engine's counts.
func (e *Engine) Stats() Stats { return e.stats }

func (e *Engine) noteChange(run *jobs.Run) {
	e.changedRuns[run.Key] = true
}

// revise must follow each change to a run that its incidents or their routing may depend on.
func (e *Engine) revise(run *jobs.Run) {
	e.Unreviewed = true
	e.noteChange(run)
	// A run's id may have been another's, which thereby loses its subscribers.
	for _, namesake := range e.Timeline.Attempts(run.Job) {
		e.Correlator.RunChanged(namesake)
	}
}

func (e *Engine) output() Output {
	out := e.out
	out.Incidents = e.Notifier.Changed()
	for key := range e.changedRuns {
		if run := e.Timeline.Run(key); run != nil {
			job := Job{Run: *run, Progress: e.progress(key), Actions: e.actsOn(run)}
			job.Subscribers = route.SubscribersOf(run, e.Notifier.Subscriptions, &e.Timeline)
			if w := e.jobs[key]; w != nil {
				job.LogProblem, job.Refusal, job.Limits = w.LogProblem, w.Refusal, w.Detectors.Run.Limits
				job.Curves = e.curvesOf(w).Pack()
			}
			job.KeepCurves(&Job{Run: *run, Curves: e.lastCurves[key]})
			out.Jobs = append(out.Jobs, job)
		}
	}
	slices.SortFunc(out.Jobs, func(a, b Job) int { return strings.Compare(a.Key, b.Key) })
	e.out = Output{}
	clear(e.changedRuns)
	clear(e.lastCurves)
	return out
}
