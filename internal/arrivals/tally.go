// Package arrivals works out which rank never arrived at a collective, from how far each has come. It does no I/O.
//
// The rank that times out has arrived, and is a victim. The one to name is behind the others, is missing from
// among them, or has called something else.
package arrivals

import (
	"cmp"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Past these limits a tally names nobody, since a rank that was left out would look missing.
const maxRanks, maxGroups, maxPositions = 1 << 14, 16, 1 << 16

// Tally is where a run's ranks stood when it hung. The zero value is ready for use.
type Tally struct {
	// Ranks has each rank's position in each of its groups.
	Ranks map[int][]event.Collective `cbor:"ranks,omitzero"`
	// Stated is how many ranks the job has said that it has, and Seen how many it has at least.
	Stated int `cbor:"stated,omitzero"`
	Seen   int `cbor:"seen,omitzero"`
	// Positions counts those in Ranks, and Full is set once one has been left out.
	Positions int  `cbor:"positions,omitzero"`
	Full      bool `cbor:"full,omitzero"`
}

// Add takes a rank's position, or a timeout that its SDK reports. It ignores other events.
func (t *Tally) Add(e *event.Event) {
	switch {
	case e.Type == event.TypeCollective && e.Collective != nil:
		t.add(e.Rank, *e.Collective)
	case e.Type == event.TypeError && e.Class == event.ClassNCCLTimeout && e.Source == event.SourceSDK:
		t.add(e.Rank, event.Collective{GroupRank: e.Rank, Waiting: true})
	}
}

// Merge adds what another file says of the same run.
func (t *Tally) Merge(other *Tally) {
	t.Stated, t.Seen, t.Full = max(t.Stated, other.Stated), max(t.Seen, other.Seen), t.Full || other.Full
	for rank, positions := range other.Ranks {
		for _, p := range positions {
			t.add(rank, p)
		}
	}
}

func (t *Tally) add(rank int, p event.Collective) {
	t.Stated, t.Seen = max(t.Stated, p.WorldSize), max(t.Seen, p.RanksSeen, rank+1)
	known := t.Ranks[rank]
	i := slices.IndexFunc(known, func(k event.Collective) bool { return k.Group == p.Group })
	if i < 0 {
		i = slices.IndexFunc(known, func(k event.Collective) bool { return sameWait(&k, &p) || sameWait(&p, &k) })
	}
	switch {
	case i >= 0:
		known[i] = joined(known[i], p)
	case rank >= maxRanks || len(known) >= maxGroups || t.Positions >= maxPositions:
		t.Full = true
	default:
		if t.Ranks == nil {
			t.Ranks = map[int][]event.Collective{}
		}
		t.Ranks[rank], t.Positions = append(known, p), t.Positions+1
	}
}

// sameWait reports whether a position that names no group is another account of one that does.
func sameWait(vague, named *event.Collective) bool {
	return vague.Group == "" && vague.Waiting && named.Waiting && (vague.Sequence == 0 || vague.Sequence == named.Sequence)
}

// joined keeps the fuller of two accounts of one rank in one group, with what the other adds to it.
func joined(a, b event.Collective) event.Collective {
	// A rank that has waited is a victim, whatever a later dump makes of the collective that failed.
	if b.Waiting && (!a.Waiting || a.Sequence == 0 && b.Sequence != 0) || !a.Waiting && b.Sequence > a.Sequence {
		a, b = b, a
	}
	if a.Group == "" && b.Group != "" {
		a.Group, a.GroupRank = b.Group, b.GroupRank
	}
	if b.Members.Count > 0 {
		a.Members, a.GroupRank = b.Members, b.GroupRank
	}
	if len(b.Absent) > len(a.Absent) {
		a.Absent = b.Absent
	}
	if a.Sequence == b.Sequence {
		a.Operation, a.Frame = cmp.Or(a.Operation, b.Operation), cmp.Or(a.Frame, b.Frame)
		a.Shape = cmp.Or(a.Shape, b.Shape)
	}
	return a
}
