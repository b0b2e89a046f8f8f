// Package replay runs files, recordings and history through the engine that a live service uses.
// It streams in bounded memory, gives the same incidents for the same input, and sends nothing.
package replay

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// batchSize is how many events the engine takes at once.
const batchSize = 2048

// Player feeds one engine, and keeps the latest state of each incident.
type Player struct {
	// Summary, if set, counts the messages.
	Summary *Summary

	engine    *engine.Engine
	batch     []event.Event
	incidents map[string]incident.Incident
	// clock is the newest time seen, which stands in for the service's own. first is the oldest.
	clock, first time.Time
}

// NewPlayer starts from an engine, which is usually new.
func NewPlayer(e *engine.Engine) *Player {
	e.Rehearse()
	return &Player{engine: e, incidents: map[string]incident.Incident{}}
}

// Play takes the next event. For events that no service has stored, it makes the ticks from their times.
func (p *Player) Play(e event.Event) {
	// The engine may forget a short job within one batch, before it has put it out.
	if p.Summary != nil && e.Type == event.TypeJob {
		p.Summary.noteJob(e.Job)
	}
	if e.Arrived.IsZero() && e.Type != event.TypeTick {
		if e.Time.After(p.clock) {
			// A second's tick follows its events, or a sparse series would seem silent just before each sample.
			if !p.clock.IsZero() && e.Time.Unix() != p.clock.Unix() {
				p.batch = append(p.batch, event.Event{Type: event.TypeTick, Time: p.clock})
				if p.Summary != nil {
					p.batch = append(p.batch, engine.GapUntil(e.Time))
				}
			}
			p.first, p.clock = cmp.Or(p.first, e.Time), e.Time
		}
		e.Arrived, e.Sent = p.clock, time.Time{}
	}
	p.batch = append(p.batch, e)
	if len(p.batch) >= batchSize {
		p.apply()
	}
}

func (p *Player) apply() {
	p.keep(p.engine.Apply(p.batch))
	p.batch = p.batch[:0]
}

func (p *Player) keep(out engine.Output) {
	if p.Summary != nil {
		p.Summary.Add(out)
	}
	for _, incident := range out.Incidents {
		p.incidents[incident.ID] = incident
	}
	for _, amendment := range out.Amendments {
		if incident, ok := p.incidents[amendment.Incident]; ok {
			amendment.Apply(&incident)
			p.incidents[incident.ID] = incident
		}
	}
}

// Finish ends the input, and returns the incidents in the order opened, as an operator sees them.
func (p *Player) Finish() []incident.Incident {
	if !p.clock.IsZero() {
		p.batch = append(p.batch, event.Event{Type: event.TypeTick, Time: p.clock})
	}
	p.apply()
	p.keep(p.engine.Flush())
	var listed []incident.Incident
	for inc := range maps.Values(p.incidents) {
		if inc.MergedInto == "" {
			view, _ := inc.For(incident.Viewer{Operator: true})
			listed = append(listed, view)
		}
	}
	slices.SortFunc(listed, func(a, b incident.Incident) int { return cmp.Compare(a.Number, b.Number) })
	if p.Summary != nil {
		p.Summary.addWeekly(p.engine, listed, p.first, p.clock)
	}
	return listed
}
