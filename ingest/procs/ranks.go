package procs

import (
	"cmp"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// rank is the processes that share a mark.
type rank struct {
	event.RankGroup
	mark
	// members is empty for a rank that has gone.
	members []*process
	// main is the one that runs the rank's program, and not a wrapper or a worker.
	main *process
	used usage
}

// gatherRanks lists the live ranks, and as gone those of the earlier poll whose launch lives on without them.
func (j *job) gatherRanks(earlier *job) {
	type key struct {
		launch
		rank int
	}
	byKey, live := map[key]*rank{}, map[launch]bool{}
	add := func(m mark) *rank {
		k := key{m.launch, m.rank}
		if byKey[k] == nil {
			byKey[k] = &rank{mark: m, RankGroup: event.RankGroup{Ranks: []int{m.rank}, State: event.ProcessGone}}
			j.launched = append(j.launched, byKey[k])
		}
		return byKey[k]
	}
	for _, p := range j.members {
		if p.mark != nil && p.role != roleWatcher {
			r := add(*p.mark)
			r.members, r.used, live[r.launch] = append(r.members, p), r.used.plus(p.used), true
			if r.main == nil || p.outranks(r.main) {
				r.main = p
			}
		}
	}
	for _, r := range j.launched {
		r.Busy = j.busy(r.used) || slices.ContainsFunc(r.members, func(p *process) bool { return p.used.light && (p == r.main || p.awaited) })
	}
	if earlier != nil {
		// A launch that renumbers its ranks, as it starts more of them, has lost none.
		renumbered := map[*identity]bool{}
		for _, r := range j.launched {
			renumbered[r.main.identity] = true
		}
		for _, r := range earlier.launched {
			if live[r.launch] && (r.main == nil || !renumbered[r.main.identity]) {
				add(r.mark)
			}
		}
	}
	// Steps that run side by side each have a rank 0. The one shown is the least likely to be blamed wrongly.
	j.ranks = slices.SortedStableFunc(slices.Values(j.launched), func(a, b *rank) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), trueFirst(a.main != nil, b.main != nil), cmp.Compare(b.size, a.size),
			trueFirst(a.Busy, b.Busy), cmp.Compare(b.launch.started, a.launch.started))
	})
	j.ranks = slices.CompactFunc(j.ranks, func(a, b *rank) bool { return a.rank == b.rank })
	for _, r := range j.ranks {
		j.size = max(j.size, r.size)
	}
}

// outranks reports whether p is more likely a rank's program than one that started before it or above it.
// A wrapper, such as conda run, is much smaller than what it runs, and a program seldom is beside its helpers.
func (p *process) outranks(other *process) bool {
	if p.role != other.role {
		return p.role == roleWork || other.role == roleShell
	}
	for above := p.inside(); above != nil; above = above.inside() {
		if above == other {
			return p.role != roleWork || !p.worker() && p.rss > 4*other.rss
		}
	}
	return !p.worker() && p.rss > other.rss
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
