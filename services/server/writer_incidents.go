package server

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// Lesser changes have a budget of time, of which each job, finding and recipient takes costPerItem, and
	// an incident leastCost more. A calm cluster never gets further ahead of it than costBurst.
	costPerItem, leastCost = 2 * time.Millisecond, 20 * time.Millisecond
	costBurst, mostCost    = 10 * time.Second, 30 * time.Second
	// paceMemory is how long after a write the next change may count as a lesser one.
	paceMemory = 5 * time.Minute
)

// incidentPace spaces out the lesser changes of incidents, such as a growing loss or one more message delivered.
// Each write is of the whole incident, and every process reads it, so a storm's would take all the CPU.
type incidentPace struct {
	// spent is how far the budget is used up.
	spent time.Time
	// stored has what was lately written of each incident.
	stored map[string]written
	swept  time.Time
}

// written is what people wait to see of an incident.
type written struct {
	at                time.Time
	state, mergedInto string
	severity          event.Severity
	kind              event.Kind
	marks, actions    int
	// size counts the jobs, the open findings, and the recipients, whose links work only once they are stored.
	size int
}

func writtenAt(i *incident.Incident, at time.Time) written {
	w := written{at, i.State, i.MergedInto, i.Severity, i.Cause.Kind, len(i.Marks), len(i.Actions), len(i.Jobs) + len(i.Recipients)}
	for n := range i.Findings {
		if !i.Findings[n].Closed {
			w.size++
		}
	}
	return w
}

// lesser reports whether a change may wait. In a large incident, so may a change of a fiftieth of its size.
func (p *incidentPace) lesser(i *incident.Incident) bool {
	last, known := p.stored[i.ID]
	now := writtenAt(i, last.at)
	if max(now.size-last.size, last.size-now.size) <= last.size/50 {
		now.size = last.size
	}
	return known && now == last
}

// sort returns the ids of the changed incidents: those with news in the order opened, and the others with the stalest first.
func (p *incidentPace) sort(changed map[string]incident.Incident) (news, lesser []string) {
	numbers := map[string]int64{}
	for id, inc := range changed {
		if p.lesser(&inc) {
			lesser = append(lesser, id)
		} else {
			news, numbers[id] = append(news, id), inc.Number
		}
	}
	slices.SortFunc(news, func(a, b string) int { return cmp.Or(cmp.Compare(numbers[a], numbers[b]), cmp.Compare(a, b)) })
	slices.SortFunc(lesser, func(a, b string) int { return p.stored[a].at.Compare(p.stored[b].at) })
	return news, lesser
}

// affordable returns the first of the ids, as many as the budget allows now.
func (p *incidentPace) affordable(changed map[string]incident.Incident, ids []string, now time.Time) []string {
	for n, id := range ids {
		if p.spent.Sub(now) >= costBurst {
			return ids[:n]
		}
		inc := changed[id]
		cost := leastCost + costPerItem*time.Duration(len(inc.Jobs)+len(inc.Findings)+len(inc.Recipients))
		p.spent = event.Later(p.spent, now).Add(min(cost, mostCost))
	}
	return ids
}

func (p *incidentPace) wrote(i *incident.Incident, now time.Time) {
	p.stored[i.ID] = writtenAt(i, now)
	if now.Sub(p.swept) > paceMemory {
		p.swept = now
		maps.DeleteFunc(p.stored, func(_ string, last written) bool { return now.Sub(last.at) > paceMemory })
	}
}

func (w *writer) replaceIncident(ctx context.Context, inc incident.Incident) error {
	return w.putIncident(ctx, inc.ID, func() (incident.Incident, uint64) {
		revision, _ := w.cluster.Incidents.Revision(ctx, inc.ID) // With none, it is created.
		return inc, revision
	})
}

func (w *writer) amend(ctx context.Context, amendment notify.Amendment) error {
	inc, unwritten := w.incidents[amendment.Incident]
	if !unwritten || inc.MergedInto != "" {
		var err error
		if inc, err = w.cluster.Incident(ctx, cmp.Or(inc.MergedInto, amendment.Incident)); err != nil {
			return err
		}
	}
	// A change that is yet to be written would wipe the mark out.
	if inc, unwritten := w.incidents[inc.ID]; unwritten {
		amendment.Apply(&inc)
		w.incidents[inc.ID] = inc
		return nil
	}
	return w.putIncident(ctx, inc.ID, func() (incident.Incident, uint64) {
		stored, err := w.cluster.Incidents.Get(ctx, inc.ID)
		if err != nil {
			stored.Value = inc
		}
		amendment.Apply(&stored.Value)
		return stored.Value, stored.Revision
	})
}

// putIncident writes against a revision that was read under the lease. A process that freezes
// at any point of it cannot, on waking, overwrite what its successor has stored. The exception is an incident
// too large for one message, which is then out of date until its next change.
func (w *writer) putIncident(ctx context.Context, id string, next func() (incident.Incident, uint64)) error {
	for {
		inc, revision := next()
		if err := cmp.Or(ctx.Err(), w.lease.Check()); err != nil {
			return err
		}
		var err error
		if revision == 0 {
			_, err = w.cluster.Incidents.Create(ctx, id, inc)
		} else {
			_, err = w.cluster.Incidents.Update(ctx, id, inc, revision)
		}
		if !errors.Is(err, bus.ErrConflict) {
			return err
		}
		time.Sleep(10 * time.Millisecond) // A replica gave an old revision.
	}
}
