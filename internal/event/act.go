package event

import (
	"fmt"
	"slices"
	"strings"
)

// Act is something that jobwatch does to a job or a node when it is asked to.
type Act string

// The acts. A job's owner asks for all but ActDrain, which the site does. Only `jobwatch run` can restart and exec.
const (
	ActStop    Act = "stop"
	ActSignal  Act = "signal"
	ActRequeue Act = "requeue"
	ActRestart Act = "restart"
	ActExec    Act = "exec"
	ActDrain   Act = "drain"
	// ActNone takes back what an earlier choice asked for on a kind.
	ActNone Act = "none"
)

// Local reports whether the act needs the job's own process, and so `jobwatch run`.
func (a Act) Local() bool { return a == ActRestart || a == ActExec }

// ActStatus is how an act turned out.
type ActStatus string

// The statuses of an act.
const (
	// ActDryRun would have been tried, but for a dry run or a replay.
	ActDryRun ActStatus = "dry_run"
	ActDone   ActStatus = "done"
	ActFailed ActStatus = "failed"
	// ActHeld was not tried, for a reason that is given with it.
	ActHeld ActStatus = "held"
)

// ProcessSignals are those that an owner may have sent to a job.
var ProcessSignals = []string{"HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "URG", "XCPU", "ALRM"}

// Reaction is what a job's owner has asked for on one kind.
type Reaction struct {
	Kind Kind `json:"kind"`
	Act  Act  `json:"action"`
	// With is one of ProcessSignals, or the command of an exec.
	With string `json:"with,omitempty"`
}

// ParseReaction reads "stop", "restart", "requeue", "none", "signal:NAME" or "exec:COMMAND". The caller checks the kind.
func ParseReaction(kind Kind, text string) (Reaction, error) {
	name, with, hasWith := strings.Cut(text, ":")
	r := Reaction{Kind: kind, Act: Act(strings.ToLower(strings.TrimSpace(name))), With: strings.TrimSpace(with)}
	switch {
	case r.Act == ActSignal:
		r.With = strings.TrimPrefix(strings.ToUpper(r.With), "SIG")
		if !slices.Contains(ProcessSignals, r.With) {
			return r, fmt.Errorf("%.40q names no signal that can be sent: write signal:NAME with one of %s", text, strings.Join(ProcessSignals, ", "))
		}
	case r.Act == ActExec && r.With == "":
		return r, fmt.Errorf("%.40q names no command: write exec:COMMAND", text)
	case r.Act != ActExec && (hasWith || !slices.Contains([]Act{ActStop, ActRequeue, ActRestart, ActNone}, r.Act)):
		return r, fmt.Errorf("unknown action %.40q: use stop, requeue, signal:USR1, none or, under jobwatch run, restart or exec:COMMAND", text)
	}
	return r, nil
}

// String is the action as ParseReaction reads it.
func (r Reaction) String() string {
	if r.With == "" {
		return string(r.Act)
	}
	return string(r.Act) + ":" + r.With
}
