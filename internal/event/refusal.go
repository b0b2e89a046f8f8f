package event

import "time"

// SourceBudget is that of a health event which says that some of a job's reports were refused or skipped.
const SourceBudget = "budget"

// RefusalLasts is how long after such an event more may have been refused.
const RefusalLasts = time.Minute

// Refusal is that event, for the run of another.
func Refusal(of *Event, now time.Time, why error) Event {
	return Event{
		Type: TypeHealth, Time: now, Source: SourceBudget, Status: StatusFailed, Text: why.Error(),
		Cluster: of.Cluster, Job: of.Job, Attempt: of.Attempt,
	}
}
