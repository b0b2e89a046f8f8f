package procs

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

const (
	// takes are spread over lookSpan, and none begins after lookLimit.
	takes     = 5
	lookSpan  = 2 * time.Second
	lookLimit = 7 * time.Second
	// maxWorkers is how many of a rank's data loader workers are read.
	maxWorkers = 32
)

// taken is what was read of one process. It is kept by identity, so a pid that was reused meanwhile gives nothing.
type taken struct {
	stacks  []stack
	problem error
	// motion is set for a process that is not Python, whose one stack is a summary of its samples.
	motion event.Motion
}

// takeAll reads every rank once in each round. A rank that waits for its data loader is followed into the workers.
func (r *reader) takeAll(ctx context.Context, j *job) map[*identity]*taken {
	all := map[*identity]*taken{}
	var mains []*process
	for _, rank := range j.ranks {
		if rank.main != nil && len(mains) < event.MaxNodeRanks {
			mains = append(mains, rank.main)
		}
	}
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, lookLimit)
	defer cancel()
	pythons, natives := r.sortOut(ctx, mains, all)
	for p, mapped := range natives {
		defer sampleNative(p, mapped, all[p.identity])()
	}
	for round := range takes {
		// Uneven gaps keep a loop of steady pace from being met at the same line each time.
		gap := lookSpan / (takes - 1)
		due := began.Add(time.Duration(round) * gap)
		if round > 0 && round < takes-1 {
			due = due.Add(rand.N(gap) - gap/2)
		}
		if round > 0 && !wait.Sleep(ctx, time.Until(due)) {
			break
		}
		r.takeEach(ctx, pythons, all)
		pythons = slices.DeleteFunc(pythons, func(p *process) bool { return natives[p] != "" && len(all[p.identity].stacks) == 0 })
		var workers []*process
		for _, p := range pythons {
			if stacks := all[p.identity].stacks; len(stacks) > 0 && stacks[len(stacks)-1].awaitsLoader() {
				// One that was waiting for work gets none while its rank waits.
				workers = append(workers, slices.DeleteFunc(p.loaderWorkers(), func(worker *process) bool {
					seen := all[worker.identity]
					return seen != nil && len(seen.stacks) > 0 && usual(seen.stacks).fetching() == nil
				})...)
			}
		}
		r.takeEach(ctx, workers, all)
	}
	return all
}

// loaderWorkers includes grandchildren, since a fork server may stand between.
func (p *process) loaderWorkers() (workers []*process) {
	for _, child := range p.children {
		for _, candidate := range append([]*process{child}, child.children...) {
			if candidate.job == p.job && candidate.worker() && len(workers) < maxWorkers {
				workers = append(workers, candidate)
			}
		}
	}
	return workers
}

// sortOut returns the processes that may run Python, and with their memory maps those that may not.
// One that only links it, as LAMMPS does, is both.
func (r *reader) sortOut(ctx context.Context, processes []*process, all map[*identity]*taken) (pythons []*process, natives map[*process]string) {
	proc, natives := r.proc, map[*process]string{}
	maps := each(ctx, r.guard, "maps", pidsOf(processes), func(pid int) string { return proc.read(pid, "maps") })
	for _, p := range processes {
		mapped := maps[p.pid]
		all[p.identity] = &taken{problem: fmt.Errorf("the node's ranks could not all be read in %v", lookLimit)}
		if mapped != "" && !pythonFile.MatchString(mapped) {
			natives[p] = mapped
		}
		if natives[p] == "" || strings.Contains(mapped, "/libpython") {
			pythons = append(pythons, p)
		}
	}
	return pythons, natives
}

var pythonFile = regexp.MustCompile(`(?m)/python[\d.]*[a-z]?( \(deleted\))?$`)

func (r *reader) takeEach(ctx context.Context, processes []*process, all map[*identity]*taken) {
	var reading sync.WaitGroup
	faults := make(chan any, len(processes))
	for _, p := range processes {
		t := cmp.Or(all[p.identity], &taken{})
		all[p.identity] = t
		if len(t.stacks) == 0 && lasting(t.problem) {
			continue
		}
		select {
		case r.slots <- struct{}{}:
		case <-ctx.Done():
			continue
		}
		reading.Go(func() {
			defer func() {
				<-r.slots
				faults <- recover()
			}()
			if s, err := r.dump(p); err == nil {
				t.stacks = append(t.stacks, s)
			} else {
				t.problem = err
			}
		})
	}
	reading.Wait()
	for range len(faults) {
		if fault := <-faults; fault != nil {
			panic(fault) // in the caller's goroutine, which can survive it
		}
	}
}

// describe adds the stack to a rank's state.
func (j *job) describe(r *rank, all map[*identity]*taken) {
	t := all[r.main.identity]
	// The few samples of a native rank that mostly sleeps do not show where it sleeps.
	if t == nil || len(t.stacks) == 0 || t.motion != "" && !j.busy(r.main.used) {
		return
	}
	idle := func(p *process) bool { return !j.busy(p.used) && p.used.io == 0 }
	s := usual(t.stacks)
	r.Motion = cmp.Or(t.motion, motion(t.stacks, idle(r.main)))
	if r.Motion == event.MotionMoving && t.motion == "" && r.main.used.resting && idle(r.main) && retrying(t.stacks) {
		r.Motion = event.MotionCircling
	}
	shown := s.threads()
	if child := r.main.awaitedProgram(s); child != "" && slices.Equal(s, t.stacks[len(t.stacks)-1]) {
		shown = slices.Insert(shown, 0, stack{{Name: child, File: "child process"}})
	}
	show(&r.RankGroup, shown...)
	if r.State != event.ProcessBlocked {
		r.Wait = ""
	}
	if r.Motion == event.MotionMoving {
		return
	}
	if s.awaitsLoader() {
		var stuck stack
		for _, worker := range r.main.loaderWorkers() {
			if theirs := all[worker.identity]; theirs != nil && usual(theirs.stacks).fetching() != nil {
				if motion(theirs.stacks, idle(worker)) == event.MotionMoving {
					r.Motion = event.MotionMoving
				} else if stuck == nil {
					stuck = usual(theirs.stacks).fetching()
				}
			}
		}
		if r.Worker = stuck != nil; r.Worker {
			show(&r.RankGroup, stuck, s)
		}
	}
	// A rank that waits for a worker, a compiler or a download of its own gets on while that does.
	helped := slices.ContainsFunc(r.members, func(p *process) bool { return p != r.main && !idle(p) })
	if helped && r.State != event.ProcessStopped && (s.awaitsLoader() || idle(r.main) && !s.inCollective()) {
		r.Motion = event.MotionMoving
	}
}
