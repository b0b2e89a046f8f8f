package route

import (
	"cmp"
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
	// Array is set by SubscribersOf on one that is for all the tasks of an array, to its id.
	Array string `json:"array,omitempty" cbor:"-"`
}

func (s Subscription) forOwner() bool { return s.Recipient == recipient.Recipient{} }

func (s Subscription) why(run *jobs.Run) string {
	if s.Array != "" {
		return "subscribed to array " + jobs.ArrayName(s.Array)
	}
	return "subscribed to job " + run.KnownAs()
}

// Command is the one that makes the subscription.
func (s Subscription) Command() event.Command {
	return event.Command{
		Action: event.ActionSubscribe, By: s.By, Operator: s.Operator, Channel: s.Channel, To: s.To,
		Severity: s.Severity, Kinds: s.Kinds, Finished: s.Finished, Task: s.Task,
	}
}

// Event makes again a subscription that SubscribersOf gave for a run.
func (s Subscription) Event(run *jobs.Run) event.Event {
	return event.Event{Type: event.TypeCommand, Job: cmp.Or(s.Array, run.Job), Attempt: run.Attempt, Command: new(s.Command())}
}

// SubscriptionOf is the one that a command makes or removes.
func SubscriptionOf(c *event.Command) Subscription {
	return Subscription{
		Recipient: recipient.Recipient{Channel: c.Channel, To: c.To}, By: c.By, Operator: c.Operator,
		Severity: c.Severity, Kinds: slices.Clone(c.Kinds), Finished: c.Finished, Task: c.Task,
	}
}

// Replaces reports whether making or removing a subscription removes an earlier one under the same id.
func (s Subscription) Replaces(earlier Subscription) bool {
	return s.Same(earlier.Recipient) && s.Task == earlier.Task
}

// SubscribersOf are a run's own and its array's, from all that are filed by id. It has none once its id is another job's.
func SubscribersOf(run *jobs.Run, all map[string][]Subscription, timeline *jobs.Timeline) (found []Subscription) {
	if timeline.Superseded(run) {
		return nil
	} else if run.Array == "" {
		return all[run.Job]
	}
	for _, s := range all[run.Job] {
		if run.Job != run.Array || s.Task {
			found = append(found, s)
		}
	}
	// Until the scheduler reports the job that has the array's id, that may be an earlier one's.
	if namesakes := timeline.Attempts(run.Array); len(namesakes) > 0 {
		if whole := namesakes[len(namesakes)-1]; whole.State != "" && (whole.Array != run.Array || whole.User != run.User) {
			return found
		}
	}
	for _, s := range all[run.Array] {
		if s.Array = run.Array; !s.Task {
			found = append(found, s)
		}
	}
	return found
}
