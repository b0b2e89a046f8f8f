package event

// Stage says which part of its job a step belongs to. A job prepares data, trains one model and
// then another, or never trains. The zero value is unknown, and is judged as one training run.
type Stage struct {
	// Number changes when a new stage begins. A resumed stage keeps it.
	Number int  `json:"number,omitempty"`
	Work   Work `json:"work,omitempty"`
	// Uneven says that the steps differ in size by nature, so that neither their pace nor a pause shows a fault.
	Uneven bool `json:"uneven,omitempty"`
	// Loss is the name under which the job prints the loss that is followed.
	Loss string `json:"loss,omitempty"`
	// LossRises says that the loss can rise in a healthy run, as in GANs and reinforcement learning.
	LossRises bool `json:"loss_rises,omitempty"`
}

// Work is what a stage does.
type Work string

// The kinds of work.
const (
	WorkTrain Work = "train"
	// WorkCompute is a simulation, a workflow, or any other counter that has shown no sign of training.
	WorkCompute Work = "compute"
	// WorkPrepare is the fetching or converting of data.
	WorkPrepare Work = "prepare"
)

// Works lists every kind of work.
func Works() []Work { return []Work{WorkTrain, WorkCompute, WorkPrepare} }

// Trains reports whether the stage is training, which one that says nothing is taken to be.
func (s Stage) Trains() bool { return s.Work == WorkTrain || s.Work == "" }
