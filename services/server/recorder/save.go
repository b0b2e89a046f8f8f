package recorder

import (
	"bytes"
	"cmp"
	"context"
	"errors"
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
	// After a round the recorder rests restFactor times as long as it took, up to longestRest. The buffer keeps
	// the evidence for hours, and a storm's messages need the CPU now.
	restFactor, longestRest = 3, 30 * time.Second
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

// outline is the part of a stored incident that says when to save it.
type outline struct {
	State      string         `json:"state"`
	Severity   event.Severity `json:"severity"`
	Resolved   time.Time      `json:"resolved"`
	MergedInto string         `json:"merged_into"`
	Findings   []struct{}     `json:"findings"`
	Jobs       []struct{}     `json:"jobs"`
}

func outlineOf(i *incident.Incident) outline {
	return outline{i.State, i.Severity, i.Resolved, i.MergedInto, make([]struct{}, len(i.Findings)), make([]struct{}, len(i.Jobs))}
}

// wanted is the save that would complete the incident's recording, if it has ended.
func (i outline) wanted() save {
	return save{Final: i.State == incident.StateResolved, Resolved: i.Resolved, Findings: len(i.Findings), Jobs: len(i.Jobs)}
}

// covers reports whether the saved recording is complete. Late events can reopen an incident, or correct it.
func (s save) covers(wanted save) bool {
	return s.Final && wanted.Final && s.Resolved.Equal(wanted.Resolved) && s.Findings == wanted.Findings && s.Jobs == wanted.Jobs
}

// pendingSave is an incident that is still to be saved, for the first time or again.
type pendingSave struct {
	id     string
	wanted save
	// due is the next saving, and ended when the incident was first seen resolved.
	due, ended time.Time
	// old marks one that had ended before the recorder began, and so goes after any other.
	old bool
}

type saveQueue struct {
	mu       sync.Mutex
	pending  map[string]*pendingSave
	caughtUp bool
}

// Run saves each incident of warning and above when it opens, each hour while it lasts, and after
// it ends, until ctx ends. Of all the processes that call it, one does the work.
func (r *Recorder) Run(ctx context.Context) {
	r.options.Bus.Hold(ctx, "recorder of "+r.options.Streams.Name(), func(ctx context.Context, lease *bus.Lease) error {
		queue := &saveQueue{pending: map[string]*pendingSave{}}
		tasks, ctx := errgroup.WithContext(ctx)
		tasks.Go(func() error {
			return bus.Skim(ctx, r.options.Store.Incidents, func(entry bus.Entry[outline]) { r.note(ctx, queue, entry) }, func() { queue.caughtUp = true })
		})
		tasks.Go(func() error {
			for rest := lookEvery; wait.Sleep(ctx, rest); {
				began := time.Now()
				r.saveTogether(ctx, queue, queue.takeDue(began), lease)
				rest = min(max(restFactor*time.Since(began), lookEvery), longestRest)
			}
			return ctx.Err()
		})
		return tasks.Wait()
	})
}

func (r *Recorder) note(ctx context.Context, queue *saveQueue, entry bus.Entry[outline]) {
	inc, now := &entry.Value, time.Now()
	queue.mu.Lock()
	defer queue.mu.Unlock()
	d, wanted := queue.pending[entry.Key], inc.wanted()
	if entry.Deleted || inc.MergedInto != "" || d == nil && inc.Severity.Level() < event.Warning.Level() {
		delete(queue.pending, entry.Key)
		return
	}
	if d == nil {
		if last, _ := r.saves.Get(ctx, entry.Key); last.Value.covers(wanted) { // With no record of a save, it is saved.
			return
		}
		d = &pendingSave{id: entry.Key, due: now}
		queue.pending[entry.Key] = d
	}
	d.wanted, d.old = wanted, wanted.Final && !queue.caughtUp
	if !wanted.Final {
		d.ended = time.Time{}
	} else if d.ended.IsZero() {
		d.ended = now
		if d.due.After(now.Add(r.settle)) {
			d.due = now.Add(r.settle)
		}
	}
}

// takeDue returns the next round's incidents.
func (queue *saveQueue) takeDue(now time.Time) (due []pendingSave) {
	queue.mu.Lock()
	defer queue.mu.Unlock()
	var old []pendingSave
	for _, d := range queue.pending {
		switch {
		case d.due.After(now):
		case !d.old:
			due = append(due, *d)
		case len(old) < roundSize:
			old = append(old, *d)
		}
	}
	slices.SortFunc(due, func(a, b pendingSave) int { return a.due.Compare(b.due) })
	return append(due, old...)[:min(len(due)+len(old), roundSize)]
}

// saveTogether saves the incidents in one round, and then one by one those that it had no room for.
func (r *Recorder) saveTogether(ctx context.Context, queue *saveQueue, due []pendingSave, lease *bus.Lease) {
	shared, crowdedOut := r.newRound(ctx, len(due)), make([]bool, len(due))
	var members sync.WaitGroup
	for n, d := range due {
		members.Go(func() {
			made, err := shared.save(ctx, d, lease)
			if crowdedOut[n] = errors.Is(err, errNoRoom); crowdedOut[n] || ctx.Err() != nil {
				return
			}
			if err != nil {
				r.options.Log.Warn("cannot save a recording, and will try again", zap.String("incident", d.id), zap.Error(err))
			}
			queue.done(d.id, made, err == nil, r.settle)
		})
	}
	members.Wait()
	for n := range due {
		if crowdedOut[n] {
			r.saveTogether(ctx, queue, due[n:n+1], lease)
		}
	}
}

func (r *round) save(ctx context.Context, d pendingSave, lease *bus.Lease) (made save, err error) {
	now := time.Now()
	var file []byte
	stored, err := r.options.Store.Incidents.Get(ctx, d.id)
	if err == nil {
		file, err = r.record(ctx, &stored.Value)
	} else if (errors.Is(err, bus.ErrNotFound) || errors.Is(err, bus.ErrDamaged)) && d.wanted.Final {
		made, err = d.wanted, nil // There is nothing left to save.
	}
	r.leave(ctx)
	if err != nil || file == nil {
		return made, err
	}
	made = outlineOf(&stored.Value).wanted()
	made.At, made.Final = now, made.Final && !d.ended.IsZero() && now.Sub(d.ended) >= r.settle
	// Each write is synced, and those of a whole round at once would hold up the bus.
	r.writing.Lock()
	defer r.writing.Unlock()
	if err := cmp.Or(lease.Check(), ctx.Err()); err != nil {
		return made, err
	}
	if err := r.files.Put(ctx, d.id, bytes.NewReader(file)); err != nil {
		return made, err
	}
	return made, r.saves.Put(ctx, d.id, made)
}

// done sets an incident's next saving, by what is known of it now.
func (queue *saveQueue) done(id string, made save, saved bool, settle time.Duration) {
	queue.mu.Lock()
	defer queue.mu.Unlock()
	switch d := queue.pending[id]; {
	case d == nil || saved && made.covers(d.wanted):
		delete(queue.pending, id)
	case !saved:
		d.due = time.Now().Add(retryAfter)
	case !d.ended.IsZero():
		d.due = d.ended.Add(settle)
	default:
		d.due = time.Now().Add(refreshEvery)
	}
}
