package notify

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// outcomeWait is the longest that a message waits to say what was done.
const outcomeWait = time.Minute

// Incident returns the one that an id now leads to, or nil. It must not be changed.
func (n *Notifier) Incident(id string) *incident.Incident {
	if e := n.entry(n.resolve(id)); e != nil {
		return &e.Incident
	}
	return nil
}

// Router says who would hear of what, now.
func (n *Notifier) Router(s *route.Settings, timeline *jobs.Timeline, now time.Time) route.Router {
	return n.planner(s, timeline, now, false).router
}

// NoteAction puts an act on an incident, or brings it up to date. A record with only an ID takes the act off.
func (n *Notifier) NoteAction(id string, a event.ActRecord, now time.Time) {
	if e := n.entry(n.resolve(id)); e != nil {
		e.noteAction(a)
		e.Due, e.Unsaved = now, true
	}
}

func (e *entry) noteAction(a event.ActRecord) {
	switch at := slices.IndexFunc(e.Actions, func(old event.ActRecord) bool { return old.ID == a.ID }); {
	case at >= 0 && a.Act == "":
		e.Actions = slices.Delete(e.Actions, at, at+1)
	case at >= 0:
		e.Actions[at] = a
	case a.Act != "":
		e.Actions = append(e.Actions, a)
	}
}

// settledActions are those whose outcome is known.
func (e *entry) settledActions() (settled []event.ActRecord) {
	for _, a := range e.Actions {
		if a.Status != "" {
			settled = append(settled, a)
		}
	}
	return settled
}

// follows reports whether an act is news to the recipient. Where the cluster is at fault, the operators
// follow its nodes, and not what each owner has asked for.
func (t *thread) follows(a *event.ActRecord, view *incident.Incident) bool {
	if t.Viewer.Operator {
		return a.Act == event.ActDrain || !view.Infrastructure
	}
	return slices.Contains(t.Viewer.Runs, a.Run)
}

// acted is a hash of the outcomes that the recipient follows. The same outcome again is no news.
func (t *thread) acted(view *incident.Incident) string {
	var outcomes []string
	for n := range view.Actions {
		if a := &view.Actions[n]; t.follows(a, view) {
			outcomes = append(outcomes, a.Run+a.Node+" "+string(a.Act)+" "+string(a.Status))
		}
	}
	if len(outcomes) == 0 {
		return ""
	}
	slices.Sort(outcomes)
	return incident.Hash(slices.Compact(outcomes))
}

// awaitOutcome puts off a message for a while if it can then also say what was done.
func (p *planner) awaitOutcome(d *draft) {
	if d.reason == "" || p.flush {
		return
	}
	// It goes by the first act, so that a stream of later ones cannot put a message off for good.
	var first time.Time
	pending := false
	for n := range d.entry.Actions {
		if a := &d.entry.Actions[n]; d.follows(a, d.view) && (a.Status == "" || a.At.After(d.Notified)) {
			pending = pending || a.Status == ""
			if first.IsZero() || a.At.Before(first) {
				first = a.At
			}
		}
	}
	if until := first.Add(outcomeWait); pending && p.now.Before(until) {
		d.reason, d.waiting = "", true
		d.entry.planBy(until)
	}
}
