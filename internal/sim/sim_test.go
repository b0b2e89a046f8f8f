package sim

import (
	"crypto/sha256"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var start = time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC)

func follow(emit func(event.Event)) Log {
	return trainlog.New(trainlog.Settings{}, trainlog.Options{Now: func() time.Time { return time.Time{} }}, emit)
}

func mixed(seed uint64) *Cluster {
	return New(Config{Seed: seed, Start: start, Nodes: 8, GPUs: 4, Sensors: true, Processes: true, Quirks: true, Follow: follow, Shapes: []Shape{{1, 1}, {1, 1}, {1, 1}, {2, 1}, {2, 2}}})
}

func run(c *Cluster, length time.Duration, each func(*event.Event)) {
	for range length / Interval {
		events := c.Advance(Interval)
		for i := range events {
			each(&events[i])
		}
	}
}

func TestTheSeedDecidesEverything(t *testing.T) {
	sum := func(seed uint64) []byte {
		hash := sha256.New()
		run(mixed(seed), 10*time.Minute, func(e *event.Event) {
			line, err := e.MarshalLine()
			if err != nil {
				t.Fatal(err)
			}
			hash.Write(line)
		})
		return hash.Sum(nil)
	}
	if first := sum(1); !slices.Equal(first, sum(1)) || slices.Equal(first, sum(2)) {
		t.Error("one seed must repeat itself, and another differ")
	}
}

func TestEveryScenarioFindsAVictimAndGivesValidEvents(t *testing.T) {
	c := mixed(3)
	check := func(e *event.Event) {
		if err := e.Validate(); err != nil || e.Time.After(c.Now()) {
			t.Fatalf("at %v: %v: %+v", c.Now(), err, e)
		}
		for _, v := range e.Values {
			if !v.Signal.Possible(v.Number) && v.Signal != event.GPUTemperature {
				t.Fatalf("%s cannot be %v", v.Signal, v.Number)
			}
		}
	}
	for _, s := range Scenarios() {
		f, err := c.Inject(s.Name, s.Least, time.Minute)
		for tries := 0; err != nil; tries++ {
			if tries == 1000 {
				t.Fatal(err)
			}
			run(c, 2*time.Minute, check)
			f, err = c.Inject(s.Name, s.Least, time.Minute)
		}
		run(c, time.Minute, check)
		if !f.End.After(f.Onset) || f.Kind != s.Kind {
			t.Errorf("%+v", f)
		}
	}
	if _, err := c.Inject("meteor", 0, 0); err == nil {
		t.Error("an unknown scenario was accepted")
	}
}

func TestTheLoadHasItsStatedSize(t *testing.T) {
	c := New(Load(16, 64, start))
	run(c, time.Minute, func(*event.Event) {})
	values, steps, messages := map[event.Family]int{}, 0, 0
	for range 100 {
		for node, batch := range ByNode(c.Advance(Interval / 100)) {
			if node != "" && slices.ContainsFunc(batch, func(e event.Event) bool { return e.Type == event.TypeDevice }) {
				messages++
			}
			for _, e := range batch {
				values[e.Family()] += len(e.Values)
				steps += int(bit(e.Type == event.TypeStep))
			}
		}
	}
	gpu, other := values[event.FamilyGPU], values[event.FamilyNetwork]+values[event.FamilyStorage]
	if messages != 16 || gpu != 16*8*20 || other != 16*80 || steps < 64*8 || steps > 64*12 {
		t.Errorf("an interval had %d messages, %d GPU values, %d others and %d steps", messages, gpu, other, steps)
	}
}

func TestASlowGPUSlowsOneRanksComputeAndEveryRanksStep(t *testing.T) {
	c := New(Config{Seed: 1, Start: start, Nodes: 1, GPUs: 2, Shapes: []Shape{{1, 2}}, Uniform: true, UniformRanks: 2})
	last := map[bool]event.Values{}
	run(c, time.Minute, func(*event.Event) {})
	f, err := c.Inject("power brake", 0.5, time.Hour)
	if err != nil {
		t.Fatal(err)
	}
	run(c, time.Minute, func(e *event.Event) {
		if e.Type == event.TypeStep {
			last[e.Device == f.Device] = slices.Clone(e.Values)
		}
	})
	slow, _ := last[true].Get(event.ComputeSeconds)
	well, _ := last[false].Get(event.ComputeSeconds)
	step, _ := last[false].Get(event.StepSeconds)
	if slow < 1.5*well || step < slow {
		t.Errorf("the braked rank computes for %v and its peer for %v, in a step of %v", slow, well, step)
	}
}

func TestEachProgramPrintsTheStepsAndLossesThatItComputes(t *testing.T) {
	for _, p := range slices.Concat(trainers, simulations[:2]) {
		c := New(Config{Seed: 1, Start: start, Nodes: 1, GPUs: 1, Shapes: []Shape{{1, 1}}, Follow: follow})
		j := c.running[0]
		j.style, j.later = withLog, []*program{p}
		c.follow(j)
		c.nextStage(j, 0)
		var step int64
		var loss float64
		run(c, 30*time.Minute, func(e *event.Event) {
			if e.Type == event.TypeStep && e.Source == event.SourceLog {
				step = e.Step
				loss, _ = e.Values.Get(event.Loss)
			}
		})
		// A line that is redrawn may be read only once the next has begun.
		if behind := int64(j.record) - step/int64(j.every); behind < 0 || behind > 1 || math.Abs(loss/j.loss-bit(p.learns())) > 0.01 {
			t.Errorf("%s: read step %d and loss %v, not %d and %v", p.name, step, loss, j.record*j.every, j.loss)
		}
	}
}

func TestBufferedOutputComesInBursts(t *testing.T) {
	j := &job{style: buffered}
	for range bufferBytes/len("line\n") + 10 {
		j.stdout("line\n")
	}
	if len(j.unread) != 8195 || len(j.held) != 45 {
		t.Errorf("%d bytes were written, and %d held", len(j.unread), len(j.held))
	}
}
