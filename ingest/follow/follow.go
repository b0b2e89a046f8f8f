// Package follow reads the logs of running jobs as they grow, each with no more rights than its owner has.
package follow

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// patience is how long a poll waits for its reads. Slower ones are reported by a later poll.
	patience = time.Second
	// stuckAfter is when a read that has not returned counts as failed.
	stuckAfter = 30 * time.Second
	// linger is how long a log is still read after its job's end, for the last lines to cross NFS.
	linger = 10 * time.Second
	// remember is how long the position in an ended job's log is kept, in case the job is requeued.
	remember = time.Hour
)

// Job is a run whose log is to be followed.
type Job struct {
	Cluster, ID string
	Attempt     int
	// User is looked up when UID is nil.
	User string
	UID  *int
	// Stdout and Stderr are absolute paths, in which * stands for a part that the scheduler cannot expand.
	Stdout, Stderr string
	// Comment is the job's own, which may name a metrics file.
	Comment string
	// Loss and MetricsFile are the names of its loss and of its metrics file, where its options give them.
	Loss, MetricsFile string
	// Metrics are those that its rules read.
	Metrics []string
	// Nodes help to choose among the files that match a *.
	Nodes []string
	// Started tells this run's output from what the file held before.
	Started time.Time
}

// Under returns the job with what its policy says of its output.
func (j Job) Under(p *event.Policy) Job {
	if p != nil {
		j.Loss, j.MetricsFile = p.Loss, p.Metrics
	}
	return j
}

type jobKey struct{ cluster, id string }

func (j Job) key() jobKey { return jobKey{j.Cluster, j.ID} }

// paths are the job's distinct outputs.
func (j Job) paths() []string {
	return slices.DeleteFunc(slices.Compact([]string{j.Stdout, j.Stderr}), func(path string) bool { return path == "" || path == "/dev/null" })
}

// Follower is the ingest.Source of jobs' logs. Its methods are safe for concurrent use.
type Follower struct {
	settings trainlog.Settings
	readers  readers

	mu sync.Mutex
	// since is the time of the first poll. What a job wrote before it may have been reported already.
	since time.Time
	runs  map[jobKey]*run
}

// New returns a Follower with no jobs. A program that has one must call RunIfChild.
func New(settings trainlog.Settings) *Follower {
	return &Follower{settings: settings, readers: newOwners(), runs: map[jobKey]*run{}}
}

// Name is the source of the follower's events.
func (f *Follower) Name() string { return event.SourceLog }

