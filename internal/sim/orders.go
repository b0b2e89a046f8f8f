package sim

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Nodes lists the nodes' names.
func (c *Cluster) Nodes() (names []string) {
	for _, n := range c.nodes {
		names = append(names, n.name)
	}
	return names
}

// Runs reports whether an attempt of a job is running.
func (c *Cluster) Runs(id string, attempt int) bool { return c.attempt(id, attempt) != nil }

func (c *Cluster) attempt(id string, attempt int) *job {
	at := slices.IndexFunc(c.running, func(j *job) bool { return j.id == id && j.attempt == attempt && j.phase != over })
	if at < 0 {
		return nil
	}
	return c.running[at]
}

// Cancel has the scheduler end an attempt, if it is running.
func (c *Cluster) Cancel(id string, attempt int) {
	c.after(0, func() {
		if j := c.attempt(id, attempt); j != nil {
			c.kill(j, event.StateCancelled)
		}
	})
}

// Requeue has the scheduler end an attempt, if it is running. The next one resumes from its last checkpoint.
func (c *Cluster) Requeue(id string, attempt int) {
	c.after(0, func() {
		if j := c.attempt(id, attempt); j != nil {
			j.resumable = true
			c.kill(j, event.StateRequeued)
		}
	})
}

// resumeFrom begins the stage in which an earlier attempt ended, at its last checkpoint.
func (c *Cluster) resumeFrom(j, earlier *job) {
	const startup = 15
	j.style, j.sight, j.files, j.program, j.later = earlier.style, earlier.sight, earlier.files, earlier.program, earlier.later
	j.profile, j.learning, j.record, j.lastSave = earlier.profile, earlier.lastSave.learning, earlier.lastSave.record, earlier.lastSave
	j.hasSaved, j.step, j.smoothed = j.record > 0, j.compute+j.comm, j.compute+j.comm
	j.beat, j.lastUse, j.next, j.pauseDue = c.now, c.now, c.now+startup, c.now+startup+j.pauseEvery
	for i, r := range j.ranks {
		r.skew = earlier.ranks[i].skew
	}
	if j.style != withSDK {
		c.follow(j)
	}
	if j.hasSaved {
		j.stdout(c.fill(j, j.resumed, c.now))
	}
}

// limit gives a job that starts its time limit: the plan's, or a round one with room to spare.
func (c *Cluster) limit(j *job) {
	const round = 4 * time.Hour
	need := time.Duration(1.5*(j.compute+j.comm)*float64(j.records*j.every)) * time.Second
	limit := need.Truncate(round) + round
	if j.plan != nil {
		limit = j.plan.Limit
	}
	j.spec.Deadline = c.Now().Add(limit)
	c.after(limit.Seconds(), func() {
		if j.phase != over {
			c.kill(j, event.StateTimeout)
		}
	})
}

// Drain has an operator keep new jobs off a node for a while.
func (c *Cluster) Drain(name, reason string, length time.Duration) {
	n := c.nodes[slices.Index(c.Nodes(), name)]
	n.drained = true
	c.announceNode(n, event.NodeStatus{State: event.NodeDrained, Reason: reason, By: "root", Since: c.Now()})
	c.after(length.Seconds(), func() {
		n.drained = false
		c.announceNode(n, event.NodeStatus{State: event.NodeUp})
	})
}

// Stacks returns a node's answer to a request for an attempt's stacks, if it gives one. Unlike Look, it changes nothing.
func (c *Cluster) Stacks(id string, attempt int, name string) []event.Event {
	j, at := c.attempt(id, attempt), slices.Index(c.Nodes(), name)
	if j == nil || at < 0 {
		return nil
	}
	return c.stacks(j, c.nodes[at])
}

// QuietStacks is Stacks of every job that is making no steps, from each of its nodes.
func (c *Cluster) QuietStacks() (answers []event.Event) {
	for _, j := range c.running {
		if j.advancing() {
			continue
		}
		for _, n := range c.nodes {
			answers = append(answers, c.stacks(j, n)...)
		}
	}
	return answers
}

func (c *Cluster) stacks(j *job, n *node) []event.Event {
	if n.mute || n.off {
		return nil
	}
	emitted := c.events
	defer func() { c.events = emitted }()
	c.events = nil
	c.lookAt(j, n, event.TypeStacks, c.now)
	return c.events
}
