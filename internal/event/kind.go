package event

import "slices"

// Kind names a sort of finding, and its runbook.
type Kind string

// Effect is what a finding means for the work. Alerting reasons about effects, so that it needs to know no kind.
type Effect string

// The effects.
const (
	Crashed        Effect = "crashed"
	Stalled        Effect = "stalled"
	DeadLoss       Effect = "dead_loss"
	RisingLoss     Effect = "rising_loss"
	JumpingLoss    Effect = "jumping_loss"
	BadGradients   Effect = "bad_gradients"
	SlowSteps      Effect = "slow_steps"
	SlowCollective Effect = "slow_collective"
	SlowRank       Effect = "slow_rank"
	SlowInput      Effect = "slow_input"
	IdleGPUs       Effect = "idle_gpus"
	Waiting        Effect = "waiting"
	Unwatched      Effect = "unwatched"
	SlowGPU        Effect = "slow_gpu"
)

// Harm orders effects by how directly a job's owner feels them. The worst has the highest number, and an unknown one 0.
func (e Effect) Harm() int {
	return 1 + slices.Index([]Effect{
		SlowGPU, Unwatched, Waiting, IdleGPUs, SlowInput, SlowRank, SlowCollective, SlowSteps,
		BadGradients, JumpingLoss, RisingLoss, DeadLoss, Stalled, Crashed,
	}, e)
}

// Blame says whose fault a finding probably is.
type Blame string

// Those who can be blamed.
const (
	BlameJob        Blame = "job"
	BlameCluster    Blame = "cluster"
	BlameMonitoring Blame = "monitoring"
	BlameQueue      Blame = "queue"
	BlameUnknown    Blame = "unknown"
)

// Ending says why a finding was closed although its fault was not seen to stop.
type Ending string

// The endings. All but the first six withdraw the finding: later word has shown that there was no fault.
const (
	EndingTurnedOff    Ending = "turned_off"
	EndingRuleChanged  Ending = "rule_changed"
	EndingLapsed       Ending = "lapsed"
	EndingOutOfService Ending = "out_of_service"
	EndingStageEnded   Ending = "stage_ended"
	EndingUnheard      Ending = "unheard"
	EndingNodeWorks    Ending = "node_works"
	EndingEverywhere   Ending = "fails_everywhere"
	EndingJobsWork     Ending = "jobs_succeed"
	EndingSuspended    Ending = "job_suspended"
	EndingCancelled    Ending = "job_cancelled"
	EndingJobOver      Ending = "job_had_ended"
	EndingLateSteps    Ending = "late_steps"
	EndingOutlived     Ending = "error_outlived"
	EndingOwnSettings  Ending = "own_settings"
)

// Withdraws reports whether the ending says that there was no fault.
func (e Ending) Withdraws() bool { return !e.Counts() && !e.Unjudged() && e != EndingOutOfService }

// Counts reports whether a finding with this ending, or with none, is part of what became of its job.
func (e Ending) Counts() bool { return e == "" || e == EndingStageEnded || e == EndingUnheard }

// Unjudged reports whether the ending says only that nothing judges the fault any longer.
func (e Ending) Unjudged() bool {
	return e == EndingTurnedOff || e == EndingRuleChanged || e == EndingLapsed
}
