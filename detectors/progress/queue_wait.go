package progress

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// QueueWait is queue_wait: a job has waited far longer than is usual to start, or never can.
type QueueWait struct {
	detect.Switch `yaml:",inline"`
	// Factor is how many times the partition's usual wait is too long.
	Factor float64 `yaml:"factor"`
	// MinWait is the wait under which nothing is too long.
	MinWait time.Duration `yaml:"min_wait"`
	// MaxWait is the wait that is too long when no usual one is known.
	MaxWait time.Duration `yaml:"max_wait"`
}

// SetDefaults implements detect.Definition.
func (s *QueueWait) SetDefaults() { s.Factor, s.MinWait, s.MaxWait = 5, time.Hour, 24*time.Hour }

// Validate checks the thresholds.
func (s *QueueWait) Validate() error {
	return cmp.Or(detect.MoreThan("factor", s.Factor, 1), detect.MoreThan("min_wait", s.MinWait, 0), detect.MoreThan("max_wait", s.MaxWait, 0))
}

// PerJob implements detect.PerJob.
func (s *QueueWait) PerJob() {}

// Kind implements detect.Definition.
func (s *QueueWait) Kind() (kind.Spec, []detect.Maker) {
	return kind.Spec{
		Name: "queue_wait", Effect: event.Waiting, Blame: kind.Always(event.BlameQueue), Groups: []*kind.Group{{Places: sameOwner}},
		Words: queueWords, Lasting: queueHeadline, Waits: true,
	}, []detect.Maker{detect.On(detect.Clusters, func(d *queue) { d.settings = s })}
}

func sameOwner(f *event.Finding, runs []*jobs.Run) []string {
	if len(runs) == 0 || runs[0].User == "" {
		return nil
	}
	return []string{runs[0].User + " " + f.Variant}
}

func queueWords(f *event.Finding) kind.Words {
	if f.Variant == "never" {
		return kind.Words{
			Predicate: "cannot start as it was submitted",
			Summary:   "The scheduler gives a reason that waiting will not clear. The job must be changed or cancelled.",
		}
	}
	usual := words.If(f.Facts.Is("usual_known"), " Nine in ten recent jobs of its partition started within %s.", words.Span(f.Usual))
	return kind.Words{
		Predicate: queueHeadline(f, time.Duration(f.Value*float64(time.Second))),
		Summary:   kind.AtDetection + "it had been in the queue for " + words.Span(f.Value) + "." + usual,
	}
}

func queueHeadline(f *event.Finding, waited time.Duration) string {
	return words.If(f.Variant != "never", "%s %s to start", kind.Tense(f, "has waited", "waited"), words.Duration(waited))
}

const (
	maxWaiting    = 200_000
	maxPartitions = 1024
	// A partition's usual wait comes from its last recentStarts jobs, once there are leastStarts.
	recentStarts = 64
	leastStarts  = 3
	sweepEvery   = 5 * time.Second
	reviewEvery  = time.Minute
	// A job that has left the queue is remembered for a while, so that a late word does not put it back.
	leftKept    = 5 * time.Minute
	waitingKept = 90 * 24 * time.Hour
)

// queue follows the jobs that wait, with a finding under each one's id. Its clock is the scheduler's last good word, so failed polls age no job.
type queue struct {
	settings   *QueueWait
	Now        stats.Instant            `cbor:"now,omitzero"`
	Swept      stats.Instant            `cbor:"swept,omitzero"`
	Waiting    map[string]*waiter       `cbor:"waiting,omitzero"`
	Left       map[string]stats.Instant `cbor:"left,omitzero"`
	Partitions map[string]*partition    `cbor:"partitions,omitzero"`

	// untold are the waiters without a finding, and told counts the others by array. Both are nil until the first sweep.
	untold map[string]*waiter
	told   map[string]int
}

type waiter struct {
	Partition string    `cbor:"partition,omitzero"`
	Array     string    `cbor:"array,omitzero"`
	Reason    string    `cbor:"reason,omitzero"`
	Attempt   int       `cbor:"attempt,omitzero"`
	Class     waitClass `cbor:"class,omitzero"`
	// Since is when the wait took its present class, and Told when the scheduler said so.
	Since stats.Instant `cbor:"since,omitzero"`
	Told  stats.Instant `cbor:"told,omitzero"`
}

type partition struct {
	// Waits are in seconds, the oldest first.
	Waits []float64 `cbor:"waits,omitzero"`
}

// waitClass sorts the scheduler's reasons for a wait. Its number is stored.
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

func (q *queue) Observe(c *detect.Check) {
	e := c.Event
	switch {
	case e.Type == event.TypeJob && e.Spec.State == event.StatePending:
		q.wait(c, e, c.At)
	case e.Type == event.TypeJob:
		q.leave(c, e, c.At)
	case e.Type != event.TypeHealth || e.Source != event.SourceScheduler || e.Status != event.StatusOK:
		return
	}
	q.Now = max(q.Now, c.At)
	if q.Now.Since(q.Swept) >= sweepEvery {
		if q.Now.Time().Truncate(reviewEvery).After(q.Swept.Time()) {
			q.review(c)
		}
		q.Swept = q.Now
		q.sweep(c)
	}
}

