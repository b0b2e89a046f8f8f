package notify

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
)

// answerWait is the longest that a new incident waits for its people to be looked up for the first time.
const answerWait = 15 * time.Second

func (p *planner) awaitsAnswer(e *entry) bool {
	return !p.flush && len(e.Threads) == 0 && p.now.Sub(e.Began) < answerWait && slices.ContainsFunc(e.Incident.Jobs, func(job incident.Job) bool {
		run := p.router.Timeline.Run(job.Run)
		return run != nil && p.settings.Unanswered(run)
	})
}

// ReconsiderRuns has the incidents of some runs planned again, ended ones too: a crash is often over before a slow directory answers.
func (n *Notifier) ReconsiderRuns(runs map[string]bool, now time.Time) {
	for _, e := range n.Entries {
		if slices.ContainsFunc(e.Incident.Jobs, func(job incident.Job) bool { return runs[job.Run] }) {
			e.planBy(now)
		}
	}
}
