package store

import (
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// Filter narrows a list of incidents. Its zero value keeps them all.
type Filter struct {
	Job, Node, Account string
	// Array keeps those that hurt any task of an array, by its jobs.ArrayName.
	Array string
	// Kind is that of any finding.
	Kind     event.Kind
	Severity event.Severity
	// Text is looked for, in any case, in the id, the title, the cause's device, and the jobs' ids, names and users.
	Text string

	OnlyOpen, OnlyResolved, OnlyFalseAlarms bool
	// From and To bound when it opened. A zero time leaves that end open.
	From, To time.Time
}

// Matches reports whether the filter keeps an incident.
func (f *Filter) Matches(i *incident.Incident) bool {
	hasText := func(texts ...string) bool {
		return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), strings.ToLower(f.Text)) })
	}
	return f.matchesSummary(summaryOf(i)) && (f.Job == "" || i.Hurts(f.Job) || slices.ContainsFunc(i.Jobs, func(j incident.Job) bool { return j.Alias == f.Job })) &&
		(f.Array == "" || slices.ContainsFunc(i.Jobs, func(j incident.Job) bool { return jobs.ArrayName(j.Array) == f.Array })) &&
		(f.Node == "" || i.Concerns(f.Node)) &&
		(f.Kind == "" || slices.ContainsFunc(i.Findings, func(found event.Finding) bool { return found.Kind == f.Kind })) &&
		(f.Account == "" || slices.ContainsFunc(i.Jobs, func(j incident.Job) bool { return j.Account == f.Account })) &&
		(f.Text == "" || hasText(i.ID, i.Title, i.Cause.Device) || slices.ContainsFunc(i.Jobs, func(j incident.Job) bool { return hasText(j.KnownAs(), j.Name, j.User) }))
}

func (f *Filter) matchesSummary(s Summary) bool {
	return !s.Opened.Before(f.From) && (f.To.IsZero() || s.Opened.Before(f.To)) && (f.Severity == "" || f.Severity.Level() == int(s.Level)) &&
		(!f.OnlyOpen || s.Open) && (!f.OnlyResolved || !s.Open) && (!f.OnlyFalseAlarms || s.FalseAlarm)
}
