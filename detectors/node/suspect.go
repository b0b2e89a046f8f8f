package node

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Suspect is node_suspect: jobs of several users fail on one node or GPU, and not elsewhere.
type Suspect struct {
	detect.Switch `yaml:",inline"`
	// MinUsers is how many users' jobs must have failed there.
	MinUsers int `yaml:"min_users"`
	// Chance is how likely it may be that bad luck alone makes any node of the cluster a suspect, in a month.
	Chance float64 `yaml:"chance"`
}

// SetDefaults implements detect.Definition.
func (s *Suspect) SetDefaults() { s.MinUsers, s.Chance = 3, 0.01 }

// Validate checks the thresholds.
func (s *Suspect) Validate() error {
	return cmp.Or(detect.MoreThan("min_users", s.MinUsers, 1), detect.Share("chance", s.Chance))
}

const nodeSuspect = "node_suspect"

// Kind implements detect.Definition.
func (s *Suspect) Kind() (kind.Spec, []detect.Maker) {
	sharers := func(f *event.Finding, _ []*jobs.Run) []string {
		return []string{f.Node, "jobs " + f.Facts.Text("jobs")}
	}
	return kind.Spec{
		Name: nodeSuspect, Severity: event.Critical, Chancy: true, CauseAtInfo: true, Words: suspectWords, Charts: kind.Only(event.GPUPower),
		Groups: []*kind.Group{{Places: sharers}},
		Explains: []kind.Link{{
			Effects: kind.Effects(event.Crashed), Tier: kind.Indirect,
			When: func(_, crash *event.Finding) bool { return fateOf(crash) != ownFailure },
		}},
	}, []detect.Maker{detect.On(detect.Clusters, func(d *suspects) { d.settings = s })}
}

func suspectWords(f *event.Finding) kind.Words {
	w := kind.Words{
		Predicate: f.Node + " keeps failing jobs",
		Advice:    fmt.Sprintf("Submit the job again away from %[1]s, in Slurm with --exclude=%[1]s. The operators have been told.", f.Node),
	}
	if f.Device != "" {
		w.Subject, w.Predicate = "GPU "+f.Device, "keeps failing jobs"
	}
	gpus, later := f.Facts.Text("gpus"), f.Facts.Int("later")
	runs, failed, elsewhere := f.Facts.Int("runs"), f.Facts.Int("failed"), f.Facts.Int("runs_elsewhere")
	w.Summary = words.Sentences(
		fmt.Sprintf("%s failed, for %d users, %s.",
			cmp.Or(words.If(failed == runs, "Its last %d jobs", runs), fmt.Sprintf("Of its last %d jobs, %d", runs, failed)), f.Facts.Int("users"),
			cmp.Or(words.If(f.Facts.Is("of_device"), "with errors of a GPU, its driver or the node"), "with no sign of a bug of their own")),
		cmp.Or(words.If(elsewhere > 0, "Elsewhere, %d of %d failed so.", f.Facts.Int("failed_elsewhere"), elsewhere), "No job is known to have failed so elsewhere."),
		words.If(gpus != "" && f.Device == "", "All of them held GPU%s %s.", words.If(strings.Contains(gpus, ","), "s"), gpus),
		words.If(f.Facts.Is("tied"), "They shared other nodes too, and the fault may be in any one."),
		words.If(later > 0, "%s failed there since.", words.Count(later, "more job")),
	)
	return w
}

const (
	// settle is how long a failure waits for those that ended with it on other nodes.
	settle = 10 * time.Second
	// probation is how long a suspect can be cleared by the same failures' spreading to other nodes.
	probation = 2 * time.Hour
	// enoughWorked is how many successes in a row clear a suspect of vague failures.
	enoughWorked = 8
	// maxTied is how many nodes are named when nothing tells them apart.
	maxTied = 4
)

// suspects keeps the fates of the latest runs, and tests each node on which one has just failed.
type suspects struct {
	settings *Suspect
	fates
	// Due has the nodes to be tested, and when.
	Due map[string]stats.Instant `cbor:"due,omitzero"`
	// Named has the suspects that may yet be withdrawn.
	Named []named `cbor:"named,omitzero"`
}

type named struct {
	Node  string        `cbor:"node,omitzero"`
	GPU   string        `cbor:"gpu,omitzero"`
	Level fate          `cbor:"level,omitzero"`
	At    stats.Instant `cbor:"at,omitzero"`
	// Shared are the GPUs that all its failures held, and Worked counts the latest successes in a row on those.
	Shared []string `cbor:"shared,omitzero"`
	Worked int      `cbor:"worked,omitzero"`
}

func (*suspects) Observe(*detect.Check) {}

func (d *suspects) Finish(c *detect.Check, run *jobs.Run) {
	end, nodes := endOf(c, run)
	if end.Fate == ownFailure {
		return
	}
	d.clearWorking(c, run, end, nodes)
	if end.Fate != worked && (d.explained(c, run, end, nodes) || d.sweeps(end)) {
		return
	}
	d.add(end, nodes, func(node string) []string { return c.Around.Timeline().Indices(run, node) })
	if end.Fate == worked {
		return
	}
	d.clearSpread(c, end.At)
	if d.Due == nil {
		d.Due = map[string]stats.Instant{}
	}
	for _, node := range nodes {
		d.Due[node] = cmp.Or(d.Due[node], max(c.Now, 1).Add(settle))
	}
}

