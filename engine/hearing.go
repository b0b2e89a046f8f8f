package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// Witness is something through which jobwatch watches: one of those below, or a source of the whole cluster by its name.
type Witness string

// The witnesses. Nodes are silent when nothing at all comes from them.
const (
	WitnessScheduler Witness = event.SourceScheduler
	WitnessLog       Witness = event.SourceLog
	WitnessSDK       Witness = event.SourceSDK
	WitnessProcesses Witness = event.SourceProcesses
	WitnessNodes     Witness = "nodes"
	WitnessGPUs              = Witness(event.FamilyGPU)
	WitnessLinks             = Witness(event.FamilyNetwork)
	WitnessStorage           = Witness(event.FamilyStorage)
)

// Lapse is a witness that is not being heard, wholly or in part.
type Lapse struct {
	Witness Witness `json:"witness"`
	// Heard is when any of what is silent was last heard. It is zero if none of it ever was.
	Heard time.Time `json:"heard,omitzero"`
	// Silent of All nodes are not heard or, for the SDK, ranks. Both are zero for a witness with no parts.
	Silent int `json:"silent,omitempty"`
	All    int `json:"all,omitempty"`
	// Finished is set for a witness that has said that it is done.
	Finished bool `json:"finished,omitempty"`
}

// Hearing lists only what is silent, so that it is empty in a healthy cluster and no job is written to stay fresh.
type Hearing struct {
	// Runs are the lapses of running jobs, by the run's key.
	Runs map[string][]Lapse `json:"runs,omitempty"`
	// Outages are those of a source of the whole cluster, or of many nodes.
	Outages []Lapse `json:"outages,omitempty"`
}

const (
	// missedReports is how many of its usual intervals a witness may be quiet.
	missedReports = 3
	// A job that sends no heartbeats, or is in a long phase that may hold them up, gets slowReporter times the least silence.
	slowReporter = 6
	// longestExcused is the longest outage of the service after which witnesses are still taken to be there.
	longestExcused = 5 * time.Minute
	// retiredAfter is when an idle node that is silent, or a source that was stopped, is taken to be gone on purpose.
	retiredAfter = 24 * time.Hour
)

// listener judges silence by when events arrived. least is the shortest that counts.
type listener struct {
	*Engine
	least time.Duration
}

func (e *Engine) listener() listener {
	return listener{e, e.settings.Detectors.TelemetryLost.MinSilence}
}

// patience is how long a witness may be quiet, given its usual interval or zero while that is unknown.
func (l listener) patience(every time.Duration) time.Duration {
	return max(l.least, missedReports*cmp.Or(every, l.least))
}

// overdue leaves out the service's last outage, so that a restart makes no witness silent and no silent one heard.
func (l listener) overdue(heard time.Time, patience time.Duration) bool {
	c := &l.Clock
	quiet := c.Now.Sub(heard)
	if away := c.Since.Sub(event.Later(heard, c.Left)); away > 0 && away <= longestExcused {
		quiet -= away
	}
	return quiet > patience
}

func (l listener) missed(h *heard) bool { return l.overdue(h.At, l.patience(h.interval())) }

// gone reports whether nothing at all comes from a node that has sent samples.
func (l listener) gone(node *nodeWatcher) bool {
	return len(node.Heard) > 0 && !slices.ContainsFunc(node.Heard, func(h heard) bool { return !l.overdue(node.Arrived, l.patience(h.interval())) })
}

// count adds a node or a rank to the lapse.
func (p *Lapse) count(silent bool, heard time.Time) {
	if p.All++; silent {
		p.Silent, p.Heard = p.Silent+1, event.Later(p.Heard, heard)
	}
}

func (e *Engine) hearing() Hearing {
	l := e.listener()
	h := Hearing{Runs: map[string][]Lapse{}, Outages: append(l.ofSources(), l.ofNodes()...)}
	for _, w := range e.Jobs {
		job, known := e.Timeline.Run(w.Run), &w.Detectors.Run
		if job.Over() || known.Suspended || known.Cancelled {
			continue
		}
		if lapses := l.ofRun(job, known); len(lapses) > 0 {
			h.Runs[job.Key] = lapses
		}
	}
	return h
}

func (l listener) ofRun(job *jobs.Run, known *run.Run) []Lapse {
	// A job that has just been resumed has its full time again.
	late := func(heard stats.Instant, patience time.Duration) bool {
		return l.overdue(max(heard, known.Woken).Time(), patience)
	}
	processes := Lapse{Witness: WitnessProcesses}
	known.Processes.EachNode(func(node string, arrived stats.Instant, every time.Duration) {
		if _, released := job.Released[node]; !released {
			processes.count(late(arrived, l.patience(every)), arrived.Time())
		}
	})
	lapses := []Lapse{l.ofReporter(WitnessSDK, known, &known.SDK, late), l.ofReporter(WitnessLog, known, &known.Log, late), processes}
	lapses = append(lapses, l.ofDevices(job, known, late)...)
	return slices.DeleteFunc(lapses, func(p Lapse) bool { return p.Silent == 0 })
}

type lateFunc func(heard stats.Instant, patience time.Duration) bool

