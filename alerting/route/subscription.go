package route

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// MaxSubscribers is the most recipients that users may add to one job.
const MaxSubscribers = 20

// Subscription is a recipient that a user added to a job. One with no recipient asks that the owner be told when it finishes.
type Subscription struct {
	recipient.Recipient
	Severity event.Severity `json:"severity,omitempty" cbor:"severity,omitempty"`
	Kinds    []event.Kind   `json:"kinds,omitempty" cbor:"kinds,omitempty"`
	By       string         `json:"by,omitempty" cbor:"by,omitempty"`
	Finished bool           `json:"finished,omitempty" cbor:"finished,omitempty"`
	// Operator is set if By is one.
	Operator bool `json:"operator,omitempty" cbor:"operator,omitempty"`
	// Task keeps it to the task whose real id is also its array's.
	Task bool `json:"task,omitempty" cbor:"task,omitempty"`
}

func (s Subscription) forOwner() bool { return s.Recipient == recipient.Recipient{} }

// Command is the one that makes the subscription.
func (s Subscription) Command() event.Command {
	return event.Command{
		Action: event.ActionSubscribe, By: s.By, Operator: s.Operator, Channel: s.Channel, To: s.To,
		Severity: s.Severity, Kinds: s.Kinds, Finished: s.Finished, Task: s.Task,
	}
}

// SubscriptionOf is the one that a command makes or removes.
func SubscriptionOf(c *event.Command) Subscription {
	return Subscription{
		Recipient: recipient.Recipient{Channel: c.Channel, To: c.To}, By: c.By, Operator: c.Operator,
		Severity: c.Severity, Kinds: slices.Clone(c.Kinds), Finished: c.Finished, Task: c.Task,
	}
}

// Replaces reports whether making or removing a subscription removes an earlier one. A task's leaves its array's alone.
func (s Subscription) Replaces(earlier Subscription) bool {
	return s.Same(earlier.Recipient) && (earlier.Task || !s.Task)
}

// Inherited picks a task's subscribers from those of the job whose id is its array's. An earlier job of that id gives none.
func Inherited(task, whole *jobs.Run, ofWhole []Subscription) []Subscription {
	if whole.Job == task.Job || whole.State != "" && (whole.Array != task.Array || whole.User != task.User) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(ofWhole), func(s Subscription) bool { return s.Task })
}

// subscribersOf are a run's own, and its array's. It has none once its id is another job's.
func (r *Router) subscribersOf(run *jobs.Run) []Subscription {
	if r.Timeline.Superseded(run) {
		return nil
	}
	namesakes := r.Timeline.Attempts(run.Array)
	if run.Array == "" || len(namesakes) == 0 {
		return r.Subscriptions[run.Job]
	}
	whole := namesakes[len(namesakes)-1]
	return slices.Concat(r.Subscriptions[run.Job], Inherited(run, whole, r.Subscriptions[whole.Job]))
}
