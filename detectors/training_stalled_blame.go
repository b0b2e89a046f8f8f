package detectors

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// blameStall names the rank or node that the evidence singles out, if any, and returns that evidence.
func (j *Job) blameStall(f *event.Finding) string {
	sdk := &j.SDK
	if silent := sdk.silentRanks(); len(silent) > 0 {
		evidence := blameSilent(f, silent)
		f.Quote = silent[0].Stack
		f.Headline += "; " + evidence
		return capitalised(evidence) + " while the other ranks still answer."
	}
	if r := sdk.laggard(); r != nil {
		r.blame(f)
		f.Quote = r.Stack
		f.Headline += fmt.Sprintf("; %s stopped first", r)
		return fmt.Sprintf("%s stopped first, at step %d.", capitalised(r.String()), r.Last.Step)
	}
	if r := sdk.awaited(); r != nil {
		r.blame(f)
		f.Quote = r.Stack
		return capitalised(r.String()) + " stopped first: it is the only rank that is not waiting in a collective."
	}
	var evidence string
	if g := j.GPUs.oddOneOut(j.Stall.Witness.At); g != nil {
		f.Node, f.Device = g.Node, g.Device
		evidence = fmt.Sprintf("Only GPU %s on %s is idle, so the others probably wait for it.", g.Device, g.Node)
	}
	if i := slices.IndexFunc(sdk.Ranks, func(r *rankState) bool { return r.Stack != "" }); i >= 0 {
		f.Quote = sdk.Ranks[i].Stack
		evidence += fmt.Sprintf(" The stack is rank %d's.", sdk.Ranks[i].Number)
	}
	return evidence
}

// blameSilent names a single rank, or the one node that all of them share.
func blameSilent(f *event.Finding, silent []*rankState) string {
	first := silent[0]
	switch {
	case len(silent) == 1:
		first.blame(f)
		return first.String() + " fell silent"
	case first.Node != "" && !slices.ContainsFunc(silent, func(r *rankState) bool { return r.Node != first.Node }):
		f.Node = first.Node
		return fmt.Sprintf("%d ranks, all on %s, fell silent", len(silent), first.Node)
	}
	return fmt.Sprintf("%d ranks, first %s, fell silent", len(silent), first)
}

// silentRanks are those that have missed heartbeats which their peers sent, the longest silent first.
func (r *reporter) silentRanks() []*rankState {
	if len(r.Ranks) < 2 {
		return nil
	}
	newest := slices.MaxFunc(r.Ranks, func(a, b *rankState) int { return cmp.Compare(a.Watch.Beat, b.Watch.Beat) })
	const usualBeat = 5 * time.Second
	var silent []*rankState
	for _, rank := range r.Ranks {
		every := cmp.Or(max(newest.Watch.Every, rank.Watch.Every), usualBeat)
		quiet := newest.Watch.Beat.since(rank.Watch.Seen)
		if rank.Last.At != 0 && newest.Last.At != 0 && rank.Last.Step == newest.Last.Step {
			// A step that both made shows how far behind the rank's clock may be.
			quiet -= max(newest.Last.At.since(rank.Last.At), 0)
		}
		if rank.Phase != phaseDone && quiet > 5*every/2 {
			silent = append(silent, rank)
		}
	}
	slices.SortFunc(silent, func(a, b *rankState) int {
		return cmp.Or(cmp.Compare(a.Watch.Seen, b.Watch.Seen), cmp.Compare(a.Number, b.Number))
	})
	return silent
}

// laggard is the one rank that is behind all the others that log steps.
func (r *reporter) laggard() *rankState {
	var last *rankState
	steppers, level := 0, 0
	for _, rank := range r.Ranks {
		if !rank.Last.Stepped {
			continue
		}
		if steppers++; last == nil || rank.Last.Step < last.Last.Step {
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

// doing is what a rank's stack shows.
type doing uint8

const (
	doingUnknown doing = iota
	doingCollective
	doingLoading
	doingOther
)

// doingOf reads a Python stack that lists the innermost frame first. DDP waits for AllReduce inside the backward pass.
func doingOf(stack string) doing {
	innermost, _, _ := strings.Cut(stack, "\n")
	for _, place := range [...]string{"torch/autograd/", "torch/distributed/distributed_c10d", "torch/nn/parallel/distributed", "jobwatch/_ddp"} {
		if strings.Contains(innermost, place) {
			return doingCollective
		}
	}
	if strings.Contains(stack, "torch/utils/data/") {
		return doingLoading
	}
	return doingOther
}

// awaited is the one rank that is elsewhere while all the others wait in a collective.
func (r *reporter) awaited() *rankState {
	var odd *rankState
	for _, rank := range r.Ranks {
		if rank.Doing == doingCollective {
			continue
		}
		if odd != nil || rank.Doing == doingUnknown || len(r.Ranks) < 2 {
			return nil
		}
		odd = rank
	}
	// On a GPU, rank 0 may be waiting like the rest, at a line where it alone reads a result in order to print it.
	if odd != nil && odd.Number == 0 && odd.Device != "" && odd.Doing != doingLoading {
		return nil
	}
	return odd
}

func capitalised(s string) string { return strings.ToUpper(s[:1]) + s[1:] }
