package detectors

import (
	"math"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// writes samples a mount every 10 s, which is written to at the given bytes a second.
func (s *story) writes(until float64, rate func(at float64) float64) {
	for at, total := 0.0, 0.0; at <= until; at += 10 {
		total += 10 * rate(at)
		s.sample(at, "/scratch", event.FSWriteBytes, total)
	}
}

// bursts is a buffered log that lets out 50 steps of 100 s at a time.
func (s *story) bursts(until float64) {
	for at := 5000.0; at <= until; at += 5000 {
		for range 50 {
			s.log().step(at, event.StepSeconds, 100.0)
		}
	}
}

func TestDevicesSpeakForAQuietJob(t *testing.T) {
	pause := func(rate func(at float64) float64) func(*story) {
		return func(s *story) {
			s.log().stopsAt300(600).train(420, 600, 1)
			s.gpus(0, 300, 1, 600)
			s.gpus(310, 410, 0, 60)
			s.gpus(420, 600, 1, 600)
			s.writes(600, rate)
		}
	}
	caught := func(after func(*story)) func(*story) {
		return func(s *story) {
			s.log().train(10, 300, 10).beat(0, 600, "").fail(305, event.ClassCUDAOOM, "CUDA out of memory")
			s.gpus(0, 300, 1, 600)
			after(s)
		}
	}
	startUp := func(printsUntil float64) func(*story) {
		return func(s *story) {
			for at := 0.0; at <= 3900; at += 5 {
				s.log().say(at, event.Event{Type: event.TypeHeartbeat, Values: readings(event.LogBytes, min(at, printsUntil))})
			}
			s.gpus(0, 3900, 0, 60)
		}
	}
	runJobCases(t, []jobCase{
		{name: "a checkpoint that is not announced", live: true, tell: pause(func(at float64) float64 { return either(at > 300 && at < 420, 1e8, 1e4) })},
		{name: "a steady writer is no checkpoint", live: true, tell: pause(func(float64) float64 { return 1e8 }), want: stalledAt(345, 360, "")},
		{name: "light work after the last step", live: true, tell: func(s *story) {
			s.log().stopsAt300(1200)
			s.gpus(0, 300, 1, 600)
			s.gpus(310, 1200, 0.5, 200)
		}},
		{name: "bursts over an hour apart", live: true, tell: func(s *story) {
			s.bursts(15000)
			s.log().beat(0, 16000, "")
			s.gpus(0, 16000, 1, 600)
		}},
		{name: "a hang between bursts", live: true, want: stalledAt(6180, 6200, "spinning"), tell: func(s *story) {
			s.bursts(5000)
			s.log().beat(0, 6500, "")
			s.gpus(0, 6000, 1, 600)
			s.gpus(6010, 6500, 1, 70)
		}},
		{name: "a caught error and then an evaluation", live: true, tell: caught(func(s *story) {
			s.gpus(310, 600, 0.6, 300)
			s.log().train(450, 600, 10)
		})},
		{name: "an error that frees the GPUs", live: true, want: []outcome{{"training_crashed", 305, 330, ""}}, tell: caught(func(s *story) {
			s.gpus(310, 330, 0, 60)
			s.state(335, event.StateFailed, "")
		})},
		{name: "a caught error and then an announced checkpoint", live: true, tell: func(s *story) {
			s.sdk(0).stopsAt300(300).beat(301, 600, event.PhaseCheckpoint).train(601, 700, 1).fail(300.5, event.ClassCUDAOOM, "CUDA out of memory")
		}},
		{name: "the steps after a caught error are lost in an outage", live: true, tell: func(s *story) {
			s.down, s.up = 301, 540
			s.sdk(0).stopsAt300(300).train(541, 600, 1).beat(540, 600, "").fail(300.5, event.ClassException, "trying again")
		}},
		{name: "the last steps are lost in an outage", live: true, tell: func(s *story) {
			s.down, s.up = 301, 540
			s.sdk(0).stopsAt300(300).beat(540, 900, "").say(300.9, event.Event{Type: event.TypeStep, Step: 301, PlannedSteps: 400})
		}},
		{name: "a slowdown inside a burst", live: true, want: []outcome{{"step_slowdown", 15000, 15001, "onset=1"}}, tell: func(s *story) {
			s.bursts(10000)
			for i := range 50 {
				s.log().step(15000, event.StepSeconds, either(i < 20, 100, 150))
			}
		}},
		{name: "a slowdown is not dated before an outage", live: true, want: []outcome{{"step_slowdown", 540, 640, "onset=53"}}, tell: func(s *story) {
			s.down, s.up = 301, 540
			for at := 1.0; at < 700; at += either(at < 300, 1.0, 2) {
				if at <= 300 || at >= 540 {
					s.sdk(0).step(at, event.StepSeconds, either(at <= 300, 1, 2))
				}
			}
		}},
		{name: "a start-up that still prints", live: true, tell: startUp(3900), want: []outcome{{"gpu_idle", 3600, 3620, ""}}},
		{name: "a job that printed and then sat", live: true, tell: startUp(60), want: []outcome{{"gpu_idle", 1800, 1820, ""}}},
	})
}

func TestALossThatSwingsFromItsStartDoesNotDiverge(t *testing.T) {
	var cases []jobCase
	for _, period := range []float64{16, 20, 24, 40, 70} {
		cases = append(cases, jobCase{name: "swings", clockless: true, tell: func(s *story) {
			for step := 1.0; step < 300; step++ {
				s.log().step(step, event.Loss, s.noisy(2.6*(1-0.3*math.Sin(2*math.Pi*step/period)), 0.01))
			}
		}})
	}
	runJobCases(t, cases)
}

func TestStarvedPipelineStagesAreNoStragglers(t *testing.T) {
	runJobCases(t, []jobCase{{name: "all wait for one file system", want: []outcome{{"step_slowdown", 300, 400, ""}}, tell: func(s *story) {
		s.collective(2, 600, func(rank int, at float64) (compute, wait float64) {
			compute = 0.6 + 0.4*float64(rank)
			return compute, either(at > 300, 3-compute, 0.01)
		}, steadyFabric)
	}}})
}
