package follow

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

const (
	// longestFlush is over the two minutes for which loggers hold their rows back.
	longestFlush = 3 * time.Minute
	// callEvery is the most often that searches ask a file system anything, on average.
	callEvery     = 50 * time.Millisecond
	longestSearch = 10 * time.Minute
	// maxWorking bounds the goroutines of all jobs, which a dead mount keeps beyond their jobs' ends.
	maxWorking = 1024
)

// Finder follows the TensorBoard, W&B and CSV files that jobs' own processes write, each with its owner's rights.
type Finder struct {
	settings trainlog.Settings
	proc     procFS
	readers  readers
	// since is when the watching began. What a job wrote before may have been reported already.
	since time.Time
	// readEvery is the time between reads, and searchEvery the least between searches.
	readEvery, searchEvery time.Duration
	working                atomic.Int32
}

// NewFinder returns a Finder that reads processes under proc, for a watcher that began at since.
// A program that has one must call RunIfChild.
func NewFinder(settings trainlog.Settings, proc string, since time.Time) *Finder {
	return &Finder{settings: settings, proc: procFS(proc), readers: newOwners(), since: since, readEvery: 2 * time.Second, searchEvery: 5 * time.Second}
}

// Retire ends the child processes that have been idle for a while.
func (f *Finder) Retire() { f.readers.retire(time.Now()) }

// Close ends the child processes.
func (f *Finder) Close() { f.readers.close() }

// Follow emits a job's steps until ctx ends, with a heartbeat for each read of their file. pids lists the job's
// processes on this node, parents first. On a dead mount it does not return, so nobody should wait for it.
func (f *Finder) Follow(ctx context.Context, job Job, pids func() []int, emit func(...event.Event)) {
	defer f.working.Add(-1)
	if f.working.Add(1) > maxWorking || f.settings.Disabled {
		return
	}
	files := &jobFiles{Finder: f, job: job, known: map[string]bool{}, found: make(chan news, 1)}
	files.due.Store(new(time.Now()))
	// A search that meets a dead mount must not stop the reading of a file on another.
	f.working.Add(1)
	var fault atomic.Pointer[any]
	go func() {
		defer f.working.Add(-1)
		defer func() { fault.Store(new(recover())) }()
		files.keepSearching(ctx, pids)
	}()
	wait.Every(ctx, f.readEvery, func() {
		if p := fault.Load(); p != nil && *p != nil {
			panic(*p) // in the caller's goroutine, which can survive it
		}
		if events := files.read(time.Now()); len(events) > 0 && ctx.Err() == nil {
			emit(events...)
		}
	})
}

// jobFiles are one job's metrics files, of which one at a time gives its steps.
type jobFiles struct {
	*Finder
	job   Job
	found chan news
	// due is when the leader's next step should have come. From then on, another file is searched for.
	due atomic.Pointer[time.Time]

	known map[string]bool
	// files has the leader first, and then the last found.
	files  []*jobFile
	leader *jobFile
	// stages counts the leaders so far.
	stages int
}

// news is some files that have been found to be the job's.
type news struct {
	files []foundFile
	// old is set if they were there before the watching began.
	old bool
}

type jobFile struct {
	metrics
	unseen, hasLoss bool
	found, stepped  time.Time
	// gap is the longest that it has gone between steps.
	gap time.Duration
}

// keepSearching searches while no file gives steps: the longer that lasts and the more a search costs, the less often.
func (j *jobFiles) keepSearching(ctx context.Context, pids func() []int) {
	var next time.Time
	var unsure []foundFile
	old := j.job.Started.Before(j.since.Add(-clockSlack))
	for ctx.Err() == nil {
		began := time.Now()
		overdue := began.Sub(*j.due.Load())
		s := &search{Proc: j.proc, PIDs: pids(), Loss: cmp.Or(j.job.Loss, j.settings.Loss), Step: j.settings.Step, For: j.searchEvery}
		switch {
		case overdue < 0 || len(s.PIDs) == 0:
		case !began.Before(next):
			f := j.ask(ctx, s, old)
			unsure, old = f.Unsure, false
			next = began.Add(min(max(j.searchEvery, overdue/20, time.Duration(f.Calls)*callEvery), longestSearch))
		case len(unsure) > 0:
			s.Watch = unsure
			f := j.ask(ctx, s, false)
			unsure = slices.DeleteFunc(unsure, func(file foundFile) bool {
				return slices.ContainsFunc(f.Own, func(own foundFile) bool { return own.Path == file.Path })
			})
		}
		wait.Sleep(ctx, j.readEvery/2-time.Since(began))
	}
}

