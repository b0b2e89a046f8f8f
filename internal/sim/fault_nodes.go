package sim

import (
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func nodeScenarios() []Scenario {
	var (
		down    = expect("node_down", anySize, "telemetry_lost", "training_stalled", "training_crashed", "gpu_idle")
		suspect = expect("node_suspect", Threshold{Size: 4}, "training_crashed")
		crashed = expect("training_crashed", anySize)
	)
	const launchFailure, cuDNN = "RuntimeError: CUDA error: unspecified launch failure", "RuntimeError: cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"
	// The size becomes the number of users whose jobs it has killed.
	killer := func(name string, holds func(victim, r *rank) bool) Scenario {
		return Scenario{name, suspect, 0, 0, inNode, nil, 0, func(c *Cluster, f *Fault, victim *rank) func() {
			users := map[string]bool{}
			f.lasts = max(f.lasts, hour)
			stop := c.doom(f, launchFailure, func(r *rank) bool {
				if holds(victim, r) {
					users[r.job.spec.User] = true
					f.Size = float64(len(users))
				}
				return holds(victim, r)
			})
			f.strikes(victim.job)
			return func() {
				stop()
				e := c.emit(event.TypeCommand, "", c.Now())
				e.Node, e.Command = f.Node, &event.Command{Action: event.ActionRepaired, Operator: true}
			}
		}}
	}
	return []Scenario{
		{"node dies", down, 0, 0, inNode, nil, 0, die},
		{"node is set down", down, 0, 0, inNode, nil, 0, func(c *Cluster, f *Fault, _ *rank) func() {
			c.setDown(f.node, event.NodeStatus{State: event.NodeDown, Reason: "coolant leak", By: "root"})
			return func() { c.resume(f.node) }
		}},
		killer("GPU kills jobs", func(victim, r *rank) bool { return r.gpu == victim.gpu }),
		killer("node kills jobs", func(victim, r *rank) bool { return r.gpu.node == victim.gpu.node }),

		// These look like a sick node, since each job that dies leaves its GPU to the next.
		{"bad module", crashed, 0, 0, inScheduler, nil, 0, func(c *Cluster, f *Fault, victim *rank) func() {
			c.end(victim.job, event.StateCancelled, "")
			f.Size, f.Threshold = 1, Threshold{Size: 2} // It is no fault until it has met a job.
			return c.doom(f, cuDNN, func(*rank) bool { f.Size = 2; return true })
		}},
		{"one user's bad sweep", crashed, 0, 0, inScheduler, nil, 0, func(c *Cluster, f *Fault, victim *rank) func() {
			c.end(victim.job, event.StateCancelled, "")
			f.Size, f.Threshold, c.sweeper = 1, Threshold{Size: 2}, "u1000"
			stop := c.doom(f, launchFailure, func(r *rank) bool {
				f.Size = max(f.Size, 2*bit(r.job.spec.User == c.sweeper))
				return r.job.spec.User == c.sweeper
			})
			return func() { stop(); c.sweeper = "" }
		}},
	}
}

// doom has every job that starts with a doomed rank crash soon after, until the function that it returns is called.
func (c *Cluster) doom(f *Fault, exception string, doomed func(*rank) bool) (stop func()) {
	f.strikes = func(j *job) {
		at := slices.IndexFunc(j.ranks, doomed)
		if at < 0 {
			return
		}
		if !slices.Contains(f.touched, j) {
			f.touch(j)
		}
		c.after(c.between(20, 90), func() {
			if j.phase != over && !j.stuck() {
				c.crash(j.ranks[at], event.ClassCUDAError, exception)
			}
		})
	}
	return func() { f.strikes = nil }
}

// die stops a node without a word. The scheduler misses it at its next ping, and gives it up after five minutes, as Slurm does.
func die(c *Cluster, f *Fault, _ *rank) func() {
	n := f.node
	n.off, f.lasts = true, f.lasts+5*minute
	for _, j := range f.touched {
		j.hang, j.silenced = spinning, true
	}
	c.after(c.between(20, 100), func() { c.announceNode(n, event.NodeStatus{State: event.NodeUp, Unresponsive: true}) })
	c.after(5*minute, func() {
		c.setDown(n, event.NodeStatus{State: event.NodeDown, Reason: "Not responding", Unresponsive: true})
	})
	return func() { c.resume(n) }
}

func (c *Cluster) announceNode(n *node, status event.NodeStatus) {
	c.unpolled = append(c.unpolled, event.Event{Type: event.TypeNode, Source: event.SourceScheduler, Node: n.name, NodeStatus: &status})
}

// setDown takes a node out of service, and ends its jobs. Most can be requeued.
func (c *Cluster) setDown(n *node, status event.NodeStatus) {
	n.off, status.Since = true, c.Now()
	c.announceNode(n, status)
	for _, g := range n.gpus {
		if g.rank != nil {
			c.end(g.rank.job, pick(c.random, []event.State{event.StateRequeued, event.StateRequeued, event.StateNodeFail}), "")
		}
	}
}

func (c *Cluster) resume(n *node) {
	n.boot()
	c.announceNode(n, event.NodeStatus{State: event.NodeUp})
}

// service has an operator drain an empty node, and pull its plug.
func (c *Cluster) service(n *node) {
	n.off = true
	c.announceNode(n, event.NodeStatus{State: pick(c.random, []event.NodeState{event.NodeDrained, event.NodeMaintenance}), Reason: "firmware", By: "root"})
	c.after(c.between(10*minute, hour), func() { c.resume(n) })
}
