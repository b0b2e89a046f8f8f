// Package notify decides which deliveries each recipient of an incident is owed, and when. It does no I/O.
// Whoever was told that something began is told how it ended, and only those who should hear do.
package notify

import (
	"reflect"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// keepForRetries is how long an incident is held for a message that is still being retried.
const keepForRetries = 25 * time.Hour

// Notifier decides what each recipient is owed. It is plain data, and its zero value is ready.
type Notifier struct {
	Entries []*entry `cbor:"entries,omitzero"`
	// Subscriptions are by job id.
	Subscriptions map[string][]route.Subscription `cbor:"subscriptions,omitzero"`
	Silences      []route.Silence                 `cbor:"silences,omitzero"`
	Inboxes       []*inbox                        `cbor:"inboxes,omitzero"`
	Batches       []*batch                        `cbor:"batches,omitzero"`
	Budget        route.Budget                    `cbor:"budget,omitzero"`

	requests
	byID    map[string]*entry
	inboxes map[recipient.Recipient]*inbox
	// filed is nil after Silences has changed.
	filed *route.Silences
	// awaited leads from a message's id to the threads that wait for its fate. It is nil after threads have changed.
	awaited map[string][]waiting
}

// entry is an incident with what has been said about it.
type entry struct {
	// Incident is as the correlator last gave it, and Published as Changed last returned it.
	Incident  incident.Incident `cbor:"incident"`
	Published incident.Incident `cbor:"published"`
	Marks     []incident.Mark   `cbor:"marks,omitzero"`
	Threads   []*thread         `cbor:"threads,omitzero"`
	// Past has the jobs that are stored with the incident, and no longer routed.
	Past *incident.Past `cbor:"past,omitzero"`
	// Actions include those whose outcome is still to come.
	Actions []event.ActRecord `cbor:"actions,omitzero"`
	// Began, Changed and Due are on the service's clock. A zero Due means that nothing is left to say.
	Began   time.Time `cbor:"began,omitzero"`
	Changed time.Time `cbor:"changed,omitzero"`
	Due     time.Time `cbor:"due,omitzero"`
	// Retired is set once the correlator no longer holds the incident.
	Retired bool `cbor:"retired,omitzero"`
	Unsaved bool `cbor:"unsaved,omitzero"`
}

func (n *Notifier) entry(id string) *entry {
	if n.byID == nil {
		n.byID = map[string]*entry{}
		for _, e := range n.Entries {
			n.byID[e.Incident.ID] = e
		}
	}
	return n.byID[id]
}

// resolve follows a merged incident's id to the one that it became part of.
func (n *Notifier) resolve(id string) string {
	if e := n.entry(id); e != nil && e.Incident.MergedInto != "" {
		return e.Incident.MergedInto
	}
	return id
}

// Update takes the correlator's changes. An open incident among them is planned again even if it reads the same, since its jobs' contacts may not.
func (n *Notifier) Update(s *route.Settings, cluster string, changes incident.Changes, now time.Time) {
	var unmerged, merged []*entry
	for _, inc := range changes.Incidents {
		e := n.entry(inc.ID)
		switch {
		case e == nil && inc.MergedInto != "":
			continue
		case e == nil:
			e = &entry{Began: now}
			n.Entries, n.byID[inc.ID] = append(n.Entries, e), e
		case inc.MergedInto != e.Incident.MergedInto:
			if e.Incident.MergedInto != "" {
				unmerged = append(unmerged, e)
			}
			if inc.MergedInto != "" {
				merged = append(merged, e)
			}
		}
		e.Retired, e.Past, inc.Cluster = false, changes.Pasts[inc.ID], cluster
		if inc.MergedInto == "" {
			linkRunbooks(&inc, s.Site)
		}
		if len(inc.Jobs) != len(e.Incident.Jobs) || inc.Title != e.Incident.Title || !reflect.DeepEqual(&inc, &e.Incident) {
			e.Incident, e.Changed, e.Due, e.Unsaved = inc, now, now, true
		}
		e.reconsider(now)
	}
	n.unmerge(unmerged)
	n.merge(merged)
	if len(unmerged)+len(merged) > 0 {
		n.awaited = nil
	}
	for _, id := range changes.Retired {
		if e := n.entry(id); e != nil {
			e.Retired = true
		}
	}
}

func linkRunbooks(inc *incident.Incident, site route.Site) {
	inc.Runbook = site.Runbook(inc.Cause.Kind)
	for _, job := range inc.Jobs {
		if kind := inc.FindingsOf(job)[0].Kind; kind != inc.Cause.Kind {
			if inc.Runbooks == nil {
				inc.Runbooks = map[event.Kind]string{}
			}
			inc.Runbooks[kind] = site.Runbook(kind)
		}
	}
}

// merge hands the threads and marks of some incidents to those that they became part of.
func (n *Notifier) merge(merged []*entry) {
	hosts := map[*entry]bool{}
	for _, e := range merged {
		host := n.entry(e.Incident.MergedInto)
		marked := incident.Incident{Marks: host.Marks}
		for _, mark := range e.Marks {
			marked.AddMark(mark)
		}
		host.Threads, host.Marks = append(host.Threads, e.Threads...), marked.Marks
		for _, a := range e.Actions {
			host.noteAction(a)
		}
		e.Threads, e.Marks, e.Actions, hosts[host] = nil, nil, nil, true
	}
	for host := range hosts {
		host.setThreads(host.Threads)
	}
}

// unmerge gives back their threads to incidents that late news has taken out of those that they were merged into.
func (n *Notifier) unmerge(unmerged []*entry) {
	if len(unmerged) == 0 {
		return
	}
	returned := map[string][]*thread{}
	for _, e := range unmerged {
		returned[e.Incident.ID] = nil
	}
	for _, host := range n.Entries {
		left := slices.DeleteFunc(host.Threads, func(t *thread) bool {
			own, leaves := returned[t.ID]
			if leaves {
				returned[t.ID] = append(own, t)
			}
			return leaves
		})
		if len(left) < len(host.Threads) {
			host.setThreads(left)
		}
	}
	for _, e := range unmerged {
		e.setThreads(returned[e.Incident.ID])
	}
}

func (e *entry) startThread(to recipient.Recipient) *thread {
	t := &thread{Told: incident.Told{Recipient: to}, ID: e.Incident.ID}
	e.Threads = append(e.Threads, t)
	return t
}

// firstTold is when the first message went out, or now if none has.
func (e *entry) firstTold(now time.Time) time.Time {
	for _, t := range e.Threads {
		if t.Sent > 0 && t.First.Before(now) {
			now = t.First
		}
	}
	return now
}

// planBy has the incident planned again at a time, or sooner.
func (e *entry) planBy(at time.Time) {
	if e.Due.IsZero() || at.Before(e.Due) {
		e.Due = at
	}
}

// marked is the incident with its actions, acknowledgements and false alarms.
func (e *entry) marked() incident.Incident {
	inc := e.Incident
	inc.Actions = e.settledActions()
	inc.SetMarks(e.Marks)
	return inc
}

// Changed returns the incidents, with their recipients, that differ from when they were last returned.
func (n *Notifier) Changed() (incidents []incident.Incident) {
	for _, e := range n.Entries {
		if !e.Unsaved {
			continue
		}
		e.Unsaved = false
		inc, spares := e.Past.ListIn(e.marked()), e.openSpares()
		for _, t := range e.Threads {
			// A direct message is listed only once it has arrived.
			if t.Status != "" && !t.Spare && (!t.Optional || t.Reached) {
				told := t.Told
				told.Threads = e.threadIDs(t, spares[t.Key()])
				inc.Recipients = append(inc.Recipients, told)
			}
		}
		if !reflect.DeepEqual(&inc, &e.Published) {
			e.Published = inc
			incidents = append(incidents, inc)
		}
	}
	return incidents
}

// RenewStanding has the incidents with standing faults stored again, since the store drops what has not changed for long.
func (n *Notifier) RenewStanding() {
	for _, e := range n.Entries {
		if e.Incident.Needs() != "" {
			e.Published, e.Unsaved = incident.Incident{}, true
		}
	}
}
