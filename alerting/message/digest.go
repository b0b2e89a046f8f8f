package message

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/alerting"
)

const maxDigestItems = 15

// digest lists a storm's incidents: the open ones first, and among those the most severe.
func (c Composer) digest(d alerting.Delivery) Message {
	weight := func(i alerting.Incident) int {
		if i.State == alerting.StateResolved {
			return 0
		}
		return 1 + i.Severity.Level()
	}
	incidents := slices.Clone(d.Digest)
	slices.SortStableFunc(incidents, func(a, b alerting.Incident) int { return cmp.Compare(weight(b), weight(a)) })
	m := Message{
		Delivery: d, Status: "Digest", Tone: ToneNeutral, Why: role(d.Viewer),
		News: "Many alerts came at once, so they are gathered here.",
		Next: "Start at the top. To see them all, run: jobwatch incidents",
	}
	if len(d.Undelivered) > 0 {
		m.News += " Some could not be delivered to " + undelivered(d) + ". Please pass them on."
	}
	open, worst := 0, ""
	for i := range incidents {
		incident := &incidents[i]
		if weight(*incident) > 0 {
			open++
		}
		if i >= maxDigestItems {
			continue
		}
		w := wording{Incident: incident, clock: newClock(c.Zone, d.Created), cause: causeOf(incident)}
		m.Items = append(m.Items, Item{Text: w.subject(), Link: c.links(d, incident).Incident})
		if i == 0 {
			_, m.Tone = w.status()
			worst = ". " + w.subject()
		}
	}
	if rest := len(incidents) - len(m.Items); rest > 0 {
		m.Items = append(m.Items, Item{Text: "And " + alerting.Count(rest, "more incident") + "."})
	}
	m.Title = fmt.Sprintf("%s, %d still open", alerting.Count(len(incidents), "incident"), open)
	m.Subject = "[Digest] " + m.Title + worst
	return m
}
