package notify

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/account"
)

// Reason says why a message is sent.
type Reason string

// The reasons of messages about an incident. A recipient's first is ReasonOpened, ReasonEscalated or
// ReasonFallback, even when the incident has already been resolved.
const (
	ReasonOpened Reason = "opened"
	// ReasonUpdated is news: a cause that turned up later, a higher severity, or a fault that came back.
	ReasonUpdated Reason = "updated"
	// ReasonEdited only keeps a first message current. It goes to channels that can edit, and notifies nobody.
	ReasonEdited Reason = "edited"
	// ReasonRefreshed repeats an open incident each minute to a reader whose alerts expire.
	ReasonRefreshed Reason = "refreshed"
	ReasonReminder  Reason = "reminder"
	// ReasonEscalated tells a second contact of a critical incident that nobody has acknowledged.
	ReasonEscalated Reason = "escalated"
	// ReasonFallback tells the operators of an incident whose message to Undelivered failed for good.
	ReasonFallback Reason = "fallback"
	// ReasonResolved closes the thread. The incident's Outcome says how it ended.
	ReasonResolved Reason = "resolved"
)

// The reasons of notices, which are about no one incident. A notice has no Incident and no Thread.
const (
	// ReasonDigest stands for the messages of a storm, in Digest.
	ReasonDigest Reason = "digest"
	// ReasonFinished tells someone who asked that the jobs in Finished have ended.
	ReasonFinished Reason = "finished"
	// ReasonRefused tells an owner of the options in Refused, which have no effect.
	ReasonRefused Reason = "refused"
	// ReasonTest shows a recipient that alerts reach them.
	ReasonTest Reason = "test"
)

// Delivery is one message owed to one recipient: about an incident, or a notice. Those of one recipient are sent in order.
type Delivery struct {
	// ID is derived from the content, so that work repeated after a crash gives the same ids.
	ID      string    `json:"id" cbor:"id"`
	Cluster string    `json:"cluster,omitempty" cbor:"cluster,omitempty"`
	Created time.Time `json:"created" cbor:"created"`
	recipient.Recipient
	// Optional marks an owner's Slack DM: a person who is not found there is no failure.
	Optional bool `json:"optional,omitempty" cbor:"optional,omitempty"`
	// Viewer is what the recipient may see. Incident and Digest are already cut to it.
	Viewer incident.Viewer `json:"viewer" cbor:"viewer"`
	Reason Reason          `json:"reason" cbor:"reason"`
	// Why lists the roles that bring the recipient a digest, a weekly mail or a notice of refused options.
	Why []string `json:"why,omitempty" cbor:"why,omitempty"`
	// Thread is the same in all of a recipient's messages about an incident, even after a merge.
	Thread      string              `json:"thread,omitempty" cbor:"thread,omitempty"`
	Incident    *incident.Incident  `json:"incident,omitempty" cbor:"incident,omitempty"`
	Digest      []incident.Incident `json:"digest,omitempty" cbor:"digest,omitempty"`
	Unlisted    Unlisted            `json:"unlisted,omitzero" cbor:"unlisted,omitzero"`
	Undelivered []incident.Told     `json:"undelivered,omitempty" cbor:"undelivered,omitempty"`
	Finished    *Finished           `json:"finished,omitempty" cbor:"finished,omitempty"`
	Refused     *Refused            `json:"refused,omitempty" cbor:"refused,omitempty"`
	Weekly      *Weekly             `json:"weekly,omitempty" cbor:"weekly,omitempty"`
	// SentLate is set by At on one that has waited, and Renewed if its figures are nevertheless the present ones.
	SentLate time.Time `json:"-" cbor:"-"`
	Renewed  bool      `json:"-" cbor:"-"`
}

// Unlisted counts the incidents that a digest has no room for, and those of them that are open.
type Unlisted struct {
	Incidents int `json:"incidents" cbor:"incidents"`
	Open      int `json:"open" cbor:"open"`
}

// Finished is one job that has ended, or several that were gathered.
type Finished struct {
	// Array is set when they are the tasks of one.
	Array string `json:"array,omitempty" cbor:"array,omitempty"`
	// Jobs are the worst first. Of several, each has no quote, advice or nodes, and the last may be left out.
	Jobs []FinishedJob `json:"jobs" cbor:"jobs"`
	// Outcomes counts them all.
	Outcomes map[account.Outcome]int `json:"outcomes" cbor:"outcomes"`
	// Why lists the recipient's roles, each with the first job in which they have it.
	Why []string `json:"why,omitempty" cbor:"why,omitempty"`
}

// FinishedJob is a job's account, with when it ran. One that never left the queue has no Started.
type FinishedJob struct {
	account.Account
	Started time.Time `json:"started,omitzero" cbor:"started,omitzero"`
	Ended   time.Time `json:"ended,omitzero" cbor:"ended,omitzero"`
}
