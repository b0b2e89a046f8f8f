package procs

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// group merges ranks that are alike, and puts the odd ones first. Past an event's limits it gives up detail,
// the least telling first, and only then some of the commonest ranks.
func group(ranks []event.RankGroup) []event.RankGroup {
	groups := merge(ranks)
	for _, blur := range []func(*event.RankGroup){
		func(g *event.RankGroup) {
			if g.Motion == event.MotionMoving {
				g.Frames, g.Own, g.Worker = nil, "", false
			}
		},
		func(g *event.RankGroup) {
			if g.State != event.ProcessBlocked {
				g.Wait = ""
			}
		},
		func(g *event.RankGroup) { g.Frames = cut(g.Frames, 2, g.Own) },
	} {
		if len(groups) <= event.MaxRankGroups {
			break
		}
		for i := range groups {
			blur(&groups[i])
		}
		groups = merge(groups)
	}
	// The largest group keeps its stack, which says what the rest are waiting in.
	for kept, detailed := event.MaxRankGroups, groups; len(groups) > event.MaxRankGroups; kept-- {
		blurred, common := slices.Clone(detailed), largest(detailed)
		for i, g := range blurred {
			if i >= kept && i != common {
				blurred[i] = event.RankGroup{Ranks: g.Ranks, State: g.State, Busy: g.Busy}
			}
		}
		groups = merge(blurred)
	}
	for excess := len(ranks) - event.MaxNodeRanks; excess > 0; excess-- {
		g := &groups[largest(groups)]
		g.Ranks = g.Ranks[:len(g.Ranks)-1]
	}
	return groups
}

func merge(groups []event.RankGroup) (merged []event.RankGroup) {
	places := map[string]int{}
	for _, g := range groups {
		key := fmt.Sprintf("%s %t %q %q %q %q %t %s", g.State, g.Busy, g.Wait, g.Mount, g.Frames, g.Own, g.Worker, g.Motion)
		if i, ok := places[key]; ok {
			merged[i].Ranks = append(merged[i].Ranks, g.Ranks...)
		} else {
			g.Ranks = slices.Clone(g.Ranks)
			places[key], merged = len(merged), append(merged, g)
		}
	}
	for _, g := range merged {
		slices.Sort(g.Ranks)
	}
	halted := func(g event.RankGroup) bool {
		return g.State != event.ProcessRunning && g.State != event.ProcessSleeping
	}
	slices.SortFunc(merged, func(a, b event.RankGroup) int {
		return cmp.Or(trueFirst(halted(a), halted(b)), cmp.Compare(len(a.Ranks), len(b.Ranks)), cmp.Compare(a.Ranks[0], b.Ranks[0]))
	})
	return merged
}

func largest(groups []event.RankGroup) (index int) {
	for i, g := range groups {
		if len(g.Ranks) >= len(groups[index].Ranks) {
			index = i
		}
	}
	return index
}

// cut keeps the innermost frames, and among them those that must stay.
func cut(frames []string, most int, stay ...string) (kept []string) {
	stay = slices.DeleteFunc(slices.Clone(stay), func(frame string) bool { return !slices.Contains(frames, frame) })
	for _, frame := range frames {
		if i := slices.Index(stay, frame); i >= 0 {
			kept, stay = append(kept, frame), slices.Delete(stay, i, i+1)
		} else if len(kept)+len(stay) < most {
			kept = append(kept, frame)
		}
	}
	return kept
}
