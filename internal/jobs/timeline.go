package jobs

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

// Timeline is a cluster's runs. The zero value is empty. After its fields are restored, call Index.
type Timeline struct {
	// Runs are in the order first heard of.
	Runs []*Run `cbor:"runs,omitzero"`
	// GPUs are each node's, by index.
	GPUs map[string]map[string]GPU `cbor:"gpus,omitzero"`
	// Nodes are what the scheduler has said of each.
	Nodes map[string]NodeHistory `cbor:"nodes,omitzero"`

	byKey map[string]*Run
	byID  map[string][]*Run
	// byArray has the task of each that the scheduler reported last.
	byArray map[string]*Run
	// byNode and names go by short names. domains is set once any name has one.
	byNode  map[string][]*Run
	names   map[string]namesakes
	domains bool
	// renamed and marked wait for Renamed.
	renamed bool
	marked  []string
}

// Index builds the look-ups.
func (t *Timeline) Index() {
	t.byKey, t.byID, t.byNode = map[string]*Run{}, map[string][]*Run{}, map[string][]*Run{}
	t.byArray, t.names, t.domains = map[string]*Run{}, nil, false
	for node := range t.Nodes {
		t.learn(node, namesakes{scheduled: node})
	}
	for _, r := range t.Runs {
		t.index(r)
	}
}

func (t *Timeline) index(r *Run) {
	if t.byKey == nil {
		t.Index()
	}
	t.byKey[r.Key] = r
	t.indexArray(r)
	add := func(index map[string][]*Run, names []string) {
		for _, name := range names {
			if !slices.Contains(index[name], r) {
				index[name] = append(index[name], r)
			}
		}
	}
	add(t.byID, append([]string{r.Job}, r.Aliases...))
	nodes := r.NodeNames()
	for i, node := range nodes {
		nodes[i] = hostlist.Short(node)
		news := namesakes{twins: slices.Contains(r.Twins, nodes[i])}
		if r.State != "" {
			news.scheduled = node
		}
		t.learn(node, news)
		t.markTwin(r, nodes[i])
	}
	add(t.byNode, nodes)
}

func (t *Timeline) indexArray(r *Run) {
	if r.Array != "" && r.User != "" {
		t.byArray[r.Array] = r
	}
}

// Run returns the run with a key, or nil.
func (t *Timeline) Run(key string) *Run { return t.byKey[key] }

// Attempts lists the runs that go by an id.
func (t *Timeline) Attempts(id string) []*Run { return t.byID[id] }

// TaskOf returns one of the tasks of the newest array with an id, or nil.
func (t *Timeline) TaskOf(array string) *Run { return t.byArray[array] }

// Superseded reports whether a later, unrelated job has taken the run's id. A requeue is the same job.
func (t *Timeline) Superseded(r *Run) bool {
	runs := t.byID[r.Job]
	return slices.ContainsFunc(runs[slices.Index(runs, r)+1:], func(next *Run) bool { return next.reuses(r) })
}

// Reuses reports whether a run is unrelated to the one that had its id before.
func (t *Timeline) Reuses(r *Run) bool {
	runs := t.byID[r.Job]
	at := slices.Index(runs, r)
	return at > 0 && r.reuses(runs[at-1])
}

// Before returns the attempt from which a run was requeued, or nil. In any doubt, it takes the run for another job with the same id.
func (t *Timeline) Before(r *Run) *Run {
	runs := t.byID[r.Job]
	at := slices.Index(runs, r)
	if at < 1 || r.State == "" || !r.Continues(runs[at-1]) {
		return nil
	}
	return runs[at-1]
}

// Continues reports whether the run is a later attempt of the same job as the run before it.
func (r *Run) Continues(old *Run) bool {
	rerun := r.Attempt == old.Attempt && old.State.Interrupted()
	// A requeue keeps the time of submission, or sets it to about the old run's end.
	lag := time.Minute
	if r.Attempt > old.Attempt {
		lag = time.Hour
	}
	submittedSince := !old.Ended.IsZero() && r.Submitted.Sub(old.Ended) > lag
	return r.Job == old.Job && !r.reuses(old) && !submittedSince && (r.Attempt > old.Attempt || rerun)
}