func (j *jobFiles) ask(ctx context.Context, s *search, old bool) findings {
	// A search that fails finds nothing, and is made again.
	a, _ := j.readers.read(j.job, request{Job: j.job.ID, Started: j.job.Started, Search: s}, time.Now())
	f := a.Found
	f.Own, f.Unsure = f.Own[:min(len(f.Own), maxFound)], f.Unsure[:min(len(f.Unsure), maxFound)]
	if len(f.Own) > 0 {
		select {
		case j.found <- news{f.Own, old}:
		case <-ctx.Done():
		}
	}
	return f
}

// add starts on the files that are new, in place of those found longest ago.
func (j *jobFiles) add(n news, now time.Time) {
	const maxKnown = 10_000
	for _, found := range slices.Backward(n.files) {
		if j.known[found.Path] || len(j.known) >= maxKnown {
			continue
		}
		j.known[found.Path] = true
		// Where a file has no date, its rows may have been reported before, or in a CSV be an earlier run's.
		f := &jobFile{metrics: newMetrics(j.settings), found: now, unseen: found.Dated || !n.old && formatOf(found.Path) != csv}
		f.chosen, f.settings.Metrics = found.Path, j.job.Metrics
		j.putFirst(f)
	}
	j.putFirst(j.leader)
	j.files = j.files[:min(len(j.files), maxFound+1)]
}

func (j *jobFiles) putFirst(f *jobFile) {
	if f != nil {
		j.files = slices.Insert(slices.DeleteFunc(j.files, func(other *jobFile) bool { return other == f }), 0, f)
	}
}

// read returns the leader's new steps, and a heartbeat if it could be read.
func (j *jobFiles) read(now time.Time) (events []event.Event) {
	select {
	case n := <-j.found:
		j.add(n, now)
	default:
	}
	job, readable := j.job, false
	job.Started = event.Later(job.Started, j.since)
	for _, f := range j.files {
		steps, err := f.advance(j.readers, job, f.unseen, now)
		f.hasLoss = f.hasLoss || slices.ContainsFunc(steps, hasLoss)
		if len(steps) > 0 && f.hasLoss && j.takesLead(f, now) {
			events, _ = afford(j.readers.budgets(), job, now, steps)
			if !f.stepped.IsZero() {
				f.gap = min(max(f.gap, now.Sub(f.stepped)), longestFlush)
			}
			f.stepped = now
			j.due.Store(new(now.Add(f.gap + f.gap/4 + j.searchEvery)))
		}
		if f == j.leader || j.leader == nil {
			readable = err == nil
		}
	}
	j.putFirst(j.leader)
	// A read that took long says nothing of now, and a buffered file's steps are dated as a log's are.
	if readable && time.Since(now) < stuckAfter {
		events = append(events, event.Event{Type: event.TypeHeartbeat})
	}
	for i := range events {
		e := &events[i]
		e.Time, e.Source, e.Job, e.Attempt, e.Rank = now, event.SourceMetrics, job.ID, job.Attempt, 0
		if e.Type == event.TypeStep {
			e.Stage.Number = j.stages
		}
	}
	return events
}

// takesLead reports whether a file that has new steps is now the one whose steps count. Two loggers write one training
// to two files at different times, so the lead passes only to the next training's file, or from one that has surely ended.
func (j *jobFiles) takesLead(f *jobFile, now time.Time) bool {
	l := j.leader
	if l == nil || l != f && (now.Sub(l.stepped) > longestFlush || f.found.After(l.stepped) && formatOf(f.chosen) == formatOf(l.chosen)) {
		j.leader, j.stages = f, j.stages+1
	}
	return j.leader == f
}
