package sim

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Plan is a job that is written out, where the others are drawn.
type Plan struct {
	Name, User, Account, Comment string
	// After is how long after the start it is submitted.
	After time.Duration
	// It takes GPUs on each of Nodes, which no drawn job gets until it has started.
	Nodes []string
	GPUs  int
	Limit time.Duration
	// Tasks makes it an array of so many.
	Tasks  int
	Stages []Stage
	// Spared keeps Inject from picking it as a victim.
	Spared bool
}

// Stage is one program of a planned job.
type Stage struct {
	// Program is "SDK", "data preparation", or a trainer's layout such as "Megatron". The SDK is a job's only stage.
	Program      string
	Step, Length time.Duration
	// SaveEvery is the time between checkpoints. With zero it saves none.
	SaveEvery time.Duration
}

// submitPlans queues the plans that are due.
func (c *Cluster) submitPlans() {
	c.plans = slices.DeleteFunc(c.plans, func(p Plan) bool {
		if p.After.Seconds() > c.now {
			return false
		}
		array := strconv.Itoa(c.nextID)
		for task := range max(1, p.Tasks) {
			j := &job{id: strconv.Itoa(c.nextID), plan: &p, shape: Shape{len(p.Nodes), p.GPUs}, submitted: c.now}
			j.spec = event.JobSpec{
				Name: p.Name, User: p.User, Account: p.Account, Comment: p.Comment, Partition: partition,
				GPUCount: len(p.Nodes) * p.GPUs, Submitted: c.Now(),
			}
			if p.Tasks > 0 {
				j.spec.Array, j.spec.Aliases = array, []string{fmt.Sprintf("%s_%d", array, task)}
			}
			c.nextID++
			c.planned = append(c.planned, j)
			c.announce(j, event.StatePending, "Resources")
		}
		return true
	})
}

// startPlanned starts each planned job whose own nodes have room.
func (c *Cluster) startPlanned() {
	c.submitPlans()
	c.planned = slices.DeleteFunc(c.planned, func(j *job) bool {
		gpus := c.place(j.shape, func(n *node) bool { return slices.Contains(j.plan.Nodes, n.name) })
		if gpus != nil {
			c.start(j, gpus)
		}
		return gpus != nil
	})
}

// unreserved reports whether no planned job has yet to start on a node.
func (c *Cluster) unreserved(n *node) bool {
	return !slices.ContainsFunc(c.plans, func(p Plan) bool { return slices.Contains(p.Nodes, n.name) }) &&
		!slices.ContainsFunc(c.planned, func(j *job) bool { return slices.Contains(j.plan.Nodes, n.name) })
}

// programs are those of the plan's stages.
func (p *Plan) programs() (programs []*program) {
	known := append([]*program{tokeniser}, trainers...)
	for _, stage := range p.Stages {
		if stage.Program == "SDK" {
			return []*program{instrumented}
		}
		at := slices.IndexFunc(known, func(p *program) bool { return p.name == stage.Program })
		if at < 0 {
			panic("a plan names the unknown program " + stage.Program)
		}
		programs = append(programs, known[at])
	}
	return programs
}

// followPlan puts the plan's figures in place of those that were drawn for the stage that begins.
func (j *job) followPlan(at float64) {
	const startup, logEvery, saveTime = 15, 5, 10
	stage := j.plan.Stages[len(j.plan.Stages)-1-len(j.later)]
	step := stage.Step.Seconds()
	j.comm = bit(len(j.ranks) > 1) * step / 6
	j.compute, j.step, j.smoothed = step-j.comm, step, step
	j.reads, j.lookups = 10*step, 0
	j.every = int(math.Ceil(logEvery / step))
	j.records = int(stage.Length.Seconds() / step / float64(j.every))
	j.announces, j.saveTime, j.pauseEvery = true, saveTime, cmp.Or(stage.SaveEvery.Seconds(), math.Inf(1))
	j.next, j.pauseDue = at+startup, at+startup+j.pauseEvery
}

// named finds the running job that a plan of this name gave.
func (c *Cluster) named(name string) (*job, error) {
	at := slices.IndexFunc(c.running, func(j *job) bool { return j.plan != nil && j.plan.Name == name && j.phase != over })
	if at < 0 {
		return nil, fmt.Errorf("no planned job named %q is running", name)
	}
	return c.running[at], nil
}

// InjectInto is Inject with one rank of a planned job as the victim.
func (c *Cluster) InjectInto(plan string, rank int, name string, size float64, length time.Duration) (*Fault, error) {
	s, err := scenarioNamed(name)
	if err != nil {
		return nil, err
	}
	j, err := c.named(plan)
	if err != nil {
		return nil, err
	}
	return c.inject(s, j.ranks[rank], size, length), nil
}

// Crash has a planned job write its last words to its log, and fail.
func (c *Cluster) Crash(plan, output string) error {
	j, err := c.named(plan)
	if err != nil {
		return err
	}
	j.flush()
	j.stderr("\n" + output)
	j.hang, j.silenced = blocked, true
	c.after(interval, func() { c.end(j, event.StateFailed, "") })
	return nil
}
