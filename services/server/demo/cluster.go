package demo

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/internal/app/control"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
)

// cluster is the simulation as the service meets it: a source of events, agents that take stacks, and a server.Scheduler.
type cluster struct {
	dir string

	mu     sync.Mutex
	at     position
	script *script
}

// begin goes on from a position if it can, and reports whether it has begun a new simulation instead.
func (c *cluster) begin(at position, now time.Time) (fresh bool) {
	if fresh = !at.resumable(now); fresh {
		at = at.next(now)
	}
	c.at, c.script = at, newScript(at)
	return fresh
}

func (c *cluster) now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.script.Now()
}

// catchUp returns up to a minute of events. Of what is older than the history, only the states of jobs and nodes and their repairs are kept.
func (c *cluster) catchUp(now time.Time) (events []event.Event) {
	const lookEvery = 20
	c.mu.Lock()
	defer c.mu.Unlock()
	for range time.Minute / time.Second {
		if now.Sub(c.script.Now()) < time.Second {
			break
		}
		second := c.script.next()
		// The engine cannot ask for the stacks of the past, so there the agents take them unasked.
		if c.behind(now) && c.script.Now().Unix()%lookEvery == 0 {
			second = append(second, c.script.QuietStacks()...)
		}
		for _, e := range second {
			if e.Spec != nil || e.NodeStatus != nil || e.Command != nil || now.Sub(e.Time) <= history+time.Minute {
				e.Values = slices.Clone(e.Values)
				events = append(events, e)
			}
		}
	}
	return events
}

func (c *cluster) behind(now time.Time) bool { return now.Sub(c.script.Now()) > sim.Interval }

// markFed notes that all which has been simulated is published.
func (c *cluster) markFed() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.at.Fed = c.script.Now()
	return c.at.save(c.dir)
}

// stacks is a node's answer to a look. There is none while the past is being told, which it would overtake.
func (c *cluster) stacks(look bus.Look, node string, now time.Time) []event.Event {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.behind(now) {
		return nil
	}
	return c.script.Stacks(look.Job, look.Attempt, node)
}

// Check allows a stop or a requeue of a running job. Its step stores the order first, so that a restart repeats it.
func (c *cluster) Check(_ context.Context, r *action.Request) (control.Step, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case r.Act != event.ActStop && r.Act != event.ActRequeue:
		return nil, control.Held(fmt.Sprintf("the demo's scheduler can stop and requeue a job, but not %s", r.Act))
	case !c.script.Runs(r.Job.ID, r.Job.Attempt):
		return nil, control.Held("that attempt of the job is over")
	}
	return func(context.Context) (string, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		o, at := order{c.script.Now(), r.Act, r.Job.ID, r.Job.Attempt}, c.at
		at.Orders = append(at.Orders, o)
		if err := at.save(c.dir); err != nil {
			return "", err
		}
		c.at, c.script.orders = at, append(c.script.orders, o)
		return "", nil
	}, nil
}

// Shows reports whether the request's order was stored.
func (c *cluster) Shows(_ context.Context, r *action.Request) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(c.at.Orders, func(o order) bool { return o == order{o.At, r.Act, r.Job.ID, r.Job.Attempt} })
}
