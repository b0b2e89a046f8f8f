package arrivals

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Trouble is what the ranks' positions show.
type Trouble uint8

// The troubles.
const (
	// Unclear is positions that single nothing out.
	Unclear Trouble = iota
	// Behind is ranks that are known not to have entered the collective.
	Behind
	// Missing is ranks of which nothing shows that they entered it, when the others all did.
	Missing
	// Mismatch is ranks that made different calls at the same place in their sequence.
	Mismatch
	// AllArrived is every rank of the job waiting in the same call.
	AllArrived
)

// few is the most ranks that are named: one node's.
const few = 8

// Verdict is what a tally shows.
type Verdict struct {
	Trouble Trouble
	// Ranks are the ones to blame, in order. A mismatch without a majority has none.
	Ranks []int
	// Theirs is the first of those ranks' last call, if that is known, and Others the call that Waiting ranks wait in.
	Theirs, Others event.Collective
	Waiting        int
}

// ShowsHang reports whether the positions show by themselves, with no timeout, that the job hung.
func (v Verdict) ShowsHang() bool {
	return v.Trouble != Unclear && v.Trouble != AllArrived && v.Others.Sequence > 0
}

// position is a rank's place in one group.
type position struct {
	rank int
	event.Collective
}

// group is what is known of one process group. Both lists are in the order of the ranks.
type group struct{ all, waiting []position }

// Judge names the ranks that the others waited for, if the evidence singles them out.
func (t *Tally) Judge() Verdict {
	if t.Full {
		return Verdict{}
	}
	groups, waits := t.groups()
	for _, g := range groups {
		if v := g.mismatch(); v.Trouble == Mismatch {
			return v
		}
	}
	behind, missing, sure := map[int]*group{}, map[int]*group{}, true
	room := maxGroups * maxRanks
	for _, g := range groups {
		if len(g.waiting) == 0 || pointToPoint.MatchString(g.waiting[0].Operation) {
			continue
		}
		for _, rank := range g.behind() {
			behind[rank] = g
		}
		members, certain := t.members(g)
		if room -= members.Count; room < 0 {
			return Verdict{}
		}
		for _, rank := range g.silent(members) {
			missing[rank], sure = g, sure && certain
		}
	}
	// A rank that waits in another group is held up there, and only passes the wait on.
	for rank := range waits {
		delete(behind, rank)
		delete(missing, rank)
	}
	// A launcher may kill ranks before they print, so silence counts only beside many that spoke.
	singled := len(missing) == 1 && sure || len(missing) <= min(few, len(waits)/3)
	switch {
	case len(behind) > min(few, len(waits)):
	case len(behind) > 0:
		return t.blame(Behind, behind)
	case len(missing) > 0 && singled && slices.Max(slices.Collect(maps.Keys(missing))) < t.size():
		return t.blame(Missing, missing)
	case len(missing) == 0:
		return t.allArrived(groups)
	}
	return Verdict{}
}

func (t *Tally) size() int { return max(t.Stated, t.Seen) }

