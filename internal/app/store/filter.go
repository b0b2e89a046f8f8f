package store

import (
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/replay/report"
)

// Filter narrows a list of incidents. Its zero value keeps them all.
type Filter struct {
	Job, Node, Account string
	// Array keeps those that hurt any task of an array, by its jobs.ArrayName.
	Array string
	// Except has the ids of incidents to leave out.
	Except []string
	// Kind is that of any finding.
	Kind     event.Kind
	Severity event.Severity
	// Text is looked for, in any case, in the id, the title, the cause's device, and the jobs' ids, names and users.
	Text string

	OnlyOpen, OnlyResolved bool
	// OnlyFalseAlarms keeps those that anybody has marked as one: with an Account or a Job, for that.
	OnlyFalseAlarms bool
	// From and To bound when it opened. A zero time leaves that end open.
	From, To time.Time
}

// Matches reports whether the filter keeps an incident.
func (f *Filter) Matches(i *incident.Incident) bool {
	return f.matchesSummary(summaryOf(i)) && (f.Job == "" || i.Hurts(f.Job) || slices.ContainsFunc(i.Jobs, func(j incident.Job) bool { return j.Alias == f.Job })) &&
		(f.Array == "" || slices.ContainsFunc(i.Jobs, func(j incident.Job) bool { return jobs.ArrayName(j.Array) == f.Array })) &&
		(f.Node == "" || i.Concerns(f.Node)) &&
		(f.Kind == "" || slices.ContainsFunc(i.Findings, func(found event.Finding) bool { return found.Kind == f.Kind })) &&
		(f.Account == "" || slices.ContainsFunc(i.Jobs, func(j incident.Job) bool { return strings.EqualFold(j.Account, f.Account) })) &&
		(f.Text == "" || f.matchesText(textOf(i))) && (!f.OnlyFalseAlarms || f.matchesMarks(new(report.CostOf(i))))
}

func (f *Filter) matchesSummary(s Summary) bool {
	return report.Within(s.Opened, f.From, f.To) && (f.Severity == "" || f.Severity.Level() == int(s.Level)) &&
		(!f.OnlyOpen || s.Open) && (!f.OnlyResolved || !s.Open) && !slices.Contains(f.Except, s.ID)
}

// textOf is where Text is looked for, in lower case.
func textOf(i *incident.Incident) string {
	texts := []string{i.ID, i.Title, i.Cause.Device}
	for n := range i.Jobs {
		texts = append(texts, i.Jobs[n].KnownAs(), i.Jobs[n].Name, i.Jobs[n].User)
	}
	return strings.ToLower(strings.Join(texts, "\n"))
}

func (f *Filter) matchesText(text string) bool {
	return strings.Contains(text, strings.ToLower(f.Text))
}

func (f *Filter) matchesMarks(cost *report.Cost) bool {
	return !f.OnlyFalseAlarms || cost.Marked(f.part().Whose)
}

func (f *Filter) part() report.Part {
	return report.Part{Whose: report.Whose{Account: f.Account, Job: f.Job, Array: f.Array}, Node: f.Node, Kind: f.Kind}
}

// summarise gives a summary the share that the filter asks for.
func (f *Filter) summarise(s Summary, cost *report.Cost) Summary {
	s.Share = cost.Share(f.part())
	return s
}
