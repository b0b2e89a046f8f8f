// Package event is the vocabulary that every stage shares: events, the signal
// catalogue, findings and their kinds. It does no I/O.
package event

import "time"

// Type says which fields of an Event apply.
type Type string

// The types of event.
const (
	// TypeJob is a job's state, in Spec.
	TypeJob Type = "job"
	// TypeNode is the scheduler's word on a Node, in NodeStatus.
	TypeNode Type = "node"
	// TypeDevice is one device's Values, all of one family.
	TypeDevice Type = "device"
	// TypeStep is one rank's training step.
	TypeStep Type = "step"
	// TypeMetrics is a job's own Metrics, where they come with no step.
	TypeMetrics Type = "metrics"
	// TypeAlert is an Alert of the site's own monitoring on a Node or, with a Device, on one of its GPUs.
	TypeAlert Type = "alert"
	// TypeHeartbeat shows a rank alive, or a job's log freshly read.
	TypeHeartbeat Type = "heartbeat"
	// TypeError is an error that a job printed or raised.
	TypeError Type = "error"
	// TypeCollective is how far one rank had come in its collectives when its job hung, in Collective.
	TypeCollective Type = "collective"
	// TypeHolding lists, in GPUs, what a job was seen to hold on Node. It overrules the scheduler.
	TypeHolding Type = "holding"
	// TypeProcesses is a periodic look at one job's Processes on Node. Its Values are their totals.
	TypeProcesses Type = "processes"
	// TypeStacks is a look at them that was asked for, and has their stacks.
	TypeStacks Type = "stacks"
	// TypeHealth is the Status of Source on Node. A source of the whole cluster has no Node.
	TypeHealth Type = "health"
	// TypeCommand is something that a person or a channel asks of the engine, in Command.
	TypeCommand Type = "command"
	// TypeTick carries the service's own clock.
	TypeTick Type = "tick"
)

// The sources that detectors tell apart. Every other source goes by its collector's name.
const (
	SourceSDK       = "sdk"
	SourceLog       = "log"
	SourceScheduler = "scheduler"
	// SourceMetrics is a metrics file that a job's processes were found to write. It stands in for a log that shows no progress.
	SourceMetrics = "metrics"
	// SourceAgent stands for all that runs on a node: when it stops, the node has shut down cleanly.
	SourceAgent = "agent"
	// SourceService is jobwatch itself, which reports trouble such as shed samples.
	SourceService = "jobwatch"
	// SourceLostData, followed by when the loss was found, is a report of damage to jobwatch's own store.
	SourceLostData = "lost data "
)

// Event is one fact from outside.
type Event struct {
	Type Type
	// Time is on the source's clock, and zero when the source has none.
	Time time.Time
	// Sent is the sender's clock when the message left it, and Arrived the service's when it was stored.
	// Both are zero in plain files. Sent is also zero when the sender is not the node that took the sample.
	Sent, Arrived time.Time

	Cluster string
	Source  string

	Node string
	// Device is a GPU's index ("2.1" for MIG instance 1 of GPU 2), a port, a file system, a sensor or a partition.
	Device string
	UUID   string
	// Model is the device's product name, so that like is compared with like.
	Model string

	// Job is set on a device event only when its values count that job's share alone.
	Job     string
	Attempt int
	Rank    int
	Step    int64
	// PlannedSteps is the number of the last step, or zero when it is unknown.
	PlannedSteps int64
	Phase        Phase
	Stage        Stage
	// Checkpoint is the path of a checkpoint that the job has finished saving, or has resumed from.
	Checkpoint string

	Values  Values
	Metrics Metrics

	Class   ErrorClass
	Bearing Bearing
	Status  Status
	// Text is an error's lines, a failed source's reason, an Xid's message, or a quiet rank's stack.
	Text string

	// GPUs are indices or UUIDs.
	GPUs       []string
	Spec       *JobSpec
	Command    *Command
	Processes  *Processes
	NodeStatus *NodeStatus
	Collective *Collective
	Alert      *Alert
}

