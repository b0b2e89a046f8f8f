package notify

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// EndLost closes a stored open incident that a rebuilt notifier does not hold. It returns the incident as
// it now stands, and the endings owed to its recipients.
func (n *Notifier) EndLost(s *route.Settings, timeline *jobs.Timeline, lost incident.Incident, now time.Time) (incident.Incident, []Delivery) {
	p, closed := n.planner(s, timeline, now, false), lost.Abandoned(now)
	lost.Index()
	ending := closed
	ending.Index()
	for _, told := range lost.Recipients {
		// Someone whose own part was already over has had their ending.
		before, sees := lost.For(told.Viewer)
		if !sees || before.State != incident.StateOpen || told.HeldBack() {
			continue
		}
		view, _ := ending.For(told.Viewer)
		ids := told.Threads
		if len(ids) == 0 {
			ids = []string{lost.ID}
		}
		if !s.Site.Can(told.Recipient).Program {
			if p.router.Former(&before, told, false).Muted {
				continue
			}
			ids = ids[:1]
		}
		for _, id := range ids {
			// This ending is numbered 0, so that its id is not that of an earlier one, if the fault had come back.
			t := &thread{Told: told, ID: id, Count: map[Reason]int{ReasonResolved: -1}}
			p.send(&draft{thread: t, view: &view, reason: ReasonResolved})
		}
	}
	return closed, p.deliveries
}

// Announce opens an incident anew for the recipients whose first message, made no later than unsent, was never sent.
func (n *Notifier) Announce(id string, unsent, now time.Time) {
	if e := n.entry(id); e != nil {
		e.setThreads(slices.DeleteFunc(e.Threads, func(t *thread) bool { return t.open() && !t.First.After(unsent) }))
		e.planBy(now)
		n.awaited = nil
	}
}

// threadIDs lists a recipient's main thread and then their open spare ones. It is nil if that is just the incident's own id.
func (e *entry) threadIDs(main *thread, spares []string) []string {
	if len(spares) == 0 && main.ID == e.Incident.ID {
		return nil
	}
	return append([]string{main.ID}, spares...)
}

// openSpares lists the ids of each recipient's spare threads that are open.
func (e *entry) openSpares() map[recipient.Recipient][]string {
	spares := map[recipient.Recipient][]string{}
	for _, t := range e.Threads {
		if t.Spare && t.open() {
			spares[t.Key()] = append(spares[t.Key()], t.ID)
		}
	}
	return spares
}
