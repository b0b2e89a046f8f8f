package incident

import (
	"maps"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// grade gives the listed findings the severities of the site's policies, once the causes are settled. A finding that touches
// several jobs takes the highest, and each job notes where its own people are to see another. runs are in the order of Jobs.
func (i *Incident) grade(runs []*jobs.Run) {
	if !slices.ContainsFunc(runs, func(run *jobs.Run) bool {
		return run.Policy != nil && len(run.Policy.Site.Severity)+len(run.Policy.Owner.Severity) > 0
	}) {
		return
	}
	policyOf := func(n int) *event.Policy {
		if runs[n].Policy == nil {
			return &event.Policy{}
		}
		return runs[n].Policy
	}
	highest := map[int]event.Severity{}
	for n, job := range i.Jobs {
		for _, place := range job.Findings {
			if severity := policyOf(n).Site.Grade(&i.Findings[place]); severity.Level() > highest[place].Level() {
				highest[place] = severity
			}
		}
	}
	for n := range i.Jobs {
		job, p := &i.Jobs[n], policyOf(n)
		own, differs := map[event.Kind]event.Severity{}, map[event.Kind]bool{}
		for _, place := range job.Findings {
			f := &i.Findings[place]
			severity := p.Site.Grade(f)
			if p.Owner.Severity[f.Kind] != "" {
				severity = p.Owner.Grade(f)
			}
			if differs[f.Kind] = differs[f.Kind] || severity != highest[place]; severity.Level() > own[f.Kind].Level() {
				own[f.Kind] = severity
			}
		}
		if maps.DeleteFunc(own, func(kind event.Kind, _ event.Severity) bool { return !differs[kind] }); len(own) > 0 {
			job.Severities = own
		}
	}
	for place, severity := range highest {
		i.Findings[place].Severity = severity
	}
}

// SeenBy is FindingsOf with the severities that the job's own people see.
func (i *Incident) SeenBy(job Job) []*event.Finding {
	findings := i.FindingsOf(job)
	for n, f := range findings {
		if severity := (event.Volume{Severity: job.Severities}).Grade(f); severity != f.Severity {
			findings[n] = new(*findings[n])
			findings[n].Severity = severity
		}
	}
	return findings
}

// regrade gives each finding of a view the highest severity that it has for one of the view's jobs.
func (i *Incident) regrade() {
	if !slices.ContainsFunc(i.Jobs, func(job Job) bool { return job.Severities != nil }) {
		return
	}
	highest := map[int]event.Severity{}
	for _, job := range i.Jobs {
		for n, f := range i.SeenBy(job)[:len(job.Findings)] {
			if place := job.Findings[n]; f.Severity.Level() > highest[place].Level() {
				highest[place] = f.Severity
			}
		}
	}
	for place, severity := range highest {
		i.Findings[place].Severity = severity
	}
}
