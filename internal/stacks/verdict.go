package stacks

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Trouble is what sets the odd ranks apart or, with none odd, what all have in common.
type Trouble uint8

// The troubles.
const (
	// Unclear is ranks in different places, of which none stands out.
	Unclear Trouble = iota
	Stopped
	Blocked
	Stuck
	Exited
	// Mismatch is ranks that wait in different collectives.
	Mismatch
	// Alike is every rank in one place.
	Alike
)

// Verdict is what a hung job's stacks show.
type Verdict struct {
	Trouble Trouble
	// Odd holds the ranks to blame, with the stack of the first. It has none if nobody stands out.
	Odd event.RankGroup
	// Clause follows the words "has hung:". It is empty if the groups say nothing.
	Clause string
}

// Judge finds the ranks that the others probably wait for. It takes for granted that the job is not advancing.
func Judge(groups []event.RankGroup) Verdict {
	if len(groups) == 0 {
		return Verdict{}
	}
	trouble, odd, rest := single(groups)
	v := Verdict{Trouble: trouble}
	if len(odd) == 0 {
		v.Clause = allWords(groups, trouble)
		return v
	}
	all := together(odd)
	v.Odd = odd[0]
	v.Odd.Ranks, v.Odd.Nodes = all.Ranks, all.Nodes
	v.Clause = Who(&v.Odd) + " " + predicate(odd) + restWords(rest, odd)
	return v
}

// suspects are the ways to stand out, the surest first.
var suspects = []struct {
	trouble Trouble
	is      func(*event.RankGroup) bool
}{
	{Stopped, func(g *event.RankGroup) bool { return g.State == event.ProcessStopped }},
	{Blocked, func(g *event.RankGroup) bool { return g.State == event.ProcessBlocked }},
	{Stuck, func(g *event.RankGroup) bool { return DoingOf(g) == Loading }},
	{Stuck, func(g *event.RankGroup) bool { return !gone(g) && !DoingOf(g).WaitsForPeers() }},
	{Exited, gone},
}

func gone(g *event.RankGroup) bool { return g.State == event.ProcessGone }

func single(groups []event.RankGroup) (trouble Trouble, odd, rest []event.RankGroup) {
	for _, s := range suspects {
		odd, rest = split(groups, s.is)
		few := count(odd) == 1 || count(odd) < count(rest) && len(places(odd)) == 1
		switch {
		case len(odd) == 0:
		case s.trouble == Blocked && count(odd) > 1 && len(together(odd).Nodes) != 1, s.trouble == Blocked && len(rest) == 0:
			return Blocked, nil, nil // It is the file system's doing, whichever ranks touched it first.
		case len(rest) > 0 && (few || s.trouble <= Blocked) && !readsResult(odd, rest):
			return s.trouble, odd, rest
		}
	}
	sizes := places(groups)
	if len(sizes) == 1 {
		return Alike, nil, nil
	}
	if !slices.ContainsFunc(groups, func(g event.RankGroup) bool { return !DoingOf(&g).WaitsForPeers() }) {
		trouble = Mismatch
	}
	usual := slices.MaxFunc(slices.Collect(maps.Keys(sizes)), func(a, b string) int { return cmp.Or(sizes[a]-sizes[b], cmp.Compare(a, b)) })
	odd, rest = split(groups, func(g *event.RankGroup) bool { return placeOf(g) != usual })
	// A few ranks in a collective, among many that are elsewhere, are the victims.
	victims := trouble != Mismatch && DoingOf(&odd[0]).WaitsForPeers()
	if len(sizes) > 2 || count(odd) >= count(rest) || victims || readsResult(odd, rest) {
		return trouble, nil, nil
	}
	return cmp.Or(trouble, Stuck), odd, rest
}

// readsResult allows for rank 0 waiting for its GPU like the rest, at a line where it alone reads a result in order to print it.
func readsResult(odd, rest []event.RankGroup) bool {
	g := &odd[0]
	return count(odd) == 1 && g.Ranks[0] == 0 && g.Busy && !halted(g) && DoingOf(g) == Other && g.Motion != event.MotionMoving && together(rest).Busy
}

