package alerting

import (
	"reflect"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// deliveryPatience is how long an incident is held for a message that is still being retried.
const deliveryPatience = 25 * time.Hour

// Notifier decides what each recipient is owed. It is plain data, and its zero value is ready.
type Notifier struct {
	Dossiers []*dossier
	// Subscriptions are by job id.
	Subscriptions map[string][]Subscription
	Silences      []Silence
	Inboxes       []*inbox

	byID map[string]*dossier
}

// dossier is an incident with what has been said about it.
type dossier struct {
	// Incident is as the correlator last gave it, and Published as it was last handed out.
	Incident, Published Incident
	Marks               []Mark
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
func (n *Notifier) Update(s *Settings, cluster string, incidents []Incident, now time.Time) {
	for _, d := range n.Dossiers {
		d.Retired = true
	}
	for _, incident := range incidents {
		d := n.dossier(incident.ID)
		if d == nil && incident.MergedInto != "" {
			continue
		}
		if d == nil {
			d = &dossier{Began: now}
			n.Dossiers, n.byID[incident.ID] = append(n.Dossiers, d), d
		}
		d.Retired = false
		incident.Cluster = cluster
		if incident.MergedInto == "" {
			incident.linkRunbooks(s.Site)
		} else if d.Incident.MergedInto == "" {
			n.dossier(incident.MergedInto).absorb(d)
		}
		if !reflect.DeepEqual(&incident, &d.Incident) {
			d.Incident, d.Changed, d.Due, d.Unsaved = incident, now, now, true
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

func (i *Incident) linkRunbooks(site Site) {
	i.Runbook = site.Runbook(i.Cause.Kind)
	for _, job := range i.Jobs {
		if kind := i.findingsOf(job)[0].Kind; kind != i.Cause.Kind {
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

func (d *dossier) thread(r Recipient) *thread {
	if i := slices.IndexFunc(d.Threads, func(t *thread) bool { return t.Recipient == r && !t.Spare }); i >= 0 {
		return d.Threads[i]
	}
	return nil
}

// current is the incident with its marks and recipients.
func (d *dossier) current() Incident {
	incident := d.Incident
	if incident.MergedInto != "" {
		return incident
	}
	for _, mark := range d.Marks {
		incident.AddMark(mark)
	}
	for _, t := range d.Threads {
		// A DM that was only tried is nobody's business.
		if t.Status != "" && !t.Spare && (!t.Optional || t.Reached) {
			incident.Recipients = append(incident.Recipients, t.Told)
		}
	}
	return incident
}

// Plan returns the deliveries that are owed by now. With flush, nothing waits any longer.
func (n *Notifier) Plan(s *Settings, timeline *jobs.Timeline, now time.Time, flush bool) []Delivery {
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
func (n *Notifier) Changed() (incidents []Incident) {
	for _, d := range n.Dossiers {
		if !d.Unsaved {
			continue
		}
		d.Unsaved = false
		if incident := d.current(); !reflect.DeepEqual(&incident, &d.Published) {
			d.Published = incident
			incidents = append(incidents, incident)
		}
	}
	return incidents
}

// Reconsider has every open incident planned again, after a change of settings or wishes.
func (n *Notifier) Reconsider(now time.Time) {
	for _, d := range n.Dossiers {
		if d.Incident.State == StateOpen {
			d.Due = now
		}
	}
}
