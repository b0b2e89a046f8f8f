package detectors

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// collective runs ranks that wait for each other. work gives a rank's compute time and data wait, and fabric the AllReduce's own time.
func (s *story) collective(ranks int, until float64, work func(rank int, at float64) (compute, wait float64), fabric func(at float64) float64) {
	for at := 0.0; at < until; {
		computes, waits, slowest := make([]float64, ranks), make([]float64, ranks), 0.0
		for rank := range ranks {
			computes[rank], waits[rank] = work(rank, at)
			computes[rank] = s.noisy(computes[rank], 0.02)
			slowest = max(slowest, computes[rank]+waits[rank])
		}
		step := slowest + s.noisy(fabric(at), 0.05)
		at += step
		for rank := range ranks {
			s.sdk(rank).step(at, event.ComputeSeconds, computes[rank], event.DataWaitSeconds, waits[rank], event.AllReduceSeconds, step-computes[rank]-waits[rank])
		}
	}
}

func steadyFabric(float64) float64 { return 0.1 }

func TestStepTimes(t *testing.T) {
	paced := func(until float64, seconds func(at float64, step int) float64) func(*story) {
		return func(s *story) {
			for at, step := 0.0, 0; at < until; step++ {
				took := s.noisy(seconds(at, step), 0.02)
				at += took
				s.log().step(at, event.StepSeconds, took)
			}
		}
	}
	slower := func(usual, factor float64) func(*story) {
		return paced(1300, func(at float64, _ int) float64 { return either(at > 600 && at < 1000, usual*factor, usual) })
	}
	slow := func(from, to float64, says string) []outcome { return []outcome{{"step_slowdown", from, to, says}} }
	runJobCases(t, []jobCase{
		{name: "1 s steps", tell: slower(1, 1.4), want: slow(600, 660, "% slower|onset=60|ended=")},
		{name: "fast steps", tell: slower(0.2, 1.2), want: slow(600, 660, "ended=")},
		{name: "10 s steps", tell: slower(10, 1.5), want: slow(600, 900, "")},
		{name: "no clock", clockless: true, tell: slower(1, 1.4), want: slow(600, 660, "")},
		{name: "times from the clock alone", want: slow(600, 660, "is 50% slower"), tell: func(s *story) { s.sdk(0).train(1, 600, 1).train(601.5, 800, 1.5) }},
		{name: "a creep", want: slow(600, 2400, "early"), tell: paced(2500, func(_ float64, step int) float64 { return 1 + 0.0005*float64(step) })},
		{name: "under the limit", tell: slower(1, 1.1)},
		{name: "half a slow minute", tell: paced(900, func(at float64, _ int) float64 { return either(at > 600 && at < 630, 1.5, 1) })},
		{name: "warm-up and evaluation steps", tell: paced(3000, func(_ float64, step int) float64 { return either(step < 8 || step%50 == 0, 20.0, 1) })},
		{name: "a batch-size ramp", tell: func(s *story) {
			for at := 0.0; at < 1500; {
				batch := 1 + math.Floor(at/300)
				at += batch
				s.sdk(0).step(at, event.StepSeconds, batch, event.BatchSize, 64*batch)
			}
		}},
		{name: "steps stamped by polls", tell: func(s *story) {
			for step := 1.0; step < 1000; step++ {
				s.log().step(5 * math.Ceil(step*7.5/5+0.4*s.random.Float64()))
			}
			s.log().beat(0, 7500, "")
		}},
	})
}

