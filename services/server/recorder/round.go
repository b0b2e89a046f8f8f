package recorder

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/replay/recording"
)

const (
	// roundSize is the most recordings that are made together, and roundBytes the most that they may hold between them.
	roundSize, roundBytes = 250, 48 << 20
	// roundFrame keeps down the events that each of them holds uncompressed.
	roundFrame = 128
)

// errNoRoom ends a recording that does not fit beside the others of its round. It is then made alone.
var errNoRoom = errors.New("the recordings made together are too large")

// round is the recordings that are made together, each on a goroutine of its own. They share each reading of the
// buffer, so that a thousand incidents cost a few passes over it, and not a thousand.
type round struct {
	*Recorder
	packer   recording.Packer
	overview func() engine.Overview
	silences func() ([]route.Silence, error)
	// alone is set for a round of one, and held counts the bytes of any other.
	alone bool
	held  atomic.Int64
	// Only one member at a time unpacks a recording, which takes megabytes, or stores one.
	loading, writing sync.Mutex

	mu sync.Mutex
	// busy counts the members that have neither left nor asked for a reading. passed is closed once waiting have been read.
	busy    int
	waiting []*bus.Reading
	passed  chan struct{}
}

// newRound begins a round. Each member of several must leave it.
func (r *Recorder) newRound(ctx context.Context, members int) *round {
	return &round{
		Recorder: r, alone: members == 1, busy: members, passed: make(chan struct{}),
		overview: sync.OnceValue(func() engine.Overview {
			overview, _ := r.options.Store.Overview(ctx) // Without one, no node has another name.
			return overview
		}),
		silences: sync.OnceValues(func() ([]route.Silence, error) { return r.options.Store.ListSilences(ctx, time.Time{}) }),
	}
}

// read is Range, once every other member has asked for a reading too or has left.
func (r *round) read(ctx context.Context, q bus.Query, each func([]event.Event) error) error {
	if r.alone {
		return r.options.Streams.Range(ctx, q, each)
	}
	reading := &bus.Reading{Query: q, Each: each}
	r.mu.Lock()
	r.waiting = append(r.waiting, reading)
	passed := r.passed
	r.mu.Unlock()
	r.leave(ctx)
	<-passed
	return reading.Err
}

// leave ends a member's work, for good or until its reading is done. The last to leave reads for all who wait.
func (r *round) leave(ctx context.Context) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.busy--; r.busy == 0 {
		r.options.Streams.RangeAll(ctx, r.waiting)
		r.passes.Add(int64(min(len(r.waiting), 1)))
		close(r.passed)
		r.busy, r.waiting, r.passed = len(r.waiting), nil, make(chan struct{})
	}
}

// hold counts bytes that a member has come to hold.
func (r *round) hold(bytes int) error {
	if !r.alone && bytes > 0 && r.held.Add(int64(bytes)) > int64(r.room) {
		r.held.Add(-int64(bytes))
		return errNoRoom
	}
	return nil
}
