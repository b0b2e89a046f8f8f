package procs

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
)

// jobKey keeps one user's processes out of another's job, whatever they claim.
type jobKey struct {
	id  string
	uid int
}

// job is one job's processes in one scan.
type job struct {
	jobKey
	attempt int
	user    string
	// members has parents before their children.
	members []*process
	// seconds is the time since the earlier look, or zero if there was none.
	seconds float64
	totals  event.Values

	size int
	// ranks is in rising order, and launched has them all by launch, those that share a number too.
	ranks    []*rank
	launched []*rank
}

func (w *Watcher) findJobs(s *scan) map[jobKey]*job {
	claimOf := func(p *process) (Claim, bool) {
		return p.claim, p.claim.Job != "" && (p.node == "" || hostlist.Alike(p.node, w.host.Node))
	}
	if c := w.options.Command; c != nil {
		claimOf = c.claims(s)
	}
	jobs := map[jobKey]*job{}
	for _, p := range s.ordered {
		claim, ok := claimOf(p)
		if !ok {
			continue
		}
		key := jobKey{claim.Job, claim.UID}
		if jobs[key] == nil {
			jobs[key] = &job{jobKey: key}
		}
		p.job = jobs[key]
		p.job.members, p.job.attempt = append(p.job.members, p), max(p.job.attempt, claim.Attempt)
	}
	return jobs
}

// claims finds the command's descendants, and what it has had started on this node by others, such as slurmstepd.
func (c *Command) claims(s *scan) func(*process) (Claim, bool) {
	root := s.byPID[c.Parent]
	if root == nil {
		return func(*process) (Claim, bool) { return Claim{}, false }
	}
	ours := map[*process]bool{root: true}
	var sruns []*process
	for _, p := range s.ordered {
		if ours[p.parent] {
			ours[p] = true
			if p.name == "srun" {
				sruns = append(sruns, p)
			}
		}
	}
	for _, p := range s.ordered {
		socket := p.env["JOBWATCH_SOCKET"]
		switch {
		case ours[p] || ours[p.parent]:
			ours[p] = true
		case !p.owned || p.owner.uid != root.owner.uid || root.node != "" && p.node != "" && p.node != root.node:
		case socket != "":
			ours[p] = socket == c.Socket
		case p.daemon != nil && p.parent == p.daemon && p.daemon != root.daemon && p.claim.Job == c.Job && p.env["SLURM_STEP_ID"] != "":
			// With --export=NONE a task has no socket, and is known only by starting after the command's srun did.
			ours[p] = slices.ContainsFunc(sruns, func(srun *process) bool { return srun.started <= p.started })
		}
	}
	return func(p *process) (Claim, bool) { return Claim{c.Job, c.Attempt, root.owner.uid}, ours[p] }
}

// inside returns the process's parent if that is in the same job.
func (p *process) inside() *process {
	if p.parent != nil && p.parent.job == p.job {
		return p.parent
	}
	return nil
}

// options are those in the environment of the owner's first process that has any.
func (j *job) options() string {
	for _, p := range j.members {
		if options := p.env[policy.Variable]; options != "" && p.owned && p.owner.uid == j.uid {
			return options
		}
	}
	return ""
}
