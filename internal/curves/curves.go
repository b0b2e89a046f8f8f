// Package curves keeps a small summary of a whole run: its stages, and its steps and GPU use over time.
// Its size is bounded however long the run, and it depends only on the samples and their order.
package curves

import (
	"math"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// MaxStages is how many stages are listed. Of more, the first and the latest are kept.
const MaxStages = 12

// The values of a point of Steps.
const (
	Loss = iota
	StepSeconds
	GradNorm
	values
)

// Idle is the only value of a point of GPUs: one minus the utilisation, so that its peak is the least used GPU.
const Idle = 0

// Summary is of one run. Its times are Unix seconds, and its zero value is empty.
type Summary struct {
	Steps, GPUs Track
	Stages      []Stage
}

// Stage is a stretch of a run in which one counter advanced.
type Stage struct {
	// Ordinal counts a run's stages from 1, those that are no longer listed included.
	Ordinal                      int64
	Work                         event.Work
	From, To                     int64
	FirstStep, LastStep, Planned int64

	number  int64
	fromSDK bool
}

// Step is a step event of the reporter whose steps count, with what the detectors have made of it.
type Step struct {
	*event.Event
	At int64
	// Seconds is the time of one step, as far as Timing says.
	Seconds float64
	Timing  Timing
	// Newest is set unless another rank has reported a later step.
	Newest, NewStage, FromSDK bool
}

// Timing says where a step's time comes from.
type Timing int

// The timings.
const (
	Untimed Timing = iota
	ByJob
	ByClock
	// InBursts is by the clock, for steps that arrive several at once. Only their mean is true.
	InBursts
)

// IsZero reports whether there is nothing to show.
func (s Summary) IsZero() bool { return len(s.Steps.Points)+len(s.GPUs.Points) == 0 }

// AddGPU takes one GPU's utilisation, and reports whether that began a point or another five minutes.
func (s *Summary) AddGPU(at int64, utilization float64) bool {
	const period = 300
	later := len(s.GPUs.Points) > 0 && at/period > s.GPUs.Points[len(s.GPUs.Points)-1].To/period
	p, began := s.GPUs.pointAt(at, false)
	p.Values[Idle].add(1 - utilization)
	return began || later
}

// AddStep takes a step of any rank.
func (s *Summary) AddStep(step Step) {
	stage, fresh := s.stageOf(&step)
	if stage == nil {
		return
	}
	p, began := s.Steps.pointAt(step.At, fresh)
	if began {
		p.FirstStep = step.Step
	}
	if began || step.Newest {
		p.LastStep = step.Step
	}
	if fresh || step.Newest {
		stage.To, stage.LastStep, stage.Work = max(stage.To, step.At), step.Step, step.Stage.Work
	}
	if step.PlannedSteps > 0 {
		stage.Planned = step.PlannedSteps
	}
	if loss, ok := step.Values.Get(event.Loss); ok {
		p.Values[Loss].add(loss)
	}
	// A loss scaler overflows by design, and then skips the step.
	if norm, ok := step.Values.Get(event.GradNorm); ok {
		if skipped, _ := step.Values.Get(event.StepSkipped); skipped == 0 {
			p.Values[GradNorm].add(norm)
		}
	}
	switch {
	case step.Timing == Untimed:
	case step.Timing != ByJob && p.AfterGap && step.At == p.From:
		// The clock's time across a gap is that of the gap, which the track shows as such.
	case step.Timing == InBursts:
		p.Values[StepSeconds].merge(Value{Count: 1, sum: step.Seconds})
	default:
		p.Values[StepSeconds].add(step.Seconds)
	}
}

// WithoutRerun leaves out the steps from where the run's first stage began again after its end. They are the next
// attempt's, which wrote to the same log before the scheduler had told of it.
func (s Summary) WithoutRerun(end int64) Summary {
	again := slices.IndexFunc(s.Stages, func(stage Stage) bool {
		first := &s.Stages[0]
		return first.From <= end && stage.From > end && stage.Work == first.Work && stage.Planned == first.Planned
	})
	if again > 0 {
		from := s.Stages[again].From
		s.Stages, s.Steps.Points = s.Stages[:again], slices.DeleteFunc(slices.Clone(s.Steps.Points), func(p Point) bool { return p.From >= from })
	}
	return s
}

// Counter is the stage as its steps name it, less what the summary does not keep.
func (s Stage) Counter() event.Stage { return event.Stage{Number: int(s.number), Work: s.Work} }

// stageOf returns the step's stage, and whether it begins with this step. It is nil for a straggler from an earlier one.
func (s *Summary) stageOf(step *Step) (stage *Stage, fresh bool) {
	next := Stage{Ordinal: 1, From: step.At, FirstStep: step.Step, number: int64(step.Stage.Number), fromSDK: step.FromSDK}
	if len(s.Stages) > 0 {
		last := &s.Stages[len(s.Stages)-1]
		same := !step.NewStage && last.number == next.number
		if last.fromSDK != step.FromSDK {
			// The SDK numbers stages by itself. It may take over training whose first steps were read from the log.
			same = event.Stage{Work: last.Work}.Trains() && step.Stage.Trains() && step.Step >= last.FirstStep
		}
		switch {
		case same && step.At >= last.From:
			last.number, last.fromSDK = next.number, step.FromSDK
			return last, false
		case step.At < last.To:
			return nil, false
		}
		next.Ordinal = last.Ordinal + 1
	}
	if len(s.Stages) == MaxStages {
		s.Stages = slices.Delete(s.Stages, MaxStages/2, MaxStages/2+1)
	}
	s.Stages = append(s.Stages, next)
	return &s.Stages[len(s.Stages)-1], true
}

// Value sums up the readings of one signal in a point.
type Value struct {
	// Count, Peak and sum are of the finite readings. A Peak under the mean is unknown.
	Count     int64
	Peak, sum float64
	// NotFinite is set if any was NaN or infinite.
	NotFinite bool
}

// Mean is NaN without a finite reading.
func (v Value) Mean() float64 { return v.sum / float64(v.Count) }

func (v *Value) add(reading float64) {
	// Packing keeps the range of a float32.
	if math.Abs(reading) < math.MaxFloat32/2 {
		v.merge(Value{Count: 1, Peak: reading, sum: reading})
	} else {
		v.NotFinite = true
	}
}

func (v *Value) merge(other Value) {
	if other.Count > 0 && (v.Count == 0 || other.Peak > v.Peak) {
		v.Peak = other.Peak
	}
	v.Count, v.sum, v.NotFinite = v.Count+other.Count, v.sum+other.sum, v.NotFinite || other.NotFinite
}
