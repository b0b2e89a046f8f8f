// Package action decides what is to be done to a job or a node, where its owner or the site has asked. It does no I/O.
package action

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Request is one act to be tried at most once. It names its target closely enough to be checked against the scheduler just before.
type Request struct {
	// ID is derived from the content, so work that is repeated after a crash gives the same one.
	ID       string     `json:"id"`
	Incident string     `json:"incident,omitempty"`
	Kind     event.Kind `json:"kind,omitempty"`
	Act      event.Act  `json:"action"`
	// With is a signal's name, or the command of an exec.
	With string `json:"with,omitempty"`
	// Decided is on the service's clock. A request that has waited long is held, since what it answers may be over.
	Decided time.Time `json:"decided"`

	// Job is what is acted on, unless the act is a drain.
	Job Job `json:"job,omitzero"`
	// Avoid lists the nodes at fault, on which a requeued job is not to run again.
	Avoid []string `json:"avoid,omitempty"`

	// Node is the one to drain, by the scheduler's name for it, and Reason what the scheduler is to show.
	Node   string `json:"node,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// Job is one attempt of one job, as the scheduler described it.
type Job struct {
	ID      string    `json:"id"`
	Attempt int       `json:"attempt"`
	User    string    `json:"user"`
	UID     *int      `json:"uid,omitempty"`
	Started time.Time `json:"started,omitzero"`
	// Failed is set if this attempt has already ended in failure. Only a requeue, a restart and an exec are then asked for.
	Failed bool `json:"failed,omitempty"`
}
