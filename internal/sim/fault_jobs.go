package sim

import (
	"math"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// WaitKind is the kind of finding about a job that waits in the queue for too long.
const WaitKind event.Kind = "queue_wait"

func counts(r *rank) bool {
	return sdk(r) || r.job.style == withLog && r.job.work < prepares && r.job.program != mute
}
func learns(r *rank) bool   { return counts(r) && r.job.learns() }
func normed(r *rank) bool   { return sdk(r) || learns(r) && r.job.prints("norm") }
func sdk(r *rank) bool      { return r.job.style == withSDK }
func parallel(r *rank) bool { return len(r.job.ranks) > 1 }
func compared(r *rank) bool { return sdk(r) && parallel(r) }

func jobScenarios() []Scenario {
	// A rise by some share means nothing for a loss that can be negative, or a GAN's.
	falls := func(r *rank) bool { return learns(r) && r.job.work == trains && !r.job.negative }
	easy := func(r *rank) bool { return falls(r) && !r.job.hard() }
	hard := func(r *rank) bool { return falls(r) && r.job.hard() }
	// A time limit is a fault when it cuts short an hour's training that has saved nothing.
	unsaved := func(r *rank) bool { return falls(r) && !r.job.hasSaved && r.job.printed-r.job.began > hour }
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
		crashed    = expect("training_crashed", anySize)
		waiting    = expect(WaitKind, anySize)
	)
	crash := func(name string, where scope, class event.ErrorClass, exception string) Scenario {
		return Scenario{name, crashed, 0, 0, where, nil, 0, func(c *Cluster, _ *Fault, r *rank) func() {
			c.crash(r, class, exception)
			return nil
		}}
	}
	gradient := func(name string, least, most, factor float64) Scenario {
		return Scenario{name, expect("gradient_anomaly", Threshold{Size: 10}), least, most, inJob, normed, 20, func(_ *Cluster, f *Fault, r *rank) func() {
			r.job.normFactor = factor + f.Size
			return set(&r.job.badNorm, true)
		}}
	}
	return []Scenario{
		{"collective hangs", hangsBusy, 0, 0, inJob, parallel, 8, stall(spinning, false)},
		{"endless retries", hangsIdle, 0, 0, inJob, counts, 8, stall(blocked, true)},
		{"data loader deadlocks", hangsIdle, 0, 0, inJob, counts, 8, stall(blocked, false)},
		{"checkpoint never ends", hangsIdle, 0, 0, inJob, sdk, 0, func(c *Cluster, f *Fault, r *rank) func() {
			r.job.phase, f.lasts = saving, 45*minute
			return stall(blocked, false)(c, f, r)
		}},

		crash("out of GPU memory", inJob, event.ClassCUDAOOM, "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.50 GiB"),
		crash("uncaught exception", inJob, event.ClassException, "KeyError: 'attention_mask'"),
		crash("NCCL error", inJob, event.ClassNCCLError, "torch.distributed.DistBackendError: NCCL error: ncclInternalError: Internal check failed."),
		crash("import fails", inStartUp, event.ClassException, "ModuleNotFoundError: No module named 'einops'"),
		crash("last save fails", inLastSave, event.ClassException, "OSError: [Errno 122] Disk quota exceeded"),
		{"time limit", crashed, 0, 0, inJob, unsaved, 0, func(c *Cluster, _ *Fault, r *rank) func() {
			c.kill(r.job, event.StateTimeout)
			return nil
		}},
		{"illegal memory access", fatalGPU, 0, 0, inGPU, nil, 0, func(c *Cluster, _ *Fault, r *rank) func() {
			c.xid(r.gpu, 31, 1, "MMU Fault: ENGINE GRAPHICS")
			c.crash(r, event.ClassCUDAError, "RuntimeError: CUDA error: an illegal memory access was encountered")
			return nil
		}},

		// The size is the share by which the step, a rank's compute time or the collective grows.
		{"job slows", slowSteps, 0.1, 1.5, inJob, learns, 50, func(_ *Cluster, f *Fault, r *rank) func() {
			return set(&r.job.slowness, f.Size*(1+r.job.comm/r.job.compute/r.job.batch()))
		}},
		{"one rank slows", straggler, 0.14, 1.5, inJob, compared, 50, func(_ *Cluster, f *Fault, r *rank) func() { return set(&r.lag, f.Size) }},
		{"collective slows", slowReduce, 0.7, 8, inJob, compared, 50, func(_ *Cluster, f *Fault, r *rank) func() { return set(&r.job.collective, f.Size) }},

		{"loss becomes NaN", nonFinite, 0, 0, inJob, learns, 10, func(c *Cluster, _ *Fault, r *rank) func() {
			r.job.diverged = true
			return c.cancel(r.job)
		}},
		{"loss becomes 0 with a NaN norm", nonFinite, 0, 0, inJob, normed, 10, func(c *Cluster, _ *Fault, r *rank) func() {
			r.job.zeroed = true
			return c.cancel(r.job)
		}},
		// The size is the share by which the loss jumps, or has risen by the end.
		{"loss jumps", spike, 0.15, 4, inJob, easy, 15, jump},
		{"hard loss jumps", spike, 0.5, 8, inJob, hard, 15, jump},
		{"loss creeps up", divergence, 0.3, 4, inJob, easy, 200, creep},
		{"hard loss creeps up", divergence, 0.5, 8, inJob, hard, 200, creep},
		// The size is the factor by which the norm grows.
		gradient("gradient explodes", 7, 300, 0),
		gradient("gradient vanishes", 0, 0, 0),
		gradient("gradient is NaN", 0, 0, math.NaN()),

		// The size is the minutes for which it is left, or waits.
		{"notebook forgotten", idle, 26, 120, inJob, func(r *rank) bool { return r.job.program == jupyter }, 0, func(c *Cluster, f *Fault, r *rank) func() {
			j := r.job
			j.lastUse = max(j.lastUse, c.now+2*interval)
			j.next = j.lastUse + f.Size*minute
			f.Onset, f.lasts = c.at(j.lastUse), j.next-c.now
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

func jump(_ *Cluster, f *Fault, r *rank) func() {
	j := r.job
	f.Size, f.Usual, f.Hard = f.Size*j.scale(), j.noise, j.hard()
	return set(&j.jump, f.Size)
}

func creep(c *Cluster, f *Fault, r *rank) func() {
	j := r.job
	record := j.step * float64(j.every)
	f.Usual, f.Hard, j.creep = j.noise, j.hard(), f.Size*j.scale()*record/f.lasts
	// The loss also falls as the model learns, so the size becomes what is left of the rise, 100 records before the end.
	c.after(f.lasts-100*record, func() { f.Size = max(1e-6, j.trend/j.best-1) })
	return c.cancel(j)
}

// cancel returns the repair that an owner makes by giving up on a job.
func (c *Cluster) cancel(j *job) func() { return func() { c.end(j, event.StateCancelled, "") } }

// stall hangs a job until its owner cancels it.
func stall(how hang, chatty bool) func(*Cluster, *Fault, *rank) func() {
	return func(c *Cluster, _ *Fault, r *rank) func() {
		r.job.hang, r.job.chatty = how, chatty
		return c.cancel(r.job)
	}
}

// crash kills a rank. The others follow, and then the scheduler ends the job.
func (c *Cluster) crash(r *rank, class event.ErrorClass, exception string) {
	j := r.job
	j.hang = blocked
	c.raise(r, class, exception)
	j.flush()
	j.silenced = true
	c.after(c.between(2, 25), func() { c.end(j, event.StateFailed, "") })
}

func (c *Cluster) leavePending(f *Fault, reason string) func() {
	j, cancel := c.park(reason)
	f.Job = j.id
	f.touch(j)
	return cancel
}