func (q *queue) wait(c *detect.Check, e *event.Event, at stats.Instant) {
	spec, w := e.Spec, q.Waiting[e.Job]
	if w == nil {
		left, requeued := q.Left[e.Job]
		if at < left || at == 0 || len(q.Waiting) >= maxWaiting {
			return
		}
		w = &waiter{Since: at, Told: at}
		if submitted := stats.InstantOf(spec.Submitted); submitted != 0 && !requeued && e.Attempt == 0 {
			w.Since = min(submitted, at)
		}
		if q.Waiting == nil {
			q.Waiting = map[string]*waiter{}
		}
		id := strings.Clone(e.Job)
		if q.Waiting[id] = w; q.untold != nil {
			q.untold[id] = w
		}
	}
	if at < w.Told {
		return
	}
	if spec.Array != "" && spec.Array != w.Array && c.IsOpen(e.Job) {
		q.untold = nil
	}
	w.Partition, w.Array, w.Attempt = cmp.Or(spec.Partition, w.Partition), cmp.Or(spec.Array, w.Array), e.Attempt
	if spec.Reason == "" || spec.Reason == w.Reason {
		return
	}
	w.Reason = spec.Reason
	if class := classifyWait(w.Reason); class != w.Class {
		q.end(c, e.Job, at, "")
		w.Class, w.Since, w.Told = class, at, at
	}
}

func (q *queue) leave(c *detect.Check, e *event.Event, at stats.Instant) {
	w := q.Waiting[e.Job]
	if w != nil && (e.Attempt < w.Attempt || at < w.Told && e.Spec.State.Ended()) {
		return // It is the end of an earlier run.
	}
	if q.Left == nil {
		q.Left = map[string]stats.Instant{}
	}
	_, again := q.Left[e.Job]
	if len(q.Left) < maxWaiting {
		q.Left[strings.Clone(e.Job)] = at
	}
	started, running := cmp.Or(stats.InstantOf(e.Spec.Started), at), e.Spec.State == event.StateRunning
	if w == nil {
		// Most jobs of a quiet partition start before any poll sees them wait.
		if submitted := stats.InstantOf(e.Spec.Submitted); running && !again && submitted != 0 && e.Attempt == 0 && !e.Spec.Started.IsZero() {
			q.learn(e.Spec.Partition, started.Since(submitted))
		}
		return
	}
	q.end(c, e.Job, at, "")
	delete(q.Waiting, e.Job)
	delete(q.untold, e.Job)
	if running && w.Class == waitForTurn {
		q.learn(cmp.Or(e.Spec.Partition, w.Partition), started.Since(w.Since))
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

// end ends a waiter's finding, if it has one.
func (q *queue) end(c *detect.Check, id string, at stats.Instant, why event.Ending) {
	if w := q.Waiting[id]; c.IsOpen(id) && q.untold != nil {
		q.untold[strings.Clone(id)] = w
		q.told[w.Array]--
	}
	c.Close(id, at, why)
}

func (q *queue) settingsOf(c *detect.Check, id string, w *waiter) *QueueWait {
	own, _ := c.SettingsOf(id, w.Attempt).(*QueueWait)
	return cmp.Or(own, q.settings)
}

// review does what need not be done at each sweep.
func (q *queue) review(c *detect.Check) {
	maps.DeleteFunc(q.Left, func(_ string, at stats.Instant) bool { return q.Now.Since(at) > leftKept })
	var off []string
	for id, w := range q.Waiting {
		if q.settingsOf(c, id, w).Disabled {
			off = append(off, id)
		}
	}
	slices.Sort(off)
	for _, id := range off {
		q.end(c, id, q.Now, event.EndingTurnedOff)
	}
}

func (q *queue) sweep(c *detect.Check) {
	if q.untold == nil {
		q.untold, q.told = map[string]*waiter{}, map[string]int{}
		for id, w := range q.Waiting {
			if c.IsOpen(id) {
				q.told[w.Array]++
			} else {
				q.untold[id] = w
			}
		}
	}
	usualWaits := map[string]float64{}
	var due []string
	for id, w := range q.untold {
		waited, s := q.Now.Since(w.Since), q.settingsOf(c, id, w)
		switch {
		case waited > waitingKept:
			delete(q.Waiting, id)
			delete(q.untold, id)
		case w.Array != "" && q.told[w.Array] > 0:
		case s.Disabled, q.Now.Since(w.Told) < sweepEvery: // One poll is not enough.
		case w.Class == waitForEver:
			due = append(due, id)
		case w.Class == waitForTurn && waited >= s.MinWait:
			if _, ok := usualWaits[w.Partition]; !ok {
				usualWaits[w.Partition] = -1
				if usual, known := q.usualWait(w.Partition); known {
					usualWaits[w.Partition] = usual
				}
			}
			if usual := usualWaits[w.Partition]; usual < 0 && waited >= s.MaxWait || usual >= 0 && waited.Seconds() >= s.Factor*usual {
				due = append(due, id)
			}
		}
	}
	slices.Sort(due)
	for _, id := range due {
		// An array gets one finding, on one of its tasks.
		if w := q.Waiting[id]; w.Array == "" || q.told[w.Array] == 0 {
			q.told[w.Array]++
			delete(q.untold, id)
			c.Open(id, q.finding(id, w), stats.Moment{At: w.Since}, stats.Moment{At: max(q.Now, w.Since)})
		}
	}
}

func (q *queue) finding(id string, w *waiter) event.Finding {
	f := event.Finding{Variant: "never", Job: id, Attempt: w.Attempt, Quote: w.Reason, Value: q.Now.Since(w.Since).Seconds()}
	if usual, known := q.usualWait(w.Partition); w.Class != waitForEver {
		f.Variant, f.Usual, f.Facts = "long", usual, event.Facts{"usual_known": known}
	}
	return f
}
