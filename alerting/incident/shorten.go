package incident

import (
	"cmp"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// The most that one message carries, which keeps it within one value of the bus.
const (
	maxJobs       = 1500
	maxFindings   = 500
	maxActions    = 100
	maxMarks      = 10
	maxQuoteBytes = 100 << 10
	maxStackBytes = 256 << 10
	// maxWholeBytes bounds the quotes of a whole incident, and its stacks.
	maxWholeBytes = 16 << 20
)

// Shortened returns a view with lists that fit one message, and counts what it leaves out. The title, the state and
// the totals stay those of the whole view. It is the last step: a shortened incident must not be routed or cut.
func (i Incident) Shortened() Incident {
	whole := i
	if len(i.Jobs) > maxJobs || len(i.Findings) > maxFindings {
		i.shortenJobs()
		i.shortenFindings()
	}
	i.Jobs = withoutNodeLists(i.Jobs)
	if len(i.Actions) > maxActions {
		i.Actions = slices.Clone(i.Actions)
		slices.SortStableFunc(i.Actions, func(a, b event.ActRecord) int {
			return trueFirst(a.Status == event.ActFailed, b.Status == event.ActFailed)
		})
		i.Actions = i.Actions[:maxActions]
	}
	if len(i.Marks) > 2*maxMarks {
		taken, mistaken := i.MarksOf(event.ActionAcknowledge), i.MarksOf(event.ActionFalseAlarm)
		i.Marks = slices.Concat(taken[max(0, len(taken)-maxMarks):], mistaken[max(0, len(mistaken)-maxMarks):])
	}
	if i.Findings = trimmed(i.Findings, maxQuoteBytes, maxStackBytes); !sameSlice(i.Findings, whole.Findings) {
		i.MoreNodes += len(whole.Nodes()) - len(i.Nodes())
	}
	return i
}

// shortenJobs keeps the jobs that still run, and then those that lost most.
func (i *Incident) shortenJobs() {
	places := make([]int, len(i.Jobs))
	for n := range places {
		places[n] = n
	}
	slices.SortFunc(places, func(m, n int) int {
		a, b := &i.Jobs[m], &i.Jobs[n]
		return cmp.Or(trueFirst(a.State == "", b.State == ""), cmp.Compare(b.GPUHoursLost, a.GPUHoursLost), m-n)
	})
	i.Jobs = pick(i.Jobs, places[:min(len(places), maxJobs)])
	i.MoreJobs += len(places) - len(i.Jobs)
}

// shortenFindings keeps the cause, one finding of each sort, and then each job's first and last.
func (i *Incident) shortenFindings() {
	type sort struct {
		kind     event.Kind
		severity event.Severity
		needs    event.Remedy
		ending   event.Ending
		closed   bool
	}
	kept, sorts := map[int]bool{}, map[sort]bool{}
	keep := func(place int) {
		if len(kept) < maxFindings {
			kept[place] = true
		}
	}
	for n := range i.Findings {
		f := &i.Findings[n]
		if s := (sort{f.Kind, f.Severity, f.Needs, f.Ending, f.Closed}); !sorts[s] {
			sorts[s] = true
			keep(n)
		}
	}
	for _, job := range i.Jobs {
		if len(job.Findings) > 0 {
			keep(job.Findings[0])
			keep(job.Findings[len(job.Findings)-1])
		}
	}
	var places []int
	for n := range i.Findings {
		if keep(n); kept[n] {
			places = append(places, n)
		}
	}
	i.MoreFindings += len(i.Findings) - len(places)
	i.keepFindings(places)
}

// keepFindings leaves the findings at some places, which are in order, and renumbers those of the jobs. Jobs must be the incident's own copy.
func (i *Incident) keepFindings(places []int) {
	i.Findings = pick(i.Findings, places)
	for n := range i.Jobs {
		job := &i.Jobs[n]
		old := job.Findings
		job.Findings = nil
		for _, place := range old {
			if renumbered, kept := slices.BinarySearch(places, place); kept {
				job.Findings = append(job.Findings, renumbered)
			}
		}
	}
}

// trimmed returns the findings less the quotes and stacks that come after so many bytes of each. It copies them only to change one.
func trimmed(findings []event.Finding, quoteBytes, stackBytes int) []event.Finding {
	copied := false
	for n := range findings {
		f := &findings[n]
		quoteBytes -= len(f.Quote) + len(f.Advice)
		for _, node := range f.Nodes {
			quoteBytes -= len(node) + len(`"",`)
		}
		stackBytes -= sizeOfStacks(f.Stacks)
		if quoteBytes >= 0 && stackBytes >= 0 {
			continue
		}
		if !copied {
			findings, copied = slices.Clone(findings), true
		}
		if f = &findings[n]; quoteBytes < 0 {
			f.Quote, f.Advice, f.Nodes = "", "", nil
		}
		if stackBytes < 0 {
			f.Stacks = nil
		}
	}
	return findings
}

// sizeOfStacks is about how long groups are as JSON.
func sizeOfStacks(groups []event.RankGroup) (n int) {
	const perGroup, perRank = 200, 6
	for _, g := range groups {
		n += perGroup + perRank*len(g.Ranks)
		for _, texts := range [...][]string{g.Frames, g.Nodes, {g.Own, g.Mount, g.Wait}} {
			for _, text := range texts {
				n += len(text) + len(`"",`)
			}
		}
	}
	return n
}
