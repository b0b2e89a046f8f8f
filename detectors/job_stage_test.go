package detectors

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// stage logs steps from 1 on, one each second, with the values that a function gives.
func (s speaker) stage(from, steps int, planned int64, stage event.Stage, values func(step int) []any) speaker {
	for n := 1; n <= steps; n++ {
		s.say(float64(from+n), event.Event{Type: event.TypeStep, Step: int64(n), PlannedSteps: planned, Stage: stage, Values: readings(values(n)...)})
	}
	return s
}

func TestStages(t *testing.T) {
	none := func(int) []any { return nil }
	falling := func(scale, seconds float64) func(int) []any {
		return func(n int) []any {
			return []any{event.Loss, scale * (1 + 50/float64(n+10)), event.StepSeconds, seconds}
		}
	}
	rising := func(n int) []any { return []any{event.Loss, 0.5 + float64(n)/100} }
	train := func(number int) event.Stage { return event.Stage{Number: number, Work: event.WorkTrain, Loss: "ce"} }
	gan, compute := train(1), event.Stage{Number: 1, Work: event.WorkCompute}
	gan.LossRises = true
	debugger := "cmdloop (/usr/lib/python3.11/cmd.py:126)\ndispatch_line (/usr/lib/python3.11/bdb.py:115)\nmain (train.py:9)"
	notebook := "select (selectors.py:468)\nrun_forever (asyncio/base_events.py:607)\nstart (ipykernel/kernelapp.py:739)"
	stuckIn := func(stack string) func(*story) {
		return func(s *story) {
			s.sdk(0).train(1, 300, 1).beat(0, 300, event.PhaseTrain)
			for at := 305.0; at < 900; at += 5 {
				s.sdk(0).say(at, event.Event{Type: event.TypeHeartbeat, Phase: event.PhaseTrain, Text: stack})
			}
		}
	}
	wander := func(s *story, lines int) {
		s.sdk(0).train(1, 300, 1).beat(0, 300, event.PhaseTrain)
		for at := 305; at < 900; at += 5 {
			s.sdk(0).say(float64(at), event.Event{Type: event.TypeHeartbeat, Phase: event.PhaseTrain, Text: fmt.Sprintf("validate (train.py:%d)", at/5%lines)})
		}
	}
	runJobCases(t, []jobCase{
		{name: "a second model, slower and with a higher loss", tell: func(s *story) {
			s.log().stage(0, 400, 400, train(1), falling(1, 0.5)).stage(400, 400, 400, train(2), falling(9, 1))
		}},
		{name: "a rise is named", want: []outcome{{"loss_divergence", 1, 400, "its loss (ce) has risen"}}, tell: func(s *story) {
			s.log().stage(0, 400, 0, train(1), rising)
		}},
		{name: "a loss that rises by nature", tell: func(s *story) { s.log().stage(0, 400, 0, gan, rising) }},
		{name: "such a loss turns NaN", want: []outcome{{"loss_nonfinite", 3, 3, "critical"}}, tell: func(s *story) {
			s.log().stage(0, 9, 0, gan, func(int) []any { return []any{event.Loss, math.NaN()} })
		}},
		{name: "a loss of 0 with a NaN norm", want: []outcome{{"loss_nonfinite", 3, 3, "critical|learns nothing"}}, tell: func(s *story) {
			s.log().stage(0, 9, 0, train(1), func(int) []any { return []any{event.Loss, 0, event.GradNorm, math.NaN()} })
		}},
		{name: "a loss that is rounded to 0", tell: func(s *story) {
			s.log().stage(0, 99, 0, train(1), func(int) []any { return []any{event.Loss, 0, event.GradNorm, 1e-4} })
		}},
		{name: "the final save fails", want: []outcome{{"training_crashed", 105, 120, "PermissionError"}}, tell: func(s *story) {
			s.log().stage(0, 100, 100, train(1), none).beat(101, 200, event.PhaseDone).fail(105, event.ClassException, "PermissionError: [Errno 13]")
		}},
		{name: "a counter with no known end stops", tell: func(s *story) { s.log().stage(0, 300, 0, compute, none).beat(0, 2000, "") }},
		{name: "a counter stops short of its end", want: []outcome{{"training_stalled", 600, 610, "warning"}}, tell: func(s *story) {
			s.log().stage(0, 300, 900, compute, none).beat(0, 2000, "")
		}},
		{name: "data is prepared, unevenly", tell: func(s *story) {
			slowing := func(n int) []any { return []any{event.StepSeconds, either(n > 200, 3.0, 1)} }
			s.log().stage(0, 400, 900, event.Stage{Number: 1, Work: event.WorkPrepare, Uneven: true}, slowing).beat(0, 2000, "")
		}},
		{name: "a quiet log, and GPUs at their working power", live: true, tell: func(s *story) {
			s.log().stage(0, 300, 0, train(1), none).beat(0, 7200, "")
			s.gpus(0, 7200, 0.97, 600)
		}},
		{name: "a quiet log, and utilisation alone", live: true, want: []outcome{{"training_stalled", 600, 615, "critical"}}, tell: func(s *story) {
			s.log().stage(0, 300, 0, train(1), none).beat(0, 900, "")
			for at := 0.0; at < 900; at += 10 {
				s.sample(at, "0", event.GPUUtilization, 1)
			}
		}},
		{name: "a server waits", tell: func(s *story) { s.log().stage(0, 300, 0, train(1), none).beat(305, 2000, event.PhaseWaiting) }},
		{name: "a debugger's prompt", tell: stuckIn(debugger)},
		{name: "Python's prompt", tell: stuckIn("raw_input (/usr/lib/python3.11/code.py:274)\nmain (train.py:9)")},
		{name: "stacks that move", tell: func(s *story) { wander(s, 50) }},
		{name: "stacks that circle", want: []outcome{{"training_stalled", 345, 360, "critical"}}, tell: func(s *story) { wander(s, 3) }},
		{name: "an idle notebook", tell: stuckIn(notebook)},
		{name: "a notebook's cell hangs", want: []outcome{{"training_stalled", 345, 360, "critical"}},
			tell: stuckIn("wait (threading.py:320)\nrun_code (IPython/core/interactiveshell.py:3577)\n" + notebook)},
		{name: "a coarse clock's median flips", tell: func(s *story) {
			s.log().stage(0, 600, 0, train(1), func(n int) []any { return []any{event.StepSeconds, either(n%5 < either(n > 300, 3, 2), 10.0, 8)} })
		}},
		{name: "the first batches were fetched ahead", tell: func(s *story) {
			at := 0.0
			for n := range 200 {
				took := either(n < 24, 0.8, 15)
				at += took
				s.log().step(at, event.StepSeconds, took)
			}
		}},
	})
}

// slowSteps is a kind on a job's steps that leaves the lifecycle to Judge.
type slowSteps struct{ detect.Switch }

func (*slowSteps) SetDefaults() {}

func (*slowSteps) Kind() (kind.Spec, []detect.Maker) {
	return kind.Spec{Name: "slow_steps"}, []detect.Maker{detect.On(detect.Steps, func(*slowSteps) {})}
}

func (*slowSteps) Observe(c *detect.Check) {
	c.Judge("", detect.BadIf(c.Step.Step > 100 && c.Step.Step < 200), c.AtOnce(), detect.Sustained(20*time.Second), func() event.Finding { return event.Finding{} })
}

func TestJudgeWorksOnAJobsStepsToo(t *testing.T) {
	runJobCases(t, []jobCase{{name: "opens and ends", want: []outcome{{"slow_steps", 120, 122, "ended=200"}}, tell: func(s *story) {
		s.Extra = []detect.Definition{&slowSteps{}}
		s.log().train(1, 400, 1)
	}}})
}
