package notify

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// firstDigestWait is how long a storm's first digest gathers news. Later ones come a fifth of the window apart.
	firstDigestWait = 20 * time.Second
	digestSize      = 100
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

// holdBack keeps a delivery for a digest when its recipient is in a storm, and reports whether it did.
func (p *planner) holdBack(delivery Delivery) bool {
	pacing := &p.settings.Alerts
	if pacing.StormMessages == 0 || !delivery.Can().Digests {
		return false
	}
	at := slices.IndexFunc(p.Inboxes, func(in *inbox) bool { return in.Recipient == delivery.Recipient })
	if at < 0 {
		at, p.Inboxes = len(p.Inboxes), append(p.Inboxes, &inbox{Recipient: delivery.Recipient})
	}
	in := p.Inboxes[at]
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
	b.Actions = b.Actions[:min(len(b.Actions), 5)]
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
			for held := range slices.Chunk(in.Held, digestSize) {
				p.deliveries = append(p.deliveries, p.digestOf(held))
			}
			in.Held, in.Digested = nil, p.now
		}
	}
	p.Inboxes = slices.DeleteFunc(p.Inboxes, func(in *inbox) bool {
		return len(in.Held) == 0 && (len(in.Recent) == 0 || p.now.Sub(in.Recent[len(in.Recent)-1]) > p.settings.Alerts.StormWindow)
	})
}

func (p *planner) digestOf(held []Delivery) Delivery {
	first := &held[0]
	out := Delivery{Cluster: first.Cluster, Created: p.now, Recipient: first.Recipient, Optional: first.Optional, Reason: ReasonDigest}
	for _, d := range held {
		out.ID = incident.Hash(out.ID, d.ID)
		out.Viewer.Operator = out.Viewer.Operator || d.Viewer.Operator
		out.Undelivered = append(out.Undelivered, d.Undelivered...)
		for _, job := range d.Incident.Jobs {
			out.Viewer.Runs = append(out.Viewer.Runs, job.Run)
		}
		out.Digest = append(slices.DeleteFunc(out.Digest, func(i incident.Incident) bool { return i.ID == d.Incident.ID }), *d.Incident)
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
