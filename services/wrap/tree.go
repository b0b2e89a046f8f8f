package wrap

import (
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

const (
	// termGrace is how long processes get to end by themselves, and killGrace to be gone once they are killed.
	termGrace, killGrace = 10 * time.Second, 30 * time.Second
	treePoll             = 100 * time.Millisecond
)

// tree is the processes of one try: the command, what it started, and the orphans among those. Where there
// is no /proc, it is the command alone. The command shares this process's group, so that cannot be signalled.
type tree struct {
	root *os.Process
	// mark is a variable in the command's environment, by which an orphan is known.
	mark string
	// seen has when each process started, since a number alone may have gone to another.
	seen map[int]uint64
}

// scan returns the live processes, with their parents.
func (t *tree) scan() map[int]int {
	found := map[int]int{}
	if t.root.Signal(syscall.Signal(0)) == nil {
		found[t.root.Pid] = os.Getpid()
	}
	all, _ := procfs.AllProcs()
	stats, children := map[int]procfs.ProcStat{}, map[int][]int{}
	queue := slices.Collect(maps.Keys(found))
	for _, p := range all {
		stat, err := p.Stat()
		// A process whose first thread alone has ended also shows as a zombie.
		if err != nil || stat.State == "Z" && stat.NumThreads <= 1 {
			continue
		}
		stats[p.PID], children[stat.PPID] = stat, append(children[stat.PPID], p.PID)
		if started, seen := t.seen[p.PID]; seen && started == stat.Starttime {
			queue = append(queue, p.PID)
		} else if environment, _ := p.Environ(); slices.Contains(environment, t.mark) {
			queue = append(queue, p.PID)
		}
	}
	for visited := map[int]bool{}; len(queue) > 0; queue = queue[1:] {
		if stat, live := stats[queue[0]]; live && !visited[stat.PID] {
			visited[stat.PID], found[stat.PID], t.seen[stat.PID] = true, stat.PPID, stat.Starttime
			queue = append(queue, children[stat.PID]...)
		}
	}
	return found
}

// end asks every process to end, kills those that do not, and returns how many are left even then.
func (t *tree) end(grace time.Duration) (left int) {
	began := time.Now()
	for pid := range t.scan() {
		// A stopped process acts on the first signal only after the second. Either fails only if it has just ended.
		_, _ = syscall.Kill(pid, syscall.SIGTERM), syscall.Kill(pid, syscall.SIGCONT)
	}
	for ; ; time.Sleep(treePoll) {
		live := t.scan()
		if len(live) == 0 || time.Since(began) > grace+killGrace {
			return len(live)
		}
		for pid := range live {
			if time.Since(began) > grace {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
	}
}

// signal goes to the outermost processes that have a handler for it, so that it kills no launcher on its way to
// the ranks, and no rank gets it twice. If none has one, it goes to the command.
func (t *tree) signal(s syscall.Signal) error {
	parents, sent := t.scan(), false
	for pid := range parents {
		outermost := catches(pid, s)
		for above := parents[pid]; outermost && parents[above] != 0; above = parents[above] {
			outermost = !catches(above, s)
		}
		sent = outermost && syscall.Kill(pid, s) == nil || sent
	}
	if sent {
		return nil
	}
	return t.root.Signal(s)
}

func catches(pid int, s syscall.Signal) bool {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	_, rest, _ := strings.Cut(string(status), "\nSigCgt:")
	mask, _, _ := strings.Cut(rest, "\n")
	caught, _ := strconv.ParseUint(strings.TrimSpace(mask), 16, 64)
	return caught&(1<<(s-1)) != 0
}
