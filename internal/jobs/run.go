// Package jobs is the ownership timeline: which run held which node and GPU, and when.
package jobs

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Run is one attempt of one job. It holds its nodes and GPUs from Started until, and not including, Ended.
type Run struct {
	// Key is unique in a cluster, even when ids are reused.
	Key     string `json:"key"`
	Job     string `json:"job"`
	Attempt int    `json:"attempt"`
	// JobSpec is all that the scheduler has said. Its State is empty until it has said anything.
	event.JobSpec
	// Held maps nodes to the GPUs that the job was seen to use, which overrule Nodes.
	Held map[string][]string `json:"held,omitempty"`
	// Updated is the time of the newest job event.
	Updated time.Time `json:"updated,omitzero"`
}
