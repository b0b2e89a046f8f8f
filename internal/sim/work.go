package sim

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// work brings a job up to the present.
func (c *Cluster) work(j *job) {
	if j.suspended || j.stuck() {
		j.next = max(j.next, c.now+0.5)
	}
	for j.phase != over && j.next <= c.now {
		at := j.next
		c.proceed(j)
		c.read(j, at)
	}
	c.read(j, c.now)
	if j.phase != over && j.beat <= c.now {
		j.beat += interval
		c.heartbeat(j, c.now)
		if j.faults == 0 && !j.suspended && c.config.Quirks && c.chance(3*daily) {
			c.interrupt(j)
		}
	}
}

// proceed ends the job's present record or phase, and begins the next.
func (c *Cluster) proceed(j *job) {
	at, was := j.next, j.phase
	switch was {
	case starting:
		j.began, j.printed = at, at
		j.stdout(c.fill(j, j.begin, at))
	case stepping:
		j.record++
		c.report(j, at)
	case evaluating:
		j.stdout(c.fill(j, j.evaluated, at))
	case saving:
		j.hasSaved, j.lastSave = true, save{j.record, j.learning}
		c.mention(j, j.saved, at)
	}
	pause, length := evaluating, j.evalTime
	if at >= j.pauseDue && !j.sleeps && (j.plan != nil || c.chance(0.5)) {
		pause, length = saving, j.saveTime
	}
	switch {
	case was == finishing:
		c.finish(j, at)
		return
	case j.record >= j.records:
		j.stdout(c.fill(j, j.end, at))
		j.phase, j.next = finishing, at+c.logUniform(5, 60)
		if j.learns() && c.quirk("work after the last step", 0.2) {
			j.next = at + c.between(2*minute, 20*minute)
		}
	// A long pause is put off during a fault, which would otherwise pass unseen.
	case was == stepping && at >= j.pauseDue && (j.faults == 0 || length < 3*minute):
		j.phase, j.next = pause, at+length*c.between(0.85, 1.15)
		j.pauseDue = j.next + j.pauseEvery
		c.mention(j, map[phase]string{evaluating: j.evaluating, saving: j.saving}[pause], at)
	case j.work == serves:
		j.phase, j.lastUse = stepping, at+c.logUniform(20, 10*minute)
		j.next = j.lastUse + c.logUniform(30, 25*minute)
	default:
		j.phase = stepping
		j.next = at + c.timeStep(j)*float64(j.every)
	}
	if j.phase != was && j.style == withSDK {
		c.beatSDK(j, at)
	}
}

// mention prints a pause's beginning or end, if the job is one that does.
func (c *Cluster) mention(j *job, text string, at float64) {
	if j.announces {
		j.stdout(c.fill(j, text, at))
	}
}

// finish ends a stage, and with the last one the job.
func (c *Cluster) finish(j *job, at float64) {
	j.flush()
	switch {
	case len(j.later) > 0:
		c.nextStage(j, at)
	case j.spec.Interactive && c.quirk("interactive job's exit code", 0.4):
		c.end(j, event.StateFailed, "")
	default:
		if j.style == withSDK {
			j.phase = over
			c.beatSDK(j, at)
			j.phase = finishing
		}
		c.end(j, event.StateCompleted, "")
	}
}

