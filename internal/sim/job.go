package sim

import (
	"math"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// style is how a job reports its progress.
type style int

const (
	withSDK style = iota
	withLog
	// buffered output comes in bursts, and withheld output never.
	buffered
	withheld
)

type phase int

const (
	starting phase = iota
	stepping
	evaluating
	saving
	finishing
	over
)

// hang is the way in which a job is stuck: in a collective, which keeps its GPUs spinning, or on the host.
type hang int

const (
	spinning hang = iota + 1
	blocked
)

type job struct {
	id        string
	attempt   int
	shape     Shape
	spec      event.JobSpec
	submitted float64
	ranks     []*rank
	files     *fileSystem
	style     style
	sight     sight
	// plan is nil for a job that was drawn.
	plan *Plan
	// The attempt after a resumable one has it as earlier, and goes on from its lastSave.
	resumable bool
	earlier   *job
	lastSave  save
	// program is the present stage, and later are those to come.
	*program
	later []*program
	profile
	learning
	output

	phase phase
	// next is when the present record or phase ends, and beat when the job next shows itself alive.
	next, beat float64
	// record counts the steps that are logged, and step is the time of the last one.
	record   int
	step     float64
	wander   float64
	pauseDue float64
	// The stage began at began, and its last record came at printed. smoothed is a progress bar's idea of a step.
	began, printed, smoothed float64
	hasSaved                 bool
	suspended                bool
	lastUse                  float64

	// The faults. slowness and collective are the shares by which compute and AllReduce have grown.
	hang                 hang
	slowness, collective float64
	chatty, silenced     bool
	faults               int
	// culprit is the rank for which the others wait, if the hang has one.
	culprit      *rank
	culpritState event.ProcessState
	culpritPlace place
}

// save is what a checkpoint holds.
type save struct {
	record   int
	learning learning
}

// profile is how a healthy stage behaves, which its code and data decide.
type profile struct {
	// The healthy parts of a step, in seconds, and the deviation of its compute time.
	compute, comm, jitter float64
	// A record is logged every so many steps, up to records.
	every, records int
	// intensity is the power that its kernels want, over the limit, and clocks the share of the clock that it asks for.
	intensity, clocks float64
	// reads and lookups are those of one rank in one step.
	reads, lookups float64
	// It pauses for an evaluation or a checkpoint, which a log may not announce.
	pauseEvery, evalTime, saveTime float64
	// saveRate is the writes a second of each rank's checkpoint.
	saveRate  float64
	announces bool
	// evalEvery is how often a step includes an evaluation, and rampEvery and cachedFrom
	// the records at which the batch grows and the data is all in memory.
	evalEvery, rampEvery, cachedFrom int
	rank0Logs                        bool
	// In its pauses it sleeps, leaves the work to rank 0, or stays in one call.
	sleeps, rank0Alone, longCalls bool
}

type rank struct {
	job    *job
	gpu    *gpu
	number int
	// skew is how this rank always differs from the others, and lag a fault's share on top.
	skew, lag float64
	// The parts of its last step.
	compute, dataWait float64
}

// launch draws what a job runs, and how it is watched.
func (c *Cluster) launch(j *job) {
	j.later, j.files, j.beat = []*program{instrumented}, pick(c.random, c.systems), c.now+c.between(0, interval)
	switch {
	case c.config.Uniform:
		if c.uniformRanks >= c.config.UniformRanks {
			j.style = withheld
		}
		c.uniformRanks += len(j.ranks)
	case j.plan != nil:
		if j.later = j.plan.programs(); j.later[0] != instrumented {
			j.style = withLog
			c.follow(j)
		}
	case c.chance(0.65):
		j.style, j.later = withLog, c.drawPrograms(len(j.ranks))
		c.follow(j)
		j.spec.Interactive = j.later[0] == jupyter && c.chance(0.5)
		switch {
		case j.later[0].work == serves:
		case c.quirk("buffered output", 0.15):
			j.style = buffered
		case c.quirk("withheld output", 0.08):
			j.style = withheld
		}
	}
	if c.config.Processes {
		j.sight = pick(c.random, []sight{unseen, kernelOnly, withStacks, withStacks})
	}
	if c.config.AllStacks {
		j.sight = withStacks
	}
	if j.attempt > 0 {
		c.tally.Runs[j.id] += "; requeued as "
	}
	c.tally.Runs[j.id] += [...]string{"SDK", "log", "buffered log", "withheld log"}[j.style] + [...]string{"", ", processes", ", stacks"}[j.sight]
	for _, p := range j.later {
		c.tally.Runs[j.id] += ", " + p.name
	}
	c.nextStage(j, c.now)
	if j.work < prepares && c.quirk("long start-up", 0.08) {
		wait := c.between(10*minute, 47*minute)
		j.next, j.pauseDue = j.next+wait, j.pauseDue+wait
	}
	if c.quirk("short job fails with no error", 0.04) {
		j.spec.Name = "try-" + j.id
		c.after(c.between(5, 20), func() {
			if !j.stuck() {
				c.end(j, event.StateFailed, "")
			}
		})
	}
}

// nextStage starts the job's next program. The spreads follow real logs: step times differ by 0.2% to 3% from one to the next, and by more on shared nodes.
func (c *Cluster) nextStage(j *job, at float64) {
	j.program, j.later = j.later[0], j.later[1:]
	step, startup := c.logUniform(0.3, 6), c.logUniform(20, 3*minute)
	h := profile{clocks: 1, intensity: c.between(0.55, 0.95), jitter: c.logUniform(0.003, 0.05), announces: j.style == withSDK || c.chance(0.5)}
	length := c.between(1.5*hour, 9*hour)
	switch {
	case c.config.Uniform:
		step, startup = 1, c.Float64()
	case j.work == prepares:
		step, length = step/1000, c.logUniform(minute, 20*minute)
	case j.work == simulates:
		step /= 100
	}
	h.every = int(math.Ceil(c.logUniform(4, 20) / step))
	if j.learns() && c.quirk("100 s steps", 0.04) {
		step, h.every = c.between(90, 120), 1
	}
	h.comm = bit(len(j.ranks) > 1) * step * c.between(0.05, 0.3)
	h.compute = step - h.comm
	h.reads, h.lookups = step*c.logUniform(3, 40), step*c.logUniform(1, 20)
	h.records = int(length / step / float64(h.every))
	if j.work == serves {
		h.every, h.records = 1, 5+c.IntN(35)
	}
	if c.now == 0 && c.config.Quirks {
		// The cluster has been busy before, so its first jobs do not all have a whole run ahead.
		h.records = 1 + int(float64(h.records)*c.Float64())
	}
	h.pauseEvery, h.evalTime, h.saveTime = c.between(30*minute, 2*hour), c.logUniform(15, 3*minute), c.logUniform(10, 2*minute)
	h.saveRate = c.logUniform(40, 800)
	if c.config.Uniform {
		h.every, h.records, h.pauseEvery = 1, math.MaxInt32, math.Inf(1)
	}
	if j.learns() {
		c.addQuirks(&h, j)
		c.addProcessQuirks(&h, j)
	} else {
		h.pauseEvery = math.Inf(1)
	}
	pipeline := len(j.ranks) > 1 && c.quirk("pipeline stages", 0.25)
	for _, r := range j.ranks {
		r.skew = c.around(0.015) * (1 - bit(pipeline)*c.between(0, 0.35))
	}
	j.profile, j.learning, j.phase, j.record = h, c.newLearning(), starting, 0
	j.next, j.pauseDue = at+startup, at+startup+bit(!h.sleeps)*h.pauseEvery
	j.lastUse, j.step, j.smoothed, j.lastSave = at, step, step, save{0, j.learning}
	if j.plan != nil {
		j.followPlan(at)
	}
}

func (c *Cluster) addQuirks(h *profile, j *job) {
	if c.quirk("power cap", 0.3) {
		h.intensity = c.logUniform(1.05, 2.5)
	} else if c.quirk("application clocks", 0.08) {
		h.clocks = c.between(0.6, 0.85)
	}
	if h.announces && c.quirk("long evaluation and checkpoint", 0.15) {
		h.evalTime, h.saveTime = c.between(5*minute, 25*minute), c.between(5*minute, 25*minute)
	}
	if c.quirk("evaluation inside a step", 0.2) {
		h.evalEvery = 10 + c.IntN(90)
	}
	if (j.style == withSDK || j.prints("batch")) && c.quirk("batch-size ramp", 0.08) {
		h.rampEvery = 60 + c.IntN(200)
	}
	if c.quirk("data cached, no more reads", 0.15) {
		h.cachedFrom = 100 + c.IntN(500)
	}
	h.rank0Logs = len(j.ranks) > 1 && c.quirk("rank 0 logs", 0.4)
}

func (j *job) stuck() bool { return j.hang != 0 || j.files.hungSince > 0 && j.reading() }

func (j *job) advancing() bool { return j.phase == stepping && !j.suspended && !j.stuck() }

func (j *job) reading() bool {
	return j.work != serves && (j.cachedFrom == 0 || j.record < j.cachedFrom)
}

// demand is the share of time in which a rank has a kernel running, and the power that it wants.
// A rank that waits in a collective is busy, and draws little.
func (c *Cluster) demand(r *rank) (busy, effort float64) {
	const spin = 0.08
	j := r.job
	switch {
	case r == j.culprit && j.culpritState != event.ProcessRunning, j.phase == evaluating && j.sleeps:
		return 0, 0
	case j.hang == spinning, j.rank0Alone && r.number > 0 && (j.phase == evaluating || j.phase == saving) && !j.suspended:
		return 1, spin
	case j.suspended, j.stuck(), j.work == prepares, j.phase == saving, j.phase == starting && j.next-c.now > minute:
		return 0, 0
	case j.work == serves:
		busy = bit(c.now < j.lastUse) * c.between(0.1, 1)
		return busy, busy * 0.6
	case j.phase != stepping:
		busy = c.between(0.3, 0.9)
		return busy, busy * 0.6 * min(1, j.intensity)
	}
	busy = min(1, (1-r.dataWait/j.step)*c.between(0.96, 1.02))
	working := r.compute / j.step
	return busy, working*j.intensity + max(0, busy-working)*spin
}

// traffic is the bytes that one rank sends to other nodes each second.
func (j *job) traffic() float64 {
	if j.shape.Nodes == 1 || !j.advancing() {
		return 0
	}
	return 4e9 * j.comm / j.step
}

func (j *job) fileLoad() fileLoad {
	switch {
	case j.suspended || j.hang != 0 || j.work == serves:
		return fileLoad{}
	case j.phase == saving:
		return fileLoad{lookups: 300, writes: j.saveRate}
	case j.phase == starting:
		return fileLoad{lookups: 150, reads: 20}
	case !j.reading():
		return fileLoad{}
	}
	return fileLoad{lookups: j.lookups / j.step, reads: j.reads / j.step}
}
