package procs

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// busyCores is more than the threads of a waiting rank use, which wake a few times a second.
	busyCores = 0.05
	// smallCall is the bytes of each read or write that are taken for a heartbeat, a log line or a poll.
	smallCall = 256
	// leastIO is the bytes a second under which a process is not moving data.
	leastIO = 16 << 10
	// leastIOTime is the CPU time that a process must have used for its I/O to be read again.
	leastIOTime = 500 * time.Microsecond
)

// usage is CPU time in ticks, and bytes read and written.
type usage struct {
	cpu, io int64
	// runnable is set when a process wanted a CPU at both looks. On a crowded node it may have got little.
	runnable bool
}

func (u usage) plus(v usage) usage {
	return usage{u.cpu + v.cpu, u.io + v.io, u.runnable || v.runnable}
}

// busy allows one tick for rounding, which at a short interval is more than busyCores.
func (j *job) busy(u usage) bool {
	return u.runnable || j.seconds > 0 && float64(u.cpu-1) >= busyCores*j.seconds*ticksPerSecond
}

// ioCounters is /proc/PID/io, which includes the children that the process has waited for.
type ioCounters struct {
	known  bool
	counts [6]int64
}

var ioKeys = [...]string{"rchar:", "wchar:", "syscr:", "syscw:", "read_bytes:", "write_bytes:"}

func parseIO(text string) (c ioCounters) {
	for line := range strings.SplitSeq(text, "\n") {
		key, count, _ := strings.Cut(line, " ")
		if i := slices.Index(ioKeys[:], key); i >= 0 {
			c.counts[i] = number(count)
		}
	}
	c.known = text != ""
	return c
}

func (c ioCounters) minus(earlier ioCounters) ioCounters {
	for i := range c.counts {
		c.counts[i] = max(c.counts[i]-earlier.counts[i], 0)
	}
	return c
}

// moved estimates the bytes of real reading and writing. The counts of characters see every file system, and also pipes
// and /proc. Those of storage see mapped files, and also a whole page for each small write.
func (c ioCounters) moved() int64 {
	readChars, writtenChars, reads, writes, read, written := c.counts[0], c.counts[1], c.counts[2], c.counts[3], c.counts[4], c.counts[5]
	return max(readChars-smallCall*reads, read) + max(writtenChars-smallCall*writes, written-4096*writes, 0)
}

// measure works out what each process has used since the earlier scan, and the job's totals.
func (j *job) measure(ctx context.Context, t *Table, now, before *scan, seenBefore bool) {
	proc := t.proc
	var due []int
	for _, p := range j.members {
		if p.clock == 0 || !p.io.known || p.clock-p.ioAt >= leastIOTime {
			due = append(due, p.pid)
		}
	}
	for pid, counters := range each(ctx, &t.guard, "io", due, func(pid int) ioCounters { return parseIO(t.io.read(pid, proc.path(pid, "io"))) }) {
		p := now.byPID[pid]
		p.io, p.ioAt = counters, p.clock
	}
	if !seenBefore || !now.at.After(before.at) {
		return
	}
	j.seconds = now.at.Sub(before.at).Seconds()
	reaped := j.reaped(now, before)
	var total usage
	ioKnown := false
	for _, p := range j.members {
		ioKnown = ioKnown || p.io.known
		if !p.works() {
			continue
		}
		// A process that the earlier scan lacks has done all its work since.
		then := before.same(p)
		if then == nil {
			then = &process{io: ioCounters{known: true}}
		}
		ended := reaped[p]
		p.used.cpu = max(p.cpu-then.cpu, 0) + max(p.reapedCPU-then.reapedCPU-ended.cpu, 0)
		p.used.runnable = p.state == 'R' && then.state == 'R' && p.used.cpu > 0
		if moved := p.io.minus(then.io).minus(ended.io).moved(); then.io.known && float64(moved) >= leastIO*j.seconds {
			p.used.io = moved
		}
		total = total.plus(p.used)
	}
	j.totals = append(j.totals, event.Value{Signal: event.ProcessCores, Number: float64(total.cpu) / ticksPerSecond / j.seconds})
	if ioKnown {
		j.totals = append(j.totals, event.Value{Signal: event.ProcessIO, Number: float64(total.io) / j.seconds})
	}
}

// works reports whether what the process and its ended children have used is the job's work.
// A shell that only sleeps or runs a monitor is a loop like `while sleep 1; do nvidia-smi; done`.
func (p *process) works() bool {
	if p.role != roleWork && p.role != roleShell || p.side() {
		return false
	}
	return p.role == roleWork || len(p.children) == 0 || slices.ContainsFunc(p.children, (*process).works)
}

type lifetime struct {
	cpu int64
	io  ioCounters
}

// reaped adds up, for each living process, what its descendants that have since ended had used by the earlier scan.
// The kernel has added their whole lives to its counts, and that part is not new.
func (j *job) reaped(now, before *scan) map[*process]lifetime {
	sums := map[*process]lifetime{}
	for _, ended := range before.ordered {
		if ended.job == nil || ended.job.jobKey != j.jobKey || now.same(ended) != nil {
			continue
		}
		for above := ended.parent; above != nil; above = above.parent {
			if heir := now.same(above); heir != nil {
				sum := sums[heir]
				sum.cpu += ended.cpu + ended.reapedCPU
				for i, count := range ended.io.counts {
					sum.io.counts[i] += count
				}
				sums[heir] = sum
				break
			}
		}
	}
	return sums
}

// measureMemory prefers the job's cgroup, where shared pages count once. It leaves out the page cache, which gives way at the limit.
func (j *job) measureMemory(sys string) {
	var held, limit int64
	var folder string
	for _, p := range j.members {
		if p.worker() && !p.spawned {
			held += max(p.rss-p.parent.rss, 0) // a fork shares most of its parent's pages
		} else if p.role != roleWatcher {
			held += p.rss
		}
		if mib, _ := p.env.count(1<<30, "SLURM_MEM_PER_NODE"); limit == 0 {
			limit = int64(mib) << 20
		}
		if folder == "" && p.cgroup.memory != "" {
			folder = filepath.Join(sys, "fs/cgroup", p.cgroup.memory)
		}
	}
	if folder != "" {
		stat := readFile(filepath.Join(folder, "memory.stat"))
		count := func(key string) int64 { return number(field(stat, key+" ")) }
		if charged := max(count("anon")+count("shmem"), count("total_rss")+count("total_shmem")); charged > 0 {
			held = charged
		}
		// No limit is "max" in cgroup v2, and nearly 2^63 in v1.
		if most := max(number(strings.TrimSpace(readFile(filepath.Join(folder, "memory.max")))), count("hierarchical_memory_limit")); most > 0 && most < 1e18 {
			limit = most
		}
	}
	j.totals = append(j.totals, event.Value{Signal: event.ProcessMemory, Number: float64(held)})
	if limit > 0 {
		j.totals = append(j.totals, event.Value{Signal: event.ProcessMemoryLimit, Number: float64(limit)})
	}
	j.totals = j.totals.Possible()
}