// timeStep works out the next record's step. Every rank waits in the collective for the slowest.
func (c *Cluster) timeStep(j *job) float64 {
	j.wander = 0.98*j.wander + 0.003*c.NormFloat64()
	warmUp := 1 + 3/float64(1+j.record*j.record)
	shared := j.compute * j.batch() * warmUp * (1 + j.wander + j.slowness) * max(0.8, 1+j.jitter*c.heavyTailed())
	if c.config.Quirks && c.chance(0.002) {
		shared *= c.between(1.3, 2.5)
	}
	if j.work == solves {
		shared *= c.logUniform(0.3, 8)
	}
	// Loaders work ahead, on several threads, so the job waits only once they take longer than the step.
	fs := j.files
	loading := bit(j.reading()) * (j.reads*(fs.transfer+fs.transferDelay) + j.lookups*(fs.lookup+fs.lookupDelay)) / 4
	slowest, drag := 0.0, 1.0
	for _, r := range j.ranks {
		r.compute = shared * r.skew * (1 + r.lag) * (0.15 + 0.85/(1-r.gpu.drop)) * c.around(j.jitter/2)
		if r.number == 0 && j.rank0Logs && j.record%5 == 0 {
			r.compute *= 1.4
		}
		r.dataWait = 0.01*j.compute*c.around(0.3) + max(0, loading-r.compute)
		slowest = max(slowest, r.compute+r.dataWait)
		if j.shape.Nodes > 1 {
			drag = max(drag, r.gpu.port().drag())
		}
	}
	j.step = slowest + j.comm*drag*(1+j.collective)*warmUp*warmUp*c.around(0.06)
	if j.evalEvery > 0 && j.record%j.evalEvery == j.evalEvery-1 {
		j.step += min(2*j.compute, 30/float64(j.every))
	}
	return j.step
}

// batch is the size of the batch, over the first.
func (j *job) batch() float64 {
	if j.rampEvery == 0 {
		return 1
	}
	return 1 + 0.5*float64(min(4, j.record/j.rampEvery))
}

func (c *Cluster) fromRank(r *rank, kind event.Type, at float64) *event.Event {
	e := c.emit(kind, event.SourceSDK, c.at(at))
	e.Job, e.Attempt, e.Rank, e.Node, e.Device = r.job.id, r.job.attempt, r.number, r.gpu.node.name, r.gpu.index
	return e
}

// reportingRanks are the ranks whose SDK is heard, which needs their agent to run.
func (j *job) reportingRanks() []*rank {
	unheard := func(r *rank) bool { return r.gpu.node.mute || r.gpu.node.off }
	switch {
	case j.style != withSDK || j.silenced || j.suspended:
		return nil
	case slices.ContainsFunc(j.ranks, unheard):
		return slices.DeleteFunc(slices.Clone(j.ranks), unheard)
	}
	return j.ranks
}

func (c *Cluster) report(j *job, at float64) {
	if j.style == withheld {
		return
	}
	c.learn(j)
	j.smoothed, j.printed = 0.7*j.smoothed+0.3*(at-j.printed)/float64(j.every), at
	j.stderr(c.fill(j, j.bar, at))
	j.stdout(c.fill(j, j.line, at))
	for _, r := range j.reportingRanks() {
		e := c.fromRank(r, event.TypeStep, at)
		e.Step = int64(j.record * j.every)
		if !c.config.Uniform {
			e.PlannedSteps = int64(j.records * j.every)
		}
		c.put(event.Loss, j.loss)
		c.put(event.GradNorm, j.gradNorm)
		c.put(event.StepSeconds, j.step)
		if len(j.ranks) > 1 {
			c.put(event.ComputeSeconds, r.compute)
			c.put(event.AllReduceSeconds, j.step-r.compute-r.dataWait)
		}
		c.put(event.DataWaitSeconds, r.dataWait)
		if j.rampEvery > 0 {
			c.put(event.BatchSize, 256*j.batch())
		}
		if j.skipped {
			c.put(event.StepSkipped, 1)
		}
	}
}

var phases = [...]event.Phase{event.PhaseStartup, event.PhaseTrain, event.PhaseEval, event.PhaseCheckpoint, event.PhaseTrain, event.PhaseDone}

func (c *Cluster) beatSDK(j *job, at float64) {
	for _, r := range j.reportingRanks() {
		e := c.fromRank(r, event.TypeHeartbeat, at)
		if e.Phase = phases[j.phase]; !j.announces && (j.phase == evaluating || j.phase == saving) {
			e.Phase = event.PhaseTrain
		}
	}
}

