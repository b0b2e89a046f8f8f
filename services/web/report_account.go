package web

import (
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// toldAccount is an account as the template "report-account" shows it.
type toldAccount struct {
	account.Account
	Status       badge
	Title, Fault string
}

func tellAccount(a account.Account) toldAccount {
	told := toldAccount{Account: a, Title: strings.TrimSpace("Job " + a.Job)}
	if a.Name != "" {
		told.Title += " (" + a.Name + ")"
	}
	told.Title += " " + a.Summary
	told.Fault = map[event.Blame]string{event.BlameJob: "The job's", event.BlameCluster: "The cluster's"}[a.Blame]
	told.Status = map[account.Outcome]badge{
		account.Crashed: {critical, "Crashed"}, account.Hung: {critical, "Hung"}, account.TimeLimit: {warning, "Out of time"},
		account.Cancelled: {neutral, "Cancelled"}, account.Completed: {good, "Completed"}, account.Running: {neutral, "Not ended"},
		account.Unknown: {unknown, "End unknown"},
	}[a.Outcome]
	if at := slices.IndexFunc(a.Findings, func(f account.Finding) bool { return !f.Recovered }); at >= 0 && told.Status.Tone != critical {
		told.Status.Tone = severityBadge(a.Findings[at].Severity).Tone
	}
	return told
}

func (a *toldAccount) urgency() int { return map[string]int{critical: 2, warning: 1}[a.Status.Tone] }
