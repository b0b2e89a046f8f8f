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

	byID map[string]*entry
	// filed is nil after Silences has changed.
	filed *route.Silences
}

// entry is an incident with what has been said about it.
type entry struct {
	// Incident is as the correlator last gave it, and Published as Changed last returned it.
	Incident  incident.Incident `cbor:"incident"`
	Published incident.Incident `cbor:"published"`
	Marks     []incident.Mark   `cbor:"marks,omitzero"`
	Threads   []*thread         `cbor:"threads,omitzero"`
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

// Update takes all of the correlator's incidents.
func (n *Notifier) Update(s *route.Settings, cluster string, incidents []incident.Incident, now time.Time) {
	for _, e := range n.Entries {
		e.Retired = true
	}
	for _, inc := range incidents {
		e, merged := n.entry(inc.ID), inc.MergedInto != ""
		switch {
		case e == nil && merged:
			continue
		case e == nil:
			e = &entry{Began: now}
			n.Entries, n.byID[inc.ID] = append(n.Entries, e), e
		case inc.MergedInto != e.Incident.MergedInto:
			if e.Incident.MergedInto != "" {
				n.unmerge(e)
			}
			if merged {
				n.entry(inc.MergedInto).merge(e)
			}
		}
		e.Retired, inc.Cluster = false, cluster
		if !merged {
			linkRunbooks(&inc, s.Site)
		}
		if !reflect.DeepEqual(&inc, &e.Incident) {
			e.Incident, e.Changed, e.Due, e.Unsaved = inc, now, now, true
		}
	}
	before := len(n.Entries)
	n.Entries = slices.DeleteFunc(n.Entries, func(e *entry) bool {
		retrying := slices.ContainsFunc(e.Threads, func(t *thread) bool { return len(t.Pending) > 0 })
		return e.Retired && e.Due.IsZero() && !e.Unsaved && (!retrying || now.Sub(e.Changed) > keepForRetries)
	})
	if len(n.Entries) < before {
		n.byID = nil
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

// merge takes over the threads and marks of an incident that became part of this one.
func (e *entry) merge(other *entry) {
	e.setThreads(append(e.Threads, other.Threads...))
	e.Marks = append(e.Marks, other.Marks...)
	other.Threads, other.Marks = nil, nil
}

// unmerge gives back its threads to an incident that late news has taken out of the one that it was merged into.
func (n *Notifier) unmerge(e *entry) {
	own := func(t *thread) bool { return t.ID == e.Incident.ID }
	var threads []*thread
	for _, host := range n.Entries {
		if slices.ContainsFunc(host.Threads, own) {
			threads = append(threads, slices.DeleteFunc(slices.Clone(host.Threads), func(t *thread) bool { return !own(t) })...)
			host.setThreads(slices.DeleteFunc(host.Threads, own))
		}
	}
	e.setThreads(threads)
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

// marked is the incident with its acknowledgements and false alarms.
func (e *entry) marked() incident.Incident {
	inc := e.Incident
	for _, mark := range e.Marks {
		inc.AddMark(mark)
	}
	return inc
}

// Changed returns the incidents, with their recipients, that differ from when they were last returned.
func (n *Notifier) Changed() (incidents []incident.Incident) {
	for _, e := range n.Entries {
		if !e.Unsaved {
			continue
		}
		e.Unsaved = false
		inc := e.marked()
		for _, t := range e.Threads {
			// A direct message is listed only once it has arrived.
			if t.Status != "" && !t.Spare && (!t.Optional || t.Reached) {
				told := t.Told
				told.Threads = e.threadIDs(t)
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

// Reconsider has every open incident planned again, after a change of settings, subscribers or silences.
func (n *Notifier) Reconsider(now time.Time) {
	for _, e := range n.Entries {
		if e.Incident.State == incident.StateOpen {
			e.Due = now
		}
	}
}
