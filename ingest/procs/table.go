package procs

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// depth is how much a scan reads. A file in /proc costs about ten times what a process's CPU clock does.
type depth int

const (
	// light passes over processes that are known to be in no job, and those that the clock shows to be as they were.
	light depth = iota
	// deep passes over only the latter, and whole over none.
	deep
	whole
)

// Table is a node's processes. It remembers what does not change. It is not safe for concurrent use.
type Table struct {
	proc  procFS
	guard guard
	io    openFiles
	// self is this program's name in /proc, whatever its file is called.
	self string
	// clock gives a process's CPU time, or zero if it cannot.
	clock       func(pid int) time.Duration
	connections func() map[uint32]connection
	latest      map[int]*process
}

// NewTable reads the processes under proc.
func NewTable(proc string) *Table {
	t := &Table{proc: procFS(proc), clock: func(int) time.Duration { return 0 }, connections: func() map[uint32]connection { return nil }}
	// A copy of /proc, or the host's in a container, has other pids than this process knows.
	if self, _ := os.Readlink(proc + "/self"); self == strconv.Itoa(os.Getpid()) {
		t.self, t.clock, t.connections = strings.TrimSpace(t.proc.read(os.Getpid(), "comm")), cpuClock, tcpConnections
	}
	return t
}

// scan is the node at one moment.
type scan struct {
	at    time.Time
	depth depth
	byPID map[int]*process
	// ordered has parents before their children, and siblings in the order in which they started.
	ordered []*process
	// tcp has the node's connections by inode. It is nil outside a look, and where the kernel does not tell.
	tcp map[uint32]connection
}

// process is one process in one scan.
type process struct {
	pid int
	stat
	*identity
	// clock is its CPU time now, and statAt and ioAt what that was when those files were last read.
	clock, statAt, ioAt time.Duration
	// fresh is set when the stat was read in this scan.
	fresh    bool
	parent   *process
	children []*process
	membership

	// The rest is filled in for jobs' processes alone.
	job    *job
	mark   *mark
	io     ioCounters
	thread mainThread
	// sockets are the inodes of its sockets. They are read only in a look.
	sockets []uint32
	// awaited is set when the program above it is waiting for it to end.
	awaited bool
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
	// confirmed is set once a second stat has shown that the process was not caught between a fork and an exec.
	confirmed bool
	// scans is how many have found it again, and waitAt and threadsAt are its CPU time when its wait, and its other threads', were last read.
	scans             int
	waitAt, threadsAt time.Duration
	lineage
}

func (t *Table) scan(ctx context.Context, now time.Time, d depth) (*scan, error) {
	pids, err := numbered(string(t.proc))
	if err != nil {
		return nil, err
	}
	all := make([]process, len(pids))
	var due, unknown []int
	for i, pid := range pids {
		known := t.latest[pid]
		if all[i].pid = pid; d == light && known != nil && known.outsider() {
			all[i].clock = known.clock
			continue
		}
		all[i].clock = t.clock(pid)
		if known == nil || d == whole || !known.unchanged(all[i].clock) {
			due = append(due, pid)
		} else if _, lives := slices.BinarySearch(pids, known.ppid); !lives && known.ppid != 0 {
			due = append(due, pid) // it has a new parent
		}
	}
	proc := t.proc
	stats := each(ctx, &t.guard, "stat", due, func(pid int) stat { return parseStat(proc.read(pid, "stat")) })
	s := &scan{at: now, depth: d, byPID: make(map[int]*process, len(pids))}
	for i, pid := range pids {
		p, known := &all[i], t.latest[pid]
		if p.stat, p.fresh = stats[pid]; p.fresh {
			p.statAt = p.clock
		} else if known != nil {
			if p.stat, p.statAt = known.stat, known.statAt; p.state == 'R' && p.clock != p.statAt {
				p.state = 'S' // Nothing says that it still runs.
			}
		}
		if p.exited() {
			continue
		}
		if p.clock > 0 {
			p.cpu = int64(p.clock / (time.Second / ticksPerSecond))
		}
		// A process that is exiting has no image, and is still who it was.
		if known != nil && known.started == p.started && (known.image == p.image || p.image == [2]int64{}) {
			p.identity, p.io, p.thread, p.ioAt = known.identity, known.io, known.thread, known.ioAt
			p.confirmed, p.scans = p.confirmed || p.fresh, p.scans+1
		} else {
			p.identity = &identity{}
		}
		if p.fresh && !p.complete && !p.kernel {
			unknown = append(unknown, pid)
		}
		s.byPID[pid] = p
	}
	t.identify(ctx, s, unknown)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	s.link(all)
	s.claim()
	t.latest = s.byPID
	t.io.keep(func(pid int) bool { return s.byPID[pid] != nil })
	return s, nil
}

// unchanged reports whether the process's stat will serve again, now that its CPU time is clock. One that has not run cannot have changed,
// and a worker that goes on running is neither stopped nor blocked.
func (p *process) unchanged(clock time.Duration) bool {
	if p.kernel {
		return clock >= p.clock
	}
	return clock > 0 && p.complete && (clock == p.statAt || clock > p.clock && p.plainWorker())
}

// outsider reports whether the process is in no job, and not about to exec its way into one.
func (p *process) outsider() bool {
	return p.clock > 0 && (p.kernel || p.scans > deepEvery && p.job == nil && p.claim.Job == "" && p.daemon == nil)
}

// plainWorker reports whether the process only helps a rank, with no children and nothing amiss. A node may have hundreds.
func (p *process) plainWorker() bool {
	return p.confirmed && p.worker() && p.numbered == nil && (p.state == 'S' || p.state == 'R') && len(p.children) == 0 && p.reapedCPU == 0 && !p.suspect()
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

func (s *scan) link(listed []process) {
	all := make([]*process, 0, len(listed))
	for i := range listed {
		if p := &listed[i]; !p.kernel && !p.exited() {
			all = append(all, p)
		}
	}
	s.ordered = make([]*process, 0, len(all))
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
