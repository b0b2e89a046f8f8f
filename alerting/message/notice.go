package message

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

const maxDigestItems = 15

// notice words a delivery that is about no one incident.
func (c Composer) notice(d notify.Delivery) Message {
	m := Message{Title: "A notice from jobwatch", Status: "Notice", Tone: ToneNeutral}
	switch d.Reason {
	case notify.ReasonDigest:
		m = c.digest(d)
	case notify.ReasonFinished:
		m = c.finished(d)
	case notify.ReasonWeekly:
		m = c.weekly(d)
	case notify.ReasonRefused:
		m = refused(d)
	case notify.ReasonTest:
		m = Message{
			Title: "Test message from jobwatch", Status: "Test", Tone: ToneGood,
			Verdict: "Alerts will reach you here. Nothing is wrong, and there is nothing to do.",
			Why:     "You got this because somebody ran jobwatch doctor.",
		}
	}
	m.Delivery, m.Subject = d, cmp.Or(m.Subject, m.Title)
	return m
}

// among follows the roles in a message about several jobs, since each role names only one.
func among(roles []string) string {
	return words.If(slices.ContainsFunc(roles, func(why string) bool { return strings.Contains(why, " job ") }), ", and likewise for any other job here")
}

// Test is the notice that shows a recipient that alerts reach them.
func Test(to recipient.Recipient, now time.Time) Message {
	return Composer{}.Compose(notify.Delivery{ID: "test-" + now.Format(time.RFC3339Nano), Created: now, Recipient: to, Reason: notify.ReasonTest})
}

// digest lists a storm's incidents: the open ones first, and among those the most severe.
func (c Composer) digest(d notify.Delivery) Message {
	incidents := slices.Clone(d.Digest)
	slices.SortStableFunc(incidents, func(a, b incident.Incident) int { return cmp.Compare(notify.Gravity(&b), notify.Gravity(&a)) })
	m := Message{
		Status: "Digest", Tone: ToneNeutral, Why: because(d.Why, d.Viewer, among(d.Why)),
		News: "Many alerts came at once, so they are gathered here.",
		Next: "Start at the top. To see them all, run: jobwatch incidents",
	}
	if len(d.Undelivered) > 0 {
		m.News += " Some could not be delivered to " + undelivered(d) + ". Please pass them on."
	}
	today := newClock(c.Zone, cmp.Or(d.SentLate, d.Created))
	m.News = words.Sentences(m.News, delay(d, today))
	all, open, worst := len(incidents)+d.Unlisted.Incidents, d.Unlisted.Open, ""
	for i := range incidents {
		inc := &incidents[i]
		if notify.Gravity(inc) > 0 {
			open++
		}
		if i >= maxDigestItems {
			continue
		}
		w := wording{Incident: inc, clock: today, cause: causeOf(inc)}
		m.Items = append(m.Items, Item{Text: w.subject(), Link: c.links(d, inc).Incident})
		if i == 0 {
			_, m.Tone = w.status()
			worst = ". " + w.subject()
		}
	}
	if rest := all - len(m.Items); rest > 0 {
		m.Items = append(m.Items, Item{Text: "And " + words.Count(rest, "more incident") + "."})
	}
	m.Title = fmt.Sprintf("%s, %d still open", words.Count(all, "incident"), open)
	m.Subject = "[Digest] " + m.Title + worst
	return m
}
