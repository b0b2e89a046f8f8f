package procs

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"time"
)

// settled is how long a process must have been outside every job to be read only once in that time.
const settled = time.Minute

// Table is a node's processes. It remembers what does not change, so that a scan reads one file for each.
// It is not safe for concurrent use.
type Table struct {
	proc  procFS
	guard guard
	// self is this program's name in /proc, whatever its file is called.
	self   string
	latest map[int]*process
}

// NewTable reads the processes under proc.
func NewTable(proc string) *Table {
	return &Table{proc: procFS(proc), self: strings.TrimSpace(procFS(proc).read(os.Getpid(), "comm"))}
}

// scan is the node at one moment.
type scan struct {
	at    time.Time
	byPID map[int]*process
	// ordered has parents before their children, and siblings in the order in which they started.
	ordered []*process
}

// process is one process in one scan.
type process struct {
	pid int
	stat
	*identity
	// found is when the process was first seen, and read when its stat last was.
	found, read time.Time
	parent      *process
	children    []*process
	membership

	// The rest is filled in for jobs' processes alone.
	job  *job
	mark *mark
	io   ioCounters
	// used is what it has used since the earlier look.
	used usage
	// waits is what its threads sleep in, where that was read.
	waits []sleep
}

// identity is what stays the same from a process's exec to its end.
type identity struct {
	owner  owner
	cgroup cgroup
	env    environment
	program
	// owned is set once the owner has been read, and complete once everything has.
	owned, complete bool
	lineage
}

func (t *Table) scan(ctx context.Context, now time.Time) (*scan, error) {
	pids, err := numbered(string(t.proc))
	if err != nil {
		return nil, err
	}
	due := slices.DeleteFunc(slices.Clone(pids), func(pid int) bool {
		p := t.latest[pid]
		return p != nil && p.job == nil && p.claim.Job == "" && p.read.Sub(p.found) >= settled && now.Sub(p.read).Abs() < settled
	})
	proc := t.proc
	stats := each(ctx, &t.guard, "stat", due, func(pid int) stat { return parseStat(proc.read(pid, "stat")) })
	s := &scan{at: now, byPID: make(map[int]*process, len(pids))}
	var unknown []int
	for _, pid := range pids {
		p, known := &process{pid: pid, identity: &identity{}, found: now, read: now}, t.latest[pid]
		var fresh bool
		if p.stat, fresh = stats[pid]; !fresh && known != nil {
			p.stat, p.read = known.stat, known.read
		}
		if p.exited() {
			continue
		}
		// A process that is exiting has no image, and is still who it was.
		if known != nil && known.started == p.started && (known.image == p.image || p.image == [2]int64{}) {
			p.identity, p.found = known.identity, known.found
		}
		if fresh && !p.complete && !p.kernel {
			unknown = append(unknown, pid)
		}
		s.byPID[pid] = p
	}
	t.identify(ctx, s, unknown)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	s.link()
	s.claim()
	t.latest = s.byPID
	return s, nil
}

// identify reads in two passes, since the second needs the process's memory, and the first tells its job without.
func (t *Table) identify(ctx context.Context, s *scan, pids []int) {
	proc := t.proc
	owners := each(ctx, &t.guard, "status", pids, func(pid int) [2]string { return [2]string{proc.read(pid, "status"), proc.read(pid, "cgroup")} })
	for pid, files := range owners {
		p := s.byPID[pid]
		p.owner, p.owned = parseOwner(files[0])
		p.cgroup = parseCgroup(files[1])
	}
	type launch struct {
		env environment
		program
	}
	launches := each(ctx, &t.guard, "environ", pids, func(pid int) launch {
		return launch{parseEnvironment(proc.read(pid, "environ")), parseProgram(proc.read(pid, "cmdline"))}
	})
	for pid, l := range launches {
		p := s.byPID[pid]
		p.env, p.program = l.env, l.program
		if p.comm == t.self {
			p.role = roleWatcher
		}
		// slurmstepd writes its job into its title some time after it starts.
		p.complete = p.owned && (p.name != stepDaemon || p.step != "")
	}
}

func (s *scan) link() {
	all := make([]*process, 0, len(s.byPID))
	for _, p := range s.byPID {
		if !p.kernel {
			all = append(all, p)
		}
	}
	slices.SortFunc(all, func(a, b *process) int { return cmp.Or(cmp.Compare(a.started, b.started), cmp.Compare(a.pid, b.pid)) })
	for _, p := range all {
		// A parent that is younger than its child is another process with the same pid.
		if parent := s.byPID[p.ppid]; parent != nil && !parent.kernel && parent.started <= p.started {
			p.parent, parent.children = parent, append(parent.children, p)
		} else {
			s.ordered = append(s.ordered, p)
		}
	}
	for i := 0; i < len(s.ordered); i++ {
		s.ordered = append(s.ordered, s.ordered[i].children...)
	}
}

// same returns the process as it was in the scan, or nil.
func (s *scan) same(p *process) *process {
	if s == nil {
		return nil
	}
	if then := s.byPID[p.pid]; then != nil && then.started == p.started {
		return then
	}
	return nil
}

func pidsOf(processes []*process) []int {
	pids := make([]int, len(processes))
	for i, p := range processes {
		pids[i] = p.pid
	}
	return pids
}
