package sim

import (
	"math"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// work brings a job up to the present.
func (c *Cluster) work(j *job) {
	if j.suspended || j.stuck() {
		j.next = max(j.next, c.now+0.5)
	}
	for j.stage != over && j.next <= c.now {
		c.proceed(j)
	}
	if j.stage != over && j.beat <= c.now {
		j.beat += interval
		c.heartbeat(j, c.now)
		if j.faults == 0 && !j.suspended && c.config.Quirks && c.chance(3*daily) {
			c.interrupt(j)
		}
	}
}

// proceed ends the job's present record or stage, and begins the next.
func (c *Cluster) proceed(j *job) {
	at, was := j.next, j.stage
	if j.style == notebook {
		c.useNotebook(j)
		return
	}
	if was == training {
		j.record++
		c.report(j, at)
	}
	pause, length := evaluating, j.evalTime
	if at >= j.pauseDue && c.chance(0.5) {
		pause, length = saving, j.saveTime
	}
	switch {
	case was == finishing:
		j.stage = over
		c.heartbeat(j, at)
		j.stage = finishing
		c.end(j, event.StateCompleted, "")
		return
	case j.record >= j.records && j.faults == 0:
		j.stage, j.next = finishing, at+c.logUniform(5, 60)
		if c.quirk("work after the last step", 0.2) {
			j.next = at + c.between(2*minute, 20*minute)
		}
	// A long pause is put off during a fault, which would otherwise pass unseen.
	case was == training && at >= j.pauseDue && (j.faults == 0 || length < 3*minute):
		j.stage, j.next = pause, at+length*c.between(0.85, 1.15)
		j.pauseDue = j.next + j.pauseEvery
	default:
		j.stage = training
		j.next = at + c.timeStep(j)*float64(j.every)
	}
	if j.stage != was && (j.style == withSDK || j.style == withLog && j.announces && j.stage != training) {
		c.phase(j, at)
	}
}

// useNotebook runs a cell, after which its user thinks for a while.
func (c *Cluster) useNotebook(j *job) {
	switch {
	case c.now < j.lastUse+j.rest:
		j.next = j.lastUse + j.rest
	case j.faults == 0 && c.chance(0.05):
		c.end(j, event.StateCompleted, "")
	default:
		j.stage, j.rest = training, c.logUniform(30, 25*minute)
		j.lastUse = c.now + c.logUniform(20, 10*minute)
		j.next = j.lastUse + j.rest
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

func (c *Cluster) fromJob(j *job, r *rank, kind event.Type, at float64) *event.Event {
	e := c.emit(kind, event.SourceLog, c.at(at))
	e.Job, e.Attempt = j.id, j.attempt
	if j.style == withSDK {
		e.Source, e.Rank, e.Node, e.Device = event.SourceSDK, r.number, r.gpu.node.name, r.gpu.index
	}
	return e
}

// reportingRanks are the ranks that are heard: one for a log, and with the SDK all whose agent runs.
func (j *job) reportingRanks() []*rank {
	unheard := func(r *rank) bool { return r.gpu.node.mute || r.gpu.node.off }
	switch {
	case j.style != withSDK:
		return j.ranks[:1]
	case j.silenced || j.suspended:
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
	loss, norm, skipped := c.learn(j)
	first := len(c.events)
	for _, r := range j.reportingRanks() {
		e := c.fromJob(j, r, event.TypeStep, at)
		e.Step = int64(j.record * j.every)
		if j.announces && !c.config.Uniform {
			e.PlannedSteps = int64(max(j.records, j.record+int(bit(j.faults > 0))) * j.every)
		}
		c.put(event.Loss, loss)
		c.put(event.GradNorm, norm)
		if j.timed {
			c.put(event.StepSeconds, j.step)
		}
		if j.style == withSDK && len(j.ranks) > 1 {
			c.put(event.ComputeSeconds, r.compute)
			c.put(event.AllReduceSeconds, j.step-r.compute-r.dataWait)
		}
		if j.style == withSDK {
			c.put(event.DataWaitSeconds, r.dataWait)
		}
		if j.rampEvery > 0 {
			c.put(event.BatchSize, 256*j.batch())
		}
		if skipped {
			c.put(event.StepSkipped, 1)
		}
	}
	if j.style != buffered {
		j.logBytes += 120
		return
	}
	held := c.events[first]
	held.Values = slices.Clone(held.Values)
	c.events, j.unflushed = c.events[:first], append(j.unflushed, held)
	if len(j.unflushed) >= j.burst || j.record == j.records {
		for _, e := range j.unflushed {
			e.Time = held.Time
			c.events = append(c.events, e)
		}
		// The output buffer is flushed because it is full.
		j.unflushed, j.logBytes = j.unflushed[:0], j.logBytes+8192
	}
}

var phases = [...]event.Phase{event.PhaseStartup, event.PhaseTrain, event.PhaseEval, event.PhaseCheckpoint, event.PhaseTrain, event.PhaseDone}

func (c *Cluster) phase(j *job, at float64) {
	for _, r := range j.reportingRanks() {
		c.fromJob(j, r, event.TypeHeartbeat, at).Phase = phases[j.stage]
	}
}

// heartbeat emits a heartbeat from each rank's SDK, or one from a poll of the log.
func (c *Cluster) heartbeat(j *job, at float64) {
	switch {
	case j.style == withSDK:
		c.phase(j, at)
	case !c.config.Uniform:
		// Imports, compilers and data preparation write to standard error, which is never held back.
		j.logBytes += 300 * bit(j.chatty && j.stage != over || j.stage == starting && c.chance(interval/(2*minute)))
		c.fromJob(j, nil, event.TypeHeartbeat, at)
		c.put(event.LogBytes, j.logBytes)
	}
}

func (c *Cluster) raise(r *rank, class event.ErrorClass, text string) {
	e := c.fromJob(r.job, r, event.TypeError, c.now)
	e.Class, e.Text = class, text
}

// interrupt makes something harmless happen to a job, such as a suspension or a caught error.
func (c *Cluster) interrupt(j *job) {
	switch {
	case c.quirk("suspension", 0.2):
		j.suspended = true
		c.announce(j, event.StateSuspended, "")
		c.after(c.between(2*minute, 45*minute), func() {
			j.suspended, j.lastUse = false, math.Max(j.lastUse, c.now+interval)
			if j.stage != over {
				c.announce(j, event.StateRunning, "")
			}
		})
	case c.quirk("requeue", 0.15):
		c.end(j, event.StateRequeued, "")
	case c.quirk("owner's cancel", 0.2):
		if j.style != withSDK {
			c.raise(j.ranks[0], event.ClassCancelled, "slurmstepd: error: *** JOB "+j.id+" CANCELLED ***")
		}
		c.raise(j.ranks[0], event.ClassSignal, "SignalException: Process got signal: 15")
		c.end(j, event.StateCancelled, "")
	case !j.stepping() || j.style > withLog:
	case c.quirk("caught error", 0.6):
		c.raise(j.ranks[0], pick(c.random, []event.ErrorClass{event.ClassCUDAOOM, event.ClassException}), "attempt 1 of 5 failed, trying again")
	case j.record > 100 && c.quirk("resume from a checkpoint", 1):
		j.record -= 20 + c.IntN(j.record-50)
		j.next += c.between(5, 30)
	}
}
