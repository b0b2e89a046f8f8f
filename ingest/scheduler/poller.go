package scheduler

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Timeout is how long a scheduler may take to answer.
const Timeout = 2 * time.Minute

// reasonLeftQueue ends a job that left the list without the scheduler saying how.
const reasonLeftQueue = "LeftQueue"

const (
	defaultInterval = 10 * time.Second
	// After a poll, answered or not, a controller rests restFactor times as long as it took, but at most longestRest.
	restFactor  = 9
	longestRest = 2 * time.Minute
)

// Poller is the ingest.Source that turns a scheduler's lists into the changes between them.
type Poller struct {
	queues   Queues
	interval time.Duration
	pace     tool.Pace
	took     time.Duration

	reported   map[string]*report
	partitions partitions
	nodes      nodePoller
}

// report is a job as it was last emitted.
type report struct {
	Job
	// restored marks a report from before a restart. It is emitted again even if nothing has changed.
	restored bool
	// graceUsed is set once a finishing job has been given one more poll to show how it ended.
	graceUsed bool
}

// NewPoller asks the queues every interval, or every 10 s if that is zero. After a restart,
// reported holds the last event of each run that an earlier poller had left open.
func NewPoller(queues Queues, interval time.Duration, reported ...event.Event) *Poller {
	p := &Poller{queues: queues, interval: cmp.Or(interval, defaultInterval), reported: map[string]*report{}, partitions: partitions{}}
	for _, e := range reported {
		if old := p.reported[e.Job]; e.Spec != nil && (old == nil || old.Attempt <= e.Attempt) {
			p.reported[e.Job] = &report{Job: Job{ID: e.Job, Attempt: e.Attempt, JobSpec: *e.Spec}, restored: true}
		}
	}
	return p
}

// Name is event.SourceScheduler.
func (*Poller) Name() string { return event.SourceScheduler }

// Poll asks the scheduler if that is due. A poll that fails changes nothing.
func (p *Poller) Poll(ctx context.Context, now time.Time, sink ingest.Sink) error {
	return p.pace.Do(now, max(p.interval, p.took+min(restFactor*p.took, longestRest)), func() error {
		began := time.Now()
		queue, listing, err := p.queues.list(ctx)
		p.took = time.Since(began)
		if err != nil {
			return err
		}
		// Keep to the scheduler that answered. Another's list would make every job look ended.
		p.queues = Queues{queue}
		listing.markChains()
		for i := range listing.Jobs {
			p.update(listing.Jobs[i], now, sink)
		}
		p.endVanished(ctx, queue, listing, now, sink)
		p.nodes.poll(ctx, queue, now, p.interval, sink)
		p.partitions.count(listing.Jobs, now)
		p.partitions.emit(now, sink)
		return nil
	})
}

func (p *Poller) update(job Job, now time.Time, sink ingest.Sink) {
	if job.Err != nil {
		sink.Problem(job.Err)
		return
	}
	old := p.reported[job.ID]
	if old != nil && old.replacedBy(&job) {
		if !old.State.Ended() {
			old.endBefore(&job)
			p.nodes.noteJob(old.State)
			sink.Emit(old.event(now))
		}
		if job.Finishing {
			// The scheduler already shows the next attempt's number while the last one is finishing, so this is no new run yet.
			return
		}
	} else if old != nil && job.Finishing && !old.graceUsed {
		old.graceUsed = true
		return
	}
	var deadline time.Time
	if old != nil && !old.replacedBy(&job) {
		deadline = old.Deadline
	}
	job.followDeadline(deadline, now)
	if old == nil || old.restored || old.Attempt != job.Attempt || !reflect.DeepEqual(old.JobSpec, job.JobSpec) {
		p.reported[job.ID] = &report{Job: job, graceUsed: job.Finishing}
		p.nodes.noteJob(job.State)
		sink.Emit(job.event(now))
	}
}

// replacedBy reports whether job is another run under the same id.
func (r *report) replacedBy(job *Job) bool {
	if r.Attempt != job.Attempt {
		return true
	}
	return !r.Started.IsZero() && (job.State == event.StatePending || !job.Started.IsZero() && !job.Started.Equal(r.Started))
}

// endBefore ends a run whose own end was never listed.
func (r *report) endBefore(next *Job) {
	if next.Attempt <= r.Attempt && !next.Submitted.Equal(r.Submitted) {
		r.leave()
		return
	}
	r.State, r.Reason = event.StateRequeued, ""
	// Slurm stamps a job as submitted again when it requeues it.
	if !r.Started.IsZero() && next.Submitted.After(r.Started) {
		r.Ended = next.Submitted
	}
}

func (r *report) leave() {
	r.Reason = reasonLeftQueue
	if r.State == event.StatePending {
		r.State = event.StateCancelled
	} else {
		r.State = event.StateCompleted
	}
}

func (p *Poller) endVanished(ctx context.Context, queue Queue, listing Listing, now time.Time, sink ingest.Sink) {
	vanished := maps.Clone(p.reported)
	for i := range listing.Jobs {
		if listing.Jobs[i].ID == "" {
			return // An entry without a name could be any of them.
		}
		delete(vanished, listing.Jobs[i].ID)
	}
	// The history may also correct an end that was only guessed.
	open := slices.DeleteFunc(slices.Sorted(maps.Keys(vanished)), func(id string) bool { return vanished[id].State.Ended() && !vanished[id].Finishing })
	if len(open) > 0 {
		for _, job := range queue.Outcomes(ctx, open) {
			if old := vanished[job.ID]; old != nil && job.State.Ended() && !job.Finishing {
				job.Attempt = max(job.Attempt, old.Attempt)
				p.update(job, now, sink)
			}
		}
	}
	for _, id := range open {
		if last := p.reported[id]; !last.State.Ended() {
			last.leave()
			sink.Emit(last.event(now))
		}
	}
	for id := range vanished {
		delete(p.reported, id)
	}
}

// Queues are the schedulers that a cluster may have. The first that is present is used.
type Queues []Queue

func (qs Queues) list(ctx context.Context) (Queue, Listing, error) {
	for _, queue := range qs {
		if listing, err := queue.List(ctx); !errors.Is(err, ingest.ErrAbsent) {
			return queue, listing, err
		}
	}
	return nil, Listing{}, ingest.ErrAbsent
}

// Accounts returns the accounts that a user belongs to, or ingest.ErrAbsent without a scheduler.
func (qs Queues) Accounts(ctx context.Context, user string) ([]string, error) {
	for _, queue := range qs {
		if accounts, err := queue.Accounts(ctx, user); !errors.Is(err, ingest.ErrAbsent) {
			return accounts, err
		}
	}
	return nil, ingest.ErrAbsent
}
