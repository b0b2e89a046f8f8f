package procs

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	pause "github.com/jobwatch-hpc/jobwatch/internal/wait"
)

const (
	// takes are spread over lookSpan, and none begins after lookLimit.
	takes     = 5
	lookSpan  = 2 * time.Second
	lookLimit = 7 * time.Second
	// lookKept is how long a look's result is given again in place of a new one.
	lookKept = 2 * time.Second
	// maxWorkers is how many of a rank's data loader workers are read.
	maxWorkers = 32
)

// stackTaker bounds what looks cost the node.
type stackTaker struct {
	// slots has a place for each reader that may run at once.
	slots chan struct{}

	mu    sync.Mutex
	looks map[jobKey]*look
}

type look struct {
	done chan struct{}
	// result may be read once done is closed. Its Time is when the look ended.
	result event.Event
}

func newStackTaker() stackTaker {
	return stackTaker{slots: make(chan struct{}, min(max(runtime.NumCPU()/4, 2), 8)), looks: map[jobKey]*look{}}
}

// Stacks looks at each of a job's ranks several times, which takes from 2 to 10 s. Calls that overlap share one look.
// uid is the job's owner. If it is nil, the result is of the user whose processes have the best claim, and the caller must check it.
// What went wrong is in the event's Problem.
func (w *Watcher) Stacks(ctx context.Context, id string, uid *int) event.Event {
	key := jobKey{id, -1}
	if uid != nil {
		key.uid = *uid
	}
	l, ours := w.stacks.join(key)
	if ours {
		func() {
			defer close(l.done)
			l.result = w.takeStacks(ctx, key)
			l.result.Time = time.Now()
		}()
	}
	select {
	case <-l.done:
		e := l.result
		e.Values = slices.Clone(e.Values)
		return e
	case <-ctx.Done():
		return w.noStacks(key, "the look was given up")
	}
}

// join returns the job's look that is under way or has just ended, or else a new one for the caller to take.
func (t *stackTaker) join(key jobKey) (l *look, fresh bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for other, l := range t.looks {
		select {
		case <-l.done:
			if time.Since(l.result.Time) > lookKept {
				delete(t.looks, other)
			}
		default:
		}
	}
	if fresh = t.looks[key] == nil; fresh {
		t.looks[key] = &look{done: make(chan struct{})}
	}
	return t.looks[key], fresh
}

func (w *Watcher) noStacks(key jobKey, problem string) event.Event {
	e := event.Event{
		Type: event.TypeStacks, Time: time.Now(), Source: event.SourceProcesses, Node: w.host.Node, Job: key.id,
		Processes: &event.Processes{Problem: clean(problem)},
	}
	if c := w.options.Command; c != nil {
		e.Attempt = c.Attempt
	}
	return e
}

func (w *Watcher) takeStacks(ctx context.Context, key jobKey) event.Event {
	if w.settings.Disabled {
		return w.noStacks(key, "sources.processes is turned off on this node")
	}
	lookAt := func(before *scan, earlier map[jobKey]*job, wanted func(jobKey) bool) (*scan, map[jobKey]*job, error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		return w.look(ctx, time.Now(), before, earlier, wanted)
	}
	before, claimants, err := lookAt(nil, nil, func(k jobKey) bool { return k.named(key.id) && (key.uid < 0 || k.uid == key.uid) })
	if err != nil {
		return w.noStacks(key, "cannot list the processes: "+err.Error())
	}
	const absent = "the job has no process on this node"
	if len(claimants) == 0 {
		return w.noStacks(key, absent)
	}
	first := slices.MinFunc(sorted(claimants), func(a, b *job) int { return trueFirst(a.scheduled(), b.scheduled()) })
	reader := w.newReader(first.uid)
	taken := reader.takeAll(ctx, first)
	_, jobs, err := lookAt(before, claimants, func(k jobKey) bool { return k == first.jobKey })
	j := jobs[first.jobKey]
	if err != nil {
		return w.noStacks(key, "cannot list the processes: "+err.Error())
	} else if j == nil {
		return w.noStacks(key, absent)
	}
	groups, problem := make([]event.RankGroup, len(j.ranks)), ""
	for i, r := range j.ranks {
		if r.main != nil {
			j.describe(r, taken)
			if own := taken[r.main.identity]; own != nil && len(r.Frames) == 0 && own.problem != nil {
				problem = cmp.Or(problem, own.problem.Error())
			}
		}
		groups[i] = r.RankGroup
	}
	e := w.event(event.TypeStacks, j, groups)
	e.Processes.Problem = clean(problem)
	return e
}

// scheduled reports whether more than an environment ties the processes to the job.
func (j *job) scheduled() bool {
	return slices.ContainsFunc(j.members, func(p *process) bool { return p.cgroup != cgroup{} || p.daemon != nil && p.daemon.stepJob == j.id })
}

// taken is what was read of one process. It is kept by identity, so a pid that was reused meanwhile gives nothing.
type taken struct {
	stacks  []stack
	problem error
	// native is set for a process that is not Python, and motion is then the sampler's verdict.
	native bool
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
	pythons := r.sortOut(ctx, mains, all)
	for round := range takes {
		// Uneven gaps keep a loop of steady pace from being met at the same line each time.
		gap := lookSpan / (takes - 1)
		due := began.Add(time.Duration(round) * gap)
		if round > 0 && round < takes-1 {
			due = due.Add(rand.N(gap) - gap/2)
		}
		if !pause.Sleep(ctx, time.Until(due)) {
			break
		}
		r.takeEach(ctx, pythons, all)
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

// sortOut returns the processes that run Python, by itself or embedded.
func (r *reader) sortOut(ctx context.Context, processes []*process, all map[*identity]*taken) (pythons []*process) {
	proc := r.proc
	maps := each(ctx, r.guard, "maps", pidsOf(processes), func(pid int) string { return proc.read(pid, "maps") })
	for _, p := range processes {
		mapped, answered := maps[p.pid]
		t := &taken{problem: fmt.Errorf("the node has too many ranks to read them all in %v", lookLimit)}
		switch all[p.identity] = t; {
		case !answered:
			t.problem = errLocked
		case mapped == "" || strings.Contains(mapped, "/python") || strings.Contains(mapped, "/libpython"):
			pythons = append(pythons, p)
		default:
			t.native, t.problem = true, fmt.Errorf("%.60s is not Python, so only the kernel's view is shown: gdb -p PID gives its stack", p.name)
		}
	}
	return pythons
}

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
			if s, err := r.dump(ctx, p); err == nil {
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
	if t == nil || len(t.stacks) == 0 {
		return
	}
	idle := func(p *process) bool { return !j.busy(p.used) && p.used.io == 0 }
	s := usual(t.stacks)
	r.Motion = cmp.Or(t.motion, motion(t.stacks, idle(r.main)))
	show(&r.RankGroup, s)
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