// heartbeat emits a heartbeat from each rank's SDK, or one from a poll of the log.
func (c *Cluster) heartbeat(j *job, at float64) {
	c.beatSDK(j, at)
	if j.log == nil {
		return
	}
	e := c.emit(event.TypeHeartbeat, event.SourceLog, c.at(at))
	e.Job, e.Attempt = j.id, j.attempt
	c.put(event.LogBytes, j.logBytes)
	switch {
	case j.phase == over:
	case j.chatty:
		j.stderr("WARNING: the shard server did not answer, retrying\n")
	case j.phase == starting && c.chance(interval/(2*minute)):
		j.stderr("/env/lib/python3.11/site-packages/hub/file.py:797: FutureWarning: `resume` is deprecated\n  warnings.warn(\n")
	}
}

// raise has a rank report an exception, through the SDK or as a traceback. Each job has a script of its own.
func (c *Cluster) raise(r *rank, class event.ErrorClass, exception string) {
	j, script := r.job, "run"+r.job.id+".py"
	if j.style == withSDK {
		e := c.fromRank(r, event.TypeError, c.now)
		e.Class, e.Text = class, fmt.Sprintf("%s\n  File %q, line 88, in main", exception, script)
	}
	j.stderr("\n")
	for line := range strings.Lines(traceback(script, exception)) {
		if len(j.ranks) > 1 {
			line = fmt.Sprintf("[rank%d]: %s", r.number, line)
		}
		j.stderr(line)
	}
}

// kill has the scheduler end a job, which loses what its buffer holds.
func (c *Cluster) kill(j *job, state event.State) {
	why := map[event.State]string{event.StateTimeout: " DUE TO TIME LIMIT", event.StateRequeued: " DUE TO JOB REQUEUE"}[state]
	j.stderr(fmt.Sprintf("slurmstepd: error: *** JOB %s ON %s CANCELLED AT %s%s ***\n", j.id, j.ranks[0].gpu.node.name, c.Now().Format("2006-01-02T15:04:05"), why))
	if j.learns() && (len(j.ranks) > 1 || j.style == withSDK) {
		c.raise(j.ranks[0], event.ClassSignal, "torch.distributed.elastic.multiprocessing.api.SignalException: Process 4711 got signal: 15")
	}
	c.end(j, state, "")
}

// interrupt makes something harmless happen to a job, such as a suspension or a caught error.
func (c *Cluster) interrupt(j *job) {
	switch {
	case c.quirk("suspension", 0.2):
		j.suspended = true
		c.announce(j, event.StateSuspended, "")
		c.after(c.between(2*minute, 45*minute), func() {
			j.suspended, j.lastUse = false, math.Max(j.lastUse, c.now+interval)
			if j.phase != over {
				c.announce(j, event.StateRunning, "")
			}
		})
	case c.quirk("requeue", 0.15):
		c.kill(j, event.StateRequeued)
	case c.quirk("owner's cancel", 0.2):
		c.kill(j, event.StateCancelled)
	case (j.hasSaved || !j.learns() && len(j.later) == 0) && c.quirk("routine time limit", 0.4):
		c.kill(j, event.StateTimeout)
	case !j.advancing():
	case j.mishap != "" && c.quirk("traceback that the job outlives", 0.6):
		j.stderr("\n" + j.mishap)
	case j.style == withSDK && c.quirk("caught error", 0.6):
		c.raise(j.ranks[0], pick(c.random, []event.ErrorClass{event.ClassCUDAOOM, event.ClassException}), "attempt 1 of 5 failed, trying again")
	case j.hasSaved && j.record > 100 && c.quirk("resume from a checkpoint", 1):
		c.mention(j, "\nResuming from checkpoint run/last.pt\n", c.now)
		j.record -= 20 + c.IntN(j.record-50)
		j.next += c.between(5, 30)
	}
}
