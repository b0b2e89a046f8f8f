package notify

import (
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// firstDigestWait is how long a storm's first digest gathers news. Later ones come a fifth of the window apart.
	firstDigestWait = 20 * time.Second
	// digestSize is the most incidents that a digest lists. It counts the rest.
	digestSize = 100
)

// inbox is one recipient's recent messages, and those held for their digest.
type inbox struct {
	Recipient recipient.Recipient `cbor:"recipient"`
	Recent    []time.Time         `cbor:"recent,omitzero"`
	Held      []Delivery          `cbor:"held,omitzero"`
	// Due is when the held messages go out, and Digested when the last digest did.
	Due      time.Time `cbor:"due,omitzero"`
	Digested time.Time `cbor:"digested,omitzero"`
}

func (n *Notifier) inbox(to recipient.Recipient) *inbox {
	if n.inboxes == nil {
		n.inboxes = map[recipient.Recipient]*inbox{}
		for _, in := range n.Inboxes {
			n.inboxes[in.Recipient.Key()] = in
		}
	}
	return n.inboxes[to.Key()]
}

// gathering reports whether a recipient's next message would join a digest that is already owed.
func (n *Notifier) gathering(to recipient.Recipient) bool {
	in := n.inbox(to)
	return in != nil && len(in.Held) > 0
}

// holdBack keeps a delivery for a digest when its recipient is in a storm, and reports whether it did.
func (p *planner) holdBack(delivery Delivery) bool {
	pacing := &p.settings.Alerts
	if pacing.StormMessages == 0 || !delivery.Can().Digests {
		return false
	}
	in := p.inbox(delivery.Recipient)
	if in == nil {
		in = &inbox{Recipient: delivery.Recipient}
		p.Inboxes, p.inboxes[in.Recipient.Key()] = append(p.Inboxes, in), in
	}
	in.Recent = slices.DeleteFunc(in.Recent, func(t time.Time) bool { return p.now.Sub(t) >= pacing.StormWindow })
	if len(in.Recent) < pacing.StormMessages && len(in.Held) == 0 {
		in.Recent = append(in.Recent, p.now)
		return false
	}
	if len(in.Held) == 0 {
		in.Due = event.Later(p.now.Add(min(firstDigestWait, pacing.StormWindow)), in.Digested.Add(pacing.StormWindow/5))
	}
	delivery.Incident = brief(delivery.Incident)
	in.Held = append(in.Held, delivery)
	return true
}

// brief keeps of a view its cause and its first few jobs.
func brief(inc *incident.Incident) *incident.Incident {
	b := *inc
	b.MoreFindings, b.Findings = b.MoreFindings+len(b.Findings)-1, slices.Clone(b.Findings[:1])
	b.Findings[0].Quote, b.Findings[0].Stacks = "", nil
	b.Actions, b.Marks = b.Actions[:min(len(b.Actions), 5)], nil
	listed := min(len(b.Jobs), 5)
	b.MoreJobs, b.Jobs = b.MoreJobs+len(b.Jobs)-listed, slices.Clone(b.Jobs[:listed])
	for i := range b.Jobs {
		b.Jobs[i].Findings = nil
	}
	return &b
}

func (p *planner) sendDigests() {
	for _, in := range p.Inboxes {
		if len(in.Held) > 0 && (p.flush || !p.now.Before(in.Due)) {
			p.deliveries = append(p.deliveries, p.digestOf(in.Held))
			in.Held, in.Digested = nil, p.now
		}
	}
	p.Inboxes = slices.DeleteFunc(p.Inboxes, func(in *inbox) bool {
		idle := len(in.Held) == 0 && (len(in.Recent) == 0 || p.now.Sub(in.Recent[len(in.Recent)-1]) > p.settings.Alerts.StormWindow)
		if idle && p.inboxes[in.Recipient.Key()] == in {
			delete(p.inboxes, in.Recipient.Key())
		}
		return idle
	})
}

// Gravity orders a digest: open incidents come first, and among those the most severe. It is zero for a resolved one.
func Gravity(i *incident.Incident) int {
	if i.State == incident.StateResolved {
		return 0
	}
	return 1 + i.Severity.Level()
}

func (p *planner) digestOf(held []Delivery) Delivery {
	first := &held[0]
	out := Delivery{Cluster: first.Cluster, Created: p.now, Recipient: first.Recipient, Optional: first.Optional, Reason: ReasonDigest}
	latest := map[string]int{}
	for n, d := range held {
		out.ID, latest[d.Incident.ID] = incident.Hash(out.ID, d.ID), n
		out.Viewer.Operator = out.Viewer.Operator || d.Viewer.Operator
		out.Undelivered = append(out.Undelivered, d.Undelivered...)
		for _, told := range d.Incident.Recipients {
			out.Why = route.AddRoles(out.Why, told.Why)
		}
	}
	out.Undelivered = out.Undelivered[:min(len(out.Undelivered), digestSize)]
	places := slices.Sorted(maps.Values(latest))
	if len(places) > digestSize {
		slices.SortStableFunc(places, func(a, b int) int { return Gravity(held[b].Incident) - Gravity(held[a].Incident) })
	}
	for _, n := range places {
		inc := held[n].Incident
		if len(out.Digest) == digestSize {
			out.Unlisted.Incidents++
			out.Unlisted.Open += min(Gravity(inc), 1)
			continue
		}
		out.Digest = append(out.Digest, *inc)
		for _, job := range inc.Jobs {
			out.Viewer.Runs = append(out.Viewer.Runs, job.Run)
		}
	}
	// The digest's fate is that of each message in it.
	for _, d := range held {
		if e := p.entry(p.resolve(d.Incident.ID)); e != nil {
			if t := e.thread(d.Recipient); t != nil {
				t.Pending = append(slices.DeleteFunc(t.Pending, func(id string) bool { return id == d.ID || id == out.ID }), out.ID)
			}
		}
	}
	return out
}
