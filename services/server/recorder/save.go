package recorder

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

const (
	// settleTime is how long after an incident's end its recording goes on.
	settleTime = 2 * time.Minute
	// refreshEvery saves an open incident again, before its events leave the buffer.
	refreshEvery = time.Hour
	retryAfter   = time.Minute
	lookEvery    = 500 * time.Millisecond
)

// save records when an incident's recording was last saved.
type save struct {
	At time.Time `json:"at"`
	// Final is set when the incident had ended, with that many Findings and Jobs, at Resolved.
	Final    bool      `json:"final,omitempty"`
	Resolved time.Time `json:"resolved,omitzero"`
	Findings int       `json:"findings,omitempty"`
	Jobs     int       `json:"jobs,omitempty"`
}

// covers reports whether the saved recording is complete. Late events can reopen an incident, or correct it.
func (s save) covers(i *incident.Incident) bool {
	return s.Final && i.State == incident.StateResolved && s.Resolved.Equal(i.Resolved) && s.Findings == len(i.Findings) && s.Jobs == len(i.Jobs)
}

// pendingSave is an incident that is still to be saved, for the first time or again.
type pendingSave struct {
	incident incident.Incident
	// due is the next saving, and ended when the incident was first seen resolved.
	due, ended time.Time
}

type saveQueue struct {
	mu      sync.Mutex
	pending map[string]pendingSave
}

// Run saves each incident of warning and above when it opens, each hour while it lasts, and after
// it ends, until ctx ends. Of all the processes that call it, one does the work.
func (r *Recorder) Run(ctx context.Context) {
	r.options.Bus.Hold(ctx, "recorder of "+r.options.Streams.Name(), func(ctx context.Context, lease *bus.Lease) error {
		queue := &saveQueue{pending: map[string]pendingSave{}}
		tasks, ctx := errgroup.WithContext(ctx)
		tasks.Go(func() error {
			return r.options.Store.Incidents.Watch(ctx, func(entry bus.Entry[incident.Incident]) { r.note(ctx, queue, entry) }, func() {})
		})
		tasks.Go(func() error {
			for wait.Sleep(ctx, lookEvery) {
				if err := r.saveDue(ctx, queue, lease); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
		return tasks.Wait()
	})
}

func (r *Recorder) note(ctx context.Context, queue *saveQueue, entry bus.Entry[incident.Incident]) {
	inc, now := entry.Value, time.Now()
	queue.mu.Lock()
	defer queue.mu.Unlock()
	d, known := queue.pending[entry.Key]
	if entry.Deleted || inc.MergedInto != "" || !known && inc.Severity.Level() < event.Warning.Level() {
		delete(queue.pending, entry.Key)
		return
	}
	if !known {
		if last, _ := r.saves.Get(ctx, inc.ID); last.Value.covers(&inc) { // With no record of a save, it is saved.
			return
		}
		d.due = now
	}
	d.incident = inc
	if inc.State != incident.StateResolved {
		d.ended = time.Time{}
	} else if d.ended.IsZero() {
		d.ended = now
		if d.due.After(now.Add(r.settle)) {
			d.due = now.Add(r.settle)
		}
	}
	queue.pending[inc.ID] = d
}

func (r *Recorder) saveDue(ctx context.Context, queue *saveQueue, lease *bus.Lease) error {
	queue.mu.Lock()
	pending := slices.SortedFunc(maps.Values(queue.pending), func(a, b pendingSave) int { return a.due.Compare(b.due) })
	queue.mu.Unlock()
	for _, d := range pending {
		now := time.Now()
		if d.due.After(now) {
			break
		}
		i := &d.incident
		made := save{At: now, Final: !d.ended.IsZero() && now.Sub(d.ended) >= r.settle, Resolved: i.Resolved, Findings: len(i.Findings), Jobs: len(i.Jobs)}
		err := r.save(ctx, i, made, lease)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			r.options.Log.Warn("cannot save a recording, and will try again", zap.String("incident", i.ID), zap.Error(err))
		}
		queue.done(i.ID, made, err == nil, r.settle)
	}
	return nil
}

func (r *Recorder) save(ctx context.Context, incident *incident.Incident, made save, lease *bus.Lease) error {
	file, err := r.record(ctx, incident)
	if err != nil {
		return err
	}
	if err := lease.Check(); err != nil {
		return err
	}
	if err := r.files.Put(ctx, incident.ID, bytes.NewReader(file)); err != nil {
		return err
	}
	return r.saves.Put(ctx, incident.ID, made)
}

// done sets an incident's next saving, by what is known of it now.
func (queue *saveQueue) done(id string, made save, saved bool, settle time.Duration) {
	queue.mu.Lock()
	defer queue.mu.Unlock()
	d, known := queue.pending[id]
	switch {
	case !known || saved && made.covers(&d.incident):
		delete(queue.pending, id)
		return
	case !saved:
		d.due = time.Now().Add(retryAfter)
	case !d.ended.IsZero():
		d.due = d.ended.Add(settle)
	default:
		d.due = time.Now().Add(refreshEvery)
	}
	queue.pending[id] = d
}
