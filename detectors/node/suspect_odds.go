package node

import (
	"math"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// This file asks how likely a node's run of failures is if the node is like the others. Every failure in the cluster
// is one more chance to be unlucky, so the odds asked for grow with a month's count of them: three device errors in a
// row are enough on a quiet cluster, where a busy one with many unexplained failures needs about ten of those.

// evidence is the failures on a node, or on one of its GPUs, since some moment.
type evidence struct {
	node, gpu string
	// level is the least fate that counts as a failure.
	level    fate
	failures []end
	// repeats are the serial numbers of the failures that say nothing new.
	repeats []int64
	// victims are the keys of all the runs that failed, repeats included.
	victims       []string
	worked, users int
	elsewhere     tally
	chance        float64
}

func (found *evidence) includes(e *end) bool {
	return slices.Contains(found.repeats, e.Serial) || slices.ContainsFunc(found.failures, func(f end) bool { return f.Serial == e.Serial })
}

func (found *evidence) sameAs(other *evidence) bool {
	return found.worked == other.worked && slices.EqualFunc(found.failures, other.failures, func(a, b end) bool { return a.Serial == b.Serial })
}

func (found *evidence) doubts(d doubt) bool {
	return slices.ContainsFunc(found.failures, func(e end) bool { return e.Doubt == d })
}

func (found *evidence) sharedGPUs() []string {
	return slices.DeleteFunc(slices.Clone(found.failures[0].GPUs), func(gpu string) bool {
		return slices.ContainsFunc(found.failures, func(e end) bool { return !e.holds(gpu) })
	})
}

// tally counts the runs that worked or that failed at some level.
type tally struct{ runs, failed int }

func (t *tally) add(e *end, level fate) (failed bool) {
	if failed = e.Fate >= level; failed {
		t.failed++
	}
	if failed || e.Fate == worked {
		t.runs++
	}
	return failed
}

// rate is the share that failed, drawn toward a guess that is worth a few runs.
func (t tally) rate(guess float64) float64 {
	return (float64(t.failed) + guessRuns*guess) / (float64(t.runs) + guessRuns)
}

const (
	// The guesses at how often runs fail, before any has been seen, are worth guessRuns of them.
	guessRuns, guessVague, guessDevice = 5, 0.2, 0.02
	// leastBare is the lowest rate that bare exit codes are held to. They come in bursts, as from a class or a day of
	// tests, which a scheduler packs onto its first free node however clean the cluster's record is.
	leastBare = 0.25
	// mostRuns caps the trust in a rate, since real jobs are not independent.
	mostRuns = 150
	// sameEvent is how close together a single event ends the jobs that were running.
	sameEvent = 30 * time.Second
	// meanwhile is how long before a node's first failure the others' count as being at the same time.
	meanwhile = 10 * time.Minute
)

// test returns the strongest evidence against a node or one of its GPUs, if that is enough.
func (f *fates) test(c *detect.Check, node string, s *Suspect) (best *evidence) {
	trials := f.Trials[node]
	if n := c.Around.Node(node); n != nil {
		trials = slices.DeleteFunc(slices.Clone(trials), func(e end) bool { return e.At <= n.Repaired })
	}
	places := []string{""}
	for i := range trials {
		for _, gpu := range trials[i].GPUs {
			if trials[i].Fate != worked && !slices.Contains(places, gpu) {
				places = append(places, gpu)
			}
		}
	}
	for _, gpu := range places {
		there := slices.DeleteFunc(slices.Clone(trials), func(e end) bool { return !e.holds(gpu) })
		for level := vagueFailure; level <= deviceFailure; level++ {
			for first := range there {
				if there[first].Fate < level {
					continue
				}
				found := f.gather(node, level, there[first:])
				found.gpu = gpu
				if found.users < s.MinUsers || !f.weigh(found, there) {
					continue
				}
				found.chance *= max(f.Failures[level-vagueFailure], 1)
				if found.chance <= s.Chance && (best == nil || found.chance < best.chance) && f.worksElsewhere(found) {
					best = found
				}
			}
		}
	}
	return best
}

// gather counts the failures that are independent: not one event's, and not one user's again unless they have had success in between.
func (f *fates) gather(node string, level fate, trials []end) *evidence {
	found, last := &evidence{node: node, level: level}, map[string]int64{}
	for _, e := range trials {
		if e.Fate == worked {
			found.worked++
		}
		if e.Fate < level {
			continue
		}
		found.victims = append(found.victims, e.Run)
		together := e.Settled && slices.ContainsFunc(found.failures, func(other end) bool { return other.Settled && e.At.Since(other.At).Abs() < sameEvent })
		if since, again := last[e.User]; together || again && !f.workedBetween(e.User, since, e.Serial) {
			found.repeats = append(found.repeats, e.Serial)
			continue
		}
		found.failures, last[e.User] = append(found.failures, e), e.Serial
	}
	found.users = len(last)
	return found
}

func (f *fates) workedBetween(user string, from, to int64) bool {
	oldest := f.Ends[0].Serial
	return slices.ContainsFunc(f.Ends[max(0, from-oldest):max(0, to-oldest)], func(e end) bool { return e.Fate == worked && e.User == user })
}

// weigh works out the chance of so many failures, and reports whether they are far more than usual. Each is held to
// the highest of four rates elsewhere: the cluster's, its peers', its user's, and the cluster's at that time.
func (f *fates) weigh(found *evidence, there []end) bool {
	// Bare exit codes are held to at least leastBare, which rules out most cases without a pass over the cluster's record.
	bare := 0.0
	for _, e := range found.failures {
		if e.Doubt == anyBug {
			bare++
		}
	}
	if failed := float64(len(found.failures)); failed*failed < 2*leastBare*bare*(failed+float64(found.worked)) {
		return false
	}
	var lately tally
	peers, users := map[string]*tally{}, map[string]*tally{}
	for _, e := range found.failures {
		peers[e.Peers], users[e.User] = &tally{}, &tally{}
	}
	since := found.failures[0].At.Add(-meanwhile)
	for i := range f.Ends {
		e := &f.Ends[i]
		for len(there) > 0 && there[0].Serial < e.Serial {
			there = there[1:]
		}
		if e.Blamed != "" || len(there) > 0 && there[0].Serial == e.Serial {
			continue
		}
		found.elsewhere.add(e, found.level)
		if e.At >= since {
			lately.add(e, found.level)
		}
		for _, t := range [...]*tally{peers[e.Peers], users[e.User]} {
			if t != nil {
				t.add(e, found.level)
			}
		}
	}
	overall := found.elsewhere.rate(map[fate]float64{vagueFailure: guessVague, deviceFailure: guessDevice}[found.level])
	failed, usual := len(found.failures), 0.0
	for _, e := range found.failures {
		least := overall
		if e.Doubt == anyBug {
			least = max(least, leastBare)
		}
		usual += max(least, lately.rate(overall), peers[e.Peers].rate(overall), users[e.User].rate(overall)) / float64(failed)
	}
	found.chance = atLeast(failed, failed+found.worked, usual, float64(min(found.elsewhere.runs+guessRuns, mostRuns)))
	return float64(failed) >= 2*usual*float64(failed+found.worked)
}

// atLeast is the chance of k or more failures in n runs, where their rate was measured on only so many: the beta-binomial's tail.
func atLeast(k, n int, rate, measured float64) (chance float64) {
	logBeta := func(a, b float64) float64 {
		x, _ := math.Lgamma(a)
		y, _ := math.Lgamma(b)
		both, _ := math.Lgamma(a + b)
		return x + y - both
	}
	a, b := rate*measured, (1-rate)*measured
	for ; k <= n; k++ {
		failed, rest := float64(k), float64(n-k)
		chance += math.Exp(logBeta(a+failed, b+rest)-logBeta(a, b)-logBeta(failed+1, rest+1)) / float64(n+1)
	}
	return chance
}

// worksElsewhere reports whether a job like the failed ones has worked away from the suspect, and did so meanwhile if they lost
// a file system. Device errors need no such proof, which a new or quiet cluster does not have.
func (f *fates) worksElsewhere(found *evidence) bool {
	first, last, ofStorage := found.failures[0], found.failures[len(found.failures)-1], found.doubts(sharedStorage)
	return found.level == deviceFailure || slices.ContainsFunc(f.Ends, func(e end) bool {
		away := !slices.Contains(e.Nodes, found.node) || len(e.Nodes) == 1 && len(e.GPUs) > 0 && !e.holds(found.gpu)
		return e.Fate == worked && away && e.Peers == first.Peers && (!ofStorage || e.At > found.failures[1].At && e.At <= last.At)
	})
}

// spares reports whether a run is placed away from the suspect.
func (found *evidence) spares(c *detect.Check, run *jobs.Run) bool {
	if _, there := run.Nodes[found.node]; !there {
		return len(run.Nodes) > 0
	}
	held := c.Around.Timeline().Indices(run, found.node)
	return found.gpu != "" && len(held) > 0 && !slices.Contains(held, found.gpu)
}

// mayBeEverywhere holds back, for a while, the case against a node whose jobs all died as they started. On a full cluster
// a bad module looks just so, since each job that dies leaves its place to the next. A job that starts well elsewhere tells them apart.
// The wait is short for the device errors that a module seldom causes.
func (found *evidence) mayBeEverywhere(c *detect.Check) bool {
	first, longestWait := found.failures[0].At, startUp
	if found.level == vagueFailure || found.doubts(badModule) {
		longestWait = 30 * time.Minute
	}
	if c.Now.Since(first) > longestWait || slices.ContainsFunc(found.failures, func(e end) bool { return e.Settled }) {
		return false
	}
	return !slices.ContainsFunc(c.Around.Timeline().Runs, func(run *jobs.Run) bool {
		started := stats.InstantOf(run.Started)
		lives := run.State == event.StateCompleted || run.State == event.StateRunning && c.Now.Since(started) > startUp
		return lives && first.Since(started) < meanwhile && found.spares(c, run) && c.Showing(run, event.Crashed) == nil
	})
}

// guiltyGPU names the one GPU that all the failures held. The first GPU of an empty node is given to every small job, so that alone says nothing.
func (f *fates) guiltyGPU(found *evidence) string {
	shared := found.sharedGPUs()
	if len(shared) != 1 {
		return ""
	}
	othersWork := slices.ContainsFunc(f.Ends, func(e end) bool {
		return e.Fate == worked && e.Nodes[0] == found.node && len(e.GPUs) > 0 && !e.holds(shared[0])
	})
	if shared[0] == "0" && !othersWork {
		return ""
	}
	return shared[0]
}
