package collect_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/app/collect"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// source runs a script that is given the number of the poll, from 1, and emits a sample if that succeeds.
type source struct {
	name          string
	script        func(n int, sink ingest.Sink) error
	polls, closes atomic.Int32
}

func (s *source) Name() string { return s.name }
func (s *source) Close() error { s.closes.Add(1); return nil }

func (s *source) Poll(_ context.Context, _ time.Time, sink ingest.Sink) error {
	if n := int(s.polls.Add(1)); s.script != nil {
		if err := s.script(n, sink); err != nil {
			return err
		}
	}
	sink.Emit(event.Event{Type: event.TypeDevice, Device: "0"})
	return nil
}

// run polls for a number of intervals on a fake clock, and compares each batch, the last being that of the stop.
func run(t *testing.T, p collect.Poller, want ...string) {
	t.Helper()
	var got []string
	publish := p.Publish
	p.Publish = func(ctx context.Context, batch []event.Event) error {
		var words []string
		for _, e := range batch {
			if e.Time.IsZero() || e.Node != p.Node || e.Cluster != p.Cluster {
				t.Errorf("not filled in: %+v", e)
			}
			words = append(words, strings.TrimSuffix(fmt.Sprint(e.Source, ":", e.Status), ":"))
		}
		got = append(got, strings.Join(words, " "))
		if publish != nil {
			return publish(ctx, batch)
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Duration(len(want)-1)*10*time.Second-time.Second)
	defer cancel()
	p.Run(ctx)
	if !slices.Equal(got, want) {
		t.Errorf("batches:\n%q\nwant:\n%q", got, want)
	}
}

func TestHealthIsReportedOnFailureAndChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gpu := &source{name: "gpu", script: func(n int, _ ingest.Sink) error {
			if n == 4 {
				panic("index out of range")
			}
			return map[int]error{3: errors.New("refused"), 5: ingest.ErrAbsent}[n]
		}}
		run(t, collect.Poller{Cluster: "c", Node: "n01", Sources: []ingest.Source{gpu}},
			"gpu gpu:ok", "gpu", "gpu:failed", "gpu:failed", "gpu:failed", "gpu gpu:ok", "gpu:stopped agent:stopped")
		if gpu.closes.Load() != 1 {
			t.Errorf("closed %d times", gpu.closes.Load())
		}
	})
}

func TestASourceOfNoNodeReportsEveryPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run(t, collect.Poller{Sources: []ingest.Source{&source{name: "s"}}}, "s s:ok", "s s:ok", "s:stopped")
	})
}

func TestAnAbsentSourceIsQuietUntilItAppears(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ib := &source{name: "ib", script: func(n int, _ ingest.Sink) error { return map[int]error{1: ingest.ErrAbsent}[n] }}
		want := append(slices.Repeat([]string{"agent:ok"}, 6), "ib ib:ok", "ib:stopped agent:stopped")
		run(t, collect.Poller{Node: "n01", Sources: []ingest.Source{ib}}, want...)
	})
}

func TestASourceThatIsSlowToSayItIsAbsentDoesNotFailForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gpu := &source{name: "gpu", script: func(int, ingest.Sink) error { time.Sleep(35 * time.Second); return ingest.ErrAbsent }}
		run(t, collect.Poller{Node: "n01", Sources: []ingest.Source{gpu}}, "agent:ok", "agent:ok", "agent:ok", "gpu:failed", "gpu:ok", "agent:ok", "agent:stopped")
	})
}

func TestAStuckSourceHoldsUpNoOtherAndIsNotStartedTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		fs := &source{name: "fs", script: func(int, ingest.Sink) error { <-release; return nil }}
		run(t, collect.Poller{Node: "n01", Sources: []ingest.Source{fs, &source{name: "gpu"}}},
			"gpu gpu:ok", "gpu", "gpu", "fs:failed gpu", "fs:failed gpu", "fs:stopped gpu:stopped agent:stopped")
		closedEarly := fs.closes.Load()
		close(release)
		synctest.Wait()
		if fs.polls.Load() != 1 || closedEarly != 0 || fs.closes.Load() != 1 {
			t.Errorf("%d polls, closed %d times while stuck and %d in all", fs.polls.Load(), closedEarly, fs.closes.Load())
		}
	})
}

func TestASlowSourceJoinsTheNextBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := &source{name: "slow", script: func(int, ingest.Sink) error { time.Sleep(4 * time.Second); return nil }}
		run(t, collect.Poller{Node: "n01", Sources: []ingest.Source{slow}},
			"agent:ok", "slow slow:ok", "slow", "slow slow:stopped agent:stopped")
	})
}

func TestProblemsAreCountedAndTheirNeighboursKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var problems atomic.Int32
		s := &source{name: "s", script: func(_ int, sink ingest.Sink) error {
			sink.Problem(errors.New("line 3: not a number"))
			sink.Emit(event.Event{Type: event.TypeStep})
			return nil
		}}
		run(t, collect.Poller{Sources: []ingest.Source{s}, OnProblem: func(string) { problems.Add(1) }}, "s s:ok", "s:stopped")
		if problems.Load() != 2 {
			t.Errorf("%d problems, want 2", problems.Load())
		}
	})
}

func TestOnlyFactsOutliveAPublishThatRanOutOfTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		publish := func(ctx context.Context, _ []event.Event) error {
			calls++
			if calls == 1 {
				<-ctx.Done()
			}
			return errors.New("not stored")
		}
		run(t, collect.Poller{Node: "n01", Sources: []ingest.Source{&source{name: "s"}}, Timeout: time.Second, Publish: publish},
			"s s:ok", "s:ok s", "s", "s:stopped agent:stopped")
	})
}

func TestCheckReportsEachSourcesResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		r := collect.Check(t.Context(), []ingest.Source{
			&source{name: "good", script: func(_ int, sink ingest.Sink) error { sink.Problem(errors.New("odd")); return nil }},
			&source{name: "absent", script: func(int, ingest.Sink) error { return ingest.ErrAbsent }},
			&source{name: "stuck", script: func(int, ingest.Sink) error { <-release; return nil }},
		}, 5*time.Second)
		if r[0].Events != 1 || len(r[0].Problems) != 1 || r[0].Err != nil || !r[1].Absent || r[1].Err != nil || fmt.Sprint(r[2].Err) != "no answer for 5s" {
			t.Errorf("%+v", r)
		}
	})
}
