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
	// lightCores is what a main thread uses that feeds a GPU or a server and mostly waits for it, and restCores is next to nothing.
	lightCores, restCores = 0.007, 0.0005
	// wakeCost is the CPU time that a thread may use each time it wakes, and still only be polling.
	wakeCost = 200 * time.Microsecond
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
	// light is set when the main thread did more than poll, and resting when it only slept, woke and moved not a byte.
	// Neither is summed.
	light, resting bool
}

func (u usage) plus(v usage) usage {
	return usage{cpu: u.cpu + v.cpu, io: u.io + v.io, runnable: u.runnable || v.runnable}
}

// busy allows one tick for rounding, which at a short interval is more than busyCores.
func (j *job) busy(u usage) bool {
	return u.runnable || j.seconds > 0 && float64(u.cpu-1) >= busyCores*j.seconds*ticksPerSecond
}

// mainThread is what a process's first thread has used, without its other threads and its children.
type mainThread struct {
	io ioCounters
	// ran is zero where the kernel does not tell.
	ran   time.Duration
	wakes int64
}

func (root procFS) readMainThread(pid int) mainThread {
	m := mainThread{io: parseIO(root.read(pid, threadFolder(pid)+"io"))}
	if words := strings.Fields(root.read(pid, "schedstat")); len(words) == 3 {
		m.ran, m.wakes = time.Duration(number(words[0])), number(words[2])
	}
	return m
}

// readCounters passes over the processes that have hardly run, and over the main threads of workers, which are many.
func (j *job) readCounters(ctx context.Context, t *Table, now *scan) {
	var due, programs []int
	for _, p := range j.members {
		// It takes a shell next to no time to collect a child's counts.
		if p.clock == 0 || !p.io.known || now.depth == whole || p.clock-p.ioAt >= leastIOTime || p.role == roleShell && p.clock != p.ioAt {
			due = append(due, p.pid)
			if p.role == roleWork && !p.side() && (!p.worker() || p.numbered != nil) {
				programs = append(programs, p.pid)
			}
		}
	}
	proc := t.proc
	for pid, thread := range each(ctx, &t.guard, "main thread", programs, proc.readMainThread) {
		now.byPID[pid].thread = thread
	}
	for pid, counters := range each(ctx, &t.guard, "io", due, func(pid int) ioCounters { return parseIO(t.io.read(pid, proc.path(pid, "io"))) }) {
		p := now.byPID[pid]
		p.io, p.ioAt = counters, p.clock
	}
}

// measure works out what each process has used since the earlier scan, and the job's totals.
func (j *job) measure(ctx context.Context, t *Table, now, before *scan, seenBefore bool) {
	j.readCounters(ctx, t, now)
	if now.depth == whole {
		j.readSockets(ctx, t, now)
	}
	if !seenBefore || !now.at.After(before.at) {
		return
	}
	j.seconds = now.at.Sub(before.at).Seconds()
	j.findAwaited(ctx, t)
	reaped := j.reaped(now, before)
	var total usage
	ioKnown := false
	for _, p := range j.members {
		ioKnown = ioKnown || p.io.known
		if p.role != roleWork && p.role != roleShell || p.side() {
			continue
		}
		// A process that the earlier scan lacks has done all its work since.
		then := before.same(p)
		if then == nil {
			then = &process{io: ioCounters{known: true}}
		}
		p.used = j.usedBy(p, then, reaped[p])
		data, anything := now.traffic(before, p)
		p.used.io, p.used.resting = p.used.io+j.data(data), p.used.resting && !anything
		total = total.plus(p.used)
	}
	j.totals = append(j.totals, event.Value{Signal: event.ProcessCores, Number: float64(total.cpu) / ticksPerSecond / j.seconds})
	if ioKnown {
		j.totals = append(j.totals, event.Value{Signal: event.ProcessIO, Number: float64(total.io) / j.seconds})
	}
}

// usedBy is the part of what a process and its ended children have used that is the job's work.
func (j *job) usedBy(p, then *process, ended lifetime) (u usage) {
	var io ioCounters
	if then.io.known {
		io = p.io.minus(then.io).minus(ended.io)
	}
	if read, written := io.stored(); !p.works() && j.data(read+written) == 0 {
		return u
	}
	u.cpu = max(p.cpu-then.cpu, 0) + max(p.reapedCPU-then.reapedCPU-ended.cpu, 0)
	u.runnable = p.state == 'R' && then.state == 'R' && u.cpu > 0
	// Monitors live in side threads and in short-lived children, and read /proc a page at a time.
	own := io
	if p.role == roleShell {
		own = ioCounters{}
	} else if p.thread.io.known && then.thread.io.known {
		own = p.thread.io.minus(then.thread.io)
	}
	u.io = j.data(own.moved(smallCall) + io.minus(own).moved(pageCall))
	if then.thread.ran > 0 && p.thread.ran > 0 {
		cores := (p.thread.ran - then.thread.ran - time.Duration(p.thread.wakes-then.thread.wakes)*wakeCost).Seconds() / j.seconds
		u.light, u.resting = cores >= lightCores, cores < restCores && !j.busy(u) && own.counts == ioCounters{}.counts
	}
	return u
}

// data is the bytes, or zero if they are too few to be more than chatter.
func (j *job) data(bytes int64) int64 {
	if float64(bytes) < leastIO*j.seconds {
		return 0
	}
	return bytes
}

// works reports whether the process is there for the job's work.
// A shell in the background that only sleeps or runs a monitor is a loop like `while sleep 1; do nvidia-smi; done`.
func (p *process) works() bool {
	if p.role != roleWork && p.role != roleShell || p.side() {
		return false
	}
	return p.role == roleWork || p.awaited || len(p.children) == 0 || slices.ContainsFunc(p.children, (*process).works)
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
