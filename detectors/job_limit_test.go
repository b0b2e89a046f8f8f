package detectors

import (
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestTimeLimitRisk(t *testing.T) {
	deadline := func(s *story, second, at float64) {
		s.events = append(s.events, event.Event{Type: event.TypeJob, Time: storyTime(second), Spec: &event.JobSpec{State: event.StateRunning, Deadline: storyTime(at)}})
	}
	// train logs every step of a plan of 2,000 from the first given, for 3,000 s, each taking what the function says.
	train := func(s *story, limit float64, first int64, took func(step int64) float64) {
		deadline(s, 0, limit)
		for at, step := 10.0, first; at < 3000; step++ {
			at += took(step)
			s.sdk(0).say(at, event.Event{Type: event.TypeStep, Step: step, PlannedSteps: 2000})
		}
	}
	successor := func(s *story, second float64) {
		s.events = append(s.events, event.Event{Type: event.TypeJob, Time: storyTime(second), Spec: &event.JobSpec{State: event.StateRunning, Chained: true}})
	}
	steady := func(int64) float64 { return 4 }
	runJobCases(t, []jobCase{
		{name: "it will not fit", want: []outcome{{"time_limit_risk", 600, 640, "warning|open|needs about 34 min more|near step 149"}}, tell: func(s *story) { train(s, 6000, 1, steady) }},
		{name: "it fits", tell: func(s *story) { train(s, 8200, 1, steady) }},
		{name: "it is too close to call", tell: func(s *story) { train(s, 7900, 1, steady) }},
		{name: "the pauses do not fit", want: []outcome{{"time_limit_risk", 600, 1500, "warning"}}, tell: func(s *story) {
			train(s, 8500, 1, func(step int64) float64 { return either(step%20 == 0, 40.0, 4) })
		}},
		{name: "a slow start", tell: func(s *story) { train(s, 8900, 1, func(step int64) float64 { return either(step < 30, 14.0, 4) }) }},
		{name: "a link in a chain", tell: func(s *story) { train(s, 4000, 700, steady) }},
		{name: "an early link in a long chain", tell: func(s *story) { train(s, 4000, 30, steady) }},
		{name: "a successor waits", tell: func(s *story) {
			successor(s, 0)
			train(s, 6000, 1, steady)
		}},
		{name: "a successor is submitted", live: true, want: []outcome{{"time_limit_risk", 600, 640, "ended=150"}}, tell: func(s *story) {
			train(s, 6000, 1, steady)
			successor(s, 1500)
		}},
		{name: "it says that it requeues itself", want: []outcome{{"time_limit_risk", 600, 640, "info"}}, tell: func(s *story) {
			train(s, 6000, 1, steady)
			for i := range s.events[1:] {
				s.events[i+1].Bearing = event.BearingRequeues
			}
		}},
		{name: "it only saves", want: []outcome{{"time_limit_risk", 600, 640, "warning"}}, tell: func(s *story) {
			train(s, 6000, 1, steady)
			s.events[50].Checkpoint = "/ckpt/50"
		}},
		{name: "the limit is extended", live: true, want: []outcome{{"time_limit_risk", 600, 640, "ended=150"}}, tell: func(s *story) {
			train(s, 6000, 1, steady)
			deadline(s, 1500, 20000)
		}},
	})
}

func TestHangsOutsideTheSteps(t *testing.T) {
	startUp := func(watts float64, devices ...string) func(*story) {
		return func(s *story) {
			s.log().beat(0, 4500, "")
			for at := 0.0; at <= 4500; at += 10 {
				for _, device := range devices {
					s.sample(at, device, event.GPUUtilization, 1, event.GPUPower, either(at < 4200, watts, 350), event.GPUPowerLimit, 400)
				}
			}
		}
	}
	shutDown := func(watts float64) func(*story) {
		return func(s *story) {
			s.log().stage(0, 300, 300, event.Stage{}, func(int) []any { return nil }).beat(0, 2500, "")
			s.gpus(0, 300, 0.97, 600)
			s.gpus(310, 2500, 1, watts)
		}
	}
	runJobCases(t, []jobCase{
		{name: "a rank never joins", live: true, want: []outcome{{"training_stalled", 3600, 3620, "in start-up|ended=4200"}}, tell: startUp(90, "0", "1")},
		{name: "a quiet program works", live: true, tell: startUp(250, "0", "1")},
		{name: "one GPU has nobody to wait for", live: true, tell: startUp(90, "0")},
		{name: "a rank never exits", live: true, want: []outcome{{"training_stalled", 2100, 2130, "in shutdown"}}, tell: shutDown(90)},
		{name: "a quiet evaluation follows", live: true, tell: shutDown(500)},
	})
}