// Family is the layer of the cluster that the event's values describe.
func (e *Event) Family() Family {
	if len(e.Values) == 0 {
		return ""
	}
	return e.Values[0].Signal.Family()
}

// Phase is what a rank says that it is doing.
type Phase string

// The phases of a job.
const (
	PhaseStartup    Phase = "startup"
	PhaseTrain      Phase = "train"
	PhaseEval       Phase = "eval"
	PhaseCheckpoint Phase = "checkpoint"
	PhaseDone       Phase = "done"
	// PhaseWaiting is a job that waits by design, as a server or a debugger does. Its next step ends it.
	PhaseWaiting Phase = "waiting"
)

// Phases lists every phase.
func Phases() []Phase {
	return []Phase{PhaseStartup, PhaseTrain, PhaseEval, PhaseCheckpoint, PhaseDone, PhaseWaiting}
}

// ErrorClass sorts a job's errors. An unknown class is judged as ClassException.
type ErrorClass string

// The classes of error.
const (
	ClassCUDAOOM     ErrorClass = "cuda_oom"
	ClassHostOOM     ErrorClass = "host_oom"
	ClassCUDAError   ErrorClass = "cuda_error"
	ClassECC         ErrorClass = "ecc"
	ClassNCCLTimeout ErrorClass = "nccl_timeout"
	ClassNCCLError   ErrorClass = "nccl_error"
	ClassException   ErrorClass = "exception"
	ClassSignal      ErrorClass = "signal"
	ClassNodeFailure ErrorClass = "node_failure"
	ClassTimeLimit   ErrorClass = "time_limit"
	// ClassCancelled is a cancel, preemption or requeue. It is no fault, nor are the errors that it causes.
	ClassCancelled ErrorClass = "cancelled"
	// ClassFailed is a failure with no known error. Its Text is the log's last lines, if it has any.
	ClassFailed ErrorClass = "failed"
)

// ErrorClasses lists every class.
func ErrorClasses() []ErrorClass {
	return []ErrorClass{
		ClassCUDAOOM, ClassHostOOM, ClassCUDAError, ClassECC, ClassNCCLTimeout, ClassNCCLError, ClassException, ClassSignal,
		ClassNodeFailure, ClassTimeLimit, ClassCancelled, ClassFailed,
	}
}

// Bearing is how an error bears on its job's fate. An error without one is a process's own fatal error.
type Bearing string

// The bearings of an error.
const (
	// BearingRoot is the failure that a launcher names as the first. It overrules the errors before it.
	BearingRoot Bearing = "root"
	// BearingExit is an error with which the job's command is known to have exited.
	BearingExit Bearing = "exit"
	// BearingEcho follows from another failure, as a lost connection or an exit code does. Any other error overrules it.
	BearingEcho Bearing = "echo"
	// BearingPossible ends one of the job's outputs, but is of a kind that jobs outlive.
	BearingPossible Bearing = "possible"
	// BearingIfFailed shows no failure. It is the best account of one that the scheduler knows of.
	BearingIfFailed Bearing = "if_failed"
	// BearingOutlived marks a heartbeat: the job has written so much since its errors that they did not end it.
	BearingOutlived Bearing = "outlived"
	// BearingRequeues marks a step: the job has said that it requeues itself when it is warned of its time limit.
	BearingRequeues Bearing = "requeues"
)

// Bearings lists every bearing.
func Bearings() []Bearing {
	return []Bearing{BearingRoot, BearingExit, BearingEcho, BearingPossible, BearingIfFailed, BearingOutlived, BearingRequeues}
}

// Status is how a source's last poll went.
type Status string

// The statuses of a source.
const (
	StatusOK      Status = "ok"
	StatusFailed  Status = "failed"
	StatusStopped Status = "stopped"
)

// Tick is the service's clock, as detectors see it.
type Tick struct {
	Now time.Time `cbor:"now,omitzero"`
	// Since is when the service last came up. Silence before it was the service's own.
	Since time.Time `cbor:"since,omitzero"`
	// SchedulerDown is set while polls of the scheduler fail, so that a job may end or be suspended unheard.
	SchedulerDown bool `cbor:"scheduler_down,omitzero"`
}
