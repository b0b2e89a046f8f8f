package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Fault is the truth about something that was broken on purpose.
type Fault struct {
	Scenario string
	Expected
	// Size is in the scenario's own unit. Usual is the healthy figure to hold it against, where there is one.
	Size, Usual float64
	// Onset is when it began to show, and End when it was repaired.
	Onset, End time.Time
	// Node and Device are where it is, and Job and Rank whose it is. One of the whole cluster has neither.
	Node, Device, Job string
	Rank              int
	// Hard marks a rise in a loss that is noisy, swings or is near zero.
	Hard bool
	// Jobs are all that it could have hurt. The list grows while the fault lasts.
	Jobs []string

	node    *node
	files   *fileSystem
	touched []*job
	lasts   float64
	// strikes, if set, is called with each job that starts.
	strikes func(*job)
}

// scope is what a fault lies in.
type scope int

const (
	inJob scope = iota
	// inStartUp is in a job before its first step, and inLastSave in one after its last.
	inStartUp
	inLastSave
	inGPU
	inNode
	inFileSystem
	inScheduler
)

// Scenario is a way to break the cluster.
type Scenario struct {
	Name string
	Expected
	// Least and Most bound the sizes that are drawn. Both are zero for a fault that has no size.
	Least, Most float64

	scope scope
	// suits says whether a rank can be the victim, and the fault lasts for at least records of its job's logged steps.
	suits   func(*rank) bool
	records float64
	// begin breaks something, and returns what repairs it, or nil.
	begin func(c *Cluster, f *Fault, victim *rank) (repair func())
}

// Scenarios lists every way to break the cluster.
func Scenarios() []Scenario {
	return slices.Concat(deviceScenarios(), standingScenarios(), jobScenarios(), hangScenarios(), nodeScenarios())
}

// Inject begins the named fault now, on a victim that no other fault touches. A size or length
// of zero is drawn. It fails when nothing suitable is running, which may be different later.
func (c *Cluster) Inject(name string, size float64, length time.Duration) (*Fault, error) {
	s, err := scenarioNamed(name)
	if err != nil {
		return nil, err
	}
	victims := c.victims(s)
	if len(victims) == 0 {
		return nil, fmt.Errorf("no running job suits %q", name)
	}
	return c.inject(s, pick(c.random, victims), size, length), nil
}

func scenarioNamed(name string) (Scenario, error) {
	all := Scenarios()
	place := slices.IndexFunc(all, func(s Scenario) bool { return s.Name == name })
	if place < 0 {
		return Scenario{}, fmt.Errorf("no scenario is named %q", name)
	}
	return all[place], nil
}

func (c *Cluster) inject(s Scenario, victim *rank, size float64, length time.Duration) *Fault {
	j := victim.job
	f := &Fault{Scenario: s.Name, Expected: s.Expected, Size: size, Onset: c.Now(), lasts: length.Seconds()}
	if size == 0 && s.Most > 0 {
		f.Size = c.logUniform(s.Least, s.Most)
	}
	if length == 0 {
		f.lasts = max(c.logUniform(5*minute, 25*minute), s.records*j.step*float64(j.every)*c.between(1, 2))
	}
	c.locate(f, s.scope, victim)
	// What a fault emits as it begins belongs to the next Advance.
	c.after(0, func() {
		repair := s.begin(c, f, victim)
		f.End = c.at(c.now + f.lasts)
		c.after(f.lasts, func() {
			if repair != nil {
				repair()
			}
			// The step under way speeds up too.
			for _, j := range f.touched {
				if j.phase == stepping && j.work != serves {
					j.next = min(j.next, c.now+(j.compute*j.batch()+j.comm)*float64(j.every))
				}
			}
			c.after(5*minute, func() { c.release(f) })
		})
	})
	c.active = append(c.active, f)
	return f
}