func (l listener) ofReporter(witness Witness, known *run.Run, from *run.Reporter, late lateFunc) Lapse {
	if from.Arrived == 0 {
		return Lapse{}
	}
	sdk := witness == WitnessSDK
	var least time.Duration
	if !from.Beats {
		gap, _ := known.NormalGap(from)
		least = max(slowReporter*l.least, missedReports*gap)
	} else if sdk {
		least = min(slowReporter*l.least, known.Patience.For(known.Phase()))
	}
	var every time.Duration
	ranks := Lapse{Witness: witness}
	for _, rank := range from.Ranks {
		every = max(every, rank.Watch.Every)
		if sdk && rank.Watch.Beat != 0 && rank.Phase != run.PhaseDone {
			ranks.count(late(rank.Arrived, max(least, l.patience(rank.Watch.Every))), rank.Arrived.Time())
		}
	}
	finished := from.Stopped || sdk && (known.Finished() || from.InPhase[run.PhaseDone] > 0)
	if late(from.Arrived, max(least, l.patience(every))) {
		return Lapse{Witness: witness, Heard: from.Arrived.Time(), Silent: 1, All: 1, Finished: finished}
	} else if finished {
		return Lapse{}
	}
	return ranks
}

// ofDevices goes through the nodes that a run holds.
func (l listener) ofDevices(job *jobs.Run, known *run.Run, late lateFunc) []Lapse {
	gpus := Lapse{Witness: WitnessGPUs}
	others := []Lapse{{Witness: WitnessNodes}, {Witness: WitnessLinks}, {Witness: WitnessStorage}}
	for _, name := range job.NodeNames() {
		if _, released := job.Released[name]; released {
			continue
		}
		node := cmp.Or(l.watcher(name), &nodeWatcher{})
		others[0].count(l.gone(node), node.Arrived)
		for i := 1; i < len(others); i++ {
			// What fell silent before the job began was never its witness.
			if h := node.heardOf(event.Family(others[i].Witness)); h.At.After(job.Started) {
				others[i].count(l.missed(&h), h.At)
			}
		}
		samples := node.heardOf(event.FamilyGPU)
		switch held := known.GPUs.Held[l.Timeline.Name(name)]; {
		case held != nil:
			var lost stats.Instant
			for _, g := range *held {
				arrived := cmp.Or(g.Arrived, g.Watch.Seen)
				if late(arrived, l.patience(max(g.Watch.Every, samples.interval()))) && l.holds(job, g) {
					lost = max(lost, arrived)
				}
			}
			gpus.count(lost != 0, lost.Time())
		case len(job.GPUsOn(name)) == 0:
		case samples.At.IsZero():
			// A node that has never been sampled is missed only beside others that are.
			gpus.count(len(known.GPUs.Held) > 0 && l.overdue(job.Started, l.patience(0)), time.Time{})
		default:
			gpus.count(l.missed(&samples), samples.At)
		}
	}
	return append([]Lapse{gpus}, others...)
}

// holds is false for a GPU that was only taken to be the job's until more was known.
func (l listener) holds(job *jobs.Run, g *run.GPU) bool {
	return slices.Contains(l.Timeline.Holders(nil, g.Node, g.Device, l.Clock.Now, l.Clock.Now), job)
}

// ofSources finds the sources of the whole cluster that have stopped working. Each reports its health at every poll.
func (l listener) ofSources() (lapses []Lapse) {
	for _, source := range l.Sources {
		worked, scheduler := l.Worked[source.Name], source.Name == event.SourceScheduler
		var lapsed bool
		switch source.Status {
		case event.StatusStopped:
			lapsed = scheduler && l.missed(&worked) && !l.overdue(worked.At, retiredAfter)
		case event.StatusFailed:
			lapsed = l.missed(&worked) && (scheduler || worked.Every.Settled())
		default:
			lapsed = l.missed(&worked) && worked.Every.Settled()
		}
		if lapsed {
			lapses = append(lapses, Lapse{Witness: Witness(source.Name), Heard: worked.At})
		}
	}
	return lapses
}

// ofNodes finds many nodes that are silent, and a family of samples that many of the others have stopped sending.
// Storage is left out, since mounts come and go.
func (l listener) ofNodes() []Lapse {
	lapses := []Lapse{{Witness: WitnessNodes}, {Witness: WitnessGPUs}, {Witness: WitnessLinks}}
	for _, node := range l.Nodes {
		gone := l.gone(node)
		if len(node.Heard) == 0 || node.Name == "" || gone && l.retired(node, node.Arrived) {
			continue
		}
		lapses[0].count(gone, node.Arrived)
		for i := 1; i < len(lapses) && !gone; i++ {
			if h := node.heardOf(event.Family(lapses[i].Witness)); !h.At.IsZero() && (!l.missed(&h) || !l.retired(node, h.At)) {
				lapses[i].count(l.missed(&h), h.At)
			}
		}
	}
	// Many is a tenth and at least three, or all of a smaller cluster.
	return slices.DeleteFunc(lapses, func(p Lapse) bool { return p.Silent < max(2, min(p.All, 3), p.All/10) })
}

// retired reports whether nothing is expected of a node that has been silent since a time.
func (l listener) retired(node *nodeWatcher, since time.Time) bool {
	if l.Timeline.OutOfService(node.Name) {
		return true
	}
	stopped := slices.ContainsFunc(node.Sources, func(s Source) bool {
		return s.Name == event.SourceAgent && s.Status == event.StatusStopped && s.At.Equal(node.Arrived)
	})
	return (stopped || l.overdue(since, retiredAfter)) && len(l.Timeline.Holders(nil, node.Name, "", l.Clock.Now, l.Clock.Now)) == 0
}

// noteWorking keeps when a source of the whole cluster last worked. The service's own reports come only once.
func (e *Engine) noteWorking(ev *event.Event) {
	worked, known := e.Worked[ev.Source]
	if ev.Status != event.StatusOK || ev.Source == event.SourceService || !known && len(e.Worked) >= maxNamed {
		return
	}
	if e.Worked == nil {
		e.Worked = map[string]heard{}
	}
	worked.hear(ev.Arrived)
	e.Worked[ev.Source] = worked
}
