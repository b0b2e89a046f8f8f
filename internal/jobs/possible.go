package jobs

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// PossibleHolders lists the runs that may have held a GPU at some moment from from to to, since nothing says
// which of the node's GPUs were theirs. It leaves out sure, the runs that are known to have held it.
func (t *Timeline) PossibleHolders(node, gpu string, from, to time.Time, sure []*Run) (possible []*Run) {
	var counted *bool
	for r, node := range t.runsOn(node) {
		if !r.heldDuring(node, from, to) || len(r.GPUsOn(node)) > 0 && !Unplaced(gpu) {
			continue
		}
		if r.TotalGPUs() == 0 {
			// Slurm's accounting counts GPUs only where the site asks it to. Where it does not, any job may have had some.
			if counted == nil {
				counted = new(slices.ContainsFunc(t.Runs, func(r *Run) bool { return r.TotalGPUs() > 0 }))
			}
			if *counted {
				continue
			}
		}
		at := event.Later(from, r.Started)
		if !slices.ContainsFunc(sure, func(holder *Run) bool { return holder == r || holder.heldDuring(node, at, at) }) {
			possible = append(possible, r)
		}
	}
	return possible
}

// oneAtATime returns those of the candidates that overlap no other, nor any of the rivals.
func oneAtATime(candidates, rivals []*Run) []*Run {
	all := slices.Concat(candidates, rivals)
	slices.SortStableFunc(all, func(a, b *Run) int { return a.Started.Compare(b.Started) })
	shared := map[*Run]bool{}
	var last *Run // of those so far, the last to end
	for _, r := range all {
		if last != nil && (last.Ended.IsZero() || last.Ended.After(r.Started)) {
			shared[last], shared[r] = true, true
		}
		if last == nil || !last.Ended.IsZero() && (r.Ended.IsZero() || r.Ended.After(last.Ended)) {
			last = r
		}
	}
	return slices.DeleteFunc(candidates, func(r *Run) bool { return shared[r] })
}
