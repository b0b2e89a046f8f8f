package detectors

import (
	"math"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestWhatMustNotPutOffAStall(t *testing.T) {
	writesFrom := func(from float64) func(*story) {
		return func(s *story) {
			s.sdk(0).stopsAt300(1200)
			s.writes(1200, func(at float64) float64 { return either(at > from, 1e8, 1e4) })
		}
	}
	runJobCases(t, []jobCase{
		{name: "an outage is no normal gap", live: true, want: stalledAt(945, 960, ""), tell: func(s *story) {
			s.down, s.up = 301, 540
			rank := s.sdk(0).stopsAt300(300).beat(540, 1000, "")
			s.steps[rank] = 540
			rank.train(541, 900, 1)
		}},
		{name: "writes that the job stepped through", live: true, want: stalledAt(465, 480, ""), tell: writesFrom(100)},
		{name: "writes while every GPU spins", live: true, want: stalledAt(345, 360, ""), tell: func(s *story) {
			writesFrom(300)(s)
			s.gpus(0, 300, 1, 600)
			s.gpus(310, 1200, 1, 70)
		}},
		{name: "writes that began well into the silence", live: true, want: stalledAt(720, 735, ""), tell: func(s *story) {
			s.sdk(0).train(100, 300, 100).beat(0, 1200, "")
			s.gpus(0, 300, 1, 600)
			s.gpus(310, 1200, 0, 60)
			s.writes(1200, func(at float64) float64 { return either(at > 450, 1e8, 1e4) })
		}},
		{name: "writes that began with the silence are its own", live: true, tell: writesFrom(300)},
	})
}

func TestAJobMayStopWhileTheSchedulerIsDown(t *testing.T) {
	stops := func(heartbeats, utilization float64) func(*story) {
		return func(s *story) {
			s.schedulerDown = true
			s.sdk(0).stopsAt300(heartbeats)
			s.gpus(0, 300, 1, 600)
			s.gpus(310, 2000, utilization, 70)
		}
	}
	runJobCases(t, []jobCase{
		{name: "silence and idle GPUs wait", live: true, tell: stops(300, 0)},
		{name: "but not for ever", live: true, want: stalledAt(2100, 2115, ""), tell: func(s *story) {
			stops(300, 0)(s)
			s.limit(event.Limits{Ignore: []event.Kind{"gpu_idle", "telemetry_lost"}})
			s.gpus(2010, 2200, 0, 70)
		}},
		{name: "a signal may be a cancel", live: true, tell: func(s *story) {
			s.schedulerDown = true
			s.sdk(0).stopsAt300(300).fail(301, event.ClassSignal, "SIGTERM")
			s.events = append(s.events, event.Event{Type: event.TypeJob, Time: storyTime(600), Spec: &event.JobSpec{State: event.StateCancelled, Ended: storyTime(302)}})
		}},
		{name: "heartbeats show it running", live: true, want: stalledAt(345, 360, ""), tell: stops(2000, 0)},
		{name: "so do spinning GPUs", live: true, want: stalledAt(345, 360, ""), tell: func(s *story) {
			s.limit(event.Limits{Ignore: []event.Kind{"telemetry_lost"}})
			stops(300, 1)(s)
		}},
	})
}

func TestAnErrorInALongStep(t *testing.T) {
	fails := func(utilization float64) func(*story) {
		return func(s *story) {
			s.log().train(10, 200, 10).train(240, 300, 10).beat(0, 400, "").fail(305, event.ClassException, "trying again")
			s.gpus(0, 300, 1, 600)
			s.gpus(310, 330, utilization, 200)
			s.gpus(340, 400, 1, 600)
			s.log().train(340, 400, 10)
		}
	}
	runJobCases(t, []jobCase{
		{name: "it is the first", live: true, tell: func(s *story) {
			s.log().train(400, 600, 100).beat(0, 600, "").fail(305, event.ClassCUDAOOM, "trying again")
			s.gpus(0, 600, 1, 600)
		}},
		{name: "a long evaluation follows", live: true, tell: func(s *story) {
			s.sdk(0).train(20, 300, 20).beat(0, 300, "").beat(301, 900, event.PhaseEval).beat(901, 1000, event.PhaseTrain).train(921, 1000, 20)
			s.sdk(0).fail(299, event.ClassException, "trying again")
		}},
		{name: "the GPUs stay in use", live: true, tell: fails(1)},
		{name: "the GPUs are let go", live: true, tell: fails(0), want: []outcome{{"training_crashed", 305, 330, ""}}},
	})
}

func TestNoiseAndSwingsAtAStartAreNoFault(t *testing.T) {
	runJobCases(t, []jobCase{
		{name: "a noisy loss whose first values are low", clockless: true, tell: func(s *story) {
			for step := 1.0; step < 200; step++ {
				s.log().step(step, event.Loss, either(step < 4, 1+step/100, 1.6+0.5*math.Sin(2.4*step)))
			}
		}},
		{name: "a resume at the bottom of a swing", clockless: true, tell: func(s *story) {
			for at := range 700 {
				step := either(at < 500, at, at-104)
				loss := (1 + 2/(1+float64(step)/50)) * (1 + 0.3*math.Sin(2*math.Pi*float64(step)/59))
				s.log().say(float64(at), event.Event{Type: event.TypeStep, Step: int64(step), Values: readings(event.Loss, s.noisy(loss, 0.01))})
			}
		}},
	})
}

func TestAStageThatOnlyCatchesUpIsNoStraggler(t *testing.T) {
	runJobCases(t, []jobCase{{name: "a slightly slow file system", tell: func(s *story) {
		s.collective(2, 600, func(rank int, at float64) (compute, wait float64) {
			compute = 0.7 + 0.3*float64(rank)
			return compute, either(at > 300, 1.08-compute, 0.01)
		}, steadyFabric)
	}}})
}