func TestRanks(t *testing.T) {
	slowed := outcome{"step_slowdown", 300, 360, ""}
	runJobCases(t, []jobCase{
		{name: "one rank computes longer", want: []outcome{slowed, {"straggler", 300, 360, "rank=2|device=n1/0|ended="}}, tell: func(s *story) {
			s.collective(4, 800, func(rank int, at float64) (float64, float64) {
				return either(rank == 2 && at > 300 && at < 500, 1.4, 1), 0.01
			}, steadyFabric)
		}},
		{name: "rank 0 of two", want: []outcome{slowed, {"straggler", 300, 360, "rank=0"}}, tell: func(s *story) {
			s.collective(2, 500, func(rank int, at float64) (float64, float64) { return either(rank == 0 && at > 300, 1.3, 1), 0 }, steadyFabric)
		}},
		{name: "a rank waits for its input", want: []outcome{slowed, {"straggler", 300, 360, "rank=1|waits for data for 200 ms"}}, tell: func(s *story) {
			s.collective(4, 450, func(rank int, at float64) (float64, float64) { return 0.3, either(rank == 1 && at > 300, 0.2, 0.01) }, steadyFabric)
		}},
		{name: "step time names nobody", want: []outcome{{"step_slowdown", 300, 360, "nobody"}}, tell: func(s *story) {
			for rank := range 4 {
				s.sdk(rank).train(1, 300, 1).train(301.5, 500, 1.5)
			}
		}},
		{name: "slow from its start", live: true, want: []outcome{{"straggler", 0, 80, "rank=5|every other rank"}}, tell: func(s *story) {
			s.collective(8, 200, func(rank int, _ float64) (float64, float64) { return either(rank == 5, 1.6, 1), 0 }, steadyFabric)
		}},
		{name: "a starved loader on every rank", want: []outcome{{"step_slowdown", 300, 360, "data loader is probably starved"}}, tell: func(s *story) {
			s.collective(4, 500, func(_ int, at float64) (float64, float64) { return 1, either(at > 300, 0.6, 0.01) }, steadyFabric)
		}},
		{name: "a slow fabric", want: []outcome{slowed, {"allreduce_slow", 300, 360, "ended="}}, tell: func(s *story) {
			s.collective(4, 800, func(int, float64) (float64, float64) { return 1, 0 }, func(at float64) float64 { return either(at > 300 && at < 500, 0.4, 0.1) })
		}},
		{name: "pipeline stages, rank 0's logging and slow first steps", tell: func(s *story) {
			s.collective(8, 900, func(rank int, at float64) (float64, float64) {
				return either(rank == 7, 1.8, 1+0.1*float64(rank%3)) + either(rank == 0 && int(at)%30 == 0, 2.0, 0), 0
			}, func(at float64) float64 { return either(at < 15, 2, 0.1) })
		}},
	})
}

func TestLossesAndGradients(t *testing.T) {
	curve := func(signal event.Signal, value func(step int, usual float64) float64) func(*story) {
		return func(s *story) {
			for step := 1; step <= 1000; step++ {
				s.log().step(float64(step), signal, value(step, s.noisy(2+6*math.Exp(-float64(step)/80), 0.02)))
			}
		}
	}
	during := func(signal event.Signal, steps int, factor float64) func(*story) {
		return curve(signal, func(step int, usual float64) float64 {
			return either(step >= 500 && step < 500+steps, factor*usual, usual)
		})
	}
	nan, inf := math.NaN(), math.Inf(1)
	cases := []jobCase{
		{name: "the loss stays NaN", tell: during(event.Loss, 50, nan), want: []outcome{{"loss_nonfinite", 502, 502, "critical|ended="}}},
		{name: "two NaNs", tell: during(event.Loss, 2, nan), want: []outcome{{"loss_nonfinite", 500, 502, "info|ended="}}},
		{name: "a spike", tell: during(event.Loss, 12, 3), want: []outcome{{"loss_spike", 500, 509, "warning|ended="}}},
		{name: "a blip", tell: during(event.Loss, 1, 5), want: []outcome{{"loss_spike", 500, 509, "info|ended="}}},
		{name: "a divergence", want: []outcome{{"loss_divergence", 520, 620, "open"}},
			tell: curve(event.Loss, func(step int, usual float64) float64 { return usual * (1 + 0.005*float64(max(step-500, 0))) })},
		{name: "exploding gradients", tell: during(event.GradNorm, 30, 20), want: []outcome{{"gradient_anomaly", 500, 509, "exploding|ended="}}},
		{name: "zero gradients", tell: during(event.GradNorm, 500, 0), want: []outcome{{"gradient_anomaly", 500, 509, "zero"}}},
		{name: "a long run of overflows", tell: during(event.GradNorm, 500, inf), want: []outcome{{"gradient_anomaly", 500, 509, "not finite"}}},
		{name: "routine overflows", tell: curve(event.GradNorm, func(step int, usual float64) float64 { return either(step < 17 || step%100 == 0, inf, usual) })},
		{name: "a logger that prints no norm", tell: curve(event.GradNorm, func(int, float64) float64 { return 0 })},
		{name: "a negative loss", tell: curve(event.Loss, func(step int, _ float64) float64 { return math.Sin(float64(step)/40 - 1) })},
		{name: "a policy's loss, printed to four places", tell: curve(event.Loss, func(step int, _ float64) float64 {
			return either(step < 30, 0, either(step < 60, 0.0001, 0.0003))
		})},
		{name: "an oscillating loss", tell: curve(event.Loss, func(step int, _ float64) float64 { return 1 + 0.3*math.Sin(float64(step)/12) })},
		{name: "steps that a scaler skips", tell: func(s *story) {
			for step := 1; step < 100; step++ {
				s.log().step(float64(step), event.Loss, either(step < 12, nan, 3), event.StepSkipped, either(step < 12, 1, 0))
			}
		}},
		{name: "a resume from an early checkpoint", tell: func(s *story) {
			for at := range 600 {
				step := either(at < 300, at, at-290)
				s.log().say(float64(at), event.Event{Type: event.TypeStep, Step: int64(step), Values: readings(event.Loss, s.noisy(2+6*math.Exp(-float64(step)/80), 0.02))})
			}
		}},
	}
	for _, c := range cases {
		cases = append(cases, jobCase{name: c.name + " without a clock", tell: c.tell, want: c.want, clockless: true})
	}
	runJobCases(t, append(cases,
		jobCase{name: "NaN from step 0 on one rank", want: []outcome{{"loss_nonfinite", 3, 3, "from step 0"}}, tell: func(s *story) {
			for step := range 200 {
				for rank := range 2 {
					s.sdk(rank).say(float64(step+1), event.Event{Type: event.TypeStep, Step: int64(step), Values: readings(event.Loss, either(rank == 1, nan, 3))})
				}
			}
		}},
		jobCase{name: "the SDK's steps win", live: true, tell: func(s *story) {
			for at := 1.0; at < 200; at++ {
				s.sdk(0).step(at, event.Loss, 3)
				s.log().step(at, event.Loss, nan)
			}
		}},
	))
}

