package procs

import (
	"context"
	"sync"
	"time"
)

const (
	// patience is how long one read of /proc may take before the others go on without it.
	patience = time.Second
	// maxStuck bounds the reads that have not returned. Each holds a thread.
	maxStuck = 512
)

// guard keeps one stuck process from holding up the rest. Most files in /proc/PID take a lock
// that the process may hold for ever, if it faults or execs on a dead mount.
type guard struct {
	mu      sync.Mutex
	reading map[guarded]bool
}

type guarded struct {
	pid  int
	what string
}

// each returns what read gives for each pid. A pid is left out while its read, or an earlier one of the
// same thing, has not returned. Since read may outlive the call, it must share nothing that changes.
func each[T any](ctx context.Context, g *guard, what string, pids []int, read func(pid int) T) map[int]T {
	results := make(map[int]T, len(pids))
	for len(pids) > 0 && ctx.Err() == nil {
		b, todo := &batch{done: make(chan any, 1)}, pids
		go func() {
			defer func() { b.done <- recover() }()
			for _, pid := range todo {
				var result T
				answered := g.do(guarded{pid, what}, func() { result = read(pid) })
				if !b.advance(func() {
					if answered {
						results[pid] = result
					}
				}) {
					return
				}
			}
		}()
		pids = pids[min(b.wait()+1, len(pids)):]
	}
	return results
}

func (g *guard) do(key guarded, read func()) bool {
	g.mu.Lock()
	if g.reading[key] || len(g.reading) >= maxStuck {
		g.mu.Unlock()
		return false
	}
	if g.reading == nil {
		g.reading = map[guarded]bool{}
	}
	g.reading[key] = true
	g.mu.Unlock()
	defer func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.reading, key)
	}()
	read()
	return true
}

// batch is one goroutine's pass over a list.
type batch struct {
	// done carries the goroutine's panic, if any, to a caller that can survive it.
	done chan any

	mu        sync.Mutex
	finished  int
	abandoned bool
}

func (b *batch) advance(keep func()) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.abandoned {
		keep()
		b.finished++
	}
	return !b.abandoned
}

// wait returns how many reads have finished, once all have or one is stuck.
func (b *batch) wait() int {
	timer := time.NewTimer(patience)
	defer timer.Stop()
	for seen := 0; ; timer.Reset(patience) {
		select {
		case fault := <-b.done:
			if fault != nil {
				panic(fault)
			}
			return b.finished
		case <-timer.C:
		}
		b.mu.Lock()
		stuck := b.finished == seen
		seen, b.abandoned = b.finished, stuck
		b.mu.Unlock()
		if stuck {
			return seen
		}
	}
}
