package account

import (
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// maxFindings is how many findings an account tells.
const maxFindings = 5

// Finding is something that went wrong in a job besides its end, such as a NaN loss or a slowdown.
type Finding struct {
	Kind     event.Kind     `json:"kind"`
	Severity event.Severity `json:"severity"`
	// Headline follows the words "Job 42".
	Headline string `json:"headline"`
	Summary  string `json:"summary,omitempty"`
	// Recovered says that it ended while the job ran.
	Recovered bool `json:"recovered,omitempty"`

	// past says that it no longer harms the job. A bad loss at a stage's end still does, since it leaves a bad model.
	past bool
}

// AddFinding takes one of the job's own findings, oldest first, and keeps the latest of each kind.
// Crashes and stalls are left out, because the outcome tells of them.
func (ev *Evidence) AddFinding(f *event.Finding, recovered bool) {
	if f.Severity == event.Info || !f.Ending.Counts() || f.Effect == event.Crashed || f.Effect == event.Stalled || f.Effect == event.Unwatched {
		return
	}
	ev.findings = slices.DeleteFunc(ev.findings, func(old Finding) bool { return old.Kind == f.Kind })
	recovered = recovered && f.Ending == ""
	told := Finding{Kind: f.Kind, Severity: f.Severity, Headline: f.Headline, Summary: f.Summary, Recovered: recovered, past: recovered}
	if f.Ending == event.EndingStageEnded {
		told.past = f.Signal != event.Loss && f.Signal != event.GradNorm
	}
	ev.findings = append(ev.findings, told)
}

// worstFindings puts those that last first, and among them the most severe.
func (ev Evidence) worstFindings() []Finding {
	sorted := slices.SortedStableFunc(slices.Values(ev.findings), func(a, b Finding) int {
		switch {
		case a.past == b.past:
			return b.Severity.Level() - a.Severity.Level()
		case a.past:
			return 1
		}
		return -1
	})
	return sorted[:min(len(sorted), maxFindings)]
}

// summaryWithoutError leads with a finding that lasts, so that a dead run does not read as a healthy one.
func (a *Account) summaryWithoutError() string {
	if len(a.Findings) == 0 || a.Findings[0].past {
		return summaries[a.Outcome]
	}
	// What follows a colon are figures from when it was detected, which the finding's own summary gives.
	switch worst, _, _ := strings.Cut(a.Findings[0].Headline, ": "); a.Outcome {
	case Unknown:
		return worst + ", and does not say how it ended"
	case Completed:
		return "completed, but " + worst
	default:
		return worst + ", and " + summaries[a.Outcome]
	}
}
