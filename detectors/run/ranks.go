package run

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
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

// Doing is what a rank's stack shows. Its number is stored.
type Doing uint8

// What a rank can be doing.
const (
	DoingUnknown Doing = iota
	DoingCollective
	DoingLoading
	DoingOther
	// DoingPrompt is waiting for a person, in a debugger or between a notebook's cells.
	DoingPrompt
)

// doingOf reads a Python stack that lists the innermost frame first. DDP waits for AllReduce inside the backward pass.
func doingOf(stack string) Doing {
	innermost, _, _ := strings.Cut(stack, "\n")
	for _, place := range [...]string{"torch/autograd/", "torch/distributed/distributed_c10d", "torch/nn/parallel/distributed", "jobwatch/_ddp"} {
		if strings.Contains(innermost, place) {
			return DoingCollective
		}
	}
	has := func(part string) bool { return strings.Contains(stack, part) }
	if has("/bdb.py:") || has("raw_input (") && has("/code.py:") || has("do_wait_suspend (") || has("prompt_for_code (") || has("ipykernel/") && !has("run_code (") && !has("do_execute (") && has("run_forever (") {
		return DoingPrompt
	}
	if has("torch/utils/data/") {
		return DoingLoading
	}
	return DoingOther
}

// keepStack keeps only the stacks that a finding could quote: those of the first ranks,
// of ranks that lag, and of ranks that the first ones may be waiting for.
func (r *Reporter) keepStack(rank *Rank, stack string) {
	const firstRanks = 8
	rank.Doing = doingOf(stack)
	awaited := rank.Doing != DoingCollective && r.Ranks[0].Doing == DoingCollective
	if (r.Index[rank.Number] < firstRanks || rank.Last.Step < r.Pace.Last.Step || awaited) && stack != rank.Stack {
		rank.Stack = strings.Clone(stack)
	}
}

// noteMovement takes a stack unlike the rank's last three as a sign of work. A loop that waits keeps returning to the same few.
func (r *Reporter) noteMovement(rank *Rank, stack string, at stats.Instant) {
	sum := crc32.ChecksumIEEE([]byte(stack))
	// Go's stacks hold addresses and times, which change while it waits.
	if slices.Contains(rank.Stacks[:], sum) || strings.HasPrefix(stack, "goroutine ") {
		return
	}
	if rank.Stacks[2] != 0 {
		r.Moved = max(r.Moved, at)
	}
	rank.Stacks = [3]uint32{sum, rank.Stacks[0], rank.Stacks[1]}
}

// Awaited is the one rank that is elsewhere while all the others wait in a collective, if there is one.
func (r *Reporter) Awaited() *Rank {
	var odd *Rank
	for _, rank := range r.Ranks {
		if rank.Doing == DoingCollective {
			continue
		}
		if odd != nil || rank.Doing == DoingUnknown || len(r.Ranks) < 2 {
			return nil
		}
		odd = rank
	}
	// On a GPU, rank 0 may be waiting like the rest, at a line where it alone reads a result in order to print it.
	if odd != nil && odd.Number == 0 && odd.Device != "" && odd.Doing != DoingLoading {
		return nil
	}
	return odd
}
