package incident

import "github.com/jobwatch-hpc/jobwatch/internal/jobs"

const maxPossibleJobs = 50

// PossibleJob is a run that was on the node of a sick GPU, and of which nothing says whether it held that one.
// It is only listed: it loses no GPU-hours, its people are not told, and nothing acts on it.
type PossibleJob struct {
	Job     string `json:"job"`
	Attempt int    `json:"attempt"`
	// Alias is the id that its owner knows, if that is another.
	Alias   string `json:"alias,omitempty"`
	User    string `json:"user,omitempty"`
	Account string `json:"account,omitempty"`
	Run     string `json:"run,omitempty"`
}

// AsJob gives the run in the form that messages and pages describe.
func (p PossibleJob) AsJob() Job {
	return Job{Job: p.Job, Attempt: p.Attempt, Alias: p.Alias, User: p.User, Account: p.Account, Run: p.Run}
}

// listPossible fills in PossiblyHurt, less the runs that the incident is known to have hurt.
func (i *Incident) listPossible(findings []*tracked, hurt map[*jobs.Run][]*tracked) {
	seen := map[*jobs.Run]bool{}
	for _, t := range findings {
		for _, run := range t.possible {
			if seen[run] || hurt[run] != nil || !t.hurts(run) {
				continue
			}
			seen[run] = true
			if len(i.PossiblyHurt) == maxPossibleJobs {
				i.MorePossiblyHurt++
				continue
			}
			job := PossibleJob{Job: run.Job, Attempt: run.Attempt, User: run.User, Account: run.Account, Run: run.Key}
			if id := run.KnownAs(); id != run.Job {
				job.Alias = id
			}
			i.PossiblyHurt = append(i.PossiblyHurt, job)
		}
	}
}

// cutPossible leaves the possibly hurt jobs that are the viewer's.
func (i *Incident) cutPossible(v Viewer) {
	var theirs []PossibleJob
	for _, p := range i.PossiblyHurt {
		if v.Sees(p.Run, p.User, p.Account) {
			theirs = append(theirs, p)
		}
	}
	i.PossiblyHurt, i.MorePossiblyHurt = theirs, 0
}
