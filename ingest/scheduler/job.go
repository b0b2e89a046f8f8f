// Package scheduler holds what Slurm and PBS share: one poller, and the signals of the queue.
package scheduler

import (
	"cmp"
	"context"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// MaxGPUsPerNode bounds a list of GPU indices.
const MaxGPUsPerNode = 256

// Job is one entry of a scheduler's list.
type Job struct {
	ID      string
	Attempt int
	event.JobSpec
	// Eligible is when a pending job became free to start. It is zero while the job is held back.
	Eligible time.Time
	// Limit is the time limit, if that is known.
	Limit time.Duration
	// Dependency is what a pending job waits for, in the scheduler's words.
	Dependency string
	// OneAtATime marks an array whose tasks may not run together.
	OneAtATime bool
	// Remaining is what was left of the time limit at a recent count, from a scheduler that does not say how long it suspended the job.
	Remaining time.Duration
	// Finishing marks a job that has ended, but whose State is a guess, because the scheduler does not yet say how.
	Finishing bool
	// Err is why the entry could not be read. Such a job is still listed, and its ID may be known.
	Err error

	// estimated marks a Deadline that was worked out from Remaining.
	estimated bool
}

// Listing is what a scheduler printed.
type Listing struct {
	Jobs []Job
	// Time is the scheduler's clock, if it gave one.
	Time time.Time
	// Release is the scheduler's, if it gave it.
	Release string
	// History marks accounting records, which say nothing of the queue at any one time.
	History bool
}

// Queue is a live scheduler.
type Queue interface {
	// List returns every job, or an error if the list may be incomplete. It returns ingest.ErrAbsent without a scheduler.
	List(ctx context.Context) (Listing, error)
	// Outcomes returns what is still known of jobs that have left the list, which may be nothing.
	Outcomes(ctx context.Context, ids []string) []Job
	// Accounts returns the accounts that a user belongs to.
	Accounts(ctx context.Context, user string) ([]string, error)
	// Pitfalls says what in the site's setup could hide jobs from the service, though List works here.
	Pitfalls(ctx context.Context) []string
}

// Open OnDemand and JupyterHub run a session as a batch job. A site may rename OnDemand's, but seldom moves its log.
// A name that ends in + is one that sacct cut short.
var (
	sessionName = regexp.MustCompile(`(^|[/-])sys[/-]dash(board[/-]|[a-z]*\+$)|^(spawner-jupyterhub|jupyterhub(-singleuser)?|(spawner-j|jupyterhu)[a-z-]*\+)$`)
	sessionLog  = regexp.MustCompile(`/batch_connect/.+/output\.log$`)
)

// Normalise clears the times, nodes and exit code that a scheduler only forecasts, or has kept from an earlier run. It also bounds users' text,
// and marks a portal's session as interactive.
func (j *Job) Normalise() {
	if j.State == event.StatePending || len(j.Nodes) == 0 && j.State.Ended() && j.Started.Equal(j.Ended) {
		j.Started, j.Nodes = time.Time{}, nil
	}
	if !j.State.Ended() {
		j.Ended, j.ExitCode = time.Time{}, 0
	}
	if j.Started.After(j.Ended) && !j.Ended.IsZero() {
		j.Started = time.Time{}
	}
	if j.Started.IsZero() || !j.Deadline.After(j.Started) || j.Deadline.Sub(j.Started) >= Unlimited {
		j.Deadline = time.Time{}
	}
	j.Interactive = j.Interactive || sessionName.MatchString(j.Name) || sessionLog.MatchString(j.Stdout)
	for _, text := range []*string{&j.Name, &j.Comment, &j.Reason, &j.MailUser, &j.QOS} {
		*text = strings.ToValidUTF8((*text)[:min(len(*text), event.MaxTextBytes)], "\uFFFD")
	}
}

func (j *Job) event(at time.Time) event.Event {
	spec := j.JobSpec
	return event.Event{Type: event.TypeJob, Time: at, Source: event.SourceScheduler, Job: j.ID, Attempt: j.Attempt, Spec: &spec}
}

// since is when the job came to be in its state, as far as that is known.
func (j *Job) since() time.Time { return cmp.Or(j.Ended, j.Started, j.Submitted) }

// AccountsOf returns the accounts under which the user has jobs.
func (l Listing) AccountsOf(user string) []string {
	var accounts []string
	for i := range l.Jobs {
		if job := &l.Jobs[i]; job.User == user && job.Account != "" {
			accounts = append(accounts, job.Account)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(accounts)))
}

// Format makes a file format of a function that reads a saved listing.
func Format(name string, recognise func([]byte) bool, read func(io.Reader, ingest.File, ingest.Sink) (Listing, error)) ingest.Format {
	return ingest.Format{Name: name, Recognise: recognise, Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
		listing, err := read(r, file, sink)
		if listing.History {
			listing.Jobs = numberRuns(listing.Jobs)
		}
		listing.markChains()
		listing.emit(sink)
		return err
	}}
}

