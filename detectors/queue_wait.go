package detectors

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// QueueWaitSettings are the thresholds of queue_wait.
type QueueWaitSettings struct {
	// Disabled turns the detector off.
	Disabled bool `yaml:"disabled"`
	// Factor is how many times the partition's usual wait is too long.
	Factor float64 `yaml:"factor"`
	// MinWait is the wait under which nothing is too long.
	MinWait time.Duration `yaml:"min_wait"`
	// MaxWait is the wait that is too long when no usual one is known.
	MaxWait time.Duration `yaml:"max_wait"`
}

// Validate checks the thresholds.
func (s QueueWaitSettings) Validate() error {
	return cmp.Or(moreThan("factor", s.Factor, 1), moreThan("min_wait", s.MinWait, 0), moreThan("max_wait", s.MaxWait, 0))
}

const (
	maxWaiting    = 200_000
	maxPartitions = 1024
	// A partition's usual wait comes from its last recentStarts jobs, once there are leastStarts.
	recentStarts = 64
	leastStarts  = 3
	sweepEvery   = 5 * time.Second
	// A job that has left the queue is remembered for a while, so that a late word does not put it back.
	leftKept    = 5 * time.Minute
	waitingKept = 90 * 24 * time.Hour
)

// queue follows the jobs that wait. Its clock is the scheduler's last good word, so failed polls age no job.
type queue struct {
	Now, Swept instant
	Waiting    map[string]*waiter
	Left       map[string]instant
	Partitions map[string]*partition
}

type waiter struct {
	Partition, Array, Reason string
	Attempt                  int
	Class                    waitClass
	// Since is when the wait took its present class, and Told when the scheduler said so.
	Since, Told instant
	Episode     episode
}

type partition struct {
	// Waits are in seconds, the oldest first.
	Waits []float64
}

// waitClass sorts the scheduler's reasons for a wait.
type waitClass uint8

const (
	waitForTurn waitClass = iota
	// waitByChoice is a hold, a dependency, a begin time or the user's own quota.
	waitByChoice
	waitForEver
)

func classifyWait(reason string) waitClass {
	reason = strings.ToLower(strings.ReplaceAll(reason, " ", ""))
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(reason, part) })
	}
	switch {
	case has("neversatisfied", "canneverrun", "badconstraints", "invalidaccount", "invalidqos", "notallowed",
		"partitiontimelimit", "partitionconfig", "perjob", "qosmin"):
		return waitForEver
	case has("held", "hold", "depend", "begintime", "executiontime", "arraytasklimit", "peruser", "maxjobs", "reservation") && !has("reqnodenotavail"):
		return waitByChoice
	}
	return waitForTurn
}

func (q *queue) observe(s *QueueWaitSettings, e *event.Event, report Report) {
	at := instantOf(e.Time)
	switch {
	case e.Type == event.TypeJob && e.Spec.State == event.StatePending:
		q.wait(e, at, report)
	case e.Type == event.TypeJob:
		q.leave(e, at, report)
	case e.Type != event.TypeHealth || e.Source != event.SourceScheduler || e.Status != event.StatusOK:
		return
	}
	if q.Now = max(q.Now, at); q.Now.since(q.Swept) >= sweepEvery {
		q.Swept = q.Now
		q.sweep(s, report)
	}
}

func (q *queue) wait(e *event.Event, at instant, report Report) {
	spec, w := e.Spec, q.Waiting[e.Job]
	if w == nil {
		left, requeued := q.Left[e.Job]
		if at < left || at == 0 || len(q.Waiting) >= maxWaiting {
			return
		}
		w = &waiter{Since: at, Told: at}
		if submitted := instantOf(spec.Submitted); submitted != 0 && !requeued && e.Attempt == 0 {
			w.Since = min(submitted, at)
		}
		if q.Waiting == nil {
			q.Waiting = map[string]*waiter{}
		}
		q.Waiting[strings.Clone(e.Job)] = w
	}
	if at < w.Told {
		return
	}
	w.Partition, w.Array, w.Attempt = cmp.Or(spec.Partition, w.Partition), cmp.Or(spec.Array, w.Array), e.Attempt
	if spec.Reason == "" || spec.Reason == w.Reason {
		return
	}
	w.Reason = spec.Reason
	if class := classifyWait(w.Reason); class != w.Class {
		if w.Episode.Finding != nil {
			w.Episode.close(at, report)
		}
		w.Class, w.Since, w.Told = class, at, at
	}
}

