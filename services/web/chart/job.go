package chart

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// The roles of a job's panels.
const (
	RoleModel   = "Training"
	RoleDevices = "GPUs, links and file systems"
)

// OfJob charts a run and the devices that it held, which stand out where a finding names them.
// It takes any events, and leaves out whatever belongs to another job.
func OfJob(run *jobs.Run, findings []event.Finding) *Collector {
	c := newCollector()
	if !run.Started.IsZero() {
		c.from = seconds(run.Started)
	}
	if !run.Ended.IsZero() {
		c.to = seconds(run.Ended)
	}
	ownStep := func(e *event.Event) bool {
		return e.Type == event.TypeStep && run.Named(e.Job) && e.Attempt == run.Attempt
	}
	c.ranks = &rankTable{own: ownStep, ranks: map[int]*Rank{}}
	for _, signal := range []event.Signal{event.Loss, event.GradNorm, event.StepSeconds, event.AllReduceSeconds} {
		c.want(signal, RoleModel, "jobs", func(e *event.Event) (string, bool, bool) { return "", true, ownStep(e) })
	}
	held, faulty := heldBy(run), map[[2]string]bool{}
	for _, f := range findings {
		faulty[[2]string{f.Node, f.Device}] = true
	}
	for _, signal := range []event.Signal{
		event.GPUUtilization, event.GPUSMClock, event.GPUTemperature, event.GPUPower,
		event.NetTransmitBytes, event.NetRetransmits, event.FSMetadataSeconds, event.FSProbe, event.FSReadBytes,
	} {
		c.want(signal, RoleDevices, nounOf(signal.Family()), func(e *event.Event) (string, bool, bool) {
			if !held(e) {
				return "", false, false
			}
			return deviceName(e), faulty[[2]string{e.Node, e.Device}], true
		})
	}
	return c
}

// heldBy tells whether a sample is of a GPU that the run held, or of something else on one of its nodes.
func heldBy(run *jobs.Run) func(*event.Event) bool {
	nodes := run.NodeNames()
	return func(e *event.Event) bool {
		_, on := slices.BinarySearch(nodes, e.Node)
		released := cmp.Or(run.Released[e.Node], e.Time.Add(time.Second))
		if !on || e.Job != "" || run.Started.IsZero() || !e.Time.Before(released) {
			return false
		}
		minor, numbered := e.Values.Get(event.GPUMinor)
		return e.Family() != event.FamilyGPU || slices.ContainsFunc(run.GPUsOn(e.Node), func(gpu string) bool {
			return gpu == e.Device || gpu == e.UUID || numbered && gpu == event.MinorPrefix+strconv.Itoa(int(minor))
		})
	}
}

// Rank is one rank's recent times in a step, in seconds. Zero is unknown.
type Rank struct {
	Number                       int
	Node, Device                 string
	Step                         int64
	Compute, AllReduce, DataWait float64
	// Lag is the share by which Compute is over the median rank's.
	Lag float64
}

const (
	maxRanks = 1 << 14
	// recency is the weight of the newest step in a rank's times.
	recency = 0.1
)

type rankTable struct {
	own   func(*event.Event) bool
	ranks map[int]*Rank
}

func (t *rankTable) take(e *event.Event) {
	if !t.own(e) || e.Source == event.SourceLog || e.Source == event.SourceMetrics || t.ranks[e.Rank] == nil && len(t.ranks) >= maxRanks {
		return
	}
	if t.ranks[e.Rank] == nil {
		t.ranks[e.Rank] = &Rank{Number: e.Rank}
	}
	r := t.ranks[e.Rank]
	r.Node, r.Device, r.Step = cmp.Or(e.Node, r.Node), cmp.Or(e.Device, r.Device), max(r.Step, e.Step)
	follow := func(mean *float64, signal event.Signal) {
		if v, ok := e.Values.Get(signal); ok && signal.Possible(v) {
			*mean = cmp.Or(*mean, v)*(1-recency) + v*recency
		}
	}
	follow(&r.Compute, event.ComputeSeconds)
	follow(&r.AllReduce, event.AllReduceSeconds)
	follow(&r.DataWait, event.DataWaitSeconds)
}

// list puts the slowest first.
func (t *rankTable) list() []Rank {
	var ranks []Rank
	var times []float64
	for r := range maps.Values(t.ranks) {
		ranks = append(ranks, *r)
		if r.Compute > 0 {
			times = append(times, r.Compute)
		}
	}
	slices.Sort(times)
	for i := range ranks {
		if ranks[i].Compute > 0 {
			ranks[i].Lag = ranks[i].Compute/times[(len(times)-1)/2] - 1
		}
	}
	slices.SortFunc(ranks, func(a, b Rank) int { return cmp.Or(cmp.Compare(b.Compute, a.Compute), a.Number-b.Number) })
	return ranks
}
