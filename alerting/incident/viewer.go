package incident

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Viewer is what a person or a channel may see.
type Viewer struct {
	Operator bool     `json:"operator,omitempty"`
	User     string   `json:"user,omitempty"`
	Accounts []string `json:"accounts,omitempty"`
	// Runs are the keys of single runs, which is all that a subscriber sees.
	Runs []string `json:"runs,omitempty"`
}

// Sees reports whether the viewer may see a run, given its key, user and account.
func (v Viewer) Sees(run, user, account string) bool {
	return v.Operator || user != "" && user == v.User ||
		account != "" && slices.Contains(v.Accounts, account) || slices.Contains(v.Runs, run)
}

func (v Viewer) seesJob(job Job) bool { return v.Sees(job.Run, job.User, job.Account) }

// For cuts an incident to what a viewer may see: their own jobs, the findings that touch those, the
// people told about those, and what those lost. It is false when they may see none of it.
// Every message, page and export goes through here.
func (i Incident) For(v Viewer) (Incident, bool) {
	view := i
	view.Jobs, view.Recipients, view.index = nil, nil, nil
	if v.Operator {
		view.Jobs, view.Recipients = i.Jobs, slices.Clone(i.Recipients)
	} else if view.cutTo(v, &i) {
		view.Recipients = i.toldOf(view.Jobs)
	} else {
		return Incident{}, false
	}
	for n := range view.Recipients {
		told := &view.Recipients[n]
		if len(view.Jobs) < len(i.Jobs) {
			told.Why = nil
		}
		told.Viewer, told.Threads = Viewer{}, nil
	}
	view.cutMarks(v, &i)
	return view, true
}

// cutTo fills a copy of whole with the viewer's jobs and their findings.
func (i *Incident) cutTo(v Viewer, whole *Incident) bool {
	i.Jobs = whole.jobsOf(v)
	if len(i.Jobs) == 0 || len(whole.Findings) == 0 {
		return false
	}
	i.cutPossible(v)
	var kept []int
	for n := range i.Jobs {
		kept = append(kept, i.Jobs[n].Findings...)
	}
	slices.Sort(kept)
	i.keepFindings(slices.Compact(kept))
	i.MoreJobs, i.MoreFindings, i.MoreNodes = 0, 0, 0
	if len(kept) == 0 {
		// An earlier release stored only some findings of a large incident. A job with none gets the cause without another job's details or node.
		cause := whole.Findings[0]
		if cause.Job != "" {
			cause = event.Finding{
				Kind: cause.Kind, Severity: cause.Severity, Effect: cause.Effect, Blame: cause.Blame,
				Job: i.Jobs[0].Job, Attempt: i.Jobs[0].Attempt, Onset: cause.Onset,
				Detected: cause.Detected, Ended: cause.Ended, Closed: cause.Closed, Headline: "is one of many with " + string(cause.Kind),
			}
		} else if whole.Cause.Node == "" && cause.Node != "" && !slices.Contains(i.Jobs[0].Nodes, cause.Node) {
			cause = withoutNode(cause)
		}
		i.Findings = []event.Finding{cause}
	}
	ids := make(map[string]bool, len(i.Jobs))
	for n := range i.Jobs {
		ids[i.Jobs[n].Job] = true
	}
	for n := range i.Findings {
		f := &i.Findings[n]
		// One account must not learn that another's job is to blame, or where its code is.
		if f.Suspect != "" && !ids[f.Suspect] {
			f.Suspect = ""
		}
		if f.Stacks != nil && !ids[f.Job] {
			f.Stacks = nil
		}
	}
	i.cutActions()
	i.regrade()
	i.summarise()
	i.Shared = i.Shared || whole.Shared && i.Infrastructure
	if i.Cause.Kind != whole.Cause.Kind {
		i.Runbook, i.Repeats = whole.Runbooks[i.Cause.Kind], 0
	}
	i.Runbooks = nil
	// The device may stay sick, but for these jobs it is over.
	if (i.State == StateOpen || i.Repair().Evidence != "") && i.jobsEnded() {
		i.State, i.Outcome, i.Resolved = StateResolved, OutcomeJobEnded, time.Time{}
		for _, job := range i.Jobs {
			i.Resolved = event.Later(i.Resolved, job.Ended)
		}
	}
	return true
}