func (r *Run) reuses(old *Run) bool {
	if r.Job != old.Job || !r.Started.IsZero() && r.Started.Before(old.Started) {
		return false
	}
	// A scheduler that does not count attempts reruns a job under the same attempt, except after these two states.
	final := old.State == event.StateCompleted || old.State == event.StateCancelled
	return r.User != "" && old.User != "" && r.User != old.User || final && r.Attempt <= old.Attempt
}

// Find returns the run that an id and attempt meant at a time, or nil. A zero time means the newest.
func (t *Timeline) Find(id string, attempt int, at time.Time) *Run {
	var found *Run
	for _, r := range t.byID[id] {
		if r.Attempt == attempt && (found == nil || r.follows(found, at)) {
			found = r
		}
	}
	return found
}

// follows reports whether an event at this time belongs to r rather than to other, an earlier-known run with the same id and attempt.
func (r *Run) follows(other *Run, at time.Time) bool {
	if at.IsZero() {
		return true
	}
	if r.Started.IsZero() {
		return !at.Before(other.Ended.Add(logGrace)) || !at.Before(r.Updated)
	}
	if r.Started.Before(other.Started) {
		return at.Before(other.Started)
	}
	return !at.Before(r.Started)
}

// logGrace is how long after a run's end its log lines may still arrive.
const logGrace = time.Minute

// Note returns the run that an event is about. If the scheduler has not yet reported the job,
// it adds a run with no owner, which the scheduler's first event will fill in.
func (t *Timeline) Note(e *event.Event) *Run {
	if r := t.Find(e.Job, e.Attempt, e.Time); r != nil {
		return r
	}
	return t.add(e)
}

func (t *Timeline) add(e *event.Event) *Run {
	r := &Run{Key: fmt.Sprintf("%s/%d", e.Job, e.Attempt), Job: e.Job, Attempt: e.Attempt}
	for base, n := r.Key, e.Time.Unix(); t.byKey[r.Key] != nil; n++ {
		r.Key = fmt.Sprintf("%s/%d", base, n)
	}
	t.Runs = append(t.Runs, r)
	t.index(r)
	return r
}

// Record takes a job event. It returns the event's run, and every run that changed.
func (t *Timeline) Record(e *event.Event) (run *Run, changed []*Run) {
	run = t.runOf(e)
	before := *run
	if run.State == "" && slices.Contains(e.Spec.Aliases, run.Job) {
		run.Job = e.Job
	}
	if run.State == "" {
		run.takeNames(e.Spec.Nodes)
	}
	run.update(e.Time, e.Spec)
	t.index(run)
	before.Updated = run.Updated
	if !reflect.DeepEqual(&before, run) {
		changed = append(changed, run)
	}
	// A job runs once at a time, so a later run ends an earlier one whose end was missed.
	for _, other := range t.byID[run.Job] {
		earlier, later := other, run
		if later.precedes(earlier) {
			earlier, later = later, earlier
		}
		if earlier.Job == later.Job && earlier.precedes(later) && !earlier.Over() && later.State != "" && !later.Updated.IsZero() {
			earlier.State, earlier.Ended = event.StateRequeued, cmp.Or(later.Started, later.Updated)
			if !slices.Contains(changed, earlier) {
				changed = append(changed, earlier)
			}
		}
	}
	return run, changed
}

func (r *Run) precedes(other *Run) bool {
	if !r.Started.IsZero() && !other.Started.IsZero() && !r.Started.Equal(other.Started) {
		return r.Started.Before(other.Started)
	}
	return r.Attempt < other.Attempt && !r.Updated.After(other.Updated)
}

