package incident

import (
	"cmp"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

func (t *tracked) root() *tracked {
	for t.leader != nil {
		if t.leader.leader != nil {
			t.leader = t.leader.leader
		}
		t = t.leader
	}
	return t
}

// join makes one group of two. The finding that opened first stands for it, and gives the incident its id.
func join(a, b *tracked) {
	a, b = a.root(), b.root()
	if a.record.Opened > b.record.Opened {
		a, b = b, a
	}
	if a != b {
		b.leader = a
	}
}

// depth counts the causes above a finding.
func (t *tracked) depth() (n int) {
	for c := t.cause; c != nil; c = c.cause {
		n++
	}
	return n
}

// group sorts findings, given in the order opened, into incidents. The result depends on the findings
// and the timeline alone, so late news corrects it and the order of arrival does not matter.
func group(all []*tracked, kinds kind.Catalog) [][]*tracked {
	linkCauses(all, kinds)
	return groupLinked(all)
}

// groupLinked is group for findings whose causes are linked already.
func groupLinked(all []*tracked) [][]*tracked {
	joinRepeats(all)
	var groups [][]*tracked
	place := map[*tracked]int{}
	for _, t := range all {
		if t.root() == t {
			place[t] = len(groups)
			groups = append(groups, nil)
		}
		groups[place[t.root()]] = append(groups[place[t.root()]], t)
	}
	return groups
}

// severed reports whether one finding was turned off before the other opened. Its incident has been
// closed for everyone, so what is found once the kind is on again is a new one.
func severed(a, b *tracked) bool {
	before := func(a, b *tracked) bool {
		return a.Ending.Unjudged() && a.record.Closed < b.record.Opened
	}
	return before(a, b) || before(b, a)
}

// followsRepairOf reports whether the finding opened after another had been repaired, which makes it a new fault.
func (t *tracked) followsRepairOf(other *tracked) bool {
	return other.Repair.Evidence != "" && other.record.Closed < t.record.Opened
}

// overlap reports whether two findings lasted at the same time. With no clock, it goes by the order of their reports.
func overlap(a, b *tracked) bool {
	return !a.endedBefore(b) && !b.endedBefore(a)
}

func (t *tracked) endedBefore(other *tracked) bool {
	if t.Ended.IsZero() || other.Onset.IsZero() {
		return t.record.Closed != 0 && t.record.Closed < other.record.Opened
	}
	return t.Closed && t.Ended.Add(symptomLag).Before(other.Onset)
}

// sameArray joins what the tasks of one array do by themselves.
var sameArray = &kind.Group{Within: retention, Unexplained: true, Places: func(f *event.Finding, runs []*jobs.Run) []string {
	if f.Job == "" || len(runs) == 0 || runs[0].Array == "" {
		return nil
	}
	return []string{runs[0].Array + " " + string(f.Kind) + " " + f.Facts.Text(kind.Signature)}
}}

// tie is a place of one group.
type tie struct {
	group *kind.Group
	place string
}

// ties lists where the finding's groups file it. Its cause must be settled.
func (t *tracked) ties() []tie {
	if t.tied != nil {
		return t.tied
	}
	t.tied = make([]tie, 0, len(t.spec.Groups)+1)
	for _, groups := range [...][]*kind.Group{t.spec.Groups, {sameArray}} {
		for _, g := range groups {
			if g.Unexplained && t.cause != nil {
				continue
			}
			for _, place := range g.Places(&t.Finding, t.runs) {
				t.tied = append(t.tied, tie{g, place})
			}
		}
	}
	return t.tied
}

// joinRepeats joins the findings that are one fault, seen several times.
func joinRepeats(all []*tracked) {
	var order []tie
	members := make(map[tie][]*tracked, len(all))
	for _, t := range all {
		for _, k := range t.ties() {
			if members[k] == nil {
				order = append(order, k)
			}
			members[k] = append(members[k], t)
		}
	}
	for _, k := range order {
		rest := members[k]
		slices.SortStableFunc(rest, func(a, b *tracked) int { return a.Onset.Compare(b.Onset) })
		for len(rest) > 1 {
			n := chain(k.group, rest)
			unite(k.group, rest[:n])
			rest = rest[n:]
		}
	}
}

// chain counts the findings at the front of a list that each follow on from those before.
func chain(g *kind.Group, list []*tracked) int {
	longest := list[0]
	for i := 1; i < len(list); i++ {
		apart := g.Within > 0 && list[i].Onset.Sub(list[i-1].Onset) > g.Within || g.Within == 0 && !overlap(longest, list[i])
		if apart || severed(list[i-1], list[i]) || list[i].followsRepairOf(longest) || g.Longest > 0 && list[i].Onset.Sub(list[0].Onset) >= g.Longest {
			return i
		}
		if longest.Closed && (!list[i].Closed || !list[i].Ended.Before(longest.Ended)) {
			longest = list[i]
		}
	}
	return len(list)
}

func unite(g *kind.Group, list []*tracked) {
	devices := map[[2]string]bool{}
	for _, t := range list {
		devices[[2]string{t.Node, t.Device}] = true
	}
	if len(devices) < g.Least {
		return
	}
	for _, t := range list {
		join(list[0], t)
		if g.WarnAt > 0 && len(list) >= g.WarnAt && t.Severity == event.Info {
			t.Severity = event.Warning
		}
		if g.Hint != nil {
			t.hint = cmp.Or(t.hint, g.Hint(&t.Finding))
		}
	}
}
