package replay

import (
	"fmt"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
)

// Unmatched finds the policies that fit no job of the input. Left unsaid, they would seem to change nothing.
type Unmatched struct {
	of       string
	policies []policy.Compiled
	matched  []bool
}

// NewUnmatched takes some policies, and what to call the settings that they are of.
func NewUnmatched(of string, entries []policy.Entry) *Unmatched {
	return &Unmatched{of, policy.Compile(entries), make([]bool, len(entries))}
}

// Note takes the input's next event.
func (u *Unmatched) Note(e *event.Event) {
	if e.Job == "" {
		return
	}
	for i := range u.policies {
		if !u.matched[i] {
			var run jobs.Run
			if e.Type == event.TypeJob && e.Spec != nil {
				run.JobSpec = *e.Spec
			}
			u.matched[i] = u.policies[i].Matches(&run)
		}
	}
}

// Remarks has a sentence for each policy that no job has fitted.
func (u *Unmatched) Remarks() (remarks []string) {
	for i, matched := range u.matched {
		if !matched {
			remarks = append(remarks, fmt.Sprintf("policy %d of %s fits no job: does the input give what it matches by, as sacct's --format must?", i+1, u.of))
		}
	}
	return remarks
}