// runOf finds the run of a job event, or begins one when an id is used again.
func (t *Timeline) runOf(e *event.Event) *Run {
	s := e.Spec
	stated := !s.Started.IsZero() && s.State != event.StatePending
	at := e.Time
	if stated {
		at = s.Started
	}
	r := t.Find(e.Job, e.Attempt, at)
	for _, alias := range s.Aliases {
		if early := t.Find(alias, e.Attempt, at); r == nil && early != nil && early.State == "" {
			r = early
		}
	}
	switch {
	case r == nil:
	case stated && r.StartStated && r.Started.Equal(s.Started):
		return r
	case stated && r.StartStated:
	case r.State.Ended() && !s.State.Ended() && !at.Before(r.Ended) && (at.After(r.Ended) || r.State == event.StateRequeued):
	case s.User != "" && r.User != "" && s.User != r.User && r.State.Ended():
	default:
		return r
	}
	return t.add(e)
}

// Hold takes a holding event, and returns the run if it changed. What a node reports never overrules the
// scheduler on the job's owner or nodes.
func (t *Timeline) Hold(e *event.Event) *Run {
	if !fromHook(e) {
		return t.holdKnown(e)
	}
	// A job shorter than one poll of the scheduler is known only from its hook, which gives the owner.
	r := t.Note(e)
	if r.State != "" {
		return t.holdKnown(e)
	}
	r.mergeDetails(&r.JobSpec, &event.JobSpec{User: e.Spec.User, UID: e.Spec.UID, Account: e.Spec.Account})
	r.Started, r.Ended = cmp.Or(r.Started, e.Spec.Started, e.Time), cmp.Or(e.Spec.Ended, r.Ended)
	r.Nodes = with(r.Nodes, cmp.Or(r.NodeFor(e.Node), t.Name(e.Node)), slices.Clone(e.GPUs))
	t.index(r)
	return r
}

// fromHook tells a scheduler hook's holding, which names the job's user, from that of a process or an exporter.
func fromHook(e *event.Event) bool { return e.Spec != nil && e.Spec.User != "" }

func (t *Timeline) holdKnown(e *event.Event) *Run {
	// A process does not always know its attempt, so the run is the one on that node at that time.
	for r, node := range t.runsOn(e.Node) {
		if r.Named(e.Job) && r.heldDuring(node, e.Time, e.Time) {
			return r.hold(node, e)
		}
	}
	return nil
}

// hold returns the run if the event changed it.
func (r *Run) hold(node string, e *event.Event) *Run {
	if e.Spec != nil && e.Spec.UID != nil && r.UID != nil && *e.Spec.UID != *r.UID || len(e.GPUs) == 0 {
		return nil
	}
	if fromHook(e) {
		// A hook counts GPUs as the scheduler does, so it only fills a gap.
		if len(r.Nodes[node]) > 0 {
			return nil
		}
		r.Nodes = with(r.Nodes, node, slices.Clone(e.GPUs))
		return r
	}
	held := union(r.Held[node], e.GPUs)
	if len(held) == len(r.Held[node]) {
		return nil
	}
	r.Held = with(r.Held, node, held)
	return r
}

// Forget drops the runs for which gone is true.
func (t *Timeline) Forget(gone func(*Run) bool) {
	dropped := map[*Run]bool{}
	t.Runs = slices.DeleteFunc(t.Runs, func(r *Run) bool {
		if gone(r) {
			dropped[r] = true
			delete(t.byKey, r.Key)
		}
		return dropped[r]
	})
	clear(t.byArray)
	for _, r := range t.Runs {
		t.indexArray(r)
	}
	for _, index := range []map[string][]*Run{t.byID, t.byNode} {
		for name, runs := range index {
			if left := slices.DeleteFunc(runs, func(r *Run) bool { return dropped[r] }); len(left) == 0 {
				delete(index, name)
			} else if len(left) < len(runs) {
				index[name] = left
			}
		}
	}
}