func TestOldStepsAreDropped(t *testing.T) {
	var job detect.Job
	check := DefaultSettings().Set().NewCheck(func(event.Finding) {})
	for _, c := range []struct {
		kind   event.Type
		rank   int
		second float64
		kept   bool
	}{{event.TypeStep, 0, 10, true}, {event.TypeStep, 1, 5, true}, {event.TypeHeartbeat, 0, 8, true}, {event.TypeStep, 0, 9, false}, {event.TypeHeartbeat, 0, 7, false}} {
		e := event.Event{Type: c.kind, Source: event.SourceSDK, Rank: c.rank, Step: int64(c.second), Time: storyTime(c.second)}
		if kept := job.Observe(check, &e); kept != c.kept {
			t.Errorf("%+v: kept is %v", c, kept)
		}
	}
	if r := &job.Run; r.LastStep().Step != 10 || r.Phase().Name() != event.PhaseTrain || r.Witnesses() != (run.Witnesses{SDK: true}) {
		t.Errorf("the run is %+v", r)
	}
}

// BenchmarkJobStep is the cost of one rank's step, with its share of heartbeats and ticks.
func BenchmarkJobStep(b *testing.B) {
	for _, ranks := range []int{1, 8, 8192} {
		b.Run(fmt.Sprint(ranks, " ranks"), func(b *testing.B) {
			var job detect.Job
			check := DefaultSettings().Set().NewCheck(func(f event.Finding) { b.Fatal(accountOf(f)) })
			e := event.Event{Source: event.SourceSDK, Node: "n0", Time: storyTime(0), Values: readings(
				event.Loss, 2, event.GradNorm, 1, event.StepSeconds, 1, event.ComputeSeconds, 0.8, event.AllReduceSeconds, 0.2, event.DataWaitSeconds, 0.01)}
			for i := 0; b.Loop(); i++ {
				if e.Rank = i % ranks; e.Rank == 0 {
					e.Step, e.Time = e.Step+1, e.Time.Add(time.Second)
					if e.Arrived = e.Time; e.Step%5 == 0 {
						job.Tick(check, event.Tick{Now: e.Time})
					}
				}
				jitter := 1 + float64(i*7919%101)/5000
				e.Type, e.Values[0].Number, e.Values[1].Number, e.Values[2].Number, e.Values[3].Number = event.TypeStep, 2*jitter, jitter, jitter, 0.8*jitter
				job.Observe(check, &e)
				if e.Step%5 == 0 {
					e.Type = event.TypeHeartbeat
					job.Observe(check, &e)
				}
			}
		})
	}
}
