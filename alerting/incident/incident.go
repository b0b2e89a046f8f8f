// Package incident joins findings that share a cause into incidents, and cuts each to what a viewer may see.
package incident

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// The states of an incident.
const (
	StateOpen     = "open"
	StateResolved = "resolved"
)

// The outcomes of a resolved incident.
const (
	// OutcomeRecovered means that the fault was seen to clear.
	OutcomeRecovered = "recovered"
	// OutcomeJobEnded means that the job ended while the fault lasted.
	OutcomeJobEnded = "job_ended"
	// OutcomeUnknown means that the device was never heard from again, that the kind was turned off, or that the job's stage ended.
	OutcomeUnknown = "unknown"
	// OutcomeWithdrawn means that later news showed that there was no fault, or that it did not touch the recipient's jobs.
	OutcomeWithdrawn = "withdrawn"
)

// Incident is the findings that share a cause, with the jobs they hurt. Its JSON is an incident line.
// Whatever shows one to a person first cuts it to their view, with For.
type Incident struct {
	ID       string         `json:"id"`
	Cluster  string         `json:"cluster,omitempty"`
	State    string         `json:"state"`
	Severity event.Severity `json:"severity"`
	// Opened is when the first finding was detected. It is zero for a log with no clock.
	Opened   time.Time `json:"opened,omitzero"`
	Resolved time.Time `json:"resolved,omitzero"`
	Outcome  string    `json:"outcome,omitempty"`
	Title    string    `json:"title"`
	Jobs     []Job     `json:"jobs,omitempty"`
	// PossiblyHurt are none of Jobs. MorePossiblyHurt counts those beyond the most that are listed.
	PossiblyHurt     []PossibleJob `json:"possibly_hurt,omitempty"`
	MorePossiblyHurt int           `json:"more_possibly_hurt,omitempty"`
	// Cause is the finding that probably explains the rest. It is also the first of Findings.
	Cause    Cause           `json:"cause"`
	Findings []event.Finding `json:"findings"`
	// Shared marks a fault in something that jobs share, which blames none of them.
	Shared bool `json:"shared,omitempty"`
	// Infrastructure marks a cause in the cluster, rather than in a job's own code.
	Infrastructure bool `json:"infrastructure,omitempty"`
	// Hint is what a fault on many nodes points at.
	Hint string `json:"hint,omitempty"`
	// MoreJobs and MoreFindings count those that a message has no room for, and MoreNodes the nodes that only those findings name.
	MoreJobs     int `json:"more_jobs,omitempty"`
	MoreFindings int `json:"more_findings,omitempty"`
	MoreNodes    int `json:"more_nodes,omitempty"`
	// Recipients are given in full under "deliveries". The line's "recipients" are their addresses alone.
	Recipients []Told `json:"deliveries,omitempty"`
	// GPUHoursLost is an estimate: each job's GPUs, times how long it was hurt, times the share wasted.
	GPUHoursLost float64 `json:"gpu_hours_lost,omitempty"`
	// Repeats counts the earlier incidents of the last 90 days with the same device as their cause.
	Repeats int `json:"repeats,omitempty"`
	// Runbook is a link or, with no server to link to, a command.
	Runbook string `json:"runbook"`
	// Runbooks are for the jobs that see another kind as the cause.
	Runbooks map[event.Kind]string `json:"runbooks,omitempty"`
	// Marks are all that the viewer may see. Acknowledged and FalseAlarm are set when those count for the whole of the view.
	Acknowledged *Mark  `json:"acknowledged,omitempty"`
	FalseAlarm   *Mark  `json:"false_alarm,omitempty"`
	Marks        []Mark `json:"marks,omitempty"`
	// Actions say what was done about it, or why not.
	Actions []event.ActRecord `json:"actions,omitempty"`
	// MergedInto is set on an incident that became part of another. It is not listed, and its id leads there.
	MergedInto string `json:"merged_into,omitempty"`
	// Number counts a cluster's incidents in the order opened.
	Number int64 `json:"number,omitempty"`

	index *index
}

// MarshalJSON writes an incident line.
func (i Incident) MarshalJSON() ([]byte, error) {
	type fields Incident
	line := struct {
		fields
		Addresses []recipient.Recipient `json:"recipients,omitempty"`
	}{fields: fields(i)}
	for _, told := range i.Recipients {
		if !told.HeldBack() && told.HasAddress() {
			line.Addresses = append(line.Addresses, told.Recipient)
		}
	}
	return json.Marshal(line)
}

