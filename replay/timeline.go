package replay

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stacks"
)

// The most of one incident that a timeline shows.
const shownFindings, shownJobs, shownPossible, shownQuoteLines = 8, 5, 8, 4

// WriteTimeline tells, for each incident, what began when, when it was detected, the probable cause,
// whose jobs it hurt and who would have been told. Times are in UTC.
func WriteTimeline(w io.Writer, incidents []incident.Incident) error {
	var out page
	for i := range incidents {
		out.incident(&incidents[i])
	}
	if len(incidents) == 0 {
		out.line("No incidents.")
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// WriteChanges lists the incidents that other settings gain, lose and move.
func WriteChanges(w io.Writer, changes []Change) error {
	var out page
	for _, c := range changes {
		if c.Change == Same {
			continue
		}
		by := ""
		if c.Steps != 0 {
			by = fmt.Sprintf(" by %d steps", max(c.Steps, -c.Steps))
		} else if c.Seconds != 0 {
			by = " by " + span(time.Duration(c.Seconds*float64(time.Second)).Abs())
		}
		out.line("%-20s %s  %s", c.Change+by, moment(c.Incident.Opened, c.Incident.Findings[0].DetectedStep, time.Time{}), c.Incident.Title)
	}
	out.line("%s", tallyWords(tally(changes)))
	_, err := io.WriteString(w, out.String())
	return err
}

type page struct{ strings.Builder }

// line keeps text from outside from steering the terminal.
func (p *page) line(format string, args ...any) {
	p.WriteString(event.Printable(strings.TrimRight(fmt.Sprintf(format, args...), " ")))
	p.WriteByte('\n')
}

func (p *page) incident(i *incident.Incident) {
	if p.Len() > 0 {
		p.line("")
	}
	p.line("%s", i.Title)
	p.line("  %-10s %s, %s", "incident", i.ID, i.Severity)
	order := make([]int, min(len(i.Findings), shownFindings))
	for n := range order {
		order[n] = n
	}
	slices.SortStableFunc(order, func(a, b int) int { return i.Findings[a].Onset.Compare(i.Findings[b].Onset) })
	for _, n := range order {
		p.finding(&i.Findings[n], i.KnownAs(i.Findings[n].Job), n == 0)
		// A symptom's advice would send the owner looking in their own code for the cluster's fault.
		if advice := i.Findings[n].Advice; advice != "" && (n == 0 || !i.Infrastructure) {
			p.line("  %-10s %s", "advice", advice)
		}
	}
	if more := len(i.Findings) + i.MoreFindings - len(order); more > 0 {
		p.line("  %-10s %d more findings", "and", more)
	}
	switch ended := moment(i.Resolved, nil, i.Opened); i.Outcome {
	case incident.OutcomeRecovered:
		p.line("  %-10s %s", "recovered", ended)
	case incident.OutcomeJobEnded:
		p.line("  %-10s %s", "job ended", ended)
	case incident.OutcomeWithdrawn:
		p.line("  %-10s later news showed that there was no fault", "withdrawn")
	case incident.OutcomeUnknown:
		if i.StageEnded() {
			p.line("  %-10s its stage ended before it was seen to clear", "unknown")
		} else {
			p.line("  %-10s never heard from again", "unknown")
		}
	default:
		p.line("  %-10s when the input ends", "still open")
	}
	for _, job := range i.Jobs[:min(len(i.Jobs), shownJobs)] {
		p.line("  %-10s %s%s", "job", job.KnownAs(), ownership(job))
	}
	if more := len(i.Jobs) + i.MoreJobs - shownJobs; more > 0 {
		p.line("  %-10s %d more jobs", "and", more)
	}
	for _, job := range i.PossiblyHurt[:min(len(i.PossiblyHurt), shownPossible)] {
		p.line("  %-10s hurt: job %s%s", "possibly", job.AsJob().KnownAs(), ownership(job.AsJob()))
	}
	if more := len(i.PossiblyHurt) + i.MorePossiblyHurt - shownPossible; more > 0 {
		p.line("  %-10s %d more possibly hurt", "and", more)
	}
	if i.GPUHoursLost > 0 {
		p.line("  %-10s about %.2f GPU-hours", "lost", i.GPUHoursLost)
	}
	for _, act := range i.Actions[:min(len(i.Actions), 2*shownJobs)] {
		p.line("  %-10s %s", "action", act)
	}
	if more := len(i.Actions) - 2*shownJobs; more > 0 {
		p.line("  %-10s %d more actions", "and", more)
	}
	var told []string
	for _, r := range i.Recipients {
		if r.HasAddress() && !r.HeldBack() {
			told = append(told, r.To)
		}
	}
	if len(told) > 2*shownJobs {
		told = append(told[:2*shownJobs], fmt.Sprintf("and %d more", len(told)-2*shownJobs))
	}
	p.line("  %-10s %s", "would tell", cmp.Or(strings.Join(told, ", "), "nobody"))
	p.line("  %-10s %s", "runbook", i.Runbook)
}

func (p *page) finding(f *event.Finding, job string, cause bool) {
	role, what := "", f.Headline
	if cause {
		role = ", the probable cause"
	}
	if job != "" {
		what = "job " + job + " " + what
	}
	p.line("  %-10s %s  %s (%s%s)", "began", moment(f.Onset, f.OnsetStep, time.Time{}), what, f.Kind, role)
	p.line("  %-10s %s  %s", "detected", moment(f.Detected, f.DetectedStep, f.Onset), f.Summary)
	for line := range strings.Lines(stacks.Text(stacks.Brief(f.Stacks))) {
		p.line("  %-10s | %.200s", "", strings.TrimSuffix(line, "\n"))
	}
	if f.Quote != "" && !stacks.HasFrames(f.Stacks) {
		// Some quotes begin with the error, and others end with it.
		lines := strings.Split(strings.TrimSpace(f.Quote), "\n")
		for _, line := range slices.Delete(lines, min(len(lines), shownQuoteLines/2), max(len(lines)-shownQuoteLines/2, min(len(lines), shownQuoteLines/2))) {
			p.line("  %-10s | %.200s", "", line)
		}
	}
}

func ownership(job incident.Job) string {
	text := ""
	if job.Attempt > 0 {
		text = fmt.Sprintf(", attempt %d", job.Attempt)
	}
	text += ", owned by " + cmp.Or(job.User, "someone whom the input does not name")
	if job.Account != "" {
		text += " in account " + job.Account
	}
	return text
}

// moment is a time, shortened when it falls on the day of an earlier one, or a step where there is no clock.
func moment(t time.Time, step *int64, since time.Time) string {
	t, since = t.UTC(), since.UTC()
	switch {
	case t.IsZero() && step != nil:
		return fmt.Sprintf("step %d", *step)
	case t.IsZero():
		return "at an unknown time"
	case t.Format(time.DateOnly) == since.Format(time.DateOnly):
		return fmt.Sprintf("%-23s", t.Format(time.TimeOnly)+" (+"+span(t.Sub(since))+")")
	}
	return t.Format(time.DateTime) + " UTC"
}

func span(d time.Duration) string { return d.Round(time.Second).String() }
