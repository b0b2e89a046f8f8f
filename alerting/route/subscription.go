package route

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// MaxSubscribers is the most recipients that users may add to one job.
const MaxSubscribers = 20

// Subscription is a recipient that a user added to a job.
type Subscription struct {
	recipient.Recipient
	Severity event.Severity `json:"severity,omitempty"`
	Kinds    []event.Kind   `json:"kinds,omitempty"`
	By       string         `json:"by,omitempty"`
}

// Silence mutes, until a time, what matches all of its other fields that are set.
type Silence struct {
	ID        string              `json:"id"`
	Job       string              `json:"job,omitempty"`
	Node      string              `json:"node,omitempty"`
	Incident  string              `json:"incident,omitempty"`
	Kinds     []event.Kind        `json:"kinds,omitempty"`
	Recipient recipient.Recipient `json:"recipient,omitzero"`
	Until     time.Time           `json:"until"`
	By        string              `json:"by,omitempty"`
	// Operator is set when an operator made it. A user's silence never mutes the operators.
	Operator bool   `json:"operator,omitempty"`
	Note     string `json:"note,omitempty"`
}
