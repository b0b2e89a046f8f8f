package detectors

import (
	"math"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// file is a metrics file that a job's agent has found.
func (s *story) file() speaker { return speaker{s, event.SourceMetrics, 0} }

// flushes makes a step at a steady pace, and shows them only each time that the logger writes.
func (s speaker) flushes(from, to, every, pace float64) speaker {
	made := from
	for at := from + every; at <= to; at += every {
		for ; made+pace <= at; made += pace {
			s.step(at, event.Loss, s.noisy(2, 0.01))
		}
	}
	return s
}

// count is a log's counter that shows no loss.
func (s speaker) count(from, to, every float64, work event.Work, planned int64) speaker {
	for at, n := from, int64(1); at <= to; at, n = at+every, n+1 {
		s.say(at, event.Event{Type: event.TypeStep, Step: n, PlannedSteps: planned, Stage: event.Stage{Number: 1, Work: work}})
	}
	return s
}

func TestStepsOfFoundFiles(t *testing.T) {
	// The log is read all along, and mostly shows nothing.
	until := func(end float64, tell func(*story)) func(*story) {
		return func(s *story) {
			s.state(0, event.StateRunning, "")
			s.log().beat(0, end, "")
			tell(s)
		}
	}
	stalled := func(from, to float64) []outcome { return []outcome{{"training_stalled", from, to, ""}} }
	runJobCases(t, []jobCase{
		{name: "a file that stops is a stall", live: true, want: stalled(900, 910), tell: until(1200, func(s *story) {
			s.file().flushes(0, 600, 2, 2).beat(2, 1200, "")
		})},
		{name: "a file that cannot be read is no witness", live: true, tell: until(2000, func(s *story) {
			s.file().flushes(0, 600, 2, 2).beat(2, 600, "")
		})},
		{name: "its NaN is found", live: true, want: []outcome{{"loss_nonfinite", 600, 620, ""}}, tell: until(630, func(s *story) {
			s.file().flushes(0, 600, 2, 2).beat(2, 630, "")
			for at := 602.0; at < 630; at += 2 {
				s.file().step(at, event.Loss, math.NaN())
			}
		})},
		{name: "flushes every two minutes, with little patience", live: true, want: stalled(7560, 7570), tell: until(8000, func(s *story) {
			s.limit(event.Limits{MinSilence: 20 * time.Second})
			s.file().flushes(0, 7200, 120, 0.7).beat(120, 8000, "")
		})},
		{name: "one early row, and then flushes", live: true, tell: until(1000, func(s *story) {
			s.limit(event.Limits{MinSilence: 20 * time.Second})
			s.file().flushes(0, 5, 5, 5).flushes(5, 1000, 120, 1).beat(5, 1000, "")
		})},
		{name: "a block that takes 90 minutes to fill", live: true, tell: until(22000, func(s *story) {
			s.file().flushes(0, 22000, 5400, 50).beat(5400, 22000, "")
		})},
		{name: "steps that the log shows too count once, and a late flush hides no stall", live: true, want: stalled(1300, 1310), tell: until(1500, func(s *story) {
			s.file().flushes(0, 1080, 120, 2).beat(120, 1500, "")
			s.log().flushes(0, 1000, 2, 2)
		})},
		{name: "a log that begins late takes over", live: true, want: stalled(1300, 1310), tell: until(1500, func(s *story) {
			s.file().flushes(0, 1200, 2, 1).beat(2, 1500, "")
			s.log().flushes(200, 1000, 10, 10)
		})},
		{name: "a slow bar keeps the lead, and ends the job's steps", live: true, tell: until(3000, func(s *story) {
			s.log().count(1, 1801, 90, event.WorkCompute, 21)
			s.file().flushes(1, 1921, 120, 2).beat(3, 3000, "")
		})},
		{name: "a file follows the preparing of data", live: true, want: stalled(900, 910), tell: until(1200, func(s *story) {
			s.log().count(1, 50, 1, event.WorkPrepare, 60)
			s.file().flushes(60, 600, 2, 2).beat(62, 1200, "")
		})},
		{name: "the SDK's steps win", live: true, want: stalled(645, 660), tell: until(900, func(s *story) {
			s.sdk(0).train(1, 600, 1).beat(1, 900, "")
			s.file().flushes(0, 720, 120, 0.1).beat(120, 900, "")
		})},
		{name: "one node's file counts", live: true, want: stalled(900, 910), tell: until(1200, func(s *story) {
			s.file().flushes(0, 600, 2, 2).beat(2, 1200, "")
			first := len(s.events)
			s.file().flushes(10, 1200, 2, 2)
			for i := range s.events {
				s.events[i].Node = map[bool]string{true: "n0", false: "n1"}[i < first]
			}
		})},
	})
}
