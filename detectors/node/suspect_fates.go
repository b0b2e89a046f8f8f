package node

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// fate is what a run's end says of its nodes.
type fate uint8

const (
	// ownFailure says nothing of them, and neither does a cancel.
	ownFailure fate = iota
	worked
	// vagueFailure could be anything, such as an exit code with no error, or a lost peer.
	vagueFailure
	// deviceFailure is an error of a GPU, its driver or the node, which a job's own code seldom causes.
	deviceFailure
)

// fateByDiagnosis has the diagnoses whose blame, which is for one job taken alone, misleads when many fail in one place.
var fateByDiagnosis = func() map[string]fate {
	fates := map[string]fate{}
	for f, names := range map[fate]string{
		deviceFailure: "cuda_error cuda_library gpu_busy gpu_memory_taken no_gpu driver_too_old bus_error",
		vagueFailure:  "segmentation_fault aborted storage_failed",
		// A node's death is one event however many jobs it ends, and the rest are outside any node.
		ownFailure: "node_failure preempted cancelled licence certificate download_broken",
	} {
		for name := range strings.FieldsSeq(names) {
			fates[name] = f
		}
	}
	return fates
}()

func fateOf(crash *event.Finding) fate {
	if f, listed := fateByDiagnosis[crash.Facts.Text("diagnosis")]; listed {
		return f
	}
	return map[event.Blame]fate{event.BlameCluster: deviceFailure, event.BlameUnknown: vagueFailure}[crash.Blame]
}

// doubt is what else than its node is apt to cause a failure.
type doubt uint8

const (
	// anyBug may be behind a failure of which only the exit code is known.
	anyBug doubt = iota + 1
	// badModule would fail the same jobs on any node.
	badModule
	// sharedStorage may have failed for every node.
	sharedStorage
)

func doubtOf(crash *event.Finding) doubt {
	switch crash.Facts.Text("diagnosis") {
	case "cuda_library", "driver_too_old", "no_gpu":
		return badModule
	case "storage_failed":
		return sharedStorage
	}
	if fateOf(crash) == vagueFailure && (crash.Quote == "" || crash.Variant == string(event.ClassFailed)) {
		return anyBug
	}
	return 0
}

// startUp is how long a job takes to load its modules and reach its GPUs.
const startUp = 2 * time.Minute

// end is how one run ended.
type end struct {
	Serial int64         `cbor:"serial,omitzero"`
	At     stats.Instant `cbor:"at,omitzero"`
	Fate   fate          `cbor:"fate,omitzero"`
	User   string        `cbor:"user,omitzero"`
	// Peers names the runs that are alike: those of one partition, and of about as many nodes.
	Peers string `cbor:"peers,omitzero"`
	// Name is kept of a failure, and Settled marks one that came after its start-up.
	Name    string `cbor:"name,omitzero"`
	Settled bool   `cbor:"settled,omitzero"`
	Doubt   doubt  `cbor:"doubt,omitzero"`
	// Run is a failure's key on the timeline. Only trials keep it.
	Run string `cbor:"run,omitzero"`
	// Nodes are its first few, and GPUs those that it held on the first.
	Nodes []string `cbor:"nodes,omitzero"`
	GPUs  []string `cbor:"gpus,omitzero"`
	// Blamed is the suspect that explains it.
	Blamed string `cbor:"blamed,omitzero"`
}

// endOf returns a run's end, and the nodes of which that says something.
func endOf(c *detect.Check, run *jobs.Run) (e end, nodes []string) {
	nodes = run.NodeNames()
	if len(nodes) == 0 || run.User == "" || run.Interactive || run.Ended.IsZero() {
		return end{}, nil
	}
	e = end{At: stats.InstantOf(run.Ended), User: run.User, Peers: run.Partition + [...]string{"", " several", " many"}[min(2, (len(nodes)+6)/8)]}
	crash := c.Showing(run, event.Crashed)
	switch {
	case crash != nil && crash.Variant != string(event.ClassTimeLimit):
		e.At = min(e.At, cmp.Or(stats.InstantOf(crash.Onset), e.At))
		e.Fate, e.Name, e.Settled = fateOf(crash), run.Name[:min(len(run.Name), 64)], e.At.Since(stats.InstantOf(run.Started)) > startUp
		e.Doubt, e.Run = doubtOf(crash), run.Key
		// A rank that hit a device's error was on the node at fault. One that lost a peer may be on any.
		if e.Fate == deviceFailure && crash.Rank != nil && slices.Contains(nodes, crash.Node) {
			nodes = []string{crash.Node}
		}
	case (run.State == event.StateCompleted || run.State == event.StateTimeout) && c.Showing(run, event.Stalled) == nil:
		e.Fate = worked
	}
	return e, nodes
}

// The bounds of what is remembered.
const (
	maxEnds, maxEndNodes = 2000, 16
	maxTrials            = 48
	// widest is the most nodes that a failure is held against.
	widest     = 256
	trialsLast = 14 * 24 * time.Hour
	month      = 30 * 24 * time.Hour
	// outweighed is by how many the later runs that worked on a failure's GPUs must outnumber those that failed, for it to be dropped.
	outweighed = 4
)

