package detectors

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// nonsense is any valid events at all, in any order.
func nonsense(random *rand.Rand) (events []event.Event) {
	now, step := 0.0, int64(0)
	for range 600 {
		now += oneOf(random, 0.0, 0, 1, 1, 5, 10, 100, -3)
		step = max(step+oneOf[int64](random, 0, 1, 1, 1, 1, 1, 1, 10, -5), 0)
		e := event.Event{
			Type: oneOf(random, event.TypeStep, event.TypeStep, event.TypeHeartbeat, event.TypeDevice), Time: storyTime(now), Job: "4242",
			Source: oneOf(random, event.SourceSDK, event.SourceLog), Rank: random.IntN(3), Step: step, Node: "n0", Device: oneOf(random, "0", "1"),
		}
		switch random.IntN(60) {
		case 0:
			e.Type, e.Class = event.TypeError, oneOf(random, "", event.ClassCUDAOOM, event.ClassSignal, event.ClassCancelled, event.ClassTimeLimit)
		case 1:
			e.Type, e.Spec = event.TypeJob, &event.JobSpec{State: oneOf(random, event.StateRunning, event.StateSuspended)}
		case 2:
			e.Phase = oneOf(random, event.Phases()...)
		case 3:
			e.Time = time.Time{}
		}
		signals := []event.Signal{event.Loss, event.GradNorm, event.StepSeconds, event.ComputeSeconds, event.AllReduceSeconds, event.DataWaitSeconds, event.BatchSize}
		for _, s := range either(e.Type == event.TypeDevice, []event.Signal{event.GPUUtilization, event.GPUPower}, signals) {
			if v := oneOf(random, 0, 1e-300, 1, 1, 1, 600, 1e6, math.MaxFloat64, math.NaN(), -1); s.Possible(v) {
				e.Values.Set(s, v)
			}
		}
		events = append(events, e)
	}
	return append(events, event.Event{Type: event.TypeJob, Time: storyTime(now), Spec: &event.JobSpec{State: oneOf(random, event.States()...)}})
}

func TestAnyEventsGiveSoundFindingsThatSurviveARestart(t *testing.T) {
	settings := DefaultSettings()
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 3))
		s := &story{events: nonsense(random)}
		plain, restored := (&told{settings: &settings}).live(t, s), (&told{settings: &settings, restores: random}).live(t, s)
		if !reflect.DeepEqual(plain.reports, restored.reports) {
			t.Fatalf("seed %d: saving and restoring changed the reports", seed)
		}
		for _, f := range plain.findings(t) {
			if _, err := json.Marshal(f); err != nil || f.Headline == "" || f.Summary == "" || f.Waste < 0 || f.Waste > 1 {
				t.Errorf("seed %d: %v: %+v", seed, err, f)
			}
		}
	}
}

func TestNoisyHealthyJobsRaiseNothing(t *testing.T) {
	for seed := range uint64(12) {
		s := &story{Settings: DefaultSettings(), random: rand.New(rand.NewPCG(seed, 4)), steps: map[speaker]int64{}}
		pace, noise := oneOf(s.random, 0.3, 1, 4, 20), oneOf(s.random, 0.02, 0.08, 0.15)
		vary := func(v float64) float64 { return v * math.Exp(noise*s.random.NormFloat64()) }
		for at, step := 0.0, 0.0; step < 3000; step++ {
			took := vary(pace) * either(s.random.IntN(50) == 0, 4.0, 1)
			at += took
			for rank := range 3 {
				s.sdk(rank).step(at, event.StepSeconds, took, event.ComputeSeconds, vary(0.7*pace), event.AllReduceSeconds, vary(0.1*pace),
					event.Loss, vary(2+8/(1+step/100)), event.GradNorm, vary(vary(1)))
			}
		}
		for _, f := range (&told{settings: &s.Settings}).backlog(t, s.events).findings(t) {
			t.Errorf("seed %d, pace %v, noise %v: %s", seed, pace, noise, accountOf(f))
		}
	}
}
