package procs

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
)

// Claim is the job that a process says it belongs to. A user can claim any job, so the engine compares UID with the job's owner.
type Claim struct {
	Job          string
	Attempt, UID int
}

// Claims returns the claim of each process that has one, by pid.
func (t *Table) Claims(ctx context.Context, now time.Time) (map[int]Claim, error) {
	s, err := t.scan(ctx, now, deep)
	if err != nil {
		return nil, err
	}
	claims := map[int]Claim{}
	for _, p := range s.ordered {
		if p.claim.Job != "" {
			claims[p.pid] = p.claim
		}
	}
	return claims, nil
}

var (
	// jobCgroup matches Slurm's paths under cgroup v1 and v2, then Slurm's by SLUID (since 26.05), then those of PBS and Torque.
	jobCgroup = regexp.MustCompile(`^(.*?(?:slurm[^/]*/(?:uid_\d+/)?job_(\d+)|slurmstepd\.scope/(s[0-9A-Z]+)|` +
		`/(?:pbs[^/]*/(?:jobid/)?|torque/)(\d+(?:\[\d+\])?\.[\w.-]+)))(?:/|$)`)
	jobID = regexp.MustCompile(`^\d[\w.\[\]-]{0,200}$`)
)

// cgroup is what /proc/PID/cgroup says of a job.
type cgroup struct {
	// job is the job's id. Where the path has none, sluid is Slurm's other name for it.
	job, sluid string
	// memory is the folder under /sys/fs/cgroup that accounts for the whole job's memory.
	memory string
}

func parseCgroup(text string) (c cgroup) {
	for line := range strings.Lines(text) {
		parts := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(parts) < 3 {
			continue
		}
		m := jobCgroup.FindStringSubmatch(parts[2])
		if m == nil {
			continue
		}
		c.job, c.sluid = cmp.Or(c.job, m[2], m[4]), cmp.Or(c.sluid, m[3])
		if slices.Contains(strings.Split(parts[1], ","), "memory") {
			c.memory = "/" + parts[1] + m[1]
		} else if parts[1] == "" && c.memory == "" {
			c.memory = m[1]
		}
	}
	return c
}

// JobOfCgroup returns the id or the SLUID of the job that a cgroup's path lies in, or "".
func JobOfCgroup(path string) string {
	c := parseCgroup("0::" + path)
	return cmp.Or(c.job, c.sluid)
}

// environment holds the variables that matter here, as they were at the process's exec.
type environment map[string]string

var keptVariables = func() map[string]bool {
	kept := map[string]bool{}
	names := strings.Fields("SLURM_JOB_ID SLURM_RESTART_COUNT SLURM_STEP_ID SLURM_MEM_PER_NODE SLURMD_NODENAME PBS_JOBID JOBWATCH_SOCKET TORCHELASTIC_RESTART_COUNT")
	for _, s := range schemes {
		names = slices.Concat(names, s.ranks, s.sizes)
	}
	for _, name := range append(names, "NODE_RANK", "GROUP_RANK", "LOCAL_WORLD_SIZE") {
		kept[name] = true
	}
	return kept
}()

func parseEnvironment(text string) environment {
	env := environment{}
	for entry := range strings.SplitSeq(text, "\x00") {
		if name, value, _ := strings.Cut(entry, "="); keptVariables[name] && len(value) <= 256 && env[name] == "" {
			env[strings.Clone(name)] = strings.Clone(value)
		} else if name == policy.Variable && len(value) <= event.MaxTextBytes {
			env[policy.Variable] = strings.Clone(strings.ToValidUTF8(value, ""))
		}
	}
	return env
}

// count returns the first of the variables that is a number from 0 to limit.
func (e environment) count(limit int, names ...string) (int, bool) {
	for _, name := range names {
		if n, err := strconv.Atoi(e[name]); err == nil && n >= 0 && n <= limit {
			return n, true
		}
	}
	return 0, false
}

func (e environment) job() string {
	if id := cmp.Or(e["SLURM_JOB_ID"], e["PBS_JOBID"]); id != "" && jobID.MatchString(id) {
		return id
	}
	return ""
}

// membership is what follows from a process's identity and from its ancestors'.
type membership struct {
	claim Claim
	// daemon is the slurmstepd that it descends from.
	daemon *process
	// node is the Slurm node that it was started on. One host may run several.
	node string
}

// claim takes the scheduler's word (the cgroup, or slurmstepd's title) before the environment's, and that before the parent's.
func (s *scan) claim() {
	bySLUID := map[string]string{}
	for _, p := range s.ordered {
		if p.cgroup.sluid != "" {
			bySLUID[p.cgroup.sluid] = cmp.Or(bySLUID[p.cgroup.sluid], p.stepJob, p.env.job())
		}
	}
	for _, p := range s.ordered {
		var above membership
		if p.parent != nil {
			above = p.parent.membership
		}
		p.daemon = above.daemon
		if p.name == stepDaemon {
			p.daemon = p
			continue
		}
		var ofStep string
		if p.daemon != nil {
			ofStep = p.daemon.stepJob
		}
		// A launcher that starts ranks through ssh may copy the first node's name to them all.
		if p.daemon != nil || p.cgroup == (cgroup{}) {
			p.node = cmp.Or(above.node, p.env["SLURMD_NODENAME"])
		}
		named := p.env.job()
		id := cmp.Or(p.cgroup.job, ofStep, named, above.claim.Job, bySLUID[p.cgroup.sluid])
		switch {
		case id == "":
			continue
		case id == above.claim.Job && (above.claim.UID != 0 || !p.owned):
			// What a user's job starts is the job's, even under another uid, as in a container.
			p.claim = above.claim
		case !p.owned || p.owner.uid == 0 && id != named && id != above.claim.Job:
			continue // the scheduler's own, or sshd, in the job's cgroup
		default:
			p.claim = Claim{Job: id, UID: p.owner.uid}
		}
		if restarts, ok := p.env.count(1<<16-1, "SLURM_RESTART_COUNT"); ok && id == named {
			p.claim.Attempt = restarts
		}
	}
}
