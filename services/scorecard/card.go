package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
)

// score is one row of the card.
type score struct {
	// owed counts the faults that must be found. Finding a small one is no false alarm, and missing it does not lower recall.
	owed, small, smallFound int
	delays                  []time.Duration
	right, wrong            int
	// explained counts the alarms that owed faults raised, and rightCause those that named the root.
	explained, rightCause int
}

// sheet is the scores of one contender. In a kind's row an alarm counts if it has a finding of that kind.
type sheet struct {
	kinds map[event.Kind]*score
	all   score
	flaws []string
}

type card struct {
	plan
	jobwatch, rules *sheet
	tally           sim.Tally
}

func newCard(p plan) *card {
	newSheet := func() *sheet { return &sheet{kinds: map[event.Kind]*score{}} }
	return &card{plan: p, jobwatch: newSheet(), rules: newSheet(), tally: sim.Tally{Quirks: map[string]int{}}}
}

func (s *sheet) row(kind event.Kind) *score {
	s.kinds[kind] = cmp.Or(s.kinds[kind], &score{})
	return s.kinds[kind]
}

func (c *card) add(t *trial) {
	c.tally.Jobs += t.tally.Jobs
	c.tally.HealthyJobDays += t.tally.HealthyJobDays
	for name, count := range t.tally.Quirks {
		c.tally.Quirks[name] += count
	}
	for s, alarms := range map[*sheet][]alarm{c.jobwatch: t.jobwatch, c.rules: t.rules} {
		for _, fault := range t.faults {
			// One that the end of the run cuts short is not scored.
			if !fault.End.IsZero() && fault.End.Before(t.end) {
				s.addFault(t, fault, alarms)
			}
		}
		for _, a := range alarms {
			if !t.trulyLate(a) {
				s.addAlarm(t, a)
			}
		}
	}
}

func (s *sheet) flaw(t *trial, at time.Time, format string, args ...any) {
	s.flaws = append(s.flaws, fmt.Sprintf(format, args...)+fmt.Sprintf(" [seed %d, %s]", t.seed, at.Format("Jan 2 15:04:05")))
}

func (s *sheet) addFault(t *trial, fault *sim.Fault, alarms []alarm) {
	var delays []time.Duration
	for _, a := range alarms {
		for i := range a {
			if names(fault, &a[i]) {
				delays = append(delays, max(0, a[i].Detected.Sub(fault.Onset)))
			}
		}
	}
	for _, row := range []*score{s.row(fault.Kind), &s.all} {
		switch {
		case !fault.MustBeFound():
			row.small++
			row.smallFound += min(1, len(delays))
		case len(delays) > 0:
			row.delays = append(row.delays, slices.Min(delays))
			fallthrough
		default:
			row.owed++
		}
	}
	if fault.MustBeFound() && len(delays) == 0 {
		s.flaw(t, fault.Onset, "missed: %s", describe(fault))
	}
}

func (s *sheet) addAlarm(t *trial, a alarm) {
	type verdict struct {
		kind event.Kind
		real bool
	}
	var root *sim.Fault
	seen := map[verdict]bool{}
	for i := range a {
		f := &a[i]
		place := slices.IndexFunc(t.faults, func(fault *sim.Fault) bool { return names(fault, f) })
		if place < 0 {
			place = slices.IndexFunc(t.faults, func(fault *sim.Fault) bool { return explains(fault, f) })
		}
		if place >= 0 && root == nil {
			root = t.faults[place]
		}
		if v := (verdict{f.Kind, place >= 0}); !seen[v] {
			seen[v] = true
			s.row(f.Kind).count(v.real)
			if !v.real {
				s.flaw(t, f.Detected, "false: %s %s %s job %s from %s: %s. %s", f.Kind, f.Node, f.Device, f.Job, f.Onset.Format(time.TimeOnly), f.Headline, f.Summary)
			}
		}
	}
	s.all.count(root != nil)
	if root == nil || !root.MustBeFound() {
		return
	}
	for _, row := range []*score{s.row(root.Kind), &s.all} {
		row.explained++
		if names(root, &a[0]) {
			row.rightCause++
		}
	}
	if !names(root, &a[0]) {
		s.flaw(t, a[0].Detected, "wrong cause: %s of job %s from %s (%s) for %s", a[0].Kind, a[0].Job, a[0].Onset.Format(time.TimeOnly), a[0].Headline, describe(root))
	}
}

func (s *score) count(real bool) {
	if real {
		s.right++
	} else {
		s.wrong++
	}
}

func describe(f *sim.Fault) string {
	return fmt.Sprintf("%s, size %.3g (usual %.3g), %s %s job %s, from %s for %s", f.Scenario, f.Size, f.Usual, f.Node, f.Device, f.Job,
		f.Onset.Format(time.TimeOnly), f.End.Sub(f.Onset).Round(time.Second))
}