// Abandoned returns the incident closed with the outcome unknown. Its findings are closed too, so that every view agrees.
func (i Incident) Abandoned(at time.Time) Incident {
	i.State, i.Outcome, i.Resolved, i.Findings = StateResolved, OutcomeUnknown, at, slices.Clone(i.Findings)
	for n := range i.Findings {
		if f := &i.Findings[n]; !f.Closed {
			f.Closed, f.Ended = true, at
			if f.Job != "" {
				f.Ending = event.EndingUnheard
			}
		}
	}
	return i
}

// FindingsOf returns the findings that touch a job, or the cause when none of them is listed.
func (i *Incident) FindingsOf(job Job) []*event.Finding {
	findings := make([]*event.Finding, 0, len(job.Findings))
	for _, place := range job.Findings {
		findings = append(findings, &i.Findings[place])
	}
	if len(findings) == 0 {
		findings = append(findings, &i.Findings[0])
	}
	return findings
}

// Job is one run that an incident hurts.
type Job struct {
	Job     string `json:"job"`
	Attempt int    `json:"attempt"`
	User    string `json:"user,omitempty"`
	Account string `json:"account,omitempty"`
	Name    string `json:"name,omitempty"`
	Array   string `json:"array,omitempty"`
	// Alias is the id that its owner knows, if that is another.
	Alias string `json:"alias,omitempty"`
	// Nodes are its first few, of NodeCount.
	Nodes     []string `json:"nodes,omitempty"`
	NodeCount int      `json:"node_count,omitempty"`
	// NodeList is all of them as a host list, where they are more and its trouble could be on any.
	NodeList string `json:"node_list,omitempty"`
	// Logs are the paths of its output and errors.
	Logs       []string `json:"logs,omitempty"`
	Checkpoint string   `json:"last_checkpoint,omitempty"`
	// Run is the key of the run, which tells reused ids apart.
	Run string `json:"run,omitempty"`
	// State and Ended are set when the run ended while the incident lasted.
	State event.State `json:"state,omitempty"`
	Ended time.Time   `json:"ended,omitzero"`
	// Findings are the places, in the incident's Findings, of those that touch this job.
	Findings []int `json:"findings,omitempty"`
	// Severities are those that the job's own people see, of the kinds where a policy or the owner has made that differ.
	Severities   map[event.Kind]event.Severity `json:"severities,omitempty"`
	LastStep     *int64                        `json:"last_step,omitempty"`
	GPUs         int                           `json:"gpus,omitempty"`
	GPUHoursLost float64                       `json:"gpu_hours_lost,omitempty"`
}

// KnownAs is the id that the job's owner knows.
func (j Job) KnownAs() string { return cmp.Or(j.Alias, j.Job) }

// KnownAs is the id by which its owner knows one of the incident's jobs.
func (i *Incident) KnownAs(id string) string {
	if n := slices.IndexFunc(i.Jobs, func(job Job) bool { return job.Job == id }); n >= 0 {
		return i.Jobs[n].KnownAs()
	}
	return id
}

// Cause points at a finding. A fault on many nodes has no Node.
type Cause struct {
	Kind   event.Kind `json:"kind"`
	Node   string     `json:"node,omitempty"`
	Device string     `json:"device,omitempty"`
	Job    string     `json:"job,omitempty"`
	Rank   *int       `json:"rank,omitempty"`
}

// The statuses of what was sent to a recipient.
const (
	StatusPending   = "pending"
	StatusDelivered = "delivered"
	StatusFailed    = "failed"
	// StatusShadow means that shadow mode held the message back.
	StatusShadow = "shadow"
	// StatusRefused means that the user who chose the recipient had used up their budget.
	StatusRefused = "refused"
)

// Told is a recipient who was, or in a replay would be, told of an incident.
type Told struct {
	recipient.Recipient
	// Why lists their roles, such as "owner of job 4242".
	Why []string `json:"why,omitempty"`
	// Status is that of their latest message, and Error the reason why it failed or was not sent.
	Status string `json:"status,omitempty"`
	Error  string `json:"error,omitempty"`
	// Viewer is what they may see. A view leaves it out.
	Viewer Viewer `json:"viewer,omitzero"`
	// Threads are the ids under which they were told, if a merge has made those differ from the incident's. A view leaves them out.
	Threads []string `json:"threads,omitempty"`
}

// Unsent reports whether their message went only to the terminal, because their channel was not configured.
func (t Told) Unsent() bool { return t.Status == StatusDelivered && t.Error != "" }

// HeldBack reports whether nothing was sent to them, on purpose.
func (t Told) HeldBack() bool { return t.Status == StatusShadow || t.Status == StatusRefused }