// groups returns the process groups in the order of their names, and the ranks that wait in any.
func (t *Tally) groups() (groups []*group, waits map[int]bool) {
	byName, waits := map[string]*group{}, map[int]bool{}
	for _, rank := range slices.Sorted(maps.Keys(t.Ranks)) {
		for _, p := range t.Ranks[rank] {
			g := cmp.Or(byName[p.Group], new(group))
			byName[p.Group], g.all = g, append(g.all, position{rank, p})
			if p.Waiting {
				g.waiting, waits[rank] = append(g.waiting, position{rank, p}), true
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		g := byName[name]
		groups = append(groups, g)
		// Gloo takes a collective that has timed out for done, so in a dump made afterwards the victims are just the furthest.
		furthest := slices.MaxFunc(g.all, bySequence).Sequence
		if len(g.waiting) == 0 && slices.MinFunc(g.all, bySequence).Sequence < furthest {
			for _, p := range g.all {
				if p.Sequence == furthest && p.Operation != "" {
					g.waiting, waits[p.rank] = append(g.waiting, p), true
				}
			}
		}
	}
	return groups, waits
}

func bySequence(a, b position) int { return cmp.Compare(a.Sequence, b.Sequence) }

// behind returns the ranks that have not come as far as those that wait.
func (g *group) behind() (ranks []int) {
	awaited := slices.MaxFunc(g.waiting, bySequence).Sequence
	// Only where the two numberings agree is it known which ranks PyTorch calls absent.
	agreed := !slices.ContainsFunc(g.all, renumbered)
	for _, p := range g.all {
		if !p.Waiting && p.Sequence < awaited {
			ranks = append(ranks, p.rank)
		}
		if agreed {
			ranks = append(ranks, p.Absent...)
		}
	}
	return ranks
}

func renumbered(p position) bool { return p.rank != p.GroupRank }

// silent returns the members that have said nothing of the group.
func (g *group) silent(members event.Spread) (ranks []int) {
	for i := range members.Count {
		rank := members.First + i*members.Step
		if _, spoke := slices.BinarySearchFunc(g.all, rank, func(p position, rank int) int { return p.rank - rank }); !spoke {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// members returns a group's ranks, or none if they cannot be worked out. Unless it is certain, their number is a guess.
func (t *Tally) members(g *group) (members event.Spread, certain bool) {
	if i := slices.IndexFunc(g.all, func(p position) bool { return p.Members.Count > 0 }); i >= 0 {
		return g.all[i].Members, true
	}
	members, fits := g.spread()
	if !fits {
		return event.Spread{}, false
	}
	// Libraries often make a second group of all the ranks.
	name := g.all[0].Group
	if members.First == 0 && members.Step == 1 && (name == "" || name == event.WorldGroup || 2*len(g.waiting) > t.size()) {
		members.Count, certain = t.size(), t.Stated >= t.Seen
	}
	if !certain {
		members.Count += members.Count % 2 // Groups of an odd size are rare, so there is probably one more.
	}
	return members, certain
}

// spread works out which ranks a group has, up to the last that spoke, from their numbers within it.
func (g *group) spread() (members event.Spread, fits bool) {
	first, last := g.all[0], g.all[len(g.all)-1]
	members = event.Spread{Step: 1, Count: last.GroupRank + 1}
	if last.GroupRank > first.GroupRank {
		members.Step = (last.rank - first.rank) / (last.GroupRank - first.GroupRank)
		members.First = first.rank - members.Step*first.GroupRank
	}
	astray := func(p position) bool { return p.rank != members.First+members.Step*p.GroupRank }
	return members, members.First >= 0 && !slices.ContainsFunc(g.all, astray)
}

var (
	// pointToPoint operations involve only two of a group's ranks, which number them in their own ways.
	pointToPoint = regexp.MustCompile(`(?i)send|recv|^coalesced`)
	// evenShaped operations take an input of one shape from every rank.
	evenShaped = regexp.MustCompile(`^(allreduce|broadcast|reduce|allgatherbase|reducescatterbase)$`)
)

// call is what must be the same on every rank. The watchdog and the flight recorder spell operations differently,
// and a barrier is an all_reduce under another name.
func (p *position) call() string {
	operation := strings.TrimSuffix(strings.ReplaceAll(strings.ToLower(p.Operation), "_", ""), "barrier")
	if evenShaped.MatchString(operation) {
		return operation + " " + p.Shape
	}
	return operation
}

// mismatch looks for different calls under the number that the group waits in.
func (g *group) mismatch() Verdict {
	among := g.waiting
	if len(among) == 0 {
		among = g.all
	}
	// Some releases give one name to several groups, which their ranks' numbers then show.
	if _, one := g.spread(); !one {
		return Verdict{}
	}
	sequence, byCall := slices.MinFunc(among, bySequence).Sequence, map[string][]position{}
	for _, p := range g.all {
		if p.Sequence == sequence && sequence > 0 && p.Operation != "" && !pointToPoint.MatchString(p.Operation) {
			byCall[p.call()] = append(byCall[p.call()], p)
		}
	}
	if len(byCall) < 2 {
		return Verdict{}
	}
	camps := slices.SortedFunc(maps.Values(byCall), func(a, b []position) int { return cmp.Or(len(b)-len(a), a[0].rank-b[0].rank) })
	v := Verdict{Trouble: Mismatch, Others: camps[0][0].Collective, Theirs: camps[1][0].Collective, Waiting: len(camps[0])}
	odd := slices.SortedFunc(slices.Values(slices.Concat(camps[1:]...)), func(a, b position) int { return a.rank - b.rank })
	if len(odd) <= few && len(odd) < len(camps[0]) {
		v.Theirs = odd[0].Collective
		for _, p := range odd {
			v.Ranks = append(v.Ranks, p.rank)
		}
	}
	return v
}

func (t *Tally) blame(trouble Trouble, awaitedBy map[int]*group) Verdict {
	v := Verdict{Trouble: trouble, Ranks: slices.Sorted(maps.Keys(awaitedBy))}
	waiting := awaitedBy[v.Ranks[0]].waiting
	v.Others, v.Waiting = slices.MaxFunc(waiting, bySequence).Collective, len(waiting)
	for _, p := range t.Ranks[v.Ranks[0]] {
		if p.Frame != "" {
			v.Theirs = p
		}
	}
	return v
}

func (t *Tally) allArrived(groups []*group) Verdict {
	for _, g := range groups {
		if len(g.waiting) < 2 || len(g.waiting) != t.Stated || t.Stated < t.Seen {
			continue
		}
		first := g.waiting[0]
		if first.Operation != "" && !pointToPoint.MatchString(first.Operation) &&
			!slices.ContainsFunc(g.waiting, func(p position) bool { return p.Sequence != first.Sequence || p.call() != first.call() }) {
			return Verdict{Trouble: AllArrived, Others: first.Collective, Waiting: len(g.waiting)}
		}
	}
	return Verdict{}
}
