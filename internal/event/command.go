package event

import (
	"cmp"
	"slices"
	"time"
)

// Action is what a Command does.
type Action string

// The actions, with the fields that each reads.
const (
	// ActionSubscribe adds Channel and To to the event's Job, for Severity and Kinds where they are set.
	// With Finished they are also told when it ends. Without Channel and To, its owner is.
	// An array's id stands for all its tasks or, with Task, for the one whose real id it also is.
	ActionSubscribe Action = "subscribe"
	// ActionUnsubscribe removes Channel and To from the event's Job.
	ActionUnsubscribe Action = "unsubscribe"
	// ActionLimit sets the Limits of the event's Job.
	ActionLimit Action = "limit"
	// ActionChoose adds Options to the event's Job. Only `jobwatch run` gives them as Choices.
	ActionChoose Action = "choose"
	// ActionPrefer replaces the Preferences of the user By.
	ActionPrefer Action = "prefer"
	// ActionActed records how the act ID turned out, in Status, with what was done or why not in Note.
	ActionActed Action = "acted"
	// ActionAcknowledge takes Incident. A user's counts for the tenants in For.
	ActionAcknowledge Action = "acknowledge"
	// ActionFalseAlarm marks Incident as a false alarm, likewise.
	ActionFalseAlarm Action = "false_alarm"
	// ActionUndoFalseAlarm takes back such marks, likewise. With Whose, it takes back only that person's.
	ActionUndoFalseAlarm Action = "undo_false_alarm"
	// ActionSilence mutes whatever matches all of Incident, Kinds, the event's Job, and Nodes or else its Node, between From and Until.
	// With Channel and To it mutes that recipient alone, and with Personal the addresses of By alone. ID names the silence.
	ActionSilence Action = "silence"
	// ActionUnsilence ends the silence ID.
	ActionUnsilence Action = "unsilence"
	// ActionRepaired ends the standing faults of the event's Node, with a Note.
	ActionRepaired Action = "repaired"
	// ActionDelivered records that the delivery ID reached its recipient.
	ActionDelivered Action = "delivered"
	// ActionUndeliverable records that the delivery ID failed for good, with the reason in Note.
	ActionUndeliverable Action = "undeliverable"
)

// Command is a request that was already authorised. It is stored as an event, so that
// it survives a crash and takes effect at the same point in a replay.
type Command struct {
	Action Action `json:"action"`
	// By is the user who asked, and Operator whether they are one. A user's silence never mutes the operators.
	By       string `json:"by,omitempty"`
	Operator bool   `json:"operator,omitempty"`
	// Guest marks an ActionLimit from a member of the job's account other than its owner. Their first report comes with an empty one.
	Guest bool `json:"guest,omitempty"`

	ID       string    `json:"id,omitempty"`
	Incident string    `json:"incident,omitempty"`
	Channel  string    `json:"channel,omitempty"`
	To       string    `json:"to,omitempty"`
	Severity Severity  `json:"severity,omitempty"`
	Kinds    []Kind    `json:"kinds,omitempty"`
	Finished bool      `json:"finished,omitempty"`
	Nodes    string    `json:"nodes,omitempty"`
	From     time.Time `json:"from,omitzero"`
	Until    time.Time `json:"until,omitzero"`
	Note     string    `json:"note,omitempty"`
	Limits   Limits    `json:"limits,omitzero"`
	Answer   *Answer   `json:"answer,omitempty"`
	Choices  Choices   `json:"choices,omitzero"`
	Options  []Option  `json:"options,omitempty"`
	// Preferences are all of one user's.
	Preferences []Preference `json:"preferences,omitempty"`
	Status      ActStatus    `json:"status,omitempty"`
	For         []Tenant     `json:"for,omitempty"`
	Whose       string       `json:"whose,omitempty"`
	Personal    bool         `json:"personal,omitempty"`
	Task        bool         `json:"task,omitempty"`
}

// Tenant is an account or, for a job with none, its user.
type Tenant struct {
	Account string `json:"account,omitempty"`
	User    string `json:"user,omitempty"`
}

func (t Tenant) String() string { return cmp.Or(t.Account, t.User, "jobs with no owner") }

// Limits are a job's own thresholds. Zero leaves the site's value in force.
type Limits struct {
	MinSilence time.Duration `json:"min_silence,omitempty"`
	Startup    time.Duration `json:"startup,omitempty"`
	Eval       time.Duration `json:"eval,omitempty"`
	Checkpoint time.Duration `json:"checkpoint,omitempty"`
	// Slowdown is the growth in step time that counts, such as 0.15.
	Slowdown float64 `json:"slowdown,omitempty"`
	// Ignore lists the kinds that are not to be judged for this job.
	Ignore []Kind `json:"ignore,omitempty"`
}

// With returns the limits after a change, which leaves alone what it does not set. Ignored kinds add up.
func (l Limits) With(change Limits) Limits {
	ignore := slices.Concat(l.Ignore, change.Ignore)
	slices.Sort(ignore)
	return Limits{
		MinSilence: cmp.Or(change.MinSilence, l.MinSilence), Startup: cmp.Or(change.Startup, l.Startup),
		Eval: cmp.Or(change.Eval, l.Eval), Checkpoint: cmp.Or(change.Checkpoint, l.Checkpoint),
		Slowdown: cmp.Or(change.Slowdown, l.Slowdown), Ignore: slices.Compact(ignore),
	}
}