// fates is what is remembered of the runs that have ended.
type fates struct {
	// Ends are the cluster's latest, oldest first.
	Ends []end `cbor:"ends,omitzero"`
	// Trials are each node's since a failure that still counts, with the GPUs held there. Most nodes have none.
	Trials map[string][]end `cbor:"trials,omitzero"`
	Serial int64            `cbor:"serial,omitzero"`
	// Failures counts about a month's, of any sort and of devices, up to Counted. Each was a chance of a false alarm.
	Failures [2]float64    `cbor:"failures,omitzero"`
	Counted  stats.Instant `cbor:"counted,omitzero"`
}

func (f *fates) add(e end, nodes []string, gpusOn func(node string) []string) {
	f.Serial++
	e.Serial = f.Serial
	if f.Trials == nil {
		f.Trials = map[string][]end{}
	}
	for _, node := range nodes {
		if trials := f.Trials[node]; len(trials) > 0 || e.Fate != worked && len(nodes) <= widest {
			trial := e
			if trial.GPUs = gpusOn(node); e.Fate == worked {
				trial.User, trial.Peers = "", ""
			}
			if f.Trials[node] = trim(append(trials, trial)); len(f.Trials[node]) == 0 {
				delete(f.Trials, node)
			}
		}
	}
	e.Nodes, e.GPUs, e.Run = slices.Clone(nodes[:min(len(nodes), maxEndNodes)]), gpusOn(nodes[0]), ""
	f.Ends = append(f.Ends[max(0, len(f.Ends)+1-maxEnds):], e)
	if e.Fate != worked {
		f.count(e)
	}
	if f.Serial%maxEnds == 0 {
		maps.DeleteFunc(f.Trials, func(_ string, trials []end) bool { return e.At.Since(trials[len(trials)-1].At) > trialsLast })
	}
}

func (f *fates) count(e end) {
	fade := math.Exp(-float64(max(e.At.Since(f.Counted), 0)) / float64(month))
	f.Failures, f.Counted = [2]float64{f.Failures[0]*fade + 1, f.Failures[1] * fade}, max(f.Counted, e.At)
	if e.Fate == deviceFailure {
		f.Failures[1]++
	}
}

// trim drops a node's oldest trials, up to the first failure that still counts.
func trim(trials []end) []end {
	counts := func(first *end, rest []end) bool {
		balance := 0
		for i := range rest {
			if later := &rest[i]; later.Fate != worked {
				balance--
			} else if len(first.GPUs) == 0 || len(later.GPUs) == 0 || slices.ContainsFunc(first.GPUs, later.holds) {
				balance++
			}
		}
		return first.Fate != worked && balance < outweighed && len(rest) < maxTrials && trials[len(trials)-1].At.Since(first.At) <= trialsLast
	}
	for i := range trials {
		if counts(&trials[i], trials[i+1:]) {
			return trials[i:]
		}
	}
	return nil
}

// holds reports whether the run held a GPU. Every run holds the node itself, which is the empty name.
func (e *end) holds(gpu string) bool { return gpu == "" || slices.Contains(e.GPUs, gpu) }

// sweeps reports whether a failure only repeats its user's last few, and so says nothing more.
func (f *fates) sweeps(e end) bool {
	const enough, lately = 3, 10 * time.Minute
	repeats := 0
	for i := len(f.Ends) - 1; i >= 0 && e.At.Since(f.Ends[i].At) < lately; i-- {
		if other := &f.Ends[i]; other.Fate == e.Fate && other.User == e.User && other.Name == e.Name {
			repeats++
		}
	}
	return repeats >= enough
}

func (f *fates) blame(which func(*end) bool, node string) {
	for i := range f.Ends {
		if which(&f.Ends[i]) {
			f.Ends[i].Blamed = node
		}
	}
}

// acquit takes a suspect's failures off the other nodes that those runs held, and out of what is usual.
func (f *fates) acquit(found *evidence) {
	f.blame(found.includes, found.node)
	for node, trials := range f.Trials {
		if f.Trials[node] = trim(slices.DeleteFunc(trials, func(e end) bool { return found.includes(&e) })); len(f.Trials[node]) == 0 {
			delete(f.Trials, node)
		}
	}
}

func (f *fates) shares(node string, found *evidence) bool {
	return slices.ContainsFunc(f.Trials[node], func(e end) bool { return found.includes(&e) })
}

// spreads reports whether, since a suspect was named, most runs elsewhere have failed too, and not just on one more node.
func (f *fates) spreads(n named) bool {
	var elsewhere tally
	users, nodes := map[string]bool{}, map[string]bool{}
	for i := range f.Ends {
		if e := &f.Ends[i]; e.At >= n.At && e.Blamed == "" && !slices.Contains(e.Nodes, n.Node) && elsewhere.add(e, n.Level) {
			users[e.User], nodes[e.Nodes[0]] = true, true
		}
	}
	return elsewhere.failed >= 3 && len(users) > 1 && (len(nodes) > 1 && 2*elsewhere.failed >= elsewhere.runs || elsewhere.failed == elsewhere.runs)
}
