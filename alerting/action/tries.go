package action

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// DefaultMaxRestarts caps a job's restarts and requeues where its owner has set no cap.
const DefaultMaxRestarts = 3

// Reached is how far a run has come.
type Reached struct {
	// Step is nil if it has shown none.
	Step       *int64 `json:"step,omitempty"`
	Stage      int    `json:"stage,omitempty"`
	Checkpoint string `json:"checkpoint,omitempty"`
}

// beyond reports whether a run has got further than earlier ones. Steps that they had made too are only repeated.
func (r Reached) beyond(earlier Reached) bool {
	stepped := r.Step != nil && (earlier.Step == nil || *r.Step > *earlier.Step || r.Stage > earlier.Stage)
	// A job that counts from zero at each start shows its progress only by its checkpoints. One
	// checkpoint is often saved as a file and loaded as its folder.
	within := func(a, b string) bool { return slices.Contains(strings.Split(b, "/"), path.Base(a)) }
	return stepped || r.Checkpoint != "" && !within(r.Checkpoint, earlier.Checkpoint) && !within(earlier.Checkpoint, r.Checkpoint)
}

// until leaves out the steps that a run made with a fault, as after its loss turned NaN. How many those are is chance.
func (r Reached) until(f *event.Finding) Reached {
	if f.Effect != event.Crashed && f.Effect != event.Stalled && r.Step != nil && f.OnsetStep != nil {
		r.Step = new(min(*r.Step, *f.OnsetStep))
	}
	return r
}

// Tries is what a job's restarts and requeues have come to.
type Tries struct {
	Count int `json:"count"`
	// Furthest is the most that any run before the last restart reached.
	Furthest Reached `json:"furthest"`
	// Last is the id of the act that was last counted, and Before what Furthest then was.
	Last   string  `json:"last,omitempty"`
	Before Reached `json:"before,omitzero"`
}

// undone takes back the last restart, which did not happen.
func (t Tries) undone() Tries { return Tries{Count: t.Count - 1, Furthest: t.Before} }

// SetTries says what a job's restarts have come to, as when another planner made them.
func (p *Planner) SetTries(job string, t Tries) {
	if p.Tries == nil {
		p.Tries = map[string]Tries{}
	}
	p.Tries[job] = t
}

// Forget drops the count of jobs that are gone, which a later job with the same id must not inherit.
func (p *Planner) Forget(gone func(job string) bool) {
	maps.DeleteFunc(p.Tries, func(job string, _ Tries) bool { return gone(job) })
}

// countTry counts a restart or a requeue, or says in the act why there is to be none.
func (r *Round) countTry(a *act, run *jobs.Run, reached Reached, most int) {
	switch tries := r.Tries[run.Job]; {
	case most == 0:
		a.Why = "its limit allows no restart"
	case tries.Count >= most:
		a.Why = "it has had " + words.Count(tries.Count, "restart") + ", which is its limit"
	case tries.Count == 0 || reached.beyond(tries.Furthest):
		furthest := reached
		if before := tries.Furthest; before.Step != nil && (reached.Step == nil || *reached.Step < *before.Step && reached.Stage <= before.Stage) {
			furthest.Step, furthest.Stage = before.Step, before.Stage
		}
		r.SetTries(run.Job, Tries{Count: tries.Count + 1, Furthest: furthest, Last: a.ID, Before: tries.Furthest})
		a.Restart, a.MaxRestarts, a.Checkpoint = tries.Count+1, most, reached.Checkpoint
	case reached.Step == nil:
		a.Why = "it has shown no progress since its last restart: no step, and no new checkpoint"
	default:
		a.Why = fmt.Sprintf("it has made no progress since its last restart: it got to step %d, and had been at step %d before", *reached.Step, *tries.Furthest.Step)
	}
}
