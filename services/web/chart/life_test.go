package chart

import (
	"math"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/curves"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestAWholeRunsLineBreaksAtAGapAStageAndAnAttempt(t *testing.T) {
	attempts := make([]Attempt, 2)
	for at := range int64(40_000) {
		step := event.Event{Step: at, Stage: event.Stage{Number: int(min(at/20_000, 1))}}
		step.Values.Set(event.Loss, 2+map[int64]float64{777: 48, 15_000: math.NaN()}[at])
		if at < 9000 || at > 9200 {
			attempts[at/30_000].AddStep(curves.Step{Event: &step, At: 1e9 + at, Newest: true})
		}
	}
	f := OfLife(attempts, nil)
	loss, count := f.Panels[0], map[string]int{}
	for _, s := range loss.strokes {
		count[s.class]++
	}
	if count["focus"] != 4 || count["peer"] != 1 || count["nan"] != 1 || loss.high < 50 || !loss.NotFinite || len(f.Panels) != 2 {
		t.Errorf("%d panels, and the loss has %v up to %v", len(f.Panels), count, loss.high)
	}
}
