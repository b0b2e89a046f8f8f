package sim

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// sight is how much the agents see of a job's processes.
type sight int

const (
	unseen sight = iota
	// kernelOnly is a node without py-spy.
	kernelOnly
	withStacks
)

// place is a stack: the library's frames, and then the job's own.
type place []string

var (
	inReduce  = place{"all_reduce (distributed_c10d.py:2935)", "wrapper (c10d_logger.py:81)", "train (train.py:120)"}
	inBarrier = place{"barrier (distributed_c10d.py:4888)", "wrapper (c10d_logger.py:81)", "train (train.py:141)"}
	inJoin    = place{"_create_c10d_store (rendezvous.py:198)", "init_process_group (distributed_c10d.py:1762)", "main (train.py:31)"}
	inLoader  = place{"select (selectors.py:415)", "_try_get_data (dataloader.py:1275)", "train (train.py:104)"}
	inKernel  = place{"select (selectors.py:468)", "run_forever (base_events.py:608)", "start (kernelapp.py:739)", "<module> (launch.py:18)"}
	inServer  = place{"select (selectors.py:468)", "run_forever (base_events.py:608)", "<module> (serve.py:18)"}
	inOwnCode = place{"train (train.py:123)"}
	inHelper  = place{"upload (util.py:57)"}
)

// process is what a rank's process is doing. A rank that waits for its GPU or in NCCL polls, and so is busy.
func (j *job) process(c *Cluster, r *rank) (state event.ProcessState, at place, moving bool) {
	const running, sleeping = event.ProcessRunning, event.ProcessSleeping
	switch culprit := r == j.culprit; {
	case j.suspended:
		return event.ProcessStopped, inOwnCode, false
	case culprit:
		return j.culpritState, j.culpritPlace, false
	case j.culprit != nil && j.phase == starting:
		return sleeping, inJoin, false
	case j.culprit != nil && j.phase == finishing:
		return event.ProcessGone, nil, false
	case j.hang == spinning || j.culprit != nil:
		return running, inReduce, false
	case j.hang == blocked:
		return sleeping, inHelper, false
	case j.stuck():
		return event.ProcessBlocked, inLoader, false
	case j.work == serves && c.now >= j.lastUse && j.program == jupyter:
		return sleeping, inKernel, false
	case j.work == serves && c.now >= j.lastUse:
		return sleeping, inServer, false
	case j.phase == evaluating && j.sleeps:
		return sleeping, inHelper, false
	case j.phase != stepping && j.rank0Alone && r.number > 0:
		return running, inBarrier, false
	}
	// One long call, such as a compilation, shows no movement.
	return running, inOwnCode, j.phase == stepping || !j.longCalls
}

// sampleProcesses emits what a node sees of each of its jobs.
func (c *Cluster) sampleProcesses(n *node) {
	var seen []*job
	for _, g := range n.gpus {
		if g.rank != nil && !slices.Contains(seen, g.rank.job) {
			seen = append(seen, g.rank.job)
			c.lookAt(g.rank.job, n, event.TypeProcesses, n.due)
		}
	}
}

// Look has a job's nodes take its stacks, which takes them a few seconds.
func (c *Cluster) Look(id string) {
	c.after(c.between(2, 4), func() {
		i := slices.IndexFunc(c.running, func(j *job) bool { return j.id == id })
		for _, n := range c.nodes {
			if i >= 0 && !n.mute && !n.off {
				c.lookAt(c.running[i], n, event.TypeStacks, c.now)
			}
		}
	})
}

func (c *Cluster) lookAt(j *job, n *node, kind event.Type, at float64) {
	seen, cores := &event.Processes{Size: len(j.ranks)}, 0.0
	for _, r := range j.ranks {
		if r.gpu.node != n || j.sight == unseen || j.phase == over {
			continue
		}
		state, frames, moving := j.process(c, r)
		g := event.RankGroup{Ranks: []int{r.number}, State: state, Busy: state == event.ProcessRunning}
		if state == event.ProcessBlocked {
			g.Mount = j.files.name
		}
		if kind == event.TypeStacks && j.sight == withStacks && frames != nil {
			g.Frames, g.Own, g.Motion = frames, frames[len(frames)-1], event.MotionStill
			if moving {
				g.Motion = event.MotionMoving
			}
		}
		seen.Groups, cores = append(seen.Groups, g), cores+bit(g.Busy)+0.01
	}
	if len(seen.Groups) == 0 {
		return
	}
	e := c.emit(kind, event.SourceProcesses, c.at(at))
	e.Job, e.Attempt, e.Node, e.Processes = j.id, j.attempt, n.name, seen
	if load := j.fileLoad(); kind == event.TypeProcesses {
		c.put(event.ProcessCores, cores)
		c.put(event.ProcessIO, 500+bit(!j.stuck() && (j.phase != evaluating || !j.sleeps && !j.longCalls))*(load.reads/8+load.writes)*requestBytes)
	}
}

// addProcessQuirks adds the quiet spells that only a job's processes can show to be healthy.
func (c *Cluster) addProcessQuirks(h *profile, j *job) {
	if j.sight == unseen {
		return
	}
	h.rank0Alone, h.longCalls = len(j.ranks) > 1 && c.quirk("rank 0 works while the others wait", 0.3), c.quirk("one long call, as in a compilation", 0.2)
	switch {
	case j.style == withSDK && c.quirk("SDK with no phases", 0.3):
		h.announces, h.evalTime = false, c.logUniform(minute, 20*minute)
	case !h.announces && c.quirk("long silent evaluation", 0.15):
		h.evalTime, h.saveTime = c.between(5*minute, 25*minute), c.between(2*minute, 10*minute)
	case !h.announces && c.quirk("sleep between rounds", 0.1):
		h.sleeps, h.pauseEvery = true, c.between(2*minute, 10*minute)
	}
}

func hangScenarios() []Scenario {
	seen := func(r *rank) bool { return parallel(r) && r.job.sight == withStacks && r.job.work < prepares }
	stepping := func(r *rank) bool { return seen(r) && counts(r) }
	// Of two ranks in different collectives, either may be the one at fault.
	outvoted := func(r *rank) bool { return stepping(r) && len(r.job.ranks) > 2 }
	hangs := func(name string, where scope, suits func(*rank) bool, state event.ProcessState, at place) Scenario {
		expected := Expected{Kind: "training_stalled", Symptoms: []event.Kind{"gpu_idle"}, NamesRank: true}
		return Scenario{name, expected, 0, 0, where, suits, 0, func(c *Cluster, _ *Fault, r *rank) func() {
			j := r.job
			j.hang, j.culprit, j.culpritState, j.culpritPlace = spinning, r, state, at
			if where != inJob {
				j.hang = blocked
			}
			return c.cancel(j)
		}}
	}
	return []Scenario{
		hangs("one rank's loader blocks", inJob, stepping, event.ProcessSleeping, inLoader),
		hangs("a rank is stopped", inJob, func(r *rank) bool { return parallel(r) && r.job.sight != unseen && r.job.work != serves }, event.ProcessStopped, inOwnCode),
		hangs("a rank skips a collective", inJob, outvoted, event.ProcessRunning, inBarrier),
		hangs("a rank never joins", inStartUp, seen, event.ProcessSleeping, inHelper),
		hangs("a rank never exits", inLastSave, seen, event.ProcessSleeping, inHelper),
	}
}
