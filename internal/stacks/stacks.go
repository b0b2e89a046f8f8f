// Package stacks joins what a job's nodes saw of its ranks, and finds the odd ones out. It does no I/O.
package stacks

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// maxNodes is how many of a group's nodes are named.
const maxNodes = 16

// Merge joins like groups of all nodes, and puts the odd ones first. It returns at most event.MaxRankGroups, with every rank in one.
func Merge(byNode map[string]*event.Processes) []event.RankGroup {
	var merged []event.RankGroup
	places, size := map[string]int{}, 0
	for _, node := range slices.Sorted(maps.Keys(byNode)) {
		size = max(size, byNode[node].Size)
		for _, g := range byNode[node].Groups {
			key := likeness(&g)
			i, known := places[key]
			if !known {
				i, merged = len(merged), append(merged, g)
				places[key], merged[i].Ranks, merged[i].Nodes = i, nil, nil
			}
			add(&merged[i], &g, node)
		}
	}
	if rank, missing := neverStarted(merged, size); missing {
		merged = append(merged, event.RankGroup{Ranks: []int{rank}, State: event.ProcessGone})
	}
	for i := range merged {
		slices.Sort(merged[i].Ranks)
	}
	verdict := Judge(merged)
	order := func(g *event.RankGroup) int {
		if _, odd := slices.BinarySearch(verdict.Odd.Ranks, g.Ranks[0]); odd {
			return -1
		}
		return len(g.Ranks)
	}
	slices.SortStableFunc(merged, func(a, b event.RankGroup) int { return cmp.Or(order(&a)-order(&b), a.Ranks[0]-b.Ranks[0]) })
	return bounded(merged)
}

// likeness is the same for groups that people would read as one.
func likeness(g *event.RankGroup) string {
	switch {
	case len(g.Frames) == 0:
		return fmt.Sprint(g.State, g.Busy, g.Wait, g.Mount)
	case halted(g):
		return fmt.Sprint(g.State, g.Mount, g.Frames)
	}
	return fmt.Sprint(g.Motion == event.MotionMoving, g.Frames)
}

func halted(g *event.RankGroup) bool {
	return g.State == event.ProcessStopped || g.State == event.ProcessGone || g.State == event.ProcessBlocked
}

func add(to, g *event.RankGroup, nodes ...string) {
	to.Ranks, to.Busy = append(to.Ranks, g.Ranks...), to.Busy || g.Busy
	for _, node := range nodes {
		if node != "" && len(to.Nodes) < maxNodes && !slices.Contains(to.Nodes, node) {
			to.Nodes = append(to.Nodes, node)
		}
	}
}

// neverStarted finds the one rank that nobody has seen, while all the others wait for it to join.
func neverStarted(groups []event.RankGroup, size int) (rank int, missing bool) {
	rank = size * (size - 1) / 2
	for i := range groups {
		if DoingOf(&groups[i]) != Joining {
			return 0, false
		}
		for _, seen := range groups[i].Ranks {
			rank -= seen
		}
	}
	return rank, size > 1 && count(groups) == size-1 && rank >= 0 && rank < size
}

// bounded keeps the first groups and the largest, and makes one group with no stack of those between.
func bounded(groups []event.RankGroup) []event.RankGroup {
	const first, largest = event.MaxRankGroups/2 - 1, event.MaxRankGroups / 2
	if len(groups) <= event.MaxRankGroups {
		return groups
	}
	return slices.Replace(groups, first, len(groups)-largest, together(groups[first:len(groups)-largest]))
}

// together is the ranks and nodes of several groups.
func together(groups []event.RankGroup) (all event.RankGroup) {
	for i := range groups {
		add(&all, &groups[i], groups[i].Nodes...)
	}
	slices.Sort(all.Ranks)
	return all
}

func count(groups []event.RankGroup) (ranks int) {
	for i := range groups {
		ranks += len(groups[i].Ranks)
	}
	return ranks
}

// Text writes each group as a line that says who and how, and then its frames.
func Text(groups []event.RankGroup) string {
	var text strings.Builder
	for i := range groups {
		g := &groups[i]
		fmt.Fprintf(&text, "%s%s\n", words.Capital(Who(g)), words.If(How(g) != "", ": %s", How(g)))
		for _, frame := range g.Frames {
			fmt.Fprintf(&text, "    %s\n", frame)
		}
	}
	return strings.TrimSuffix(text.String(), "\n")
}

// Who names a group's ranks, with their nodes if those are few: "ranks 0-2, 5 on n01 and n02".
func Who(g *event.RankGroup) string {
	const mostRuns, mostNodes = 6, 2
	nodes := words.If(len(g.Nodes) <= mostNodes, "%s", strings.Join(g.Nodes, " and "))
	if len(g.Ranks) == 1 {
		return words.Rank(g.Ranks[0], nodes)
	}
	var runs []string
	for from := 0; from < len(g.Ranks); {
		to := from
		for to+1 < len(g.Ranks) && g.Ranks[to+1] <= g.Ranks[to]+1 {
			to++
		}
		runs = append(runs, strconv.Itoa(g.Ranks[from])+words.If(to > from, "-%d", g.Ranks[to]))
		from = to + 1
	}
	if len(runs) > mostRuns {
		return words.On(fmt.Sprintf("%d ranks (%s, …)", len(g.Ranks), strings.Join(runs[:mostRuns/2], ", ")), nodes)
	}
	return words.On("ranks "+strings.Join(runs, ", "), nodes)
}

// How says what the kernel and the takes of its stack show of a group, such as "asleep in futex_wait".
func How(g *event.RankGroup) string {
	inKernel := words.If(g.Wait != "", " in %s", g.Wait)
	switch {
	case g.State == event.ProcessStopped:
		return "stopped"
	case g.State == event.ProcessGone && len(g.Nodes) == 0:
		return "not running"
	case g.State == event.ProcessGone:
		return "exited"
	case g.State == event.ProcessBlocked:
		return "waiting for " + cmp.Or(g.Mount, "a disk or file system") + inKernel
	case g.Motion == event.MotionMoving:
		return "moving"
	case g.Busy || g.State == event.ProcessRunning:
		return "using the CPU"
	case g.State == event.ProcessSleeping:
		return "asleep" + inKernel
	}
	return ""
}
