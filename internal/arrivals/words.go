package arrivals

import (
	"fmt"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/diagnosis"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stacks"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Apply moves the blame for a collective's timeout from the rank that reported it to the one that the verdict names, or to none.
// nodeOf returns a rank's node, or nothing. It reports whether the failure is such a timeout.
func (v Verdict) Apply(f *diagnosis.Failure, nodeOf func(rank int) string) bool {
	// A watchdog that is stuck itself speaks of its own rank.
	stuck := strings.Contains(f.Text, "watchdog got stuck") || strings.Contains(f.Text, "Heartbeat monitor timed out")
	if f.Class != event.ClassNCCLTimeout || stuck && v.Trouble == Unclear {
		return false
	}
	f.Rank, f.Node = nil, ""
	if len(v.Ranks) > 0 {
		f.Rank, f.Node = new(v.Ranks[0]), nodeOf(v.Ranks[0])
	}
	who := event.RankGroup{Ranks: v.Ranks}
	for _, rank := range v.Ranks {
		if node := nodeOf(rank); node == "" || node != f.Node {
			who.Nodes = nil
			break
		}
		who.Nodes = []string{f.Node}
	}
	f.Finer = v.diagnosis(stacks.Who(&who))
	return true
}

func (v Verdict) diagnosis(who string) *diagnosis.Diagnosis {
	d := &diagnosis.Diagnosis{Name: "rank_absent", Blame: event.BlameUnknown, Specific: true, Summary: "hung waiting for " + who, Place: placeOf(&v.Theirs)}
	awaited, others := nameOf(&v.Others), words.Count(v.Waiting, "other rank")
	const look = "Look at what it last printed: it had died, had taken another branch, or was busy alone, as in loading data or saving."
	last := words.If(v.Theirs.Frame != "", "Its last collective was called in %s, so it stopped after that.", v.Theirs.Frame)
	switch v.Trouble {
	case Behind:
		d.Advice = words.Sentences(fmt.Sprintf("%s never arrived, while %s waited in %s.", words.Capital(who), others, awaited), last, look)
	case Missing:
		d.Advice = words.Sentences(fmt.Sprintf("%s probably never arrived: it reported no wait, while %s waited in %s.", words.Capital(who), others, awaited), last, look)
	case Mismatch:
		d.Name, d.Blame, d.Summary = "collective_mismatch", event.BlameJob, "called collectives that do not match"
		if len(v.Ranks) == 0 {
			who, d.Place = "another", ""
		} else {
			d.Summary += ", on " + who
		}
		d.Advice = fmt.Sprintf("As collective %d, %s called %s, and %s called %s. "+
			"Every rank must make the same calls in the same order: look for a branch, a batch count or a shape that differs by rank.",
			v.Others.Sequence, words.Count(v.Waiting, "rank"), callOf(&v.Others), who, callOf(&v.Theirs))
	case AllArrived:
		d.Name, d.Summary = "collective_stuck", "timed out in a collective that every rank had entered"
		d.Advice = fmt.Sprintf("All %d ranks entered %s, so none was late. Suspect the network or a GPU: rerun with NCCL_DEBUG=INFO, and tell the operators the nodes.", v.Waiting, awaited)
	default:
		return nil
	}
	return d
}

// Describe says where a rank stands, as "waits in collective 7 (all_reduce)".
func Describe(c *event.Collective) string {
	switch {
	case c.Waiting:
		return "waits in " + nameOf(c)
	case c.Sequence == 0:
		return "has entered no collective"
	}
	return "has finished " + nameOf(c)
}

func nameOf(c *event.Collective) string {
	if c.Sequence == 0 {
		return "a collective"
	}
	return fmt.Sprint("collective ", c.Sequence) + words.If(c.Group != "" && c.Group != event.WorldGroup, " of group %s", c.Group) +
		words.If(c.Operation != "", " (%s)", operationOf(c)) + words.If(c.Frame != "", ", called in %s", c.Frame)
}

func operationOf(c *event.Collective) string {
	return strings.ToLower(strings.TrimLeft(c.Operation, "_"))
}

func callOf(c *event.Collective) string {
	return operationOf(c) + words.If(c.Shape != "", " of size %s", c.Shape) + words.If(c.Frame != "", " in %s", c.Frame)
}

func placeOf(c *event.Collective) string { return stacks.Line(&event.RankGroup{Own: c.Frame}) }
