package agent

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.uber.org/zap"
	"pgregory.net/rapid"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

// flakyBus records the steps that it is given while it is up.
type flakyBus struct {
	down     bool
	steps    []int64
	messages int
}

func (b *flakyBus) publish(_ context.Context, events []event.Event) error {
	if b.down {
		return errors.New("away")
	}
	b.messages++
	for _, e := range events {
		b.steps = append(b.steps, e.Step)
	}
	return nil
}

func senderIn(t *testing.T, dir string, maxBytes int64, b *flakyBus) *sender {
	spool, err := openSpool(dir, maxBytes, zap.NewNop())
	apitest.Must(t, err)
	return newSender(b.publish, spool, zap.NewNop())
}

func step(n int64) event.Event { return event.Event{Type: event.TypeStep, Job: "1", Step: n} }

func TestEventsArriveOnceAndInOrderThroughOutagesAndRestarts(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		dir, b := t.TempDir(), &flakyBus{}
		s := senderIn(t, dir, 1<<30, b)
		var want []int64
		for n, action := range rapid.SliceOfN(rapid.IntRange(0, 4), 0, 20).Draw(r, "actions") {
			s.add(step(int64(n)))
			want = append(want, int64(n))
			b.down = action%2 == 1
			if action > 0 {
				s.flush(t.Context())
			}
			if action > 2 {
				s = senderIn(t, dir, 1<<30, b)
			}
		}
		b.down = false
		for s.flush(t.Context()); !s.spool.empty(); {
			s.flush(t.Context())
		}
		if left, _ := os.ReadDir(dir); !slices.Equal(b.steps, want) || len(left) > 0 {
			r.Fatalf("got %v and left %v, want %v", b.steps, left, want)
		}
	})
}

func TestFullSpoolDropsOldSamplesBeforeErrorsAndSkipsDamage(t *testing.T) {
	dir, b := t.TempDir(), &flakyBus{down: true}
	s := senderIn(t, dir, 4*blockBytes, b)
	for n := range int64(10) {
		e := step(n)
		if n == 1 {
			e.Type = event.TypeError
		}
		s.add(e)
		s.flush(t.Context())
	}
	apitest.Must(t, os.WriteFile(filepath.Join(dir, s.spool.segments[2].name), []byte("\xff\xff"), 0o600))
	for b.down = false; !s.spool.empty(); {
		s.flush(t.Context())
	}
	if want := []int64{1, 7, 9}; !slices.Equal(b.steps, want) {
		t.Errorf("got %v, want %v", b.steps, want)
	}
}

func TestRanksShareOneMessage(t *testing.T) {
	b := &flakyBus{}
	s := senderIn(t, t.TempDir(), 1<<20, b)
	for rank := range int64(8) {
		apitest.Must(t, s.offer(t.Context(), []event.Event{step(rank)}, false))
	}
	s.flush(t.Context())
	if b.messages != 1 || len(b.steps) != 8 {
		t.Errorf("%d messages held %v", b.messages, b.steps)
	}
}
