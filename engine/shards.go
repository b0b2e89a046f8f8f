package engine

import (
	"runtime"
	"sync"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// task is one event for one node's or one run's detectors or, with neither, for the cluster's.
type task struct {
	event *event.Event
	node  *nodeWatcher
	job   *jobWatcher
	// allotment is for a node's GPU.
	allotment detect.Allotment

	findings []event.Finding
	// held is the run's memory after the event.
	held int
	// step is the run's last after the event. newWitness is set if the event is the first from its SDK, log or GPUs, or its first step.
	step                          stats.Moment
	late, newWitness, wantsStacks bool
	// watched is the run's LastWatched after the event.
	watched stats.Instant
	// newCurves is set if the run's curves have grown by enough to be published.
	newCurves bool
}

// leastToShard is the least work that repays waking other goroutines.
const leastToShard = 4096

// detect runs the gathered tasks, sharded by node and by run. Their findings are then taken in the
// order of the events, so the number of shards changes nothing.
func (e *Engine) detect() {
	if len(e.work) == 0 {
		return
	}
	shards := min(runtime.GOMAXPROCS(0), 1+len(e.work)/leastToShard)
	var running sync.WaitGroup
	for shard := 1; shard < shards; shard++ {
		running.Go(func() { e.runShard(shard, shards) })
	}
	e.runShard(0, shards)
	running.Wait()

	for i := range e.work {
		e.conclude(&e.work[i])
	}
	clear(e.work)
	e.work = e.work[:0]
}

func (e *Engine) runShard(shard, shards int) {
	var t *task
	var renamed *event.Event
	check := e.kinds.NewCheck(func(f event.Finding) { t.findings = append(t.findings, f) })
	for i := range e.work {
		t = &e.work[i]
		switch {
		case t.node != nil && t.node.shard%shards == shard:
			check.Allotment = t.allotment
			ev := t.event
			if ev.Node != t.node.Name {
				if renamed == nil {
					renamed = new(event.Event)
				}
				*renamed = *ev
				ev, renamed.Node = renamed, t.node.Name
			}
			t.late = !t.node.Detectors.Observe(check, ev)
		case t.job != nil && t.job.shard%shards == shard:
			run := &t.job.Detectors.Run
			witnesses, stepped := run.Witnesses(), run.Lead().Stepped()
			t.late = !t.job.Detectors.Observe(check, t.event)
			t.step, t.wantsStacks, run.Processes.Wanted = run.LastStep(), run.Processes.Wanted, false
			t.held, t.watched, t.newCurves = run.Held(), run.LastWatched(), t.job.summarise(&check.Update, t.event)
			t.newWitness = run.Witnesses() != witnesses || t.step.Stepped != stepped
		}
	}
}

func (e *Engine) conclude(t *task) {
	ev := t.event
	switch {
	case t.node != nil:
		t.node.Clock = event.Later(t.node.Clock, ev.Time)
		e.Correlator.NodeHeard(t.node.Name)
	case t.job != nil:
		t.job.Clock, t.job.step, t.job.watched = event.Later(t.job.Clock, ev.Time), t.step, t.watched
		t.job.hold(t.held)
		if t.newCurves && t.job.Unpublished.IsZero() {
			t.job.Unpublished = ev.Arrived
		}
		if ev.Type == event.TypeStep && !t.job.Over.IsZero() {
			t.job.noteFlushed(ev)
		}
	default:
		e.Cluster.Observe(e.checkFor(nil), ev)
	}
	if t.wantsStacks {
		run := e.Timeline.Run(t.job.Run)
		look := Look{Job: run.Job, Attempt: run.Attempt, UID: run.UID}
		for _, node := range run.NodeNames() {
			look.Nodes = append(append(look.Nodes, node), e.otherNames(node)...)
		}
		e.out.Looks = append(e.out.Looks, look)
	}
	if t.newWitness {
		e.changedRuns[t.job.Run] = true
	}
	if t.late && (t.node != nil || ev.Type != event.TypeDevice) {
		e.stats.Late++
	}
	for _, f := range t.findings {
		e.report(f, t.job)
	}
	// An error waits for a step that would show that the job caught it. Once the job has ended, none can come.
	if t.job != nil && ev.Type == event.TypeError && !t.job.Over.IsZero() {
		t.job.Detectors.End(e.checkFor(t.job))
	}
}

// checkFor returns a check whose findings are taken at once, as a run's or, with nil, as a node's or the cluster's.
func (e *Engine) checkFor(job *jobWatcher) *detect.Check {
	e.checked = job
	return e.check
}

// report passes a finding on, with the run that it is about.
func (e *Engine) report(f event.Finding, job *jobWatcher) {
	key := ""
	switch {
	case job != nil && job.Detectors.Ignores(e.check, &f):
		return
	case job != nil:
		run := e.Timeline.Run(job.Run)
		key, f.Job, f.Attempt = run.Key, run.Job, run.Attempt
		if !e.affordFinding(job, &f) {
			return
		}
		e.noteChange(run) // Its account must have the step at which this was found.
	case f.Job != "":
		key = e.Timeline.Note(&event.Event{Job: f.Job, Attempt: f.Attempt}).Key
	case !f.Ongoing:
		e.Cluster.Amend(&f)
	}
	if e.Planner.Killed(key, f.Detected) {
		return
	}
	e.Correlator.Report(e.settings.Cluster, f, key, view{e})
	e.Unreviewed = e.Unreviewed || !f.Ongoing
}
