package procs

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// threadsEvery is the CPU time after which the other threads of a rank that has fallen idle are read again.
const threadsEvery = time.Second

// sleep is where one thread waits.
type sleep struct {
	thread int
	// channel is the kernel's function, and is empty where the kernel does not tell.
	channel string
	// switches is how often the thread has left a CPU. It is read only for a wait that may be a block.
	switches string
}

var (
	// pageWait matches waits for storage that do not say which kind.
	pageWait = regexp.MustCompile(`^(__)?(folio_wait|folio_lock|wait_on_page|lock_page|io_schedule|balance_dirty|d_alloc_parallel|wait_on_buffer)`)
	frozen   = regexp.MustCompile(`refrigerator|do_freezer_trap`)
	// entryPrefix is what the kernel puts before the name of a system call or of an inner function.
	entryPrefix = regexp.MustCompile(`^_*((ia32|x32|x64|arm64|s390x?|riscv|se|do)_(compat_)?sys_)?`)
)

// word is the wait's name for people.
func (w sleep) word() string { return clean(entryPrefix.ReplaceAllString(w.channel, "")) }

// onStorage answers first for the commonest waits, to spare the patterns.
func onStorage(channel string) bool {
	common := strings.Contains(channel, "futex") || strings.Contains(channel, "poll") || strings.Contains(channel, "nanosleep")
	return !common && (typeOfWait(channel) != "" || pageWait.MatchString(channel))
}

// readWaits gives the main thread's wait, and then those of other threads that wait for storage.
func (root procFS) readWaits(pid int, state byte, allThreads bool) []sleep {
	read := func(thread int, folder string, suspect bool) sleep {
		// The compiler gives some functions endings such as ".constprop.0".
		channel, _, _ := strings.Cut(strings.TrimSpace(root.read(pid, folder+"wchan")), ".")
		w := sleep{thread: thread, channel: strings.TrimPrefix(channel, "0")}
		if suspect || onStorage(w.channel) {
			status := root.read(pid, folder+"status")
			w.switches = field(status, "voluntary_ctxt_switches:") + field(status, "nonvoluntary_ctxt_switches:")
		}
		return w
	}
	waits := []sleep{read(pid, "", state == 'D' || state == 't')}
	if allThreads {
		threads, _ := numbered(root.path(pid, "task")) // A process that has ended has none.
		for _, thread := range threads[max(len(threads)-maxThreads, 0):] {
			if thread == pid {
				continue
			}
			if w := read(thread, threadFolder(thread), false); w.switches != "" {
				waits = append(waits, w)
			}
		}
	}
	return waits
}

// readStates says of each live rank whether it runs, sleeps, is blocked or is stopped.
// A rank that is busy is judged by its main thread alone: a stuck helper is not holding it up.
func (j *job) readStates(ctx context.Context, t *Table, now, before *scan) {
	type request struct {
		state      byte
		allThreads bool
	}
	requests := map[int]request{}
	var sleepers []*process
	for _, r := range j.ranks {
		for _, p := range r.members {
			suspect := before.same(p).suspect()
			halted := p.clock == p.statAt && p.clock != p.waitAt
			if p.state != 'R' && p.state != 'T' && (p == r.main || !r.Busy && (p.fresh || halted || suspect)) {
				p.waitAt = p.clock
				allThreads := p == r.main && !r.Busy && p.threads > 1 && (suspect || now.depth == whole || p.threadsAt == 0 || p.clock-p.threadsAt > threadsEvery)
				if allThreads {
					p.threadsAt = p.clock
				}
				requests[p.pid], sleepers = request{p.state, allThreads}, append(sleepers, p)
			}
		}
	}
	proc := t.proc
	waits := each(ctx, &t.guard, "wchan", pidsOf(sleepers), func(pid int) []sleep {
		return proc.readWaits(pid, requests[pid].state, requests[pid].allThreads)
	})
	for _, p := range sleepers {
		p.waits = waits[p.pid]
	}
	for _, r := range j.ranks {
		if r.main != nil {
			r.readState(ctx, t, before)
		}
	}
}

func (r *rank) readState(ctx context.Context, t *Table, before *scan) {
	r.State = event.ProcessSleeping
	if r.main.state == 'R' {
		r.State = event.ProcessRunning
	} else if len(r.main.waits) > 0 && !r.Busy {
		r.Wait = r.main.waits[0].word()
	}
	suspects := []*process{r.main}
	if !r.Busy {
		suspects = append(suspects, r.members...)
	}
	for _, p := range suspects {
		w, stuck := p.stuck(before)
		switch {
		// A tracer such as strace stops a process at every call, so that counts only when it lasts.
		case p.state == 'T' || p.state == 't' && stuck || len(p.waits) > 0 && frozen.MatchString(p.waits[0].channel):
			r.State, r.Wait = event.ProcessStopped, ""
			return
		case stuck:
			r.State, r.Wait, r.Mount = event.ProcessBlocked, w.word(), clean(t.mountOf(ctx, p, w))
			return
		}
	}
}

// suspect reports whether one of the process's threads was seen in a wait that may be a block.
func (p *process) suspect() bool {
	return p != nil && slices.ContainsFunc(p.waits, func(w sleep) bool { return w.switches != "" })
}

// stuck returns a wait in which one of the process's threads has not run since the earlier scan.
func (p *process) stuck(before *scan) (sleep, bool) {
	if then := before.same(p); then != nil {
		for _, w := range p.waits {
			if w.switches != "" && slices.Contains(then.waits, w) {
				return w, true
			}
		}
	}
	return sleep{}, false
}

// clean makes a user's text fit an event.
func clean(text string) string {
	text = event.Printable(text)
	return strings.ToValidUTF8(text[:min(len(text), event.MaxNameBytes)], "")
}