func split(groups []event.RankGroup, is func(*event.RankGroup) bool) (yes, no []event.RankGroup) {
	for _, g := range groups {
		if is(&g) {
			yes = append(yes, g)
		} else {
			no = append(no, g)
		}
	}
	return yes, no
}

// places counts the ranks in each place.
func places(groups []event.RankGroup) map[string]int {
	sizes := map[string]int{}
	for i := range groups {
		sizes[placeOf(&groups[i])] += len(groups[i].Ranks)
	}
	return sizes
}

// placeOf is coarser than a stack, whose library frames differ with the moment at which it was taken.
func placeOf(g *event.RankGroup) string {
	if len(g.Frames) == 0 || gone(g) {
		return How(g)
	}
	return where(g)
}

func where(g *event.RankGroup) string {
	if !DoingOf(g).WaitsForPeers() {
		return cmp.Or(g.Own, g.Frames[0])
	}
	return callOf(g) + words.If(g.Own != "", " (%s)", Line(g))
}

// Line is the user's own line in a group's stack, as "train.py:88", if it has one.
func Line(g *event.RankGroup) string {
	_, line, _ := strings.Cut(g.Own, " (")
	return strings.TrimSuffix(line, ")")
}

// predicate says where some ranks are, going by the first group.
func predicate(groups []event.RankGroup) string {
	g := &groups[0]
	is, has, waits := "are", "have", "wait"
	if count(groups) == 1 {
		is, has, waits = "is", "has", "waits"
	}
	switch {
	case gone(g) && len(g.Nodes) == 0:
		return has + " not joined"
	case gone(g):
		return has + " exited"
	case len(g.Frames) == 0:
		return is + " " + cmp.Or(How(g), "elsewhere")
	case g.State == event.ProcessStopped:
		return is + " stopped" + words.If(g.Own != "", " in %s", g.Own)
	case g.State == event.ProcessBlocked:
		return fmt.Sprintf("%s for %s in %s", waits, cmp.Or(g.Mount, "a disk or file system"), where(g))
	case DoingOf(g).WaitsForPeers():
		return waits + " in " + where(g)
	}
	return is + " in " + where(g)
}

// restWords leaves out the line at which the others wait, unless it is all that tells them from the odd ones.
func restWords(rest, odd []event.RankGroup) string {
	others := "the other" + words.If(count(rest) > 1, " %d", count(rest))
	bare := slices.Clone(rest)
	for i := range bare {
		if g := &bare[i]; DoingOf(g).WaitsForPeers() && !DoingOf(&odd[0]).WaitsForPeers() {
			g.Frames, g.Own = libraryFrames(g), ""
		}
	}
	switch {
	case len(places(bare)) == 1:
		return ", and " + others + " " + predicate(bare)
	case !slices.ContainsFunc(rest, func(g event.RankGroup) bool { return !DoingOf(&g).WaitsForPeers() }):
		return ", and " + others + " wait in collectives"
	}
	return ""
}

func allWords(groups []event.RankGroup, trouble Trouble) string {
	total := count(groups)
	if trouble == Blocked {
		groups, _ = split(groups, func(g *event.RankGroup) bool { return g.State == event.ProcessBlocked })
	}
	switch {
	case trouble == Mismatch && len(groups) == 2:
		return Who(&groups[0]) + " " + predicate(groups[:1]) + restWords(groups[1:], groups)
	case trouble == Mismatch:
		return "its ranks wait in different collectives"
	case trouble == Unclear || len(groups[0].Frames) == 0 && How(&groups[0]) == "":
		return ""
	case total == 1:
		return "it " + predicate(groups)
	case count(groups) < total:
		return fmt.Sprintf("%d of its %d ranks %s", count(groups), total, predicate(groups))
	case total == 2:
		return "both ranks " + predicate(groups)
	}
	return fmt.Sprintf("all %d ranks %s", total, predicate(groups))
}