// victims are the ranks that suit a scenario, away from every other fault.
func (c *Cluster) victims(s Scenario) (victims []*rank) {
	if s.scope >= inFileSystem && slices.ContainsFunc(c.active, func(f *Fault) bool { return f.Node == "" && f.Job == "" }) {
		return nil
	}
	for _, j := range c.running {
		if j.faults > 0 || j.plan != nil && j.plan.Spared || !c.ripe(j, s) {
			continue
		}
		for _, r := range j.ranks {
			if r.gpu.node.faults == 0 && (s.suits == nil && j.work != serves || s.suits != nil && s.suits(r)) {
				victims = append(victims, r)
			}
		}
	}
	return victims
}

// ripe reports whether a job is where the scenario can strike. For most it must have settled into its work, and outlast the fault.
func (c *Cluster) ripe(j *job, s Scenario) bool {
	switch {
	case j.suspended || j.stuck():
		return false
	case s.scope == inStartUp:
		return j.phase == starting && j.began == 0
	case s.scope == inLastSave:
		return j.phase == finishing && j.learns()
	case j.phase != stepping:
		return false
	}
	left := float64(j.records - j.record)
	return c.config.Uniform || j.work == serves || j.record >= 30 && left > 2*s.records && left*j.step*float64(j.every) > 30*minute
}

func (c *Cluster) locate(f *Fault, where scope, victim *rank) {
	switch where {
	case inJob, inStartUp, inLastSave:
		f.Job, f.Rank = victim.job.id, victim.number
		f.touch(victim.job)
	case inGPU:
		f.Node, f.Device = victim.gpu.node.name, victim.gpu.index
		f.touch(victim.job)
	case inNode:
		f.Node, f.node = victim.gpu.node.name, victim.gpu.node
		f.node.faults++
	case inFileSystem:
		f.Device, f.files = victim.job.files.name, victim.job.files
	}
	for _, j := range c.running {
		if j.phase != over && f.reaches(j) {
			f.touch(j)
		}
	}
}

func (f *Fault) reaches(j *job) bool {
	return j.files == f.files || slices.ContainsFunc(j.ranks, func(r *rank) bool { return r.gpu.node == f.node })
}

func (f *Fault) touch(j *job) {
	j.faults++
	f.touched, f.Jobs = append(f.touched, j), append(f.Jobs, j.id)
}

// release makes what this fault touched available to other faults.
func (c *Cluster) release(f *Fault) {
	for _, j := range f.touched {
		j.faults--
	}
	if f.node != nil {
		f.node.faults--
	}
	f.touched = nil
	c.active = slices.DeleteFunc(c.active, func(other *Fault) bool { return other == f })
}

// set changes a field, and returns what changes it back.
func set[T any](field *T, value T) (repair func()) {
	was := *field
	*field = value
	return func() { *field = was }
}

// Expected is what a monitor should say of a fault.
type Expected struct {
	// Kind names the root cause, and Symptoms the other kinds that may truly follow from it.
	Kind     event.Kind
	Symptoms []event.Kind
	// Threshold is the documented size from which the fault must be found.
	Threshold Threshold
	// NamesRank is set when a finding of the root cause must blame the right rank.
	NamesRank bool
	// Stands is set when the finding must last until the repair, and then end.
	Stands bool
}

// Threshold is the greater of a fixed size and a multiple of the healthy figure.
type Threshold struct {
	Size, TimesUsual float64
	// OfSum applies it to the fault's size plus the healthy figure, for a fault that adds to that figure.
	OfSum bool
}

func expect(kind event.Kind, threshold Threshold, symptoms ...event.Kind) Expected {
	return Expected{Kind: kind, Threshold: threshold, Symptoms: symptoms}
}

// anySize is the threshold of a fault that must always be found.
var anySize Threshold

// MustBeFound reports whether the fault has no size, or reaches its threshold. A smaller one is still real.
func (f *Fault) MustBeFound() bool {
	t := f.Threshold
	return f.Size == 0 || f.Size >= max(t.Size, t.TimesUsual*f.Usual)-bit(t.OfSum)*f.Usual
}
