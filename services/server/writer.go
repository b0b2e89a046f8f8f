package server

import (
	"context"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/courier"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// writer takes the engine's output to the store. While work is being repeated, what is stored may be
// newer than what the engine says, so changes are held back and only the last of each is written.
// A storm's output takes longer to write than a tick lasts, so it is written a part at a time, between batches.
type writer struct {
	cluster *Cluster
	lease   *bus.Lease
	log     *zap.Logger

	deliveries  courier.Backlog
	amendments  []notify.Amendment
	looks       []engine.Look
	actions     []actionEntry
	incidents   map[string]incident.Incident
	jobs        map[string]engine.Job
	silences    map[string]route.Silence
	preferences map[string]engine.Preferences
	// sentThrough is set when the engine is rebuilt: its messages up to then went out under other ids.
	sentThrough time.Time
	// repeat is set while the engine repeats work.
	repeat bool
	pace   incidentPace
}

func newWriter(c *Cluster, lease *bus.Lease, log *zap.Logger) *writer {
	return &writer{
		cluster: c, lease: lease, log: log, pace: incidentPace{stored: map[string]written{}},
		incidents: map[string]incident.Incident{}, jobs: map[string]engine.Job{}, silences: map[string]route.Silence{},
		preferences: map[string]engine.Preferences{},
	}
}

func (w *writer) note(out engine.Output) {
	w.deliveries.Add(slices.DeleteFunc(out.Deliveries, func(d notify.Delivery) bool {
		return !w.sentThrough.IsZero() && !d.Created.After(w.sentThrough)
	}))
	w.amendments = append(w.amendments, out.Amendments...)
	for _, r := range out.Actions {
		w.actions = append(w.actions, newAction(r, w.sentThrough))
	}
	w.looks = append(w.looks, out.Looks...)
	for _, incident := range out.Incidents {
		w.incidents[incident.ID] = incident
	}
	for _, job := range out.Jobs {
		if unstored, ok := w.jobs[job.Key]; ok && !job.Displaces(&unstored.Run) {
			job.KeepCurves(&unstored)
		}
		w.jobs[job.Key] = job
	}
	for _, p := range out.Preferences {
		w.preferences[p.User] = p
	}
	for _, silence := range out.Silences {
		w.silences[silence.ID] = silence
	}
}

func (w *writer) settled() bool {
	return w.deliveries.Len()+len(w.actions)+len(w.amendments)+len(w.incidents)+len(w.jobs)+len(w.silences)+len(w.preferences) == 0 && w.sentThrough.IsZero()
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

// shift bounds one call of store. The zero value writes everything.
type shift struct {
	// until is when to stop, and paced leaves the lesser changes of incidents that are over their budget.
	until time.Time
	paced bool
}

func (s shift) over() bool { return !s.until.IsZero() && time.Now().After(s.until) }

// store writes the deliveries and the actions, and the rest unless the work is a repeat. Deliveries have at least two thirds of the time.
func (w *writer) store(ctx context.Context, s shift) error {
	first := s
	if !s.until.IsZero() {
		first.until = s.until.Add(-time.Until(s.until) / 3)
	}
	if err := w.storeDeliveries(ctx, first); err != nil {
		return err
	}
	for len(w.actions) > 0 {
		if err := w.write("action", w.actions[0].Request.ID, func() error { return w.cluster.request(ctx, w.actions[0]) }); err != nil {
			return err
		}
		if w.actions = w.actions[1:]; s.over() {
			break
		}
	}
	if !w.repeat {
		w.sentThrough = time.Time{}
		if err := w.storeChanges(ctx, s); err != nil {
			return err
		}
	}
	return w.storeDeliveries(ctx, s)
}

func (w *writer) storeDeliveries(ctx context.Context, s shift) (err error) {
	for err == nil && w.deliveries.Len() > 0 {
		err = w.deliveries.StoreNext(func(d notify.Delivery, turn courier.Turn) error {
			return w.write("delivery", d.ID, func() error { return w.cluster.owe(ctx, d, turn) })
		})
		if s.over() {
			break
		}
	}
	return err
}

// storeChanges writes at least one change of each sort, so that a slow store starves none.
func (w *writer) storeChanges(ctx context.Context, s shift) error {
	if err := flush(w, s, "silence", w.silences, slices.Sorted(maps.Keys(w.silences)), func(silence route.Silence) error {
		if silence.Until.After(time.Now()) {
			return w.cluster.Silences.Put(ctx, silence.ID, silence)
		}
		return w.cluster.Silences.Delete(ctx, silence.ID)
	}); err != nil {
		return err
	}
	if err := flush(w, s, "preference", w.preferences, slices.Sorted(maps.Keys(w.preferences)), func(p engine.Preferences) error {
		return w.cluster.PutPreferences(ctx, p)
	}); err != nil {
		return err
	}
	putIncident := func(inc incident.Incident) error {
		w.pace.wrote(&inc, time.Now())
		return w.replaceIncident(ctx, inc)
	}
	news, lesser := w.pace.sort(w.incidents)
	if err := flush(w, s, "incident", w.incidents, news, putIncident); err != nil {
		return err
	}
	for ; len(w.amendments) > 0; w.amendments = w.amendments[1:] {
		if err := w.write("mark", w.amendments[0].Incident, func() error { return w.amend(ctx, w.amendments[0]) }); err != nil {
			return err
		}
	}
	if err := w.storeJobs(ctx, s); err != nil {
		return err
	}
	// Writing them early hastens a snapshot only when nothing else is left.
	if s.paced || !s.until.IsZero() && w.deliveries.Len()+len(w.jobs) > 0 {
		lesser = w.pace.affordable(w.incidents, lesser, time.Now())
	}
	return flush(w, s, "incident", w.incidents, lesser, putIncident)
}

// jobsAtOnce is how many jobs are written between two looks at the clock.
const jobsAtOnce = 128

// storeJobs leaves the waiting jobs to the last, since the others have logs to be read.
func (w *writer) storeJobs(ctx context.Context, s shift) error {
	var started, waiting []string
	for key, job := range w.jobs {
		if job.State == event.StatePending {
			waiting = append(waiting, key)
		} else {
			started = append(started, key)
		}
	}
	slices.Sort(started)
	slices.Sort(waiting)
	var jobs []engine.Job
	for keys := range slices.Chunk(append(started, waiting...), jobsAtOnce) {
		jobs = jobs[:0]
		for _, key := range keys {
			jobs = append(jobs, w.jobs[key])
		}
		if err := w.write("job, or one after it", keys[0], func() error { return w.cluster.PutJobs(ctx, jobs...) }); err != nil {
			return err
		}
		for _, key := range keys {
			delete(w.jobs, key)
		}
		if s.over() {
			break
		}
	}
	return nil
}

func flush[T any](w *writer, s shift, what string, changed map[string]T, keys []string, put func(T) error) error {
	for _, key := range keys {
		if err := w.write(what, key, func() error { return put(changed[key]) }); err != nil {
			return err
		}
		if delete(changed, key); s.over() {
			break
		}
	}
	return nil
}

// write makes one write. A value that can never be stored must not stop the engine.
func (w *writer) write(what, key string, put func() error) error {
	err := put()
	if bus.IsOfOneKey(err) {
		w.log.Error("cannot store this "+what, zap.String("id", key), zap.Error(err))
		return nil
	}
	return err
}
