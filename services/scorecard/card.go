package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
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
	// told counts the owed faults of which somebody heard, and firstRight those whose first message was right.
	told, firstRight int
	falseAlarms      int
}

// sheet is the scores of one contender. hard repeats the faults in hard losses.
type sheet struct {
	kinds     map[event.Kind]*score
	hard, all score
	flaws     []string
}

type card struct {
	plan
	jobwatch, rules *sheet
	tally           sim.Tally
	endings         endings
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
	c.addEndings(t)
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
	var first *alarm
	var delays []time.Duration
	for _, a := range alarms {
		for _, f := range a.news {
			if first == nil && explains(fault, &f) {
				first = &a
			}
			if names(fault, &f) {
				delays = append(delays, max(0, event.Later(a.sent, f.Detected).Sub(fault.Onset)))
			}
		}
	}
	bystander := func(job string) bool { return !slices.Contains(fault.Jobs, job) }
	right := first != nil && names(fault, &first.cause) && !slices.ContainsFunc(first.jobs, bystander)
	rows := []*score{s.row(fault.Kind), &s.all}
	if fault.Hard {
		rows = append(rows, &s.hard)
	}
	for _, row := range rows {
		if !fault.MustBeFound() {
			row.small++
			row.smallFound += min(1, len(delays))
			continue
		}
		row.owed++
		if len(delays) > 0 {
			row.delays = append(row.delays, slices.Min(delays))
		}
		if first != nil {
			row.told++
		}
		if right {
			row.firstRight++
		}
	}
	if fault.MustBeFound() && len(delays) == 0 {
		s.flaw(t, fault.Onset, "missed: %s", describe(t, fault))
	}
	if fault.MustBeFound() && first != nil && !right {
		s.flaw(t, first.sent, "wrong first message: %s (%s) of jobs %v, for %s", first.cause.Kind, first.cause.Headline, first.jobs, describe(t, fault))
	}
}

func (s *sheet) addAlarm(t *trial, a alarm) {
	for _, f := range a.news {
		if slices.ContainsFunc(t.faults, func(fault *sim.Fault) bool { return explains(fault, &f) }) {
			return
		}
	}
	f := a.news[0]
	s.row(f.Kind).falseAlarms++
	s.all.falseAlarms++
	s.flaw(t, a.sent, "false: %s %s %s job %s (%s) from %s: %s. %s", f.Kind, f.Node, f.Device, f.Job, t.tally.Runs[f.Job],
		f.Onset.Format(time.TimeOnly), f.Headline, f.Summary)
}

func describe(t *trial, f *sim.Fault) string {
	return fmt.Sprintf("%s, size %.3g (usual %.3g), %s %s job %s (%s), from %s for %s", f.Scenario, f.Size, f.Usual, f.Node, f.Device, f.Job,
		t.tally.Runs[f.Job], f.Onset.Format(time.TimeOnly), f.End.Sub(f.Onset).Round(time.Second))
}

func (c *card) write(w io.Writer, verbose bool) {
	all := c.jobwatch.all
	fmt.Fprintf(w, "Simulation: %d faults in %.0f healthy job-days of %d jobs; seeds %d to %d.\n",
		all.owed+all.small, c.tally.HealthyJobDays, c.tally.Jobs, c.seed, c.seed+uint64(c.clusters)-1)
	fmt.Fprint(w, "\njobwatch\n\n")
	fmt.Fprintf(w, "Standing faults that were open until their repair, and then ended: %d of %d\n", c.endings.right, c.endings.all)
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

// realisticRate is one fault in a hundred job-days.
const realisticRate = 0.01

// estimate is a figure between the ends of its 95% interval.
type estimate struct{ low, best, high float64 }

func (e estimate) format(digits int) string {
	return fmt.Sprintf("%.*f (%.*f to %.*f)", digits, e.best, digits, e.low, digits, e.high)
}

// interval is Wilson's, for a count out of a number of trials. With infinitely many it is that of a Poisson count. It is divided by per.
func interval(count int, trials, per float64) estimate {
	const z = 1.96
	k := float64(count)
	middle, reach, scale := k+z*z/2, z*math.Sqrt(k*(1-k/trials)+z*z/4), (1+z*z/trials)*per
	return estimate{max(0, middle-reach) / scale, k / per, (middle + reach) / scale}
}

func (s *score) recall() estimate { return interval(len(s.delays), float64(s.owed), float64(s.owed)) }

// precision is the share of alarms that would be true at a rate of faults per job-day. Its ends pair the worst with the worst.
func (s *score) precision(rate, jobDays float64) estimate {
	found, wrong := s.recall(), interval(s.falseAlarms, math.Inf(1), jobDays*rate)
	return estimate{found.low / (found.low + wrong.high), found.best / (found.best + wrong.best), found.high / (found.high + wrong.low)}
}

// write prints the main figures, and a Markdown table that is also aligned for the terminal.
func (s *sheet) write(w io.Writer, jobDays float64) {
	simulated := float64(s.all.owed) / jobDays
	fmt.Fprintf(w, "Recall: %s\nFalse alarms per 1,000 job-days: %s\n", s.all.recall().format(3), interval(s.all.falseAlarms, math.Inf(1), jobDays/1000).format(1))
	for _, rate := range []float64{simulated, realisticRate} {
		fmt.Fprintf(w, "Precision at %.2f faults a job-day: %s\n", rate, s.all.precision(rate, jobDays).format(3))
	}
	table := tabwriter.NewWriter(w, 0, 0, 1, ' ', 0)
	fmt.Fprintln(table, "\n| kind\t| faults\t| recall\t| median\t| 95th\t| first message right\t| false alarms\t| small ones found\t|")
	fmt.Fprintln(table, "|---\t|---\t|---\t|---\t|---\t|---\t|---\t|---\t|")
	row := func(name string, r *score) {
		fmt.Fprintf(table, "| %s\t| %d\t| %s\t| %s\t| %s\t| %s\t| %d\t| %d of %d\t|\n", name, r.owed, share(len(r.delays), r.owed),
			percentile(r.delays, 50), percentile(r.delays, 95), share(r.firstRight, r.told), r.falseAlarms, r.smallFound, r.small)
	}
	for _, kind := range scoredKinds(slices.Sorted(maps.Keys(s.kinds))...) {
		row(string(kind), s.row(kind))
	}
	row("all", &s.all)
	row("of which in hard losses", &s.hard)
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
	if a.cause.Kind != sim.WaitKind {
		return false
	}
	waits := slices.Sorted(maps.Values(t.tally.Waits))
	return t.tally.Waits[a.cause.Job] > max(time.Hour, 5*waits[len(waits)/2])
}

// names reports whether a finding is of the fault's root, and blames the right rank where it blames one.
func names(fault *sim.Fault, f *event.Finding) bool {
	return f.Kind == fault.Kind && explains(fault, f) && (!fault.NamesRank || f.Rank != nil && *f.Rank == fault.Rank)
}
