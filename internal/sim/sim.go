// Package sim simulates a shared GPU cluster, and gives the events that its agents, scheduler and SDKs
// would send. Jobs without the SDK print text, which a real log reader turns into events. Faults change
// the hardware or a job, and their symptoms follow from that. It knows nothing of the detectors.
// The same Config and the same calls give the same events.
package sim

import (
	"cmp"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Interval is how often a node is sampled, the scheduler is polled and a job shows itself alive.
const Interval = 10 * time.Second

const interval = float64(Interval / time.Second)

// Shape is a size of job: GPUs on each of Nodes, with a rank for every GPU.
type Shape struct{ Nodes, GPUs int }

// Config describes a cluster and its work.
type Config struct {
	Seed  uint64
	Start time.Time
	// Nodes have GPUs each.
	Nodes, GPUs int
	// Shapes are drawn with equal chances. Each must fit the cluster.
	Shapes []Shape
	// Follow makes the reader of one job's log. Only a Uniform cluster needs none.
	Follow func(emit func(event.Event)) Log
	// FirstJob is the id of the first job, by default 4200.
	FirstJob int
	// Detailed gives each GPU 20 values and a port of its own, and each node a second file system.
	Detailed bool
	// Sensors adds fans, power supplies, RAM, RAID and local disks, every third interval.
	Sensors bool
	// Processes lets the agents see most jobs' processes. Their stacks come when Look is called.
	Processes bool
	// AllStacks lets them see every job's, stacks included.
	AllStacks bool
	// Managed has the scheduler give each job a time limit, and list its nodes at the start.
	Managed bool
	// Plans are jobs that run among the drawn ones.
	Plans []Plan
	// Quirks adds all that is odd but healthy: long checkpoints, counter resets, notebooks and so on.
	Quirks bool
	// Uniform makes every job report a step a second from each rank through the SDK, for ever.
	// Only the first UniformRanks do so. The jobs beyond them keep their GPUs busy and say nothing.
	Uniform      bool
	UniformRanks int
}

// Load is the benchmark's cluster: nodes of 8 GPUs with 20 values each, and 80 network and storage
// values. Jobs of up to 8 nodes fill it, and ranks of their ranks, rounded up to whole jobs, report steps.
func Load(nodes, ranks int, start time.Time) Config {
	return Config{
		Seed: 1, Start: start, Nodes: nodes, GPUs: 8, Shapes: []Shape{{min(nodes, 8), 8}},
		Detailed: true, Uniform: true, UniformRanks: ranks,
	}
}

// Cluster is a running simulation. One goroutine uses it at a time.
type Cluster struct {
	config Config
	random
	// now, like every time in the package, is in seconds since the start.
	now float64

	nodes   []*node
	systems []*fileSystem
	scheduler
	timers []timer
	active []*Fault
	tally  Tally

	events []event.Event
	values event.Values
}

// Tally says what has been simulated.
type Tally struct {
	Jobs int
	// HealthyJobDays is the running time of jobs while no fault touched them.
	HealthyJobDays float64
	// Waits are those of the jobs that queued in the ordinary way, and have started.
	Waits map[string]time.Duration
	// Runs says what each job runs, and how it is watched.
	Runs map[string]string
	// Quirks counts each healthy oddity by its name.
	Quirks map[string]int
}

// New builds a cluster, and fills it with jobs that are starting up.
func New(config Config) *Cluster {
	c := &Cluster{config: config, random: random{rand.New(rand.NewPCG(config.Seed, 0))}}
	c.tally = Tally{Quirks: map[string]int{}, Waits: map[string]time.Duration{}, Runs: map[string]string{}}
	c.nextID = cmp.Or(config.FirstJob, 4200)
	c.systems = []*fileSystem{c.newFileSystem("/scratch", 2e15)}
	if config.Detailed {
		c.systems = append(c.systems, c.newFileSystem("/home", 2e14))
	}
	for i := range config.Nodes {
		c.nodes = append(c.nodes, c.newNode(i))
	}
	if config.Managed {
		for _, n := range c.nodes {
			c.announceNode(n, event.NodeStatus{State: event.NodeUp})
		}
	}
	c.plans = slices.Clone(config.Plans)
	c.schedule()
	return c
}

// Now is how far the simulation has come.
func (c *Cluster) Now() time.Time { return c.at(c.now) }

// Tally returns the counts so far.
func (c *Cluster) Tally() Tally { return c.tally }

// Advance simulates the next d, which is at most Interval. The events and their Values are good
// until the next call. Nodes are sampled at different moments of the interval.
func (c *Cluster) Advance(d time.Duration) []event.Event {
	c.events, c.values = c.events[:0], c.values[:0]
	c.now += d.Seconds()
	for len(c.timers) > 0 && c.timers[0].at <= c.now {
		due := c.timers[0]
		c.timers = c.timers[1:]
		due.run()
	}
	for _, j := range c.running {
		c.work(j)
		if j.faults == 0 {
			c.tally.HealthyJobDays += d.Hours() / 24
		}
	}
	for _, fs := range c.systems {
		fs.free = max(0, fs.free-fs.filling*d.Seconds())
	}
	for _, n := range c.nodes {
		if n.due <= c.now {
			c.sample(n)
			n.due += interval
		}
	}
	if c.pollDue <= c.now {
		c.poll()
		c.pollDue += interval
	}
	return c.events
}

// ByNode cuts events into the messages that would carry them: runs of one node's, such as its whole
// interval or a step of its ranks. The node is empty for what the server gathers itself.
func ByNode(events []event.Event) iter.Seq2[string, []event.Event] {
	return func(yield func(string, []event.Event) bool) {
		for from, to := 0, 1; from < len(events); to++ {
			if to < len(events) && events[to].Node == events[from].Node {
				continue
			}
			if !yield(events[from].Node, events[from:to]) {
				return
			}
			from = to
		}
	}
}

func (c *Cluster) at(seconds float64) time.Time {
	return c.config.Start.Add(time.Duration(seconds*1000) * time.Millisecond)
}

// emit adds an event. The pointer is good until the next one.
func (c *Cluster) emit(kind event.Type, source string, at time.Time) *event.Event {
	c.events = append(c.events, event.Event{})
	e := &c.events[len(c.events)-1]
	e.Type, e.Source, e.Time = kind, source, at
	return e
}

// put adds a value to the latest event.
func (c *Cluster) put(signal event.Signal, number float64) {
	e := &c.events[len(c.events)-1]
	c.values = append(c.values, event.Value{Signal: signal, Number: number})
	end := len(c.values)
	e.Values = c.values[end-len(e.Values)-1 : end : end]
}

type timer struct {
	at  float64
	run func()
}

func (c *Cluster) after(seconds float64, run func()) {
	at := c.now + seconds
	place := slices.IndexFunc(c.timers, func(t timer) bool { return t.at > at })
	if place < 0 {
		place = len(c.timers)
	}
	c.timers = slices.Insert(c.timers, place, timer{at, run})
}

// quirk decides whether a healthy oddity happens, and counts it.
func (c *Cluster) quirk(name string, chance float64) bool {
	if !c.config.Quirks || !c.chance(chance) {
		return false
	}
	c.tally.Quirks[name]++
	return true
}

const (
	minute = 60.0
	hour   = 60 * minute
	// daily is the chance, in one interval, of what happens once a day.
	daily = interval / (24 * hour)
)

type random struct{ *rand.Rand }

func (d random) chance(p float64) bool            { return d.Float64() < p }
func (d random) between(low, top float64) float64 { return low + (top-low)*d.Float64() }

// logUniform draws evenly on a logarithmic scale.
func (d random) logUniform(low, top float64) float64 { return low * math.Pow(top/low, d.Float64()) }

// around is a factor near 1.
func (d random) around(deviation float64) float64 { return max(0.05, 1+deviation*d.NormFloat64()) }

// heavyTailed is a standard normal with the heavy tails of real series: one draw in fifty is three times as far out.
func (d random) heavyTailed() float64 {
	if d.chance(0.02) {
		return 3 * d.NormFloat64()
	}
	return d.NormFloat64()
}

// count rounds an expected number up or down at random, so that the mean is kept.
func (d random) count(expected float64) float64 { return math.Floor(expected + d.Float64()) }

func pick[T any](d random, from []T) T { return from[d.IntN(len(from))] }

func bit(on bool) float64 {
	if on {
		return 1
	}
	return 0
}
