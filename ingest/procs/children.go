package procs

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// childWait matches the kernel's waits for a child's end or for its output.
var childWait = regexp.MustCompile(`^(do_wait|\w*(wait4|waitid)|(anon_)?pipe_(read|wait))\b`)

// findAwaited marks the programs and shells that the job is waiting for, as in subprocess.run, and not running on the side.
func (j *job) findAwaited(ctx context.Context, t *Table) {
	var parents []int
	for _, p := range j.members {
		if p.role == roleWork && p.state == 'S' && !p.side() && slices.ContainsFunc(p.children, (*process).command) {
			parents = append(parents, p.pid)
		}
	}
	proc := t.proc
	type waiter struct {
		waits bool
		// started lists the main thread's children, on kernels that tell.
		started []string
	}
	waiters := each(ctx, &t.guard, "children", parents, func(pid int) waiter {
		if !childWait.MatchString(proc.read(pid, "wchan")) {
			return waiter{}
		}
		return waiter{true, strings.Fields(proc.read(pid, threadFolder(pid)+"children"))}
	})
	for _, p := range j.members {
		switch w, above := waiters[p.pid], p.inside(); {
		case w.waits:
			for _, child := range slices.Backward(p.children) {
				if len(w.started) == 0 || slices.Contains(w.started, strconv.Itoa(child.pid)) {
					child.awaited = true
					break
				}
			}
		case p.role != roleShell || len(p.children) != 1:
		case p.awaited:
			p.children[0].awaited = true
		case p.children[0].role == roleSleep && (above == nil || above.role == roleWatcher || above.role == roleLauncher):
			p.awaited = true // the job's own script, between two commands
		}
	}
}

// command reports whether the process is a shell or a program of its own, and not a worker or a monitor.
func (p *process) command() bool { return p.role != roleSide && !p.worker() }

// awaitedProgram names the child that a process with this stack waits for, looking through shells, or is empty.
func (p *process) awaitedProgram(s stack) string {
	i := slices.IndexFunc(p.children, func(child *process) bool { return child.awaited })
	// With a time limit or two pipes, Python polls, and the kernel does not say for what.
	if i < 0 && s.library().has("subprocess.py", "wait", "communicate") {
		i = len(p.children) - 1
	}
	if i < 0 || p.children[i].worker() {
		return ""
	}
	child := p.children[i]
	for child.role == roleShell && len(child.children) == 1 {
		child = child.children[0]
	}
	return child.name
}
