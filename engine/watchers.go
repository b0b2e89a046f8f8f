package engine

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/curves"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// watchers are the detectors of every node and run, in the order first heard of.
type watchers struct {
	Nodes   []*nodeWatcher
	Jobs    []*jobWatcher
	Cluster detect.Cluster

	nodes   map[string]*nodeWatcher
	jobs    map[string]*jobWatcher
	tenants map[string]*tenant
	// namesakes are the nodes by their short names.
	namesakes map[string][]*nodeWatcher
	// A node's samples come together, so lastNode and lastJob save most lookups.
	lastNode *nodeWatcher
	lastJob  *jobWatcher
}

type nodeWatcher struct {
	Name      string      `cbor:"name,omitzero"`
	Detectors detect.Node `cbor:"detectors,omitzero"`
	// Clock is the newest time in the node's events, and Heard when each family's last sample arrived.
	Clock   time.Time `cbor:"clock,omitzero"`
	Heard   []heard   `cbor:"heard,omitzero"`
	Sources []Source  `cbor:"sources,omitzero"`
	Arrived time.Time `cbor:"arrived,omitzero"`

	shard int
}

type heard struct {
	Family event.Family  `cbor:"family,omitzero"`
	At     time.Time     `cbor:"at,omitzero"`
	Every  stats.Cadence `cbor:"every,omitzero"`
}

func (h *heard) hear(at time.Time) {
	if !at.Equal(h.At) && !h.At.IsZero() {
		h.Every.Add(at.Sub(h.At))
	}
	h.At = at
}

// interval is zero while it is unknown. A lone long pause may have been an outage.
func (h *heard) interval() time.Duration {
	if !h.Every.Settled() {
		return min(h.Every.Interval(), time.Minute)
	}
	return h.Every.Interval()
}

type jobWatcher struct {
	Run       string     `cbor:"run,omitzero"`
	Detectors detect.Job `cbor:"detectors,omitzero"`
	// Clock is the newest time in the run's events, and Arrived when the last of its own was stored.
	Clock      time.Time `cbor:"clock,omitzero"`
	Arrived    time.Time `cbor:"arrived,omitzero"`
	LogProblem string    `cbor:"log_problem,omitzero"`
	// EnvironmentRead is set once a node has given the options in the run's environment.
	EnvironmentRead bool `cbor:"environment_read,omitzero"`
	// Over is when, on the service's clock, the run was learnt to have ended.
	Over time.Time `cbor:"over,omitzero"`
	// Flushed is the last step that was stamped after the run's end, as a log's last lines are. The detectors pass over those.
	Flushed *Progress `cbor:"flushed,omitzero"`
	// Curves sum up the whole run.
	Curves curves.Summary `cbor:"curves,omitzero"`
	usage
	// Unpublished is when the first progress arrived that no Output has had yet.
	Unpublished time.Time `cbor:"unpublished,omitzero"`

	shard int
	// endTaken saves looking the run up in Finished.
	endTaken bool
	// step and watched are the run's at the event whose findings are being reported. The detectors may already have seen later ones.
	step    stats.Moment
	watched stats.Instant
}

func (e *Engine) index() {
	e.indexNames()
	e.changedRuns, e.lastCurves = map[string]bool{}, map[string]curves.Packed{}
	e.indexWatchers()
	e.Correlator.Index(view{e})
}

func (w *watchers) indexWatchers() {
	w.nodes, w.jobs = make(map[string]*nodeWatcher, len(w.Nodes)), make(map[string]*jobWatcher, len(w.Jobs))
	w.namesakes, w.lastNode, w.lastJob = make(map[string][]*nodeWatcher, len(w.Nodes)), nil, nil
	for i, node := range w.Nodes {
		node.shard = i
		w.indexNode(node)
	}
	w.tenants = map[string]*tenant{}
	for i, job := range w.Jobs {
		w.charge(job, job.Tenant)
		w.jobs[job.Run], job.shard = job, i
		job.step, job.watched = job.Detectors.Run.LastStep(), job.Detectors.Run.LastWatched()
	}
}

func (w *watchers) indexNode(node *nodeWatcher) {
	short := hostlist.Short(node.Name)
	w.nodes[node.Name], w.namesakes[short] = node, append(w.namesakes[short], node)
}

func (w *watchers) job(run *jobs.Run) *jobWatcher {
	if w.lastJob != nil && w.lastJob.Run == run.Key {
		return w.lastJob
	}
	job := w.jobs[run.Key]
	if job == nil {
		job = &jobWatcher{Run: run.Key, shard: len(w.Jobs)}
		w.Jobs, w.jobs[run.Key] = append(w.Jobs, job), job
	}
	w.lastJob = job
	return job
}

func (n *nodeWatcher) hear(family event.Family, at time.Time) {
	for i := range n.Heard {
		if n.Heard[i].Family == family {
			n.Heard[i].hear(at)
			return
		}
	}
	n.Heard = append(n.Heard, heard{Family: family, At: at})
}

func (n *nodeWatcher) heardOf(family event.Family) heard {
	for _, h := range n.Heard {
		if h.Family == family {
			return h
		}
	}
	return heard{}
}

// view is the engine as the correlator sees it.
type view struct{ e *Engine }

func (v view) Kinds() kind.Catalog { return v.e.kinds.Catalog }

func (v view) Timeline() *jobs.Timeline { return &v.e.Timeline }

func (v view) NodeClock(node string) time.Time {
	if w := v.e.watcher(node); w != nil {
		return w.Clock
	}
	return time.Time{}
}

func (v view) RunClock(run string) (heard, watched time.Time) {
	if w := v.e.jobs[run]; w != nil {
		return w.Clock, w.watched.Time()
	}
	return heard, watched
}

func (v view) LastStep(run string) (int64, bool) {
	if w := v.e.jobs[run]; w != nil {
		return w.step.Step, w.step.Stepped
	}
	return 0, false
}
