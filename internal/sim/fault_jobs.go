package sim

import (
	"math"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// WaitKind is the kind of finding about a job that waits in the queue for too long.
const WaitKind event.Kind = "queue_wait"

func logs(r *rank) bool     { return r.job.style <= withLog }
func sdk(r *rank) bool      { return r.job.style == withSDK }
func parallel(r *rank) bool { return len(r.job.ranks) > 1 }
func compared(r *rank) bool { return sdk(r) && parallel(r) }

func jobScenarios() []Scenario {
	// A rise by some share means nothing for a loss that can be negative, or that swings by as much.
	falls := func(r *rank) bool { return logs(r) && !r.job.negative && r.job.swing == 0 }
	var (
		hangsBusy  = expect("training_stalled", anySize)
		hangsIdle  = expect("training_stalled", anySize, "gpu_idle")
		slowSteps  = expect("step_slowdown", Threshold{Size: 0.15})
		straggler  = Expected{Kind: "straggler", Symptoms: []event.Kind{"step_slowdown"}, Threshold: Threshold{Size: 0.2}, NamesRank: true}
		slowReduce = expect("allreduce_slow", Threshold{Size: 1}, "step_slowdown")
		nonFinite  = expect("loss_nonfinite", anySize, "loss_spike", "loss_divergence", "gradient_anomaly")
		spike      = expect("loss_spike", Threshold{Size: 0.2, TimesUsual: 6}, nonFinite.Symptoms...)
		divergence = expect("loss_divergence", Threshold{Size: 0.1, TimesUsual: 2}, nonFinite.Symptoms...)
		idle       = expect("gpu_idle", Threshold{Size: 30})
		waiting    = expect(WaitKind, anySize)
	)
	crash := func(name string, class event.ErrorClass, text string, state event.State) Scenario {
		return Scenario{name, expect("training_crashed", anySize), 0, 0, inJob, nil, 0, func(c *Cluster, _ *Fault, r *rank) func() {
			c.crash(r, class, text, state)
			return nil
		}}
	}
	gradient := func(name string, least, most, factor float64) Scenario {
		return Scenario{name, expect("gradient_anomaly", Threshold{Size: 10}), least, most, inJob, logs, 20, func(_ *Cluster, f *Fault, r *rank) func() {
			r.job.normFactor = factor + f.Size
			return set(&r.job.badNorm, true)
		}}
	}
	return []Scenario{
		{"collective hangs", hangsBusy, 0, 0, inJob, parallel, 8, stall(spinning, false)},
		{"endless retries", hangsIdle, 0, 0, inJob, logs, 8, stall(blocked, true)},
		{"data loader deadlocks", hangsIdle, 0, 0, inJob, logs, 8, stall(blocked, false)},
		{"checkpoint never ends", hangsIdle, 0, 0, inJob, sdk, 0, func(c *Cluster, f *Fault, r *rank) func() {
			r.job.stage, f.lasts = saving, 45*minute
			return stall(blocked, false)(c, f, r)
		}},

		crash("out of GPU memory", event.ClassCUDAOOM, "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.50 GiB", event.StateFailed),
		crash("uncaught exception", event.ClassException, "KeyError: 'attention_mask'", event.StateFailed),
		crash("NCCL error", event.ClassNCCLError, "ncclInternalError: Internal check failed.", event.StateFailed),
		crash("time limit", event.ClassTimeLimit, "slurmstepd: error: *** JOB CANCELLED DUE TO TIME LIMIT ***", event.StateTimeout),
		{"illegal memory access", fatalGPU, 0, 0, inGPU, nil, 0, func(c *Cluster, _ *Fault, r *rank) func() {
			c.xid(r.gpu, 31, 1, "MMU Fault: ENGINE GRAPHICS")
			c.crash(r, event.ClassCUDAError, "RuntimeError: CUDA error: an illegal memory access was encountered", event.StateFailed)
			return nil
		}},

		// The size is the share by which the step, a rank's compute time or the collective grows.
		{"job slows", slowSteps, 0.1, 1.5, inJob, logs, 50, func(_ *Cluster, f *Fault, r *rank) func() {
			return set(&r.job.slowness, f.Size*(1+r.job.comm/r.job.compute/r.job.batch()))
		}},
		{"one rank slows", straggler, 0.14, 1.5, inJob, compared, 50, func(_ *Cluster, f *Fault, r *rank) func() { return set(&r.lag, f.Size) }},
		{"collective slows", slowReduce, 0.7, 8, inJob, compared, 50, func(_ *Cluster, f *Fault, r *rank) func() { return set(&r.job.collective, f.Size) }},

		{"loss becomes NaN", nonFinite, 0, 0, inJob, logs, 10, func(c *Cluster, _ *Fault, r *rank) func() {
			r.job.diverged = true
			return func() { c.end(r.job, event.StateCancelled, "") }
		}},
		// The size is the share by which the loss jumps, or has risen by the end.
		{"loss jumps", spike, 0.15, 4, inJob, falls, 15, func(_ *Cluster, f *Fault, r *rank) func() {
			f.Usual = r.job.noise
			return set(&r.job.jump, f.Size)
		}},
		{"loss creeps up", divergence, 0.3, 4, inJob, falls, 200, func(c *Cluster, f *Fault, r *rank) func() {
			j := r.job
			record := j.step * float64(j.every)
			f.Usual, j.creep = j.noise, f.Size*record/f.lasts
			// The loss also falls as the model learns, so the size becomes what is left of the rise, 100 records before the end.
			c.after(f.lasts-100*record, func() { f.Size = max(1e-6, j.trend/j.best-1) })
			return func() { c.end(j, event.StateCancelled, "") }
		}},
		// The size is the factor by which the norm grows.
		gradient("gradient explodes", 7, 300, 0),
		gradient("gradient vanishes", 0, 0, 0),
		gradient("gradient is NaN", 0, 0, math.NaN()),

		// The size is the minutes for which it is left, or waits.
		{"notebook forgotten", idle, 26, 120, inJob, func(r *rank) bool { return r.job.style == notebook }, 0, func(c *Cluster, f *Fault, r *rank) func() {
			j := r.job
			j.lastUse, j.rest = max(j.lastUse, c.now+2*interval), f.Size*minute
			f.Onset, f.lasts = c.at(j.lastUse), j.lastUse+j.rest-c.now
			return nil
		}},
		{"job is passed over", waiting, 4 * 60, 16 * 60, inScheduler, nil, 0, func(c *Cluster, f *Fault, _ *rank) func() {
			f.lasts = f.Size * minute
			return c.leavePending(f, "Resources")
		}},
		{"job can never run", waiting, 0, 0, inScheduler, nil, 0, func(c *Cluster, f *Fault, _ *rank) func() {
			return c.leavePending(f, pick(c.random, []string{"DependencyNeverSatisfied", "PartitionTimeLimit", "BadConstraints"}))
		}},
		{"SDK stops reporting", noTelemetry, 0, 0, inJob, sdk, 0, func(_ *Cluster, _ *Fault, r *rank) func() { return set(&r.job.silenced, true) }},
	}
}

// stall hangs a job until its owner cancels it.
func stall(how hang, chatty bool) func(*Cluster, *Fault, *rank) func() {
	return func(c *Cluster, _ *Fault, r *rank) func() {
		r.job.hang, r.job.chatty = how, chatty
		return func() { c.end(r.job, event.StateCancelled, "") }
	}
}

// crash kills a rank. The others follow, and then the scheduler ends the job.
func (c *Cluster) crash(r *rank, class event.ErrorClass, text string, state event.State) {
	j := r.job
	j.hang = blocked
	if j.style != withSDK || class != event.ClassTimeLimit {
		c.raise(r, class, text)
	}
	j.silenced = true
	c.after(c.between(2, 25), func() { c.end(j, state, "") })
}

func (c *Cluster) leavePending(f *Fault, reason string) func() {
	j, cancel := c.park(reason)
	f.Job = j.id
	f.touch(j)
	return cancel
}
