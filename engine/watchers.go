package engine

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// watchers are the detectors of every node and run, in the order first heard of.
type watchers struct {
	Nodes   []*nodeWatcher
	Jobs    []*jobWatcher
	Cluster detectors.Cluster

	nodes map[string]*nodeWatcher
	jobs  map[string]*jobWatcher
}

type nodeWatcher struct {
	Name      string
	Detectors detectors.Node
	// Clock is the newest time in the node's events, and Heard when each family's last sample arrived.
	Clock   time.Time
	Heard   []heard
	Sources []Source
	Arrived time.Time

	shard int
}

type heard struct {
	Family event.Family
	At     time.Time
}

type jobWatcher struct {
	Run       string
	Detectors detectors.Job
	// Clock is the newest time in the run's events, and Arrived when the last of its own was stored.
	Clock, Arrived time.Time
	LastStep       int64
	Stepped        bool
	// Witnesses is a set of bits, one for each kind of event that has been seen.
	Witnesses  uint8
	LogProblem string
	// Over is when, on the service's clock, the run was learnt to have ended.
	Over time.Time

	shard int
}

// The kinds of witness.
const (
	witnessSDK = 1 << iota
	witnessLog
	witnessStep
	witnessGPU
)

func (e *Engine) index() {
	e.Timeline.Index()
	e.changedRuns = map[string]bool{}
	e.indexWatchers()
}

func (w *watchers) indexWatchers() {
	w.nodes, w.jobs = make(map[string]*nodeWatcher, len(w.Nodes)), make(map[string]*jobWatcher, len(w.Jobs))
	for i, node := range w.Nodes {
		w.nodes[node.Name], node.shard = node, i
	}
	for i, job := range w.Jobs {
		w.jobs[job.Run], job.shard = job, i
	}
}

func (w *watchers) node(name string) *nodeWatcher {
	node := w.nodes[name]
	if node == nil {
		node = &nodeWatcher{Name: name, shard: len(w.Nodes)}
		w.Nodes, w.nodes[name] = append(w.Nodes, node), node
	}
	return node
}

func (w *watchers) job(run *jobs.Run) *jobWatcher {
	job := w.jobs[run.Key]
	if job == nil {
		job = &jobWatcher{Run: run.Key, shard: len(w.Jobs)}
		w.Jobs, w.jobs[run.Key] = append(w.Jobs, job), job
	}
	return job
}

func (n *nodeWatcher) hear(family event.Family, at time.Time) {
	for i := range n.Heard {
		if n.Heard[i].Family == family {
			n.Heard[i].At = at
			return
		}
	}
	n.Heard = append(n.Heard, heard{family, at})
}

// facts is the engine as the correlator sees it.
type facts struct{ e *Engine }

func (f facts) Timeline() *jobs.Timeline { return &f.e.Timeline }

func (f facts) NodeClock(node string) time.Time {
	if w := f.e.nodes[node]; w != nil {
		return w.Clock
	}
	return time.Time{}
}

func (f facts) RunClock(run string) time.Time {
	if w := f.e.jobs[run]; w != nil {
		return w.Clock
	}
	return time.Time{}
}

func (f facts) LastStep(run string) (int64, bool) {
	if w := f.e.jobs[run]; w != nil {
		return w.LastStep, w.Stepped
	}
	return 0, false
}

func (f facts) SickUntil(finding *event.Finding) time.Time {
	if w := f.e.nodes[finding.Node]; w != nil {
		return w.Detectors.SickUntil(finding)
	}
	return time.Time{}
}