// explained reports whether the run held something that is already known to be broken. A suspect's count goes up.
func (d *suspects) explained(c *detect.Check, run *jobs.Run, end end, nodes []string) (explained bool) {
	for _, name := range nodes {
		node := c.Around.Node(name)
		if node == nil {
			continue
		}
		for a := range node.Faults {
			f, gpu := c.Classified(a.Finding), ""
			if f.Family == event.FamilyGPU {
				gpu = f.Device
			}
			if f.Severity != event.Critical || !f.OfCluster() || !slices.Contains(c.Around.Timeline().Holders(nil, name, gpu, f.Onset, run.Ended), run) {
				continue
			}
			if explained = true; f.Kind == nodeSuspect {
				again := *a.Finding
				again.Facts, again.Count, a.Last = maps.Clone(again.Facts), again.Count+1, max(a.Last, end.At)
				if again.Facts != nil { // One that was recalled from a stored incident has only its words.
					again.Facts["later"] = again.Facts.Int("later") + 1
				}
				c.OfNode(name, gpu).Change("", again)
			}
		}
	}
	return explained
}

// clearSpread withdraws a new suspect when jobs then fail in the same way all over the cluster, as with a bad module.
func (d *suspects) clearSpread(c *detect.Check, now stats.Instant) {
	d.Named = slices.DeleteFunc(d.Named, func(n named) bool {
		if now.Since(n.At) > probation {
			return n.Level == deviceFailure || c.Around.Node(n.Node) == nil || !c.OfNode(n.Node, n.GPU).IsOpen("")
		}
		spreads := d.spreads(n)
		if spreads {
			d.withdraw(c, n, now, event.EndingEverywhere)
		}
		return spreads
	})
}

// clearWorking withdraws a suspect that was named for vague failures when jobs keep succeeding where those failed.
// Device errors stand, since a sick GPU lets many jobs through.
func (d *suspects) clearWorking(c *detect.Check, run *jobs.Run, e end, nodes []string) {
	for i := range d.Named {
		n := &d.Named[i]
		if n.Level == deviceFailure || !slices.Contains(nodes, n.Node) {
			continue
		}
		if held := c.Around.Timeline().Indices(run, n.Node); len(held) > 0 && slices.ContainsFunc(n.Shared, func(gpu string) bool { return !slices.Contains(held, gpu) }) {
			continue
		}
		if n.Worked++; e.Fate != worked {
			n.Worked = 0
		} else if n.Worked == enoughWorked {
			d.withdraw(c, *n, e.At, event.EndingJobsWork)
		}
	}
	d.Named = slices.DeleteFunc(d.Named, func(n named) bool { return n.Worked == enoughWorked })
}

// withdraw leaves the suspect's victims in the incident, so that those who were told of it hear how it ended.
func (d *suspects) withdraw(c *detect.Check, n named, at stats.Instant, why event.Ending) {
	if findings := c.OfNode(n.Node, n.GPU); findings.IsOpen("") {
		findings.Finding("").Severity = event.Info
		findings.Close("", at, why)
	}
	d.blame(func(e *end) bool { return e.Blamed == n.Node }, "")
}

func (d *suspects) Review(c *detect.Check) {
	var due []string
	for node, at := range d.Due {
		if c.Final || c.Now >= at {
			due = append(due, node)
			delete(d.Due, node)
		}
	}
	slices.Sort(due)
	// The nodes of multi-node jobs are tested together, and the one that best explains the failures takes them from the others.
	for len(due) > 0 {
		var cases []*evidence
		for _, node := range due {
			if found := d.test(c, node, d.settings); found != nil && (c.Final || !found.mayBeEverywhere(c)) {
				cases = append(cases, found)
			} else if found != nil {
				d.Due[node] = c.Now.Add(time.Minute)
			}
		}
		if len(cases) == 0 {
			return
		}
		best := slices.MinFunc(cases, func(a, b *evidence) int { return cmp.Compare(a.chance, b.chance) })
		tied := slices.DeleteFunc(slices.Clone(cases), func(other *evidence) bool { return !other.sameAs(best) })
		due = due[:0]
		for _, other := range cases {
			if !slices.Contains(tied, other) {
				due = append(due, other.node)
			}
		}
		if len(tied) == 1 || len(tied) <= maxTied && best.users > d.settings.MinUsers {
			for _, found := range tied {
				d.name(c, found, len(tied) > 1)
			}
		}
		// Nodes that only share some of these failures are no better suspects for the want of one.
		due = slices.DeleteFunc(due, func(node string) bool { return len(tied) > 1 && d.shares(node, best) })
		if len(tied) == 1 || d.Trials[best.node] == nil {
			d.acquit(best)
		}
	}
}

func (d *suspects) name(c *detect.Check, found *evidence, tied bool) {
	first, last := found.failures[0], found.failures[len(found.failures)-1]
	gpu := d.guiltyGPU(found)
	findings := c.OfNode(found.node, gpu)
	if !findings.IsOpen("") {
		findings.Open("", event.Finding{Needs: event.NeedsReboot, Count: int64(len(found.failures)), Facts: event.Facts{
			"failed": len(found.victims), "runs": len(found.victims) + found.worked, "users": found.users, "of_device": found.level == deviceFailure,
			"failed_elsewhere": found.elsewhere.failed, "runs_elsewhere": found.elsewhere.runs, kind.Victims: strings.Join(found.victims, "\n"),
			"gpus": strings.Join(found.sharedGPUs(), ", "), "tied": tied, "jobs": fmt.Sprint(first.Serial, last.Serial),
		}}, stats.Moment{At: first.At.Add(-time.Second)}, stats.Moment{At: max(last.At, min(c.Now, last.At.Add(time.Minute)))})
		findings.Alarm("").Last = last.At
		d.Named = slices.DeleteFunc(d.Named, func(n named) bool { return n.Node == found.node && n.GPU == gpu })
		d.Named = append(d.Named, named{Node: found.node, GPU: gpu, Level: found.level, At: last.At, Shared: found.sharedGPUs()})
	}
	delete(d.Trials, found.node)
}
