package engine

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/budget"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// kindsFound lists the kind of each finding, with when it was detected.
func (o *outcome) kindsFound() (kinds []string) {
	for _, inc := range o.incidents {
		for _, f := range inc.Findings {
			kinds = append(kinds, string(f.Kind)+f.Detected.Format(" 15:04"))
		}
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

func newRanks(second int, job string, count int) actor {
	return every(1, second, second+1, func(_ int, add func(event.Event)) {
		for rank := range count {
			add(event.Event{Type: event.TypeHeartbeat, Source: event.SourceSDK, Job: job, Rank: rank})
		}
	})
}

func TestATenantsRunsShareOneBudgetOfMemory(t *testing.T) {
	owned := func(job, user string) actor {
		return once(0, event.Event{Type: event.TypeJob, Job: job, Spec: &event.JobSpec{State: event.StateRunning, User: user}})
	}
	events := scene(5, owned("1", "flooder"), owned("2", "flooder"), owned("3", "flooder"), owned("4", "neighbour"),
		newRanks(1, "1", 100_000), newRanks(2, "2", 40_000), newRanks(3, "3", 10), newRanks(3, "4", 8192))
	ranks := func(e *Engine) (counts []int) {
		for _, job := range e.Jobs {
			counts = append(counts, len(job.Detectors.Run.SDK.Ranks))
		}
		return counts
	}
	whole, pieces := New(siteSettings()), New(siteSettings())
	whole.Apply(slices.Clone(events))
	before, after := cut(events, 2)
	pieces.Apply(before)
	pieces = restart(t, pieces, siteSettings())
	for batch := range slices.Chunk(after, 777) {
		pieces.Apply(batch)
	}
	want := []int{100_000, 31_074, 1, 8192}
	if !slices.Equal(ranks(whole), want) || !slices.Equal(ranks(pieces), want) || whole.Stats().OverBudget != 40_010-31_075 {
		t.Errorf("ranks %v, or %v after a restart, want %v; %+v", ranks(whole), ranks(pieces), want, whole.Stats())
	}
	if refusal := whole.Jobs[1].Refusal; !strings.Contains(refusal, budget.Memory.String()) || whole.Jobs[3].Refusal != "" {
		t.Errorf("the refusal is %q", refusal)
	}
}

func TestAJobWhoseStepsAreRefusedIsNotStalled(t *testing.T) {
	job := []actor{jobState(0, "1", event.StateRunning, "0"), sdkSteps("1", 0, 120), sdkBeats("1", forever)}
	refused := every(20, 120, 600, func(second int, add func(event.Event)) {
		add(event.Refusal(&event.Event{Job: "1"}, at(second), errors.ErrUnsupported))
	})
	for _, c := range []struct {
		events []event.Event
		stalls bool
	}{{scene(600, job...), true}, {scene(600, append(job, refused)...), false}, {scene(900, append(job, refused)...), true}} {
		o := play(c.events)
		if found := o.kindsFound(); (len(found) > 0) != c.stalls {
			t.Errorf("%d events gave %v", len(c.events), found)
		}
	}
}

func TestAJobCannotMakeFindingsWithoutEnd(t *testing.T) {
	flaps := every(1, 1, 2, func(_ int, add func(event.Event)) {
		for i := range 5000 {
			when := at(-100_000 + 20*i)
			add(event.Event{Type: event.TypeError, Time: when, Source: event.SourceSDK, Job: "1", Class: event.ClassCUDAOOM, Bearing: event.BearingExit})
			add(event.Event{Type: event.TypeStep, Time: when.Add(10e9), Source: event.SourceSDK, Job: "1", Step: int64(i)})
		}
	})
	e := New(siteSettings())
	events := scene(2, jobState(0, "1", event.StateRunning, "0"), flaps)
	e.Apply(events[:len(events)-1])
	if got, want := len(e.Correlator.Records), freeFindings+budget.Findings.Size+1; got != want {
		t.Errorf("%d findings, want %d", got, want)
	}
}
