package server

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
)

// ledger takes the engine's output to the store. While work is being repeated, what is stored may be
// newer than what the engine says, so changes are held back and only the last of each is written.
type ledger struct {
	cluster *Cluster
	lease   *bus.Lease
	log     *zap.Logger

	deliveries []notify.Delivery
	amendments []notify.Amendment
	incidents  map[string]incident.Incident
	jobs       map[string]engine.Job
	silences   map[string]route.Silence
	// sentThrough is set when the engine is rebuilt: its messages up to then went out under other ids.
	sentThrough time.Time
}

func newLedger(c *Cluster, lease *bus.Lease, log *zap.Logger) *ledger {
	return &ledger{
		cluster: c, lease: lease, log: log,
		incidents: map[string]incident.Incident{}, jobs: map[string]engine.Job{}, silences: map[string]route.Silence{},
	}
}

func (l *ledger) note(out engine.Output) {
	l.deliveries = append(l.deliveries, out.Deliveries...)
	l.amendments = append(l.amendments, out.Amendments...)
	for _, incident := range out.Incidents {
		l.incidents[incident.ID] = incident
	}
	for _, job := range out.Jobs {
		l.jobs[job.Key] = job
	}
	for _, silence := range out.Silences {
		l.silences[silence.ID] = silence
	}
}

func (l *ledger) settled() bool {
	return len(l.deliveries)+len(l.amendments)+len(l.incidents)+len(l.jobs)+len(l.silences) == 0 && l.sentThrough.IsZero()
}

// rebuild prepares for an engine that has lost its state. The open incidents that it does not find again are closed.
func (l *ledger) rebuild(ctx context.Context, saved time.Time) error {
	l.sentThrough = cmp.Or(saved, time.Now())
	incidents, err := l.cluster.ListIncidents(ctx)
	for _, inc := range incidents {
		if inc.State == incident.StateOpen {
			inc.State, inc.Outcome, inc.Resolved = incident.StateResolved, incident.OutcomeUnknown, l.sentThrough
			l.incidents[inc.ID] = inc
		}
	}
	return err
}

// store writes the deliveries, and then the rest unless the work is a repeat.
func (l *ledger) store(ctx context.Context, repeat bool) error {
	for _, d := range l.deliveries {
		if !l.sentThrough.IsZero() && !d.Created.After(l.sentThrough) {
			continue
		}
		if err := l.write("delivery", d.ID, func() error { return l.cluster.owe(ctx, d) }); err != nil {
			return err
		}
	}
	l.deliveries = nil
	if repeat {
		return nil
	}
	l.sentThrough = time.Time{}
	if err := flush(l, "incident", l.incidents, func(inc incident.Incident) error {
		return l.changeIncident(ctx, inc.ID, func(stored *incident.Incident) { *stored = inc })
	}); err != nil {
		return err
	}
	for ; len(l.amendments) > 0; l.amendments = l.amendments[1:] {
		if err := l.write("mark", l.amendments[0].Incident, func() error { return l.amend(ctx, l.amendments[0]) }); err != nil {
			return err
		}
	}
	if err := flush(l, "job", l.jobs, func(job engine.Job) error { return l.cluster.PutJob(ctx, job) }); err != nil {
		return err
	}
	return flush(l, "silence", l.silences, func(s route.Silence) error {
		if s.Until.After(time.Now()) {
			return l.cluster.Silences.Put(ctx, s.ID, s)
		}
		return l.cluster.Silences.Delete(ctx, s.ID)
	})
}

func flush[T any](l *ledger, what string, changed map[string]T, put func(T) error) error {
	for _, key := range slices.Sorted(maps.Keys(changed)) {
		if err := l.write(what, key, func() error { return put(changed[key]) }); err != nil {
			return err
		}
		delete(changed, key)
	}
	return nil
}

// write makes one write. A value that can never be stored must not stop the engine.
func (l *ledger) write(what, key string, put func() error) error {
	err := put()
	if errors.Is(err, bus.ErrUnstorable) || errors.Is(err, bus.ErrNotFound) || errors.Is(err, bus.ErrDamaged) {
		l.log.Error("cannot store this "+what, zap.String("id", key), zap.Error(err))
		return nil
	}
	return err
}

func (l *ledger) amend(ctx context.Context, amendment notify.Amendment) error {
	inc, err := l.cluster.Incident(ctx, amendment.Incident)
	if err != nil {
		return err
	}
	return l.changeIncident(ctx, inc.ID, func(stored *incident.Incident) { stored.AddMark(amendment.Mark) })
}

// changeIncident writes against a revision that was read under the lease. A process that freezes
// at any point of it cannot, on waking, overwrite what its successor has stored.
func (l *ledger) changeIncident(ctx context.Context, id string, change func(*incident.Incident)) error {
	for {
		stored, _ := l.cluster.Incidents.Get(ctx, id) // One that is missing or unreadable is simply replaced.
		if err := cmp.Or(ctx.Err(), l.lease.Check()); err != nil {
			return err
		}
		change(&stored.Value)
		var err error
		if stored.Revision == 0 {
			_, err = l.cluster.Incidents.Create(ctx, id, stored.Value)
		} else {
			_, err = l.cluster.Incidents.Update(ctx, id, stored.Value, stored.Revision)
		}
		if !errors.Is(err, bus.ErrConflict) {
			return err
		}
		time.Sleep(10 * time.Millisecond) // A replica gave an old revision.
	}
}
