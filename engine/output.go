package engine

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/internal/curves"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// Output is what some events changed. It shares no memory that the engine will change.
type Output struct {
	// Deliveries are messages about incidents, and notices such as a digest, which have no Incident.
	// They are to be stored first, before the rest and before a snapshot.
	Deliveries []notify.Delivery
	// Incidents and Jobs are those that changed, whole.
	Incidents []incident.Incident
	Jobs      []Job
	// Silences are those that were made or ended. An ended one has an Until that has passed.
	Silences []route.Silence
	// Preferences are those of the users who changed theirs, in order.
	Preferences []Preferences
	// Amendments are marks for stored incidents that the engine no longer holds.
	Amendments []notify.Amendment
	// Looks are requests for stacks. One that is lost does no harm: it is made again while it is of use.
	Looks []Look
	// Actions are to be stored, and then tried at most once. Each is answered with an ActionActed command.
	Actions []action.Request
}

// Look asks each of a run's nodes for its ranks' stacks. Each answers with a stacks event.
type Look struct {
	Job     string
	Attempt int
	// UID is the owner's, if the scheduler gives it.
	UID   *int
	Nodes []string
}

// Job is a run, with what is known about it.
type Job struct {
	jobs.Run
	Subscribers []route.Subscription `json:"subscribers,omitempty"`
	Limits      event.Limits         `json:"limits,omitzero"`
	// Progress may be up to three minutes behind a run that makes steps.
	Progress Progress `json:"progress"`
	// Curves may be some minutes behind. They are absent where the engine has none, which KeepCurves makes up for.
	Curves curves.Packed `json:"curves,omitempty"`
	// Actions say what was done to the run or why not, and what ended the attempts before it.
	Actions []event.ActRecord `json:"actions,omitempty"`
	// LogProblem says why the job's log cannot be read.
	LogProblem string `json:"log_problem,omitempty"`
	// Refusal says why some of its reports were last refused or skipped.
	Refusal string `json:"refusal,omitempty"`
}

// Progress is how far a run has come, and how jobwatch knows.
type Progress struct {
	// LastStep is nil until a step has been seen.
	LastStep *int64 `json:"last_step,omitempty"`
	// PlannedSteps and Stage are those of the last step.
	PlannedSteps int64       `json:"planned_steps,omitempty"`
	Stage        event.Stage `json:"stage,omitzero"`
	Phase        event.Phase `json:"phase,omitempty"`
	run.Witnesses
	// Loss is the last one, as text since it may be NaN.
	Loss string `json:"loss,omitempty"`
	// ExpectedEnd is when the stage will make its last planned step, at its average pace. It is zero while that is in doubt.
	ExpectedEnd time.Time `json:"expected_end,omitzero"`
}

// Overview is what the engine has heard from, for the operators' page and for doctor.
type Overview struct {
	// Now is the last tick.
	Now   time.Time `json:"now"`
	Nodes []Node    `json:"nodes"`
	// Histories are what the scheduler has said of each node, those that never report included.
	Histories map[string]jobs.NodeHistory `json:"histories,omitempty"`
	// Aliases has what a node's sources call it, where that is not its name here.
	Aliases map[string][]string `json:"aliases,omitempty"`
	// Sources are those that belong to no node.
	Sources []Source `json:"sources,omitempty"`
	Queues  []Queue  `json:"queues,omitempty"`
	Hearing Hearing  `json:"hearing,omitzero"`
}

// Node is a node that has reported, or that a running job holds.
type Node struct {
	Name string `json:"name"`
	// Heard is when each family's last sample arrived. A family that is absent has never reported.
	Heard   map[event.Family]time.Time `json:"heard,omitempty"`
	GPUs    []string                   `json:"gpus,omitempty"`
	Sources []Source                   `json:"sources,omitempty"`
	Ports   []string                   `json:"ports,omitempty"`
	Mounts  []string                   `json:"mounts,omitempty"`
	// Missed lists the families whose samples are overdue, by the rule for a job's lapses. Mounts come and go, so storage is never among them.
	Missed []event.Family `json:"missed,omitempty"`
	// Quiet has the last arrival of only those devices that lag behind their family. Read it with DeviceHeard.
	Quiet map[string]time.Time `json:"quiet,omitempty"`
	// Indices are those of the GPUs that running jobs hold by UUID or by device file.
	Indices map[string]string `json:"indices,omitempty"`
}

// Source is the last word of one collector.
type Source struct {
	Name   string       `json:"name" cbor:"name"`
	Status event.Status `json:"status" cbor:"status"`
	Reason string       `json:"reason,omitempty" cbor:"reason,omitempty"`
	At     time.Time    `json:"at" cbor:"at"`
}

// Queue is one partition's last figures, by signal name.
type Queue struct {
	Name   string             `json:"name" cbor:"name"`
	At     time.Time          `json:"at" cbor:"at"`
	Values map[string]float64 `json:"values" cbor:"values"`
}

// Stats count what the engine has seen since it was made or restored.
type Stats struct {
	Events, Samples int64
	// Impossible counts values that cannot be true, and Late the samples older than the last of their series.
	Impossible, Late int64
	// OverBudget counts the events and findings that their tenant had no room for, and Ahead the events stamped in the future.
	OverBudget, Ahead int64
}
