package procs

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// lookKept is how long a look's result is given again in place of a new one.
const lookKept = 2 * time.Second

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

// Stacks looks at each of a job's ranks several times, which takes 2 s, or more on a crowded node. Calls that overlap share one look.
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
		return w.look(ctx, time.Now(), whole, before, earlier, wanted)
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
