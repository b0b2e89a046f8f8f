package run

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// round has each of a job's nodes report once, some time apart.
func round(r *Run, from time.Time, apart time.Duration, state event.ProcessState) (last stats.Instant) {
	for node := range r.Nodes {
		last = stats.InstantOf(from.Add(time.Duration(node) * apart))
		r.countProcesses(&event.Event{
			Type: event.TypeProcesses, Node: fmt.Sprint(node),
			Processes: &event.Processes{Size: r.Nodes, Groups: []event.RankGroup{{Ranks: []int{node}, State: state}}},
		}, last, last)
	}
	return last
}

func TestALargeJobsSurveyIsCurrentAfterEachRound(t *testing.T) {
	for _, nodes := range []int{1, 16, 17, 250, 1000} {
		r := &Run{Lifecycle: Lifecycle{Nodes: nodes}}
		for i, state := range []event.ProcessState{event.ProcessRunning, event.ProcessBlocked, event.ProcessStopped} {
			round(r, time.Unix(int64(1e9+10*i), 0), 0, state)
			if got, want := r.Processes.Survey, r.survey(); got != want || !got.Whole {
				t.Errorf("%d nodes, %s: got %+v, want %+v", nodes, state, got, want)
			}
		}
	}
}

func TestARoundsWorkGrowsWithTheNodesAndNoFaster(t *testing.T) {
	bytesOf := func(nodes int) float64 {
		r, now := &Run{Lifecycle: Lifecycle{Nodes: nodes}}, time.Unix(1e9, 0)
		var before, after runtime.MemStats
		for range 3 {
			runtime.ReadMemStats(&before)
			round(r, now, 10*time.Second/time.Duration(nodes), event.ProcessRunning)
			runtime.ReadMemStats(&after)
			now = now.Add(10 * time.Second)
		}
		return float64(after.TotalAlloc - before.TotalAlloc)
	}
	// Each survey makes a map of the nodes.
	if small, large := bytesOf(200), bytesOf(2000); large > 25*small {
		t.Errorf("ten times the nodes allocate %.0f times as much", large/small)
	}
}
