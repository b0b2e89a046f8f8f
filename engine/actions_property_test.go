package engine

import (
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// troubled is a random cluster whose GPUs fail, and whose jobs, one on each node, diverge and ask for random things.
type troubled struct {
	settings Settings
	size     int
	actors   []actor
	choices  map[string]event.Choices
	silenced map[string]bool
	// fatal has the nodes with a fault of their own.
	fatal map[string]bool
	seed  uint64
}

const troubledFor = 900

func newTroubled(seed uint64) *troubled {
	random := rand.New(rand.NewPCG(seed, 16))
	c := &troubled{settings: draining(), size: 2 + random.IntN(10), choices: map[string]event.Choices{}, silenced: map[string]bool{}, fatal: map[string]bool{}, seed: seed}
	c.settings.Actions.Drain.PerHour, c.settings.Actions.Drain.MaxShare = 1+random.IntN(3), random.Float64()
	c.actors = cluster(c.size)
	for n := 1; n <= c.size; n++ {
		job, node := fmt.Sprint(n), nodeName(n)
		choices := event.Choices{MaxRestarts: new(random.IntN(4))}
		for _, kind := range []event.Kind{"gpu_fault", "loss_nonfinite"} {
			if act := []string{"", "", "stop", "requeue", "requeue", "signal:USR1"}[random.IntN(6)]; act != "" {
				choices = choices.With(on(kind, act))
			}
		}
		c.choices[job] = choices
		c.actors = append(c.actors, c.attempt(job, 0, 1)...)
		if c.silenced[job] = random.IntN(6) == 0; c.silenced[job] {
			c.actors = append(c.actors, tells(2, job, event.Command{Action: event.ActionSilence, ID: job, By: "u" + job, Until: at(9000)}))
		}
		for range max(0, random.IntN(6)-3) {
			code := []float64{13, 31, 48, 79, 95}[random.IntN(5)]
			c.actors, c.fatal[node] = append(c.actors, xid(random.IntN(troubledFor), node, code)), c.fatal[node] || code > 31
		}
	}
	return c
}

// attempt steps for a while, on from somewhere, and then loses its loss.
func (c *troubled) attempt(job string, attempt, from int) []actor {
	random := rand.New(rand.NewPCG(c.seed, uint64(1000*from+len(job)+int(job[len(job)-1]))))
	first, healthy := int64(random.IntN(100*(attempt+1))), 20+random.IntN(200)
	return []actor{
		c.state(job, attempt, from, event.StateRunning),
		once(from, event.Event{Type: event.TypeCommand, Job: job, Attempt: attempt, Command: &event.Command{Action: event.ActionChoose, Choices: c.choices[job]}}),
		every(2, from, from+healthy+30, func(second int, add func(event.Event)) {
			loss := 2.0
			if second > from+healthy {
				loss = math.NaN()
			}
			add(event.Event{Type: event.TypeStep, Source: event.SourceSDK, Job: job, Attempt: attempt, Step: first + int64(second-from), Values: event.Values{{Signal: event.Loss, Number: loss}}})
		}),
	}
}

func (c *troubled) state(job string, attempt, second int, state event.State) actor {
	spec := event.JobSpec{State: state, User: "u" + job, Nodes: map[string][]string{fmt.Sprintf("n%02s", job): {"0"}}}
	return once(second, event.Event{Type: event.TypeJob, Job: job, Attempt: attempt, Spec: &spec})
}

// play restores the engine from a snapshot at some seconds.
func (c *troubled) play(t *testing.T, snapshots ...int) *site {
	s := newSite(c.settings)
	s.scheduler = func(second int, r action.Request) []actor {
		switch r.Act {
		case event.ActDrain:
			return []actor{nodeIs(second+5, r.Node, drained)}
		case event.ActStop:
			return []actor{c.state(r.Job.ID, r.Job.Attempt, second+5, event.StateCancelled)}
		case event.ActRequeue:
			return append(c.attempt(r.Job.ID, r.Job.Attempt+1, second+15), c.state(r.Job.ID, r.Job.Attempt, second+5, event.StateRequeued))
		}
		return nil
	}
	from := 0
	for _, to := range snapshots {
		s.Engine, from = restart(t, s.play(from, to, c.actors...).Engine, c.settings), to
	}
	return s.play(from, troubledFor, c.actors...)
}

func (c *troubled) check(t *testing.T, requests []action.Request) {
	count := map[string]int{}
	within := func(most int, what ...any) {
		t.Helper()
		key := fmt.Sprint(what...)
		if count[key]++; count[key] > most {
			t.Errorf("seed %d: more than %d of %s", c.seed, most, key)
		}
	}
	for _, r := range requests {
		within(1, r.ID)
		if r.Act == event.ActDrain {
			limits := c.settings.Actions.Drain
			within(1, "drains of ", r.Node)
			within(min(limits.PerHour, max(1, int(limits.MaxShare*float64(c.size)))), "drains")
			if !c.fatal[r.Node] {
				t.Errorf("seed %d: %s has no fault of its own", c.seed, r.Node)
			}
			continue
		}
		choices := c.choices[r.Job.ID]
		if !slices.Contains(choices.On, event.Reaction{Kind: r.Kind, Act: r.Act, With: r.With}) || c.silenced[r.Job.ID] || r.Job.User != "u"+r.Job.ID ||
			slices.ContainsFunc(r.Avoid, func(node string) bool { return !c.fatal[node] }) {
			t.Errorf("seed %d: nobody asked for %+v", c.seed, r)
		}
		if r.Act.Ends() {
			within(1, "ends of ", r.Job.ID, "/", r.Job.Attempt)
		}
		if r.Act.Repeats() {
			within(*choices.MaxRestarts, "requeues of ", r.Job.ID)
		}
	}
}

func TestActsKeepToTheirRulesWhereverASnapshotFalls(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(25) {
		c := newTroubled(seed)
		whole := c.play(t)
		c.check(t, whole.requests)
		// The seconds around a request are those at which the planner holds most.
		snapshots := []int{int(seed) * 30}
		for _, r := range whole.requests[:min(len(whole.requests), 4)] {
			second := int(r.Decided.Sub(start) / time.Second)
			snapshots = append(snapshots, second-2, second+1)
		}
		slices.Sort(snapshots)
		if cut := c.play(t, snapshots...); fmt.Sprint(cut.requests) != fmt.Sprint(whole.requests) || !reflect.DeepEqual(cut.acts(), whole.acts()) || !slices.Equal(cut.mails(), whole.mails()) {
			t.Errorf("seed %d: with snapshots at %v\n%v\nand without\n%v", seed, snapshots, cut.records(), whole.records())
		}
		for _, r := range whole.records() {
			seen[fmt.Sprint(r.Act, " ", r.Status)]++
		}
	}
	for _, act := range []string{"stop", "requeue", "signal", "drain"} {
		if seen[act+" done"] == 0 || seen[act+" held"] == 0 {
			t.Errorf("the scenes lack a %s: %v", act, seen)
		}
	}
}