func (q *queue) leave(e *event.Event, at instant, report Report) {
	w := q.Waiting[e.Job]
	if w != nil && (e.Attempt < w.Attempt || at < w.Told && e.Spec.State.Ended()) {
		return // the end of an earlier run
	}
	if q.Left == nil {
		q.Left = map[string]instant{}
	}
	_, again := q.Left[e.Job]
	if len(q.Left) < maxWaiting {
		q.Left[strings.Clone(e.Job)] = at
	}
	started, running := cmp.Or(instantOf(e.Spec.Started), at), e.Spec.State == event.StateRunning
	if w == nil {
		// Most jobs of a quiet partition start before any poll sees them wait.
		if submitted := instantOf(e.Spec.Submitted); running && !again && submitted != 0 && e.Attempt == 0 && !e.Spec.Started.IsZero() {
			q.learn(e.Spec.Partition, started.since(submitted))
		}
		return
	}
	delete(q.Waiting, e.Job)
	if w.Episode.Finding != nil {
		w.Episode.close(max(at, w.Since), report)
	}
	if running && w.Class == waitForTurn {
		q.learn(cmp.Or(e.Spec.Partition, w.Partition), started.since(w.Since))
	}
}

func (q *queue) learn(name string, wait time.Duration) {
	if q.Partitions == nil {
		q.Partitions = map[string]*partition{}
	}
	p := q.Partitions[name]
	if p == nil {
		if len(q.Partitions) >= maxPartitions {
			return
		}
		p = &partition{}
		q.Partitions[strings.Clone(name)] = p
	}
	if len(p.Waits) == recentStarts {
		p.Waits = slices.Delete(p.Waits, 0, 1)
	}
	p.Waits = append(p.Waits, max(wait, 0).Seconds())
}

// usualWait is the wait that nine in ten of the partition's recent jobs kept within, since waits have a long tail.
func (q *queue) usualWait(name string) (seconds float64, known bool) {
	p := q.Partitions[name]
	if p == nil || len(p.Waits) < leastStarts {
		return 0, false
	}
	sorted := slices.Sorted(slices.Values(p.Waits))
	return sorted[(len(sorted)-1)*9/10], true
}

func (q *queue) sweep(s *QueueWaitSettings, report Report) {
	maps.DeleteFunc(q.Left, func(_ string, at instant) bool { return q.Now.since(at) > leftKept })
	limits, toldArrays := map[string]float64{}, map[string]bool{}
	var due []string
	for id, w := range q.Waiting {
		waited := q.Now.since(w.Since)
		switch {
		case w.Episode.Finding != nil:
			toldArrays[w.Array] = true
		case waited > waitingKept:
			delete(q.Waiting, id)
		case q.Now.since(w.Told) < sweepEvery: // one poll is not enough
		case w.Class == waitForEver:
			due = append(due, id)
		case w.Class == waitForTurn && waited >= s.MinWait:
			if _, ok := limits[w.Partition]; !ok {
				limits[w.Partition] = s.MaxWait.Seconds()
				if usual, known := q.usualWait(w.Partition); known {
					limits[w.Partition] = s.Factor * usual
				}
			}
			if waited.Seconds() >= limits[w.Partition] {
				due = append(due, id)
			}
		}
	}
	slices.Sort(due)
	for _, id := range due {
		// One task speaks for its array.
		if w := q.Waiting[id]; w.Array == "" || !toldArrays[w.Array] {
			toldArrays[w.Array] = true
			w.Episode.Onset = w.Since
			w.Episode.open(q.describe(id, w), q.Now, report)
		}
	}
}

func (q *queue) describe(id string, w *waiter) event.Finding {
	waited := q.Now.since(w.Since).Seconds()
	f := event.Finding{Kind: event.QueueWait, Severity: event.Warning, Job: id, Attempt: w.Attempt, Quote: w.Reason, Value: waited}
	if w.Class == waitForEver {
		f.Variant, f.Headline = "never", "cannot start as it was submitted"
		f.Summary = "The scheduler gives a reason that waiting will not clear. The job must be changed or cancelled."
		return f
	}
	f.Variant, f.Headline = "long", "has waited "+spoken(waited)+" to start"
	f.Summary = fmt.Sprintf("It has been in the queue for %s.", spoken(waited))
	if usual, known := q.usualWait(w.Partition); known {
		f.Usual = usual
		f.Summary += fmt.Sprintf(" Nine in ten recent jobs of its partition started within %s.", spoken(usual))
	}
	return f
}