// restartable are the final states after which a job may run again.
var restartable = []event.State{event.StateRequeued, event.StatePreempted, event.StateNodeFail}

// numberRuns drops repeated rows, and counts the attempts of a requeued job where sacct does not.
func numberRuns(jobs []Job) []Job {
	slices.SortStableFunc(jobs, func(a, b Job) int {
		return cmp.Or(a.Started, a.Ended, a.Submitted).Compare(cmp.Or(b.Started, b.Ended, b.Submitted))
	})
	runs := make([]Job, 0, len(jobs))
	latest := map[string]int{}
	for _, job := range jobs {
		if i, seen := latest[job.ID]; seen && job.Err == nil {
			last := &runs[i]
			if last.Started.Equal(job.Started) && last.Submitted.Equal(job.Submitted) {
				job.Attempt = last.Attempt
				*last = job
				continue
			}
			if job.Attempt == 0 && job.User == last.User && slices.Contains(restartable, last.State) {
				job.Attempt = last.Attempt + 1
			}
		}
		if job.Err == nil {
			latest[job.ID] = len(runs)
		}
		runs = append(runs, job)
	}
	return runs
}

// emit reports a saved listing, oldest first: one event for each run, and then the queue's signals.
func (l Listing) emit(sink ingest.Sink) {
	slices.SortStableFunc(l.Jobs, func(a, b Job) int { return a.since().Compare(b.since()) })
	latest := l.Time
	for i := range l.Jobs {
		job := &l.Jobs[i]
		if job.Err != nil {
			sink.Problem(job.Err)
			continue
		}
		sink.Emit(job.event(job.since()))
		if job.since().After(latest) {
			latest = job.since()
		}
	}
	if !l.History {
		queues := partitions{}
		queues.count(l.Jobs, l.Time)
		queues.emit(latest, sink)
	}
}

// partitions remembers every partition that it has seen, so that one that empties is reported as empty.
type partitions map[string]*load

type load struct {
	pending, running int
	waits            []float64
}

// count replaces the loads. Waits are left out when now is zero.
func (p partitions) count(jobs []Job, now time.Time) {
	for name := range p {
		p[name] = &load{}
	}
	for i := range jobs {
		job := &jobs[i]
		if job.Err != nil || job.State != event.StatePending && job.State != event.StateRunning {
			continue
		}
		// A job may wait in several partitions at once.
		for name := range strings.FieldsFuncSeq(job.Partition, func(r rune) bool { return r == ',' }) {
			if p[name] == nil {
				p[name] = &load{}
			}
			p[name].add(job, now)
		}
	}
}

func (l *load) add(job *Job, now time.Time) {
	if job.State == event.StateRunning {
		l.running++
		return
	}
	l.pending++
	if !job.Eligible.IsZero() && !job.Eligible.After(now) {
		l.waits = append(l.waits, now.Sub(job.Eligible).Seconds())
	}
}

func (p partitions) emit(at time.Time, sink ingest.Sink) {
	for _, name := range slices.Sorted(maps.Keys(p)) {
		var values event.Values
		values.Set(event.QueuePending, float64(p[name].pending))
		values.Set(event.QueueRunning, float64(p[name].running))
		if waits, n := p[name].waits, len(p[name].waits); n > 0 {
			slices.Sort(waits)
			values.Set(event.QueueMedianWait, (waits[(n-1)/2]+waits[n/2])/2)
			values.Set(event.QueueLongestWait, waits[n-1])
		}
		sink.Emit(event.Event{Type: event.TypeDevice, Time: at, Source: event.SourceScheduler, Device: name, Values: values})
	}
}
