package event

import (
	"cmp"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// ActRecord is what was done to a job or a node, or why it was not.
type ActRecord struct {
	Act Act `json:"action"`
	// With is a signal's name. An exec's command is left out, since it may hold a secret.
	With string `json:"with,omitempty"`
	// Node is that of a drain. Job, Attempt and Run are those of any other act.
	Node    string `json:"node,omitempty"`
	Job     string `json:"job,omitempty"`
	Attempt int    `json:"attempt,omitempty"`
	Run     string `json:"run,omitempty"`
	// Status is empty until the outcome is known. Such a record is never shown.
	Status ActStatus `json:"status"`
	// Why is the reason for an act that failed or was held, or a remark on one that was done.
	Why string `json:"why,omitempty"`
	// Kind is that of the finding which called for it. A signal before the time limit has none.
	Kind Kind `json:"kind,omitempty"`
	// Found is when that finding was detected, and At when the act was decided.
	Found time.Time `json:"found,omitzero"`
	At    time.Time `json:"at,omitzero"`
	// Avoid lists the nodes on which a requeued job is not to run, and Checkpoint is the last that it saved.
	Avoid      []string `json:"avoid,omitempty"`
	Checkpoint string   `json:"checkpoint,omitempty"`
	// Restart is which of at most MaxRestarts a restart or a requeue is.
	Restart     int `json:"restart,omitempty"`
	MaxRestarts int `json:"max_restarts,omitempty"`
	// GPUHoursSaved is an estimate, for an act that was done. SavingMethod says how it is made.
	GPUHoursSaved float64 `json:"gpu_hours_saved,omitempty"`
	ID            string  `json:"id,omitempty"`
}

// LongestSaving is how long a fault that nothing acts on is taken to go unnoticed.
const LongestSaving = 4 * time.Hour

// SavingMethod says how GPUHoursSaved is estimated.
const SavingMethod = "For each running job that jobwatch stopped, requeued or restarted: its GPUs, times the share of their time that " +
	"the fault wasted, times what was left of its time limit, but at most 4 hours. Drains, signals and dry runs count for nothing."

// Ends reports whether the act ends the run that it is done to.
func (a Act) Ends() bool { return a == ActStop || a.Repeats() }

// Repeats reports whether the act starts the job again.
func (a Act) Repeats() bool { return a == ActRequeue || a == ActRestart }

// Past is the act as a participle, such as "requeued".
func (a Act) Past() string {
	return map[Act]string{
		ActStop: "stopped", ActSignal: "signalled", ActRequeue: "requeued", ActRestart: "restarted",
		ActExec: "handed to its owner's command", ActDrain: "drained",
	}[a]
}

// Counts reports whether the act was done or may yet be, or would have been but for a dry run.
func (r *ActRecord) Counts() bool { return r.Status != ActHeld && r.Status != ActFailed }

// Ended reports whether jobwatch ended the run.
func (r *ActRecord) Ended() bool { return r.Status == ActDone && r.Act.Ends() }

// String says in a sentence or two what was done, or why not.
func (r ActRecord) String() string {
	subject, done := "Job "+r.Job, r.Act.Past()
	switch r.Act {
	case ActDrain:
		subject = "Node " + r.Node
	case ActSignal:
		done = "sent SIG" + r.With + words.If(r.Kind == "", " ahead of its time limit")
	}
	why := words.If(r.Why != "", ": %s", strings.TrimSuffix(r.Why, "."))
	switch r.Status {
	case ActHeld:
		return subject + " was not " + done + why + "."
	case ActFailed:
		return subject + " could not be " + done + why + "."
	}
	done += words.If(len(r.Avoid) > 0, " away from %s", strings.Join(r.Avoid, ", "))
	if r.Status == ActDryRun {
		return subject + " would have been " + done + " (dry run)."
	}
	text := subject + " was " + done + words.If(r.Act != ActDrain, ", as its owner asked") + words.If(r.Restart > 0, " (restart %d of at most %d)", r.Restart, r.MaxRestarts) + why + "."
	if r.Act.Repeats() {
		return text + " " + cmp.Or(words.If(r.Checkpoint != "", "It can resume from %s.", r.Checkpoint), "It was not seen to save a checkpoint.")
	}
	return text
}