func (c *card) write(w io.Writer, verbose bool) {
	all := c.jobwatch.all
	fmt.Fprintf(w, "Simulation: %d faults in %.0f healthy job-days of %d jobs; seeds %d to %d.\n",
		all.owed+all.small, c.tally.HealthyJobDays, c.tally.Jobs, c.seed, c.seed+uint64(c.clusters)-1)
	fmt.Fprint(w, "\njobwatch\n\n")
	c.jobwatch.write(w, c.tally.HealthyJobDays)
	fmt.Fprint(w, "\nFixed-threshold rules, on the same events\n\n")
	c.rules.write(w, c.tally.HealthyJobDays)
	if !verbose {
		return
	}
	fmt.Fprintln(w)
	for _, flaw := range slices.Sorted(slices.Values(c.jobwatch.flaws)) {
		fmt.Fprintln(w, flaw)
	}
	for _, name := range slices.Sorted(maps.Keys(c.tally.Quirks)) {
		fmt.Fprintf(w, "healthy: %s: %d\n", name, c.tally.Quirks[name])
	}
}

// write prints a Markdown table that is also aligned for the terminal.
func (s *sheet) write(w io.Writer, jobDays float64) {
	table := tabwriter.NewWriter(w, 0, 0, 1, ' ', 0)
	fmt.Fprintln(table, "| kind\t| faults\t| precision\t| recall\t| median\t| 95th\t| right cause\t| false per 1,000 job-days\t| small ones found\t|")
	fmt.Fprintln(table, "|---\t|---\t|---\t|---\t|---\t|---\t|---\t|---\t|---\t|")
	row := func(name string, r *score) {
		fmt.Fprintf(table, "| %s\t| %d\t| %s\t| %s\t| %s\t| %s\t| %s\t| %.1f\t| %d of %d\t|\n", name, r.owed,
			share(r.right, r.right+r.wrong), share(len(r.delays), r.owed), percentile(r.delays, 50), percentile(r.delays, 95),
			share(r.rightCause, r.explained), 1000*float64(r.wrong)/jobDays, r.smallFound, r.small)
	}
	for _, kind := range scoredKinds(slices.Sorted(maps.Keys(s.kinds))...) {
		row(string(kind), s.row(kind))
	}
	row("all", &s.all)
	table.Flush()
}

func share(part, whole int) string {
	if whole == 0 {
		return "-"
	}
	return fmt.Sprintf("%.3f", float64(part)/float64(whole))
}

// percentile is by nearest rank.
func percentile(delays []time.Duration, percent int) string {
	if len(delays) == 0 {
		return "-"
	}
	delay := slices.Sorted(slices.Values(delays))[(len(delays)*percent+99)/100-1]
	if delay < 10*time.Minute {
		return fmt.Sprintf("%.0f s", delay.Seconds())
	}
	return fmt.Sprintf("%.0f min", delay.Minutes())
}

// gracePeriod is how long after a fault's end a finding can still be of it, unless it dates its onset to the fault.
const gracePeriod = 3 * time.Minute

// explains reports whether a finding is true of a fault: of its kind or a symptom's, in its place and in its time.
func explains(fault *sim.Fault, f *event.Finding) bool {
	// A GPU is hot before it throttles, and a notebook's cell ends between two samples.
	late := f.Detected.After(fault.End.Add(gracePeriod)) && (f.Onset.Before(fault.Onset.Add(-gracePeriod)) || f.Onset.After(fault.End))
	if f.Detected.Before(fault.Onset.Add(-time.Minute)) || late {
		return false
	}
	if f.Kind != fault.Kind && !slices.Contains(fault.Symptoms, f.Kind) {
		return false
	}
	if f.Job != "" {
		return slices.Contains(fault.Jobs, f.Job)
	}
	if fault.Node == "" {
		return fault.Job == "" && fault.Device == f.Device
	}
	return fault.Node == f.Node && (fault.Device == "" || fault.Device == f.Device)
}

// trulyLate reports whether an alarm is of a job that nobody held up, but which did wait over an hour and
// five times the median, behind a large job. Such an alarm is neither false nor a fault found.
func (t *trial) trulyLate(a alarm) bool {
	if a[0].Kind != sim.WaitKind {
		return false
	}
	waits := slices.Sorted(maps.Values(t.tally.Waits))
	return t.tally.Waits[a[0].Job] > max(time.Hour, 5*waits[len(waits)/2])
}

// names reports whether a finding is of the fault's root, and blames the right rank where it blames one.
func names(fault *sim.Fault, f *event.Finding) bool {
	return f.Kind == fault.Kind && explains(fault, f) && (!fault.NamesRank || f.Rank != nil && *f.Rank == fault.Rank)
}
