package engine

import (
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
)

// Preferences are all of one user's.
type Preferences struct {
	User    string             `json:"user"`
	Entries []event.Preference `json:"entries"`
}

// Event tells an engine of the preferences.
func (p Preferences) Event() event.Event {
	return event.Event{Type: event.TypeCommand, Command: &event.Command{Action: event.ActionPrefer, By: p.User, Preferences: p.Entries}}
}

func (e *Engine) takePreferences(c *event.Command) {
	if c.By == "" {
		return
	}
	if e.Preferences == nil {
		e.Preferences = map[string][]event.Preference{}
	}
	if e.Preferences[c.By] = c.Preferences; len(c.Preferences) == 0 {
		delete(e.Preferences, c.By)
	}
	e.out.Preferences = append(e.out.Preferences, Preferences{c.By, c.Preferences})
	for _, run := range e.Timeline.Runs {
		if run.User == c.By && !run.Over() {
			e.applyPolicy(run)
		}
	}
}

// takeEnvironment takes the options that a node has seen in a job's processes, if the scheduler says that the node is the job's and
// that their user is its owner. The first word of an attempt stands, so that nodes which differ do not take turns.
func (e *Engine) takeEnvironment(ev *event.Event, run *jobs.Run) {
	owner := ev.Spec
	if ev.Processes == nil || ev.Processes.Options == "" || owner == nil || run.State == "" || run.NodeFor(ev.Node) == "" ||
		(owner.UID == nil || run.UID == nil) && (owner.User == "" || owner.User != run.User) {
		return
	}
	if job := e.job(run); !job.EnvironmentRead {
		job.EnvironmentRead = true
		e.detect() // The events before it are judged by the settings before it.
		options := policy.ParseEnvironment(ev.Processes.Options)
		for i := range options {
			options[i].By = run.User
		}
		e.choose(run, options)
		e.planner().Watch(run)
	}
}

// refusalWait gives a job time to add the rule that one of its options names.
const refusalWait = 30 * time.Second

func (e *Engine) noteRefused(run *jobs.Run) {
	if _, waiting := e.Untold[run.Key]; waiting || len(run.Policy.Refused) == 0 || run.User == "" || e.policy.Alone || e.Clock.Now.Sub(run.Ended) > keepDetectors && run.Over() {
		return
	}
	if e.Untold == nil {
		e.Untold = map[string]time.Time{}
	}
	e.Untold[run.Key] = e.Clock.Now
}

// tellRefused tells owners of the options that have stayed refused.
func (e *Engine) tellRefused(flush bool) {
	if len(e.Untold) == 0 {
		return
	}
	e.Refusals.Forget(e.Clock.Now)
	for _, key := range slices.Sorted(maps.Keys(e.Untold)) {
		if !flush && e.Clock.Now.Sub(e.Untold[key]).Abs() < refusalWait {
			continue
		}
		delete(e.Untold, key)
		if run := e.Timeline.Run(key); run != nil {
			e.out.Deliveries = append(e.out.Deliveries, e.Refusals.Tell(&e.settings.Alerting, e.settings.Cluster, run, e.Clock.Now)...)
		}
	}
}
