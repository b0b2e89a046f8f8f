package web

import (
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/account"
)

// shownAccount is an account as parts/account.html takes it.
type shownAccount struct {
	account.Account
	NodeLink string
}

// Showing links an account to its node's page.
func (f frame) Showing(a account.Account) shownAccount { return shownAccount{a, f.To("nodes", a.Node)} }

// toldAccount heads a job's part of a report, where no scheduler's state can.
type toldAccount struct {
	shownAccount
	Status badge
	Title  string
}

func tellAccount(a account.Account) toldAccount {
	told := toldAccount{shownAccount: shownAccount{Account: a}, Title: strings.TrimSpace("Job " + a.Job)}
	if a.Name != "" {
		told.Title += " (" + a.Name + ")"
	}
	told.Title += " " + a.Summary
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
