// Package recorder saves each incident's evidence from the buffer, and hands it to those who may see it.
package recorder

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/store"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/replay/recording"
)

const (
	// incidentBytes bounds the events of an incident's recording, and rangeBytes those of a job's or a time range's.
	incidentBytes, rangeBytes = 16 << 20, 128 << 20
	// readers is how many requests may read the buffer at once.
	readers = 2
)

// Options are what a Recorder is made of.
type Options struct {
	Bus     *bus.Bus
	Streams *bus.Cluster
	Store   *store.Store
	// Settings returns those in force.
	Settings func() engine.Settings
	// Keep is how long a recording is kept.
	Keep time.Duration
	Log  *zap.Logger
}

// Recorder serves one cluster, to any number of callers at once.
type Recorder struct {
	options Options
	files   *bus.Objects
	saves   *bus.KV[save]
	turns   chan struct{}
	crowded crowded
	// limit, room and settle are incidentBytes, roundBytes and settleTime, except in tests.
	limit, room int
	settle      time.Duration
	// passes counts the readings of the buffer that recordings have shared.
	passes atomic.Int64
}

// Open opens a cluster's recordings. Every process can then read them, and those that call Run take turns to save them.
func Open(ctx context.Context, o Options) (*Recorder, error) {
	r := &Recorder{options: o, turns: make(chan struct{}, readers), limit: incidentBytes, room: roundBytes, settle: settleTime}
	var err error
	if r.files, err = o.Bus.Objects(ctx, "recordings-"+o.Streams.Name(), o.Keep); err != nil {
		return nil, err
	}
	r.saves, err = bus.OpenKV[save](ctx, o.Bus, bus.Bucket{Name: "recorded-" + o.Streams.Name(), TTL: o.Keep, Relaxed: true})
	return r, err
}

// Incident returns what a viewer may see of an incident's recording. An open incident gives what there is so far.
func (r *Recorder) Incident(ctx context.Context, id string, viewer incident.Viewer) ([]byte, error) {
	return r.inTurn(ctx, viewer, func() ([]byte, error) { return r.whole(ctx, id) })
}

func (r *Recorder) whole(ctx context.Context, id string) ([]byte, error) {
	incident, err := r.options.Store.Incident(ctx, id)
	if err != nil {
		return nil, err
	}
	if last, _ := r.saves.Get(ctx, incident.ID); last.Value.covers(outlineOf(&incident).wanted()) { // With no record of a save, the recording is made again.
		if file, err := r.files.Get(ctx, incident.ID); err == nil {
			return file, nil
		}
	}
	return r.newRound(ctx, 1).record(ctx, &incident)
}

// Events hands over the events of an incident's recording that a viewer may see, in the order stored.
// The slice is reused between calls. Those of an incident of many jobs may be up to crowdedLife old.
func (r *Recorder) Events(ctx context.Context, id string, viewer incident.Viewer, each func([]event.Event) error) error {
	file, err := r.lately(ctx, id, viewer)
	if err != nil {
		return err
	}
	reader, err := recording.Open(bytes.NewReader(file))
	if err != nil {
		return err
	}
	return reader.Events(each)
}

// Range returns what the buffer holds of a job or, with none, of the whole cluster, from one time
// of arrival to another. A zero time leaves that end open.
func (r *Recorder) Range(ctx context.Context, job string, from, to time.Time, viewer incident.Viewer) ([]byte, error) {
	return r.inTurn(ctx, viewer, func() ([]byte, error) {
		s, err := r.rangeScope(ctx, job, from, to)
		if err != nil {
			return nil, err
		}
		t := r.newRound(ctx, 1).newCapture(s, rangeBytes)
		if err := t.read(ctx, s.start); err != nil {
			return nil, err
		}
		return t.finish(ctx)
	})
}

func (r *Recorder) inTurn(ctx context.Context, viewer incident.Viewer, read func() ([]byte, error)) ([]byte, error) {
	release, err := r.turn(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	file, err := read()
	if err != nil {
		return nil, err
	}
	return recording.For(file, viewer)
}

func (r *Recorder) turn(ctx context.Context) (release func(), err error) {
	select {
	case r.turns <- struct{}{}:
		return func() { <-r.turns }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// record makes an incident's recording up to now. It extends the saved one, whose first events may have left
// the buffer. If the incident has spread to more jobs or nodes and the buffer still has it all, it starts again.
func (r *round) record(ctx context.Context, incident *incident.Incident) ([]byte, error) {
	saved, old, samples, err := r.load(ctx, incident.ID)
	if err != nil {
		return nil, err
	}
	whole, err := r.incidentScope(ctx, incident)
	if err != nil {
		return nil, err
	}
	if saved != nil && !whole.beyond(&old) {
		return r.extend(ctx, whole, saved, old)
	}
	t, err := r.fit(ctx, whole, old.Through)
	if err != nil {
		return nil, err
	}
	if saved != nil && !t.full && t.counted < samples && old.Through.Before(time.Now().Add(-r.settle)) {
		return r.extend(ctx, whole, saved, old)
	}
	if saved != nil {
		t.header.Settings = old.Settings
	}
	return t.finish(ctx)
}

// load returns the saved recording, with its header and how many samples it has. One that is missing or unreadable is nil.
func (r *round) load(ctx context.Context, id string) (saved []byte, header recording.Header, samples int, err error) {
	r.loading.Lock()
	defer r.loading.Unlock()
	saved, err = r.files.Get(ctx, id)
	if err != nil && !errors.Is(err, bus.ErrNotFound) && !errors.Is(err, bus.ErrDamaged) {
		return nil, header, 0, err
	}
	// It is held twice: as it was saved, and in the recording that extends it.
	if err := r.hold(2 * len(saved)); err != nil {
		return nil, header, 0, err
	}
	if header, err = recording.Each(saved, func(e *event.Event) {
		if len(e.Values) > 0 {
			samples++
		}
	}); err != nil {
		saved = nil
	}
	return saved, header, samples, nil
}

// fit reads the buffer under ever smaller budgets, until the recording is within its limit.
func (r *round) fit(ctx context.Context, whole scope, countThrough time.Time) (t *capture, err error) {
	for _, b := range budgets() {
		// Reading hours of a large cluster is slow, so the longer lead is tried only when a job has too few steps.
		for _, back := range []time.Duration{0, stepsLead} {
			t = r.newCapture(whole.within(b), r.limit)
			t.countThrough = countThrough
			if err := t.read(ctx, t.scanFrom(back)); err != nil {
				return nil, err
			}
			if t.full || !t.lacksSteps() {
				break
			}
		}
		if !t.full {
			break
		}
	}
	return t, nil
}

// extend adds to a saved recording what has come since.
func (r *round) extend(ctx context.Context, whole scope, saved []byte, old recording.Header) ([]byte, error) {
	if len(old.Omitted) > 0 {
		whole = whole.narrowed(old.Nodes)
	}
	t := r.newCapture(whole, r.limit)
	t.header.Settings, t.header.Omitted, t.header.Through = old.Settings, old.Omitted, old.Through
	t.extending, t.flowing = true, true
	r.loading.Lock()
	_, err := recording.Each(saved, func(e *event.Event) { t.out.Add(*e) })
	if r.loading.Unlock(); err != nil {
		return nil, err
	}
	if err := t.read(ctx, old.Through.Add(time.Nanosecond)); err != nil {
		return nil, err
	}
	return t.finish(ctx)
}
