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
)

const (
	// In a storm each delivered message changes the incident, and every process reads it whole each time it is stored.
	// So one with leastResting jobs, findings and recipients, or more, rests for restPerItem for each.
	leastResting = 1000
	restPerItem  = 500 * time.Microsecond
	longestRest  = 30 * time.Second
)

// rest is how long an incident is not stored again, unless something that people wait for has changed.
type rest struct {
	until time.Time
	state string
	marks int
	// told counts the recipients, whose links work only once they are stored.
	told int
}

func sizeOf(inc *incident.Incident) int {
	return len(inc.Jobs) + len(inc.Findings) + len(inc.Recipients)
}

func (r rest) holds(inc *incident.Incident, now time.Time) bool {
	return now.Before(r.until) && inc.State == r.state && len(inc.Marks) == r.marks && len(inc.Recipients) < r.told+leastResting/10
}

// storeIncidents writes those that have changed and are not resting or, with all, every one that has changed.
func (w *writer) storeIncidents(ctx context.Context, now time.Time, all bool) error {
	maps.DeleteFunc(w.resting, func(_ string, r rest) bool { return !now.Before(r.until) })
	for _, id := range slices.Sorted(maps.Keys(w.incidents)) {
		inc := w.incidents[id]
		if !all && w.resting[id].holds(&inc, now) {
			continue
		}
		if err := w.write("incident", id, func() error { return w.replaceIncident(ctx, inc) }); err != nil {
			return err
		}
		delete(w.incidents, id)
		if size := sizeOf(&inc); size >= leastResting {
			w.resting[id] = rest{now.Add(min(time.Duration(size)*restPerItem, longestRest)), inc.State, len(inc.Marks), len(inc.Recipients)}
		}
	}
	return nil
}

func (w *writer) replaceIncident(ctx context.Context, inc incident.Incident) error {
	return w.putIncident(ctx, inc.ID, func() (incident.Incident, uint64) {
		revision, _ := w.cluster.Incidents.Revision(ctx, inc.ID) // With none, it is created.
		return inc, revision
	})
}

func (w *writer) amend(ctx context.Context, amendment notify.Amendment) error {
	inc, err := w.cluster.Incident(ctx, amendment.Incident)
	if err != nil {
		return err
	}
	return w.putIncident(ctx, inc.ID, func() (incident.Incident, uint64) {
		stored, err := w.cluster.Incidents.Get(ctx, inc.ID)
		if err != nil {
			stored.Value = inc
		}
		stored.Value.AddMark(amendment.Mark)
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
