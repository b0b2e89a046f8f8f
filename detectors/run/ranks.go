package run

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// SilentRanks are those that have missed heartbeats which their peers sent, the longest silent first.
func (r *Reporter) SilentRanks() []*Rank {
	if len(r.Ranks) < 2 {
		return nil
	}
	newest := slices.MaxFunc(r.Ranks, func(a, b *Rank) int { return cmp.Compare(a.Watch.Beat, b.Watch.Beat) })
	const usualBeat = 5 * time.Second
	var silent []*Rank
	for _, rank := range r.Ranks {
		every := cmp.Or(max(newest.Watch.Every, rank.Watch.Every), usualBeat)
		quiet := newest.Watch.Beat.Since(rank.Watch.Seen)
		if rank.Last.At != 0 && newest.Last.At != 0 && rank.Last.Step == newest.Last.Step {
			// A step that both made shows how far behind the rank's clock may be.
			quiet -= max(newest.Last.At.Since(rank.Last.At), 0)
		}
		if rank.Phase != PhaseDone && quiet > 5*every/2 {
			silent = append(silent, rank)
		}
	}
	slices.SortFunc(silent, func(a, b *Rank) int {
		return cmp.Or(cmp.Compare(a.Watch.Seen, b.Watch.Seen), cmp.Compare(a.Number, b.Number))
	})
	return silent
}

// BlameSilent adds the silent ranks to a finding's facts. It names a single rank, or the one node that all of them share.
func BlameSilent(f *event.Finding, silent []*Rank) {
	first := silent[0]
	f.Facts["silent_ranks"], f.Facts["first_silent"], f.Facts["first_silent_node"] = len(silent), first.Number, first.Node
	if len(silent) == 1 {
		first.Blame(f)
	} else if !slices.ContainsFunc(silent, func(r *Rank) bool { return r.Node != first.Node }) {
		f.Node = first.Node
	}
}

// SilentWords writes what BlameSilent added, if anything.
func SilentWords(f *event.Finding) string {
	count, first := f.Facts.Int("silent_ranks"), words.Rank(f.Facts.Int("first_silent"), f.Facts.Text("first_silent_node"))
	switch {
	case count == 0:
		return ""
	case count == 1:
		return first + " fell silent"
	case f.Node != "":
		return fmt.Sprintf("%d ranks, all on %s, fell silent", count, f.Node)
	}
	return fmt.Sprintf("%d ranks, first %s, fell silent", count, first)
}

// Laggard is the one rank that is behind all the others that log steps, if there is one.
func (r *Reporter) Laggard() *Rank {
	var last *Rank
	steppers, level := 0, 0
	for _, rank := range r.Ranks {
		if !rank.Last.Stepped {
			continue
		}
		steppers++
		if last == nil || rank.Last.Step < last.Last.Step {
			last, level = rank, 1
		} else if rank.Last.Step == last.Last.Step {
			level++
		}
	}
	// A rank that made the job's last step is behind only because another has just resumed.
	if steppers < 2 || level > 1 || last.Last.Step >= r.Pace.Last.Step {
		return nil
	}
	return last
}
