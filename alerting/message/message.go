// Package message words a delivery once, for every channel. All of a Message is plain text with no
// control characters, of bounded length. Each channel escapes it for its own markup.
package message

import (
	"cmp"
	"context"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Message is what one recipient is told.
type Message struct {
	Delivery notify.Delivery
	// Subject says alone what happened to which job, and since when.
	Subject string
	// News says why this message is sent. It is empty in a plain first message about an open incident.
	News string

	// The rest describes the incident as it stands, whatever the reason for the message.

	// Status is a word or two, such as "Critical" or "Recovered".
	Status string
	Tone   Tone
	Title  string
	// When is the incident's period, such as "since 10:20 UTC". It is also one of the Facts.
	When string
	// Verdict names the probable cause, and says whose fault it probably is.
	Verdict  string
	Blame    Blame
	Evidence []string
	// Quote is text from outside, such as an error or the ranks' stacks. It alone may have several lines.
	Quote string
	Facts []Fact
	// Items are the jobs of an incident that has several, or the incidents of a digest.
	Items []Item
	Next  string
	// Why says what makes this person a recipient.
	Why string
	// Runbook is a link or, with no server, a command.
	Runbook string
	Links   Links

	// Hurry is closed once other messages wait behind this one, which then waits no longer for its chart.
	Hurry <-chan struct{}
	// Crowded marks one of a great many. They may share connections, and must leave some of a service's rate limit to others.
	Crowded bool

	composer Composer
}

// Tone picks a message's colour and symbol.
type Tone string

// The tones.
const (
	ToneCritical Tone = "critical"
	ToneWarning  Tone = "warning"
	ToneGood     Tone = "good"
	ToneNeutral  Tone = "neutral"
)

// Fact is a labelled value.
type Fact struct{ Label, Value string }

// Item is a line of a list, with a link where there is one.
type Item struct{ Text, Link string }

// Links lead one recipient to one incident. Any of them may be empty.
type Links struct{ Incident, Acknowledge, Mute string }

// Composer makes messages. Its zero value works, without next steps, links or charts.
type Composer struct {
	Runbooks *runbooks.Library
	// Links gives the recipient's links to the delivery's incident, or to one in its digest.
	Links func(notify.Delivery, *incident.Incident) Links
	// Chart draws the delivery's incident as a PNG. It may return nothing.
	Chart func(context.Context, notify.Delivery) ([]byte, error)
	// Zone is the time zone that people read, by default this host's.
	Zone *time.Location
}

// Compose words a delivery.
func (c Composer) Compose(d notify.Delivery) Message {
	if d.Incident == nil {
		return c.notice(d)
	}
	w := wording{Incident: d.Incident, delivery: d, clock: newClock(c.Zone, cmp.Or(d.SentLate, d.Created)), cause: causeOf(d.Incident)}
	m := Message{
		Delivery: d, Subject: w.subject(), News: w.news(), Title: w.title(), When: w.period(), Verdict: w.verdict(), Blame: w.blame(),
		Evidence: w.evidence(), Quote: w.quote(), Facts: w.facts(), Items: w.jobList(), Next: w.next(c.Runbooks),
		Why: w.why(), Runbook: line(w.Runbook, maxLink), Links: c.links(d, d.Incident), composer: c,
	}
	m.Status, m.Tone = w.status()
	return m
}

// Current is the incident as it stands, without the reason for this message. It is what an edit shows.
func (m Message) Current() Message {
	d := m.Delivery
	d.Reason = notify.ReasonEdited
	return m.composer.Compose(d)
}

// links leaves out the actions that no longer apply.
func (c Composer) links(d notify.Delivery, inc *incident.Incident) Links {
	if c.Links == nil {
		return Links{}
	}
	links := c.Links(d, inc)
	if inc.State == incident.StateResolved {
		return Links{Incident: links.Incident}
	}
	if inc.Acknowledged != nil {
		links.Acknowledge = ""
	}
	return links
}

// causeOf is the incident's first finding or, in a view that shows none, what its Cause says.
func causeOf(i *incident.Incident) event.Finding {
	if len(i.Findings) > 0 {
		return i.Findings[0]
	}
	return event.Finding{Kind: i.Cause.Kind, Node: i.Cause.Node, Device: i.Cause.Device, Job: i.Cause.Job, Rank: i.Cause.Rank}
}

// Chart returns the incident's chart as a PNG, or nothing if it fails or is not ready in time.
func (m Message) Chart(ctx context.Context, patience time.Duration) []byte {
	if m.composer.Chart == nil || m.Delivery.Incident == nil {
		return nil
	}
	select {
	case <-m.Hurry:
		return nil
	default:
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	drawn := make(chan []byte, 1)
	go func() {
		var png []byte
		defer func() {
			_ = recover() // A chart library's panic on odd data must not cost the alert.
			drawn <- png
		}()
		if image, err := m.composer.Chart(ctx, m.Delivery); err == nil && len(image) <= maxChartBytes {
			png = image
		}
	}()
	select {
	case png := <-drawn:
		return png
	case <-m.Hurry:
	case <-ctx.Done():
	}
	return nil
}

// Quiet reports whether a delivery only keeps an earlier message current, and has nothing new to tell a person.
func Quiet(d notify.Delivery) bool {
	return d.Reason == notify.ReasonEdited || d.Reason == notify.ReasonRefreshed
}

// First reports whether a delivery can be the recipient's first about its incident.
func First(d notify.Delivery) bool {
	return d.Reason == notify.ReasonOpened || d.Reason == notify.ReasonEscalated || d.Reason == notify.ReasonFallback
}
