// Package notify decides which deliveries each recipient of an incident is owed, and when. It does no I/O.
package notify

import (
	"reflect"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// deliveryPatience is how long an incident is held for a message that is still being retried.
const deliveryPatience = 25 * time.Hour

// Notifier decides what each recipient is owed. It is plain data, and its zero value is ready.
type Notifier struct {
	Dossiers []*dossier
	// Subscriptions are by job id.
	Subscriptions map[string][]route.Subscription
	Silences      []route.Silence
	Inboxes       []*inbox

	byID map[string]*dossier
}

// dossier is an incident with what has been said about it.
type dossier struct {
	// Incident is as the correlator last gave it, and Published as it was last handed out.
	Incident, Published incident.Incident
	Marks               []incident.Mark
	Threads             []*thread
	// Began, Changed and Due are on the service's clock. A zero Due means that nothing is left to say.
	Began, Changed, Due time.Time
	// Retired is set once the correlator no longer holds the incident.
	Retired bool
	Unsaved bool
}

func (n *Notifier) dossier(id string) *dossier {
	if n.byID == nil {
		n.byID = map[string]*dossier{}
		for _, d := range n.Dossiers {
			n.byID[d.Incident.ID] = d
		}
	}
	return n.byID[id]
}

// resolve follows a merged incident's id to the one that it became part of.
func (n *Notifier) resolve(id string) string {
	if d := n.dossier(id); d != nil && d.Incident.MergedInto != "" {
		return d.Incident.MergedInto
	}
	return id
}

// Update takes all of the correlator's incidents.
func (n *Notifier) Update(s *route.Settings, cluster string, incidents []incident.Incident, now time.Time) {
	for _, d := range n.Dossiers {
		d.Retired = true
	}
	for _, inc := range incidents {
		d := n.dossier(inc.ID)
		if d == nil && inc.MergedInto != "" {
			continue
		}
		if d == nil {
			d = &dossier{Began: now}
			n.Dossiers, n.byID[inc.ID] = append(n.Dossiers, d), d
		}
		d.Retired = false
		inc.Cluster = cluster
		if inc.MergedInto == "" {
			linkRunbooks(&inc, s.Site)
		} else if d.Incident.MergedInto == "" {
			n.dossier(inc.MergedInto).absorb(d)
		}
		if !reflect.DeepEqual(&inc, &d.Incident) {
			d.Incident, d.Changed, d.Due, d.Unsaved = inc, now, now, true
		}
	}
	before := len(n.Dossiers)
	n.Dossiers = slices.DeleteFunc(n.Dossiers, func(d *dossier) bool {
		waiting := slices.ContainsFunc(d.Threads, func(t *thread) bool { return len(t.Pending) > 0 })
		return d.Retired && d.Due.IsZero() && !d.Unsaved && (!waiting || now.Sub(d.Changed) > deliveryPatience)
	})
	if len(n.Dossiers) < before {
		n.byID = nil
	}
}

func linkRunbooks(i *incident.Incident, site route.Site) {
	i.Runbook = site.Runbook(i.Cause.Kind)
	for _, job := range i.Jobs {
		if kind := i.FindingsOf(job)[0].Kind; kind != i.Cause.Kind {
			if i.Runbooks == nil {
				i.Runbooks = map[event.Kind]string{}
			}
			i.Runbooks[kind] = site.Runbook(kind)
		}
	}
}

// absorb takes over the threads and marks of an incident that was merged into this one.
func (d *dossier) absorb(merged *dossier) {
	for _, t := range merged.Threads {
		if own := d.thread(t.Recipient); own == nil {
			d.Threads = append(d.Threads, t)
		} else if t.Sent > 0 {
			// They have two first messages. The spare one is only kept current from now on.
			t.Spare = true
			d.Threads = append(d.Threads, t)
		}
	}
	d.Marks = append(d.Marks, merged.Marks...)
	merged.Threads, merged.Marks = nil, nil
	d.Unsaved = true
}

func (d *dossier) thread(r recipient.Recipient) *thread {
	if i := slices.IndexFunc(d.Threads, func(t *thread) bool { return t.Recipient == r && !t.Spare }); i >= 0 {
		return d.Threads[i]
	}
	return nil
}

// current is the incident with its marks and recipients.
func (d *dossier) current() incident.Incident {
	inc := d.Incident
	if inc.MergedInto != "" {
		return inc
	}
	for _, mark := range d.Marks {
		inc.AddMark(mark)
	}
	for _, t := range d.Threads {
		// A DM that was only tried is nobody's business.
		if t.Status != "" && !t.Spare && (!t.Optional || t.Reached) {
			inc.Recipients = append(inc.Recipients, t.Told)
		}
	}
	return inc
}

// Plan returns the deliveries that are owed by now. With flush, nothing waits any longer.
func (n *Notifier) Plan(s *route.Settings, timeline *jobs.Timeline, now time.Time, flush bool) []Delivery {
	p := planner{Notifier: n, settings: s, timeline: timeline, now: now, flush: flush}
	for _, d := range n.Dossiers {
		if flush || !d.Due.IsZero() && !now.Before(d.Due) {
			p.plan(d)
		}
	}
	p.sendDigests()
	return p.deliveries
}

// Changed returns the incidents that differ from when they were last returned.
func (n *Notifier) Changed() (incidents []incident.Incident) {
	for _, d := range n.Dossiers {
		if !d.Unsaved {
			continue
		}
		d.Unsaved = false
		if inc := d.current(); !reflect.DeepEqual(&inc, &d.Published) {
			d.Published = inc
			incidents = append(incidents, inc)
		}
	}
	return incidents
}

// Reconsider has every open incident planned again, after a change of settings or wishes.
func (n *Notifier) Reconsider(now time.Time) {
	for _, d := range n.Dossiers {
		if d.Incident.State == incident.StateOpen {
			d.Due = now
		}
	}
}
