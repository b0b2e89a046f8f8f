package server

import (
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

// writer takes the engine's output to the store. While work is being repeated, what is stored may be
// newer than what the engine says, so changes are held back and only the last of each is written.
type writer struct {
	cluster *Cluster
	lease   *bus.Lease
	log     *zap.Logger

	deliveries []notify.Delivery
	amendments []notify.Amendment
	looks      []engine.Look
	incidents  map[string]incident.Incident
	jobs       map[string]engine.Job
	silences   map[string]route.Silence
	// resting has the large incidents that were stored lately.
	resting map[string]rest
	// sentThrough is set when the engine is rebuilt: its messages up to then went out under other ids.
	sentThrough time.Time
}

func newWriter(c *Cluster, lease *bus.Lease, log *zap.Logger) *writer {
	return &writer{
		cluster: c, lease: lease, log: log, resting: map[string]rest{},
		incidents: map[string]incident.Incident{}, jobs: map[string]engine.Job{}, silences: map[string]route.Silence{},
	}
}

func (w *writer) note(out engine.Output) {
	w.deliveries = append(w.deliveries, out.Deliveries...)
	w.amendments = append(w.amendments, out.Amendments...)
	w.looks = append(w.looks, out.Looks...)
	for _, incident := range out.Incidents {
		w.incidents[incident.ID] = incident
	}
	for _, job := range out.Jobs {
		w.jobs[job.Key] = job
	}
	for _, silence := range out.Silences {
		w.silences[silence.ID] = silence
	}
}

func (w *writer) settled() bool {
	return len(w.deliveries)+len(w.amendments)+len(w.incidents)+len(w.jobs)+len(w.silences) == 0 && w.sentThrough.IsZero()
}

// ask sends the looks to the nodes if they are of the present, and otherwise forgets them.
func (w *writer) ask(present bool) {
	looks := w.looks
	w.looks = nil
	if !present || !w.sentThrough.IsZero() || w.lease.Check() != nil {
		return
	}
	for _, look := range looks {
		if err := w.cluster.Ask(bus.Look{Job: look.Job, Attempt: look.Attempt, UID: look.UID}, look.Nodes); err != nil {
			w.log.Warn("cannot ask for stacks", zap.String("job", look.Job), zap.Error(err))
		}
	}
}

// store writes the deliveries, and then the rest unless the work is a repeat.
func (w *writer) store(ctx context.Context, repeat bool) error {
	for _, d := range w.deliveries {
		if !w.sentThrough.IsZero() && !d.Created.After(w.sentThrough) {
			continue
		}
		if err := w.write("delivery", d.ID, func() error { return w.cluster.owe(ctx, d) }); err != nil {
			return err
		}
	}
	w.deliveries = nil
	if repeat {
		return nil
	}
	w.sentThrough = time.Time{}
	if err := w.storeIncidents(ctx, time.Now(), len(w.amendments) > 0); err != nil {
		return err
	}
	for ; len(w.amendments) > 0; w.amendments = w.amendments[1:] {
		if err := w.write("mark", w.amendments[0].Incident, func() error { return w.amend(ctx, w.amendments[0]) }); err != nil {
			return err
		}
	}
	if err := flush(w, "job", w.jobs, func(job engine.Job) error { return w.cluster.PutJob(ctx, job) }); err != nil {
		return err
	}
	return flush(w, "silence", w.silences, func(s route.Silence) error {
		if s.Until.After(time.Now()) {
			return w.cluster.Silences.Put(ctx, s.ID, s)
		}
		return w.cluster.Silences.Delete(ctx, s.ID)
	})
}

func flush[T any](w *writer, what string, changed map[string]T, put func(T) error) error {
	for _, key := range slices.Sorted(maps.Keys(changed)) {
		if err := w.write(what, key, func() error { return put(changed[key]) }); err != nil {
			return err
		}
		delete(changed, key)
	}
	return nil
}

// write makes one write. A value that can never be stored must not stop the engine.
func (w *writer) write(what, key string, put func() error) error {
	err := put()
	if errors.Is(err, bus.ErrUnstorable) || errors.Is(err, bus.ErrNotFound) || errors.Is(err, bus.ErrDamaged) {
		w.log.Error("cannot store this "+what, zap.String("id", key), zap.Error(err))
		return nil
	}
	return err
}
