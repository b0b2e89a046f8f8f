package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const partition = "gpu"

// Accounts lists the accounts that own the jobs.
func Accounts() []string { return []string{"vision", "language", "biology", "robotics"} }

// scheduler starts jobs strictly in turn, and is heard from only when it is polled.
type scheduler struct {
	nextID, uniformRanks int
	// parked jobs wait for something other than GPUs.
	queue, parked, running []*job
	// plans are yet to be submitted, and planned jobs wait for their own nodes.
	plans    []Plan
	planned  []*job
	unpolled []event.Event
	pollDue  float64
	// Nobody has yet heard that the unreported jobs have ended, and nobody will while the scheduler is unreachable.
	unreachable *Fault
	unreported  []*job
	// sweeper, if set, is the user who submits every job.
	sweeper string
}

func (c *Cluster) submit(reason string) *job {
	user := c.IntN(12)
	j := &job{id: strconv.Itoa(c.nextID), shape: pick(c.random, c.config.Shapes), submitted: c.now}
	j.spec = event.JobSpec{
		Name: pick(c.random, []string{"pretrain", "finetune", "distill", "sweep", "ablation"}), Partition: partition,
		User: cmp.Or(c.sweeper, fmt.Sprintf("u%d", 1001+user)), Account: Accounts()[user%len(Accounts())],
		GPUCount: j.shape.Nodes * j.shape.GPUs, Submitted: c.Now(),
	}
	c.nextID++
	c.announce(j, event.StatePending, reason)
	return j
}

func (c *Cluster) announce(j *job, state event.State, reason string) {
	j.spec.State, j.spec.Reason = state, reason
	c.unpolled = append(c.unpolled, event.Event{Type: event.TypeJob, Source: event.SourceScheduler, Job: j.id, Attempt: j.attempt, Spec: new(j.spec)})
}

// park submits a job that cannot run. The function that it returns is its owner's cancel.
func (c *Cluster) park(reason string) (*job, func()) {
	j := c.submit(reason)
	c.parked = append(c.parked, j)
	return j, func() {
		c.parked = slices.DeleteFunc(c.parked, func(other *job) bool { return other == j })
		j.spec.Ended = c.Now()
		c.announce(j, event.StateCancelled, "")
	}
}

func (c *Cluster) schedule() {
	c.running = slices.DeleteFunc(c.running, func(j *job) bool { return j.phase == over })
	c.startPlanned()
	for {
		for len(c.queue) < 2 {
			c.queue = append(c.queue, c.submit("Priority"))
		}
		gpus := c.place(c.queue[0].shape, c.unreserved)
		if gpus == nil {
			break
		}
		c.start(c.queue[0], gpus)
		c.queue = c.queue[1:]
	}
	for _, reason := range [...]string{"JobHeldUser", "Dependency", "BeginTime"} {
		if c.quirk("waiting for "+reason, daily/2) {
			_, cancel := c.park(reason)
			c.after(c.between(hour, 30*hour), cancel)
		}
	}
}

// place finds free GPUs of one model on the nodes that are allowed, or nil.
func (c *Cluster) place(shape Shape, allowed func(*node) bool) (found []*gpu) {
	for _, n := range c.nodes {
		if n.drained || !allowed(n) {
			continue
		}
		if len(found) > 0 && found[0].model != n.gpus[0].model {
			found = found[:0]
		}
		had := len(found)
		for _, g := range n.gpus {
			if g.rank == nil && !g.missing && !n.off && len(found) < had+shape.GPUs {
				found = append(found, g)
			}
		}
		if len(found) < had+shape.GPUs {
			found = found[:had]
		}
		if len(found) == shape.Nodes*shape.GPUs {
			return found
		}
	}
	return nil
}

func (c *Cluster) start(j *job, gpus []*gpu) {
	j.spec.Nodes, j.spec.Started = map[string][]string{}, c.Now()
	for i, g := range gpus {
		g.rank = &rank{job: j, gpu: g, number: i}
		j.ranks = append(j.ranks, g.rank)
		j.spec.Nodes[g.node.name] = append(j.spec.Nodes[g.node.name], g.index)
	}
	if j.earlier != nil {
		c.resumeFrom(j, j.earlier)
	} else {
		c.launch(j)
	}
	if c.config.Managed {
		c.limit(j)
	}
	c.running = append(c.running, j)
	c.tally.Jobs++
	c.tally.Waits[j.id] = max(c.tally.Waits[j.id], c.Now().Sub(c.at(j.submitted)))
	c.announce(j, event.StateRunning, "")
	for _, f := range c.active {
		if f.reaches(j) {
			f.touch(j)
		}
		if f.strikes != nil {
			f.strikes(j)
		}
	}
}

func (c *Cluster) end(j *job, state event.State, reason string) {
	if j.phase == over {
		return
	}
	j.phase, j.spec.Ended = over, c.Now()
	if state == event.StateFailed {
		j.spec.ExitCode = 1
	}
	for _, r := range j.ranks {
		r.gpu.rank = nil
	}
	c.announce(j, state, reason)
	c.read(j, c.now)
	c.unreported = append(c.unreported, j)
	if c.unreachable != nil {
		c.unreachable.touch(j)
	}
	if state == event.StateRequeued {
		again := &job{id: j.id, attempt: j.attempt + 1, plan: j.plan, shape: j.shape, spec: j.spec, submitted: c.now}
		again.spec.Nodes, again.spec.Started, again.spec.Ended = nil, time.Time{}, time.Time{}
		again.spec.Deadline = time.Time{}
		if j.resumable {
			again.earlier = j
		}
		if j.plan != nil {
			c.planned = append(c.planned, again)
		} else {
			c.queue = append(c.queue, again)
		}
		c.announce(again, event.StatePending, "Priority")
	}
}

func (c *Cluster) poll() {
	c.schedule()
	now := c.Now()
	if c.unreachable != nil {
		for _, j := range c.unreported {
			if j.style != withSDK {
				c.heartbeat(j, c.now)
			}
		}
		e := c.emit(event.TypeHealth, event.SourceScheduler, now)
		e.Status, e.Text = event.StatusFailed, "squeue: Socket timed out on send/recv operation"
		return
	}
	for _, e := range c.unpolled {
		e.Time = now
		c.events = append(c.events, e)
	}
	for _, j := range c.unreported {
		c.readLast(j)
	}
	c.unpolled, c.unreported = c.unpolled[:0], nil
	c.emit(event.TypeDevice, event.SourceScheduler, now).Device = partition
	c.put(event.QueuePending, float64(len(c.queue)+len(c.parked)+len(c.planned)))
	c.put(event.QueueRunning, float64(len(c.running)))
	c.put(event.QueueMedianWait, c.now-c.queue[len(c.queue)/2].submitted)
	c.put(event.QueueLongestWait, c.now-c.queue[0].submitted)
	c.emit(event.TypeHealth, event.SourceScheduler, now).Status = event.StatusOK
}
