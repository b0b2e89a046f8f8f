package node

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/stored"
)

var months = flag.Uint64("months", 2, "how many months of ordinary jobs to play on each size of cluster")

// nowhere is a cluster of which only the ended runs are known.
type nowhere struct{ detect.Surroundings }

func (nowhere) Node(string) *detect.Node { return nil }
func (nowhere) Timeline() *jobs.Timeline { return &jobs.Timeline{} }

// workload has users who fail from 10% to 60% of their jobs, in streaks. One job in eight has two nodes.
type workload struct {
	fates
	*rand.Rand
	nodes  int
	every  time.Duration
	now    stats.Instant
	streak map[int]fate
}

// play ends one job, which fails at that level if it holds the sick node. It returns a node that is then under suspicion.
func (w *workload) play(sick string, level fate) (suspect string, onSick bool) {
	user, first, gpu := w.IntN(4+w.nodes/2), w.IntN(w.nodes), fmt.Sprint(w.IntN(4))
	nodes := []string{fmt.Sprint("n", first)}
	if w.IntN(8) == 0 {
		nodes = append(nodes, fmt.Sprint("n", (first+1)%w.nodes))
	}
	if _, begun := w.streak[user]; !begun || w.IntN(2) == 0 {
		if w.streak[user] = worked; w.Float64() < 0.1+0.1*float64(user%6) {
			w.streak[user] = slices.Concat([]fate{deviceFailure}, slices.Repeat([]fate{vagueFailure, ownFailure}, 10))[w.IntN(21)]
		}
	}
	w.now = w.now.Add(w.every)
	e := end{At: w.now, Fate: w.streak[user], User: fmt.Sprint(user), Peers: fmt.Sprint(len(nodes))}
	if onSick = slices.Contains(nodes, sick); onSick {
		e.Fate = level
	}
	if e.Fate == ownFailure || e.Fate != worked && w.sweeps(e) {
		return "", onSick
	}
	w.add(e, nodes, func(string) []string { return []string{gpu} })
	var settings Suspect
	settings.SetDefaults()
	best := &evidence{chance: 1}
	for _, node := range nodes {
		if e.Fate == worked {
			break
		}
		if found := w.test(&detect.Check{Around: nowhere{}}, node, &settings); found != nil && found.chance < best.chance {
			best = found
		}
	}
	return best.node, onSick
}

func TestOrdinaryMonthsHaveNoSuspectAndASickNodeIsThenFound(t *testing.T) {
	for _, size := range []struct{ nodes, jobs int }{{2, 300}, {4, 1000}, {8, 2000}, {64, 20_000}} {
		falsely, victims := 0, map[fate][]int{}
		for seed := range *months {
			w := &workload{
				Rand: rand.New(rand.NewPCG(seed, uint64(size.nodes))), nodes: size.nodes, every: month / time.Duration(size.jobs),
				now: stats.InstantOf(time.Unix(1e9, 0)), streak: map[int]fate{},
			}
			for range size.jobs {
				if suspect, _ := w.play("", 0); suspect != "" {
					falsely++
					delete(w.Trials, suspect)
				}
			}
			if saved, err := stored.Marshal(&w.fates); err != nil || len(saved) > 300<<10 {
				t.Errorf("the state is %d bytes: %v", len(saved), err)
			}
			level, killed := deviceFailure-fate(seed%2), 0
			for suspect, onSick := "", false; suspect != "n1" && killed < 100; {
				if suspect, onSick = w.play("n1", level); onSick {
					killed++
				}
			}
			victims[level] = append(victims[level], killed)
		}
		median := func(counts []int) int { return slices.Sorted(slices.Values(counts))[len(counts)/2] }
		t.Logf("%d nodes, %d jobs a month: %d false suspects in %d months; a sick node is named after %d device errors or %d vague failures (medians)",
			size.nodes, size.jobs, falsely, *months, median(victims[deviceFailure]), median(victims[vagueFailure]))
		if falsely > int(*months/20) || median(victims[deviceFailure]) > 10 {
			t.Errorf("on %d nodes: %d false suspects, and victims %v", size.nodes, falsely, victims)
		}
	}
}

func TestTheTailIsTheBetaBinomials(t *testing.T) {
	// With a flat prior every count of failures is as likely as any other, and with a sharp one the binomial holds.
	for got, want := range map[float64]float64{atLeast(3, 9, 0.5, 2): 0.7, atLeast(2, 3, 0.1, 1e7): 0.028, atLeast(0, 5, 0.3, 8): 1} {
		if math.Abs(got-want) > 1e-5 {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}