// Observe starts or ends the following of a job, by a job event. It ignores other events.
func (f *Follower) Observe(e event.Event) {
	// The components of a heterogeneous job all name the log of the first.
	later := func(alias string) bool { return strings.Contains(alias, "+") && !strings.HasSuffix(alias, "+0") }
	if e.Type != event.TypeJob || e.Spec == nil || slices.ContainsFunc(e.Spec.Aliases, later) {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	spec := e.Spec
	job := Job{
		Cluster: e.Cluster, ID: e.Job, Attempt: e.Attempt, User: spec.User, UID: spec.UID,
		Stdout: spec.Stdout, Stderr: spec.Stderr, Comment: spec.Comment, Nodes: slices.Collect(maps.Keys(spec.Nodes)), Started: spec.Started,
	}
	known := f.runs[job.key()]
	// A job that failed between two polls of the scheduler was never seen running, and its error is still wanted.
	if spec.State == event.StateRunning || spec.State == event.StateSuspended || spec.State == event.StateFailed && known == nil && f.sawStart(job) {
		known = f.start(job)
	}
	if known != nil && job.Attempt >= known.job.Attempt && (spec.State.Ended() || spec.State == event.StatePending) {
		known.ending, known.failed = true, known.failed || spec.State == event.StateFailed
	}
}

// SetJobs makes jobs the whole set to follow. Those that are no longer in it get a last read.
func (f *Follower) SetJobs(jobs []Job) {
	f.mu.Lock()
	defer f.mu.Unlock()
	current := map[*run]bool{}
	for _, job := range jobs {
		r := f.start(job)
		current[r] = true
		if r.ending && r.job.Attempt == job.Attempt {
			// It was handed to another follower for a while, which has reported what it wrote meanwhile.
			f.runs[job.key()] = &run{job: job, handedOver: true}
			current[f.runs[job.key()]] = true
		}
	}
	for _, r := range f.runs {
		r.ending = r.ending || !current[r]
	}
}

func (f *Follower) sawStart(job Job) bool {
	return !f.since.IsZero() && job.Started.After(f.since.Add(-clockSlack))
}

func (f *Follower) start(job Job) *run {
	old := f.runs[job.key()]
	if old == nil || job.Attempt > old.job.Attempt || old.ending && job.Started.After(old.job.Started) && !old.job.Started.IsZero() {
		if old != nil {
			old.ending = true
			job = merged(Job{User: old.job.User, UID: old.job.UID, Stdout: old.job.Stdout, Stderr: old.job.Stderr, Comment: old.job.Comment}, job)
		}
		f.runs[job.key()] = &run{job: job, previous: old}
	} else if job.Attempt == old.job.Attempt {
		old.job = merged(old.job, job)
	}
	return f.runs[job.key()]
}

// merged fills what job leaves empty from what was known.
func merged(known, job Job) Job {
	job.User, job.UID, job.Comment = cmp.Or(job.User, known.User), cmp.Or(job.UID, known.UID), cmp.Or(job.Comment, known.Comment)
	job.Stdout, job.Stderr, job.Started = cmp.Or(job.Stdout, known.Stdout), cmp.Or(job.Stderr, known.Stderr), cmp.Or(job.Started, known.Started)
	job.Loss, job.MetricsFile = cmp.Or(job.Loss, known.Loss), cmp.Or(job.MetricsFile, known.MetricsFile)
	if len(job.Nodes) == 0 {
		job.Nodes = known.Nodes
	}
	if job.Metrics == nil {
		job.Metrics = known.Metrics
	}
	return job
}

// Why says why a job's log is not being read, or "" if it is.
func (f *Follower) Why(job string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	for key, r := range f.runs {
		if key.id == job {
			return r.why
		}
	}
	return ""
}

// Poll emits what each log has gained, and a heartbeat for each that could be read.
// When a log becomes readable or unreadable, it emits a health event that names the job.
func (f *Follower) Poll(ctx context.Context, now time.Time, sink ingest.Sink) error {
	if f.settings.Disabled {
		return ingest.ErrAbsent
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, reading := range f.begin(now) {
		select {
		case <-reading.done:
		case <-ctx.Done():
		}
	}
	for _, e := range f.collect(now) {
		sink.Emit(e)
	}
	f.readers.retire(now)
	return nil
}

// begin starts a read for each job that has none under way.
func (f *Follower) begin(now time.Time) (started []*reading) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.since = cmp.Or(f.since, now)
	writers := map[[2]string]int{}
	for _, r := range f.runs {
		for _, path := range r.job.paths() {
			if !r.ending && !strings.Contains(path, "*") {
				writers[[2]string{r.job.User, path}]++
			}
		}
	}
	for _, r := range f.runs {
		// An attempt's last read comes before the next one's first, which starts where it stopped.
		own := 1
		if r.ending {
			own = 0
		}
		r = r.due()
		if r.reading != nil || r.finished {
			continue
		}
		paths := slices.DeleteFunc(r.job.paths(), func(path string) bool { return writers[[2]string{r.job.User, path}] > own })
		started = append(started, r.begin(f, paths, now))
	}
	return started
}

func (f *Follower) collect(now time.Time) (events []event.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for key, latest := range f.runs {
		for r := latest; r != nil; r = r.previous {
			events = append(events, r.collect(now, r != latest)...)
		}
		if latest.finished && now.Sub(latest.ended) > remember {
			delete(f.runs, key)
		}
	}
	return events
}

// Close ends the child processes.
func (f *Follower) Close() error {
	f.readers.close()
	return nil
}
