package sdk

import "time"

// Value is one measurement of a step.
type Value struct {
	name   string
	number float64
}

const stepSeconds = "step_seconds"

// Loss is the training loss. It may be NaN or infinite.
func Loss(loss float64) Value { return Value{"loss", loss} }

// GradNorm is the norm of the gradient, unscaled and before clipping. It may be NaN or infinite.
func GradNorm(norm float64) Value { return Value{"grad_norm", norm} }

// StepTime is the time of one step.
func StepTime(d time.Duration) Value { return Value{stepSeconds, d.Seconds()} }

// ComputeTime is the part of a step that this rank did not spend waiting for others. It names a straggler.
func ComputeTime(d time.Duration) Value { return Value{"compute_seconds", d.Seconds()} }

// AllReduceTime is the part of a step spent in AllReduce.
func AllReduceTime(d time.Duration) Value { return Value{"allreduce_seconds", d.Seconds()} }

// DataWait is the part of a step spent waiting for data.
func DataWait(d time.Duration) Value { return Value{"data_wait_seconds", d.Seconds()} }

// BatchSize is the number of samples in a step, which tells a ramp from a slowdown.
func BatchSize(samples int) Value { return Value{"batch_size", float64(samples)} }

// Skipped marks a step that a loss scaler skipped.
func Skipped() Value { return Value{"step_skipped", 1} }

// Phase is a stretch that makes no steps.
type Phase string

// The phases, each with a time limit of its own.
const (
	Startup    Phase = "startup"
	Eval       Phase = "eval"
	Checkpoint Phase = "checkpoint"

	training Phase = "train"
	done     Phase = "done"
)
