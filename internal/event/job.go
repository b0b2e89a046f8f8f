package event

import (
	"slices"
	"time"
)

// State is a job's state, in words that every scheduler maps to.
type State string

// The states of a job.
const (
	StatePending   State = "pending"
	StateRunning   State = "running"
	StateSuspended State = "suspended"
	StateRequeued  State = "requeued"
	StatePreempted State = "preempted"
	StateCompleted State = "completed"
	StateFailed    State = "failed"
	StateCancelled State = "cancelled"
	StateTimeout   State = "timeout"
	StateNodeFail  State = "node_fail"
)

// States lists every state.
func States() []State {
	return []State{
		StatePending, StateRunning, StateSuspended, StateRequeued, StatePreempted,
		StateCompleted, StateFailed, StateCancelled, StateTimeout, StateNodeFail,
	}
}

// Ended reports whether the state closes a run.
func (s State) Ended() bool {
	return s != "" && !slices.Contains([]State{StatePending, StateRunning, StateSuspended}, s)
}

// JobSpec is what a scheduler says of a job. An empty field is unknown, and keeps what was said before.
type JobSpec struct {
	State     State  `json:"state"`
	Name      string `json:"name,omitempty"`
	User      string `json:"user,omitempty"`
	UID       *int   `json:"uid,omitempty"`
	Account   string `json:"account,omitempty"`
	Partition string `json:"partition,omitempty"`
	QOS       string `json:"qos,omitempty"`
	// Interactive marks a job at which someone sits, as at a shell or a notebook.
	Interactive bool `json:"interactive,omitempty"`
	// Chained marks a job whose work goes on after its time limit by design, as when a successor waits for it.
	Chained bool `json:"chained,omitempty"`
	// Nodes maps each node to the GPUs held on it: an index, a UUID, or MinorPrefix and a minor number.
	Nodes map[string][]string `json:"nodes,omitempty"`
	// GPUCount is the job's total, which a scheduler may know without knowing which.
	GPUCount int `json:"gpu_count,omitempty"`
	// Aliases are the job's other ids, such as 2653325_1 or 88+1.
	Aliases []string `json:"aliases,omitempty"`
	// Array is the id that the tasks of a job array share.
	Array string `json:"array,omitempty"`

	Submitted time.Time `json:"submitted,omitzero"`
	// Started and Ended are facts, never forecasts.
	Started time.Time `json:"started,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`
	// Deadline is when the time limit ends the run, if it is not suspended from now on.
	Deadline time.Time `json:"deadline,omitzero"`
	// Reason is the scheduler's own word for why the job waits or ended, such as Priority or OutOfMemory.
	Reason   string `json:"reason,omitempty"`
	ExitCode int    `json:"exit_code,omitempty"`

	Comment  string `json:"comment,omitempty"`
	MailUser string `json:"mail_user,omitempty"`
	// Stdout and Stderr are absolute paths. A * stands for a part that the scheduler cannot expand.
	Stdout string `json:"stdout,omitempty"`
	Stderr string `json:"stderr,omitempty"`
}

// MinorPrefix marks a GPU that is known by its device file: "minor:4" is /dev/nvidia4.
const MinorPrefix = "minor:"

// Interrupted reports whether a run was ended in a way after which its job may run again.
func (s State) Interrupted() bool {
	return s == StateRequeued || s == StatePreempted || s == StateNodeFail
}
