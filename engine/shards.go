package engine

import (
	"runtime"
	"sync"

	"github.com/jobwatch-hpc/jobwatch/detectors"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// task is one event for one node's or one run's detectors or, with neither, for the cluster's.
type task struct {
	event *event.Event
	node  *nodeWatcher
	job   *jobWatcher

	late     bool
	findings []event.Finding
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
	var current *task
	report := func(f event.Finding) { current.findings = append(current.findings, f) }
	for i := range e.work {
		current = &e.work[i]
		switch {
		case current.node != nil && current.node.shard%shards == shard:
			current.late = !current.node.Detectors.Observe(&e.settings.Detectors, current.event, report)
		case current.job != nil && current.job.shard%shards == shard:
			current.late = !current.job.Detectors.Observe(&e.settings.Detectors, current.event, report)
		}
	}
}

func (e *Engine) conclude(t *task) {
	ev := t.event
	switch {
	case t.node != nil:
		t.node.Clock = event.Later(t.node.Clock, ev.Time)
	case t.job != nil:
		t.job.Clock = event.Later(t.job.Clock, ev.Time)
		if ev.Type == event.TypeStep && !t.late && (ev.Source != event.SourceLog || t.job.Witnesses&witnessSDK == 0 || !t.job.Stepped) {
			t.job.LastStep, t.job.Stepped = ev.Step, true
		}
	default:
		e.Cluster.Observe(&e.settings.Detectors, ev, e.reporter(nil))
	}
	if t.late && (t.node != nil || ev.Type != event.TypeDevice) {
		e.stats.Late++
	}
	for _, f := range t.findings {
		e.report(f, t.job)
	}
	// An error that is read after its job's end will be followed by nothing.
	if t.job != nil && ev.Type == event.TypeError && !t.job.Over.IsZero() {
		t.job.Detectors.End(&e.settings.Detectors, e.reporter(t.job))
	}
}

func (e *Engine) reporter(job *jobWatcher) detectors.Report {
	return func(f event.Finding) { e.report(f, job) }
}

// report passes a finding on, with the run that it is about.
func (e *Engine) report(f event.Finding, job *jobWatcher) {
	key := ""
	switch {
	case job != nil:
		run := e.Timeline.Run(job.Run)
		key, f.Job, f.Attempt = run.Key, run.Job, run.Attempt
	case f.Job != "":
		key = e.Timeline.Note(&event.Event{Job: f.Job, Attempt: f.Attempt}).Key
	case f.Kind == event.MetadataStall && f.Suspect == "":
		f.Suspect = e.Cluster.Suspect(f.Device, f.Detected)
	}
	e.Correlator.Report(e.settings.Cluster, f, key, facts{e})
	e.Stale = true
}
