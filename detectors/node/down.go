package node

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Down is node_down: a node has failed, by the scheduler's word or by its silence and its jobs' fate together.
type Down struct {
	detect.Switch `yaml:",inline"`
	// Within is how soon after a node falls silent a job's stall, crash or requeue shows it dead. Keep it over the scheduler's own timeout.
	Within time.Duration `yaml:"within"`
}

// SetDefaults implements detect.Definition.
func (s *Down) SetDefaults() { s.Within = 15 * time.Minute }

// Validate checks the threshold.
func (s *Down) Validate() error { return detect.MoreThan("within", s.Within, 0) }

const (
	nodeDown = "node_down"
	// downByHand is the variant of a node that a person set down.
	downByHand = "by_hand"
)

// flapping joins the outages of an idle node that keeps coming back. One that hurts a job is news of its own.
var flapping = &kind.Group{Within: time.Hour, Longest: 24 * time.Hour, Places: func(f *event.Finding, _ []*jobs.Run) []string {
	if f.Severity == event.Critical {
		return nil
	}
	return []string{f.Node}
}}

// oneOutage joins a node's failure with its silence. It is shared with telemetry_lost.
var oneOutage = &kind.Group{Within: kind.Recent, Places: func(f *event.Finding, _ []*jobs.Run) []string {
	if f.Job != "" || f.Node == "" || f.Variant != lostNode && f.Effect != event.Crashed {
		return nil
	}
	return []string{f.Node}
}}

// Kind implements detect.Definition.
func (s *Down) Kind() (kind.Spec, []detect.Maker) {
	// Nodes that go down together for one reason are a rack, a switch or a power feed.
	rack := &kind.Group{Within: 2 * time.Minute, Longest: time.Hour, Places: func(f *event.Finding, _ []*jobs.Run) []string { return []string{f.Quote} }}
	killed := func(down, crash *event.Finding) bool {
		return lostANode(down, crash) || !crash.Onset.Before(down.Onset) && crash.Blame != event.BlameJob
	}
	return kind.Spec{
		Name: nodeDown, Effect: event.Crashed, Leads: true, Words: downWords, Charts: kind.Only(event.GPUPower),
		Groups: []*kind.Group{oneOutage, rack, flapping, {Places: kind.SameJob}},
		Explains: []kind.Link{
			{Effects: kind.Effects(event.Crashed), When: killed},
			{Effects: kind.Effects(event.Stalled, event.IdleGPUs, event.Unwatched)},
		},
	}, []detect.Maker{detect.On(detect.Nodes, func(d *outage) { d.settings = s })}
}

func downWords(f *event.Finding) kind.Words {
	w := kind.Words{
		Predicate: f.Node + " is down",
		Advice: "A job that was requeued starts again by itself, and needs only to resume from its checkpoint. " +
			"Submit any other again, and end one that hangs waiting for " + f.Node + ".",
	}
	silent := words.If(f.Facts.Is("silent"), "It has stopped reporting.")
	switch by := f.Facts.Text("by"); {
	case by != "":
		w.Summary = words.Sentences("It was set down by "+by+".", silent)
	case f.Facts.Is("scheduler"):
		w.Summary = words.Sentences("The scheduler has it down"+words.If(f.Quote == "", ", and gives no reason")+".", silent)
	default:
		w.Summary = "It has stopped reporting, and " + f.Facts.Text("witness") + "."
	}
	return w
}

const (
	// wordLag is how far apart the scheduler's word on a job and on its node may be stamped.
	wordLag = 2 * time.Minute
	// oldNews is how long a node must have been down, when it is first heard of, for the operators to know already.
	oldNews = 10 * time.Minute
	// sameMoment is how close the silences of nodes that share a cause begin.
	sameMoment = 90 * time.Second
)

type outage struct {
	settings *Down
	// Back is when the node's reports returned. Its silence stays open for a while longer.
	Back stats.Instant `cbor:"back,omitzero"`
	// Word is the time of the scheduler's last word that the node is down, and Heard when that arrived.
	Word  stats.Instant `cbor:"word,omitzero"`
	Heard stats.Instant `cbor:"heard,omitzero"`
	// Cleared is the onset of the last silence that was shown to be no outage, or no longer one.
	Cleared stats.Instant `cbor:"cleared,omitzero"`
}

func (*outage) Observe(*detect.Check) {}

// silenceOf returns the alarm of a node from which nothing comes, or nil.
func silenceOf(n *detect.Node) *detect.Alarm {
	if len(n.Alarms) == 0 {
		return nil
	}
	return n.Alarms[telemetryLost][lostNode]
}

func (d *outage) Review(c *detect.Check) {
	history, silence, open := c.Around.Timeline().History(c.Node.Name), silenceOf(c.Node), c.Finding("")
	if silence != nil && silence.Onset == d.Cleared {
		silence = nil
	}
	switch said := history.Now(); {
	case said.State == event.NodeDown:
		d.takeWord(c, history, silence)
	case open != nil && open.Facts.Is("scheduler"):
		if said.State != event.NodeUp || !said.Unresponsive {
			d.end(c, said, silence, stats.InstantOf(said.At))
		}
	case open != nil && silence == nil:
		d.end(c, said, silence, cmp.Or(d.Back, c.Now))
	case open != nil && !said.Unresponsive && d.worksOn(c, open):
		d.Cleared = silence.Onset
		c.Withdraw("", event.EndingNodeWorks)
	case open != nil:
		d.Back = 0
		if silence.Clears > 0 {
			d.Back = silence.ClearSince
		}
	case silence != nil && silence.Clears == 0:
		d.weighSilence(c, said, silence)
	}
}

func (d *outage) end(c *detect.Check, said jobs.NodeChange, silence *detect.Alarm, at stats.Instant) {
	if said.State == "" || said.State == event.NodeUp || d.Back != 0 {
		c.End("", at)
	} else {
		c.Close("", at, event.EndingOutOfService)
	}
	if d.Back = 0; silence != nil {
		d.Cleared = silence.Onset
	}
}

// takeWord opens the finding of a node that the scheduler has down, unless that is no news to anybody.
func (d *outage) takeWord(c *detect.Check, history jobs.NodeHistory, silence *detect.Alarm) {
	said, open := history.Now(), c.Alarm("")
	if at := stats.InstantOf(said.At); at != d.Word {
		d.Word, d.Heard = at, c.Now
	} else if c.Now.Since(d.Heard) > d.settings.Within {
		return // All is known by now, and the timeline will forget the jobs.
	}
	d.Back = 0
	since := cmp.Or(stats.InstantOf(said.Since), c.Now)
	onset := since.Add(-time.Second) // The scheduler ends the jobs in that same second.
	if missed := stats.InstantOf(history.UnresponsiveSince()); missed != 0 {
		onset = min(onset, missed)
	}
	if silence != nil && since.Since(silence.Onset) <= d.settings.Within {
		onset = min(onset, silence.Onset)
	}
	onset, hurt := d.victims(c, onset, since)
	f := event.Finding{Quote: said.Reason, Waste: 1, Facts: event.Facts{"scheduler": true, "silent": silence != nil}}
	if hurt {
		f.Severity = event.Critical
	}
	before := history.Before()
	// A drained node that dies keeps the reason for its drain, and that reason's author.
	if said.By != "" && (before != event.NodeDrained || !said.Unresponsive) {
		f.Variant, f.Facts["by"] = downByHand, said.By
	}
	known := said.By != "" || before == event.NodeDrained || before == event.NodeMaintenance ||
		before == "" && history[0].At.Sub(said.Since) > oldNews
	switch {
	case open != nil:
		open.Onset = min(open.Onset, onset)
		f.Facts["silent"] = silence != nil || open.Finding.Facts.Is("silent")
		f.Severity = cmp.Or(f.Severity, open.Finding.Severity)
		c.Change("", f)
	case hurt || !known:
		c.Open("", f, stats.Moment{At: onset}, stats.Moment{At: cmp.Or(stats.InstantOf(said.At), c.Now)})
	}
}

// victims corrects the onset of a failure by the node's runs, and reports whether it hurt any.
func (d *outage) victims(c *detect.Check, onset, known stats.Instant) (stats.Instant, bool) {
	runs := c.Around.Timeline().Holders(nil, c.Node.Name, "", min(onset, known.Add(-wordLag)).Time(), known.Time())
	for _, run := range runs {
		// The node itself reported these ends, so it was still alive.
		if ended := stats.InstantOf(run.Ended); ended < known && (run.State == event.StateCompleted || run.State == event.StateFailed && len(run.Nodes) == 1) {
			onset = max(onset, ended)
		}
	}
	for _, run := range runs {
		if run.State == event.StateRequeued || run.State == event.StateNodeFail {
			onset = min(onset, stats.InstantOf(run.Ended).Add(-time.Second))
		}
	}
	return onset, slices.ContainsFunc(runs, func(run *jobs.Run) bool {
		return !run.Over() || run.State != event.StateCompleted && stats.InstantOf(run.Ended) > onset
	})
}

// weighSilence opens the finding of a silent node if something else says that it is dead too.
func (d *outage) weighSilence(c *detect.Check, said jobs.NodeChange, silence *detect.Alarm) {
	witness, onset := "", silence.Onset
	if recent := c.Now.Since(onset) <= d.settings.Within; said.Unresponsive {
		witness, onset = "the scheduler cannot reach it", stats.InstantOf(said.At)
		if recent {
			onset = min(onset, silence.Onset)
		}
	} else if fate, sure := d.fate(c, c.Node.Name, onset); recent && fate != "" && (sure || !d.othersWorkOn(c, onset)) {
		witness = fate
	}
	if witness == "" {
		return
	}
	onset, hurt := d.victims(c, onset, c.Now)
	f := event.Finding{Waste: 1, Facts: event.Facts{"witness": witness, "silent": true}}
	if hurt {
		f.Severity = event.Critical
	}
	c.Open("", f, stats.Moment{At: onset}, stats.Moment{At: max(c.Now, onset)})
}

// lostANode accepts the crashes that a job has when one of its nodes dies.
var lostANode = kind.CrashOf(event.ClassNodeFailure, event.ClassNCCLTimeout, event.ClassNCCLError)

// fate says what has become of a job on a node since that fell silent. It is sure if nothing but a dead node does that.
func (d *outage) fate(c *detect.Check, node string, silent stats.Instant) (fate string, sure bool) {
	cause := &event.Finding{Node: node, Onset: silent.Time()}
	for _, run := range c.Around.Timeline().Holders(nil, node, "", silent.Time(), silent.Add(d.settings.Within).Time()) {
		crash, stall := c.Showing(run, event.Crashed), c.Showing(run, event.Stalled)
		switch {
		case blamesAnother(c, run, node):
		case run.State == event.StateNodeFail, crash != nil && crash.Variant == string(event.ClassNodeFailure):
			return "a job on it has lost a node", true
		case run.State == event.StateCompleted, run.State == event.StateFailed && len(run.Nodes) == 1, steppedAfter(c, run, silent.Add(sameMoment)):
			return "", false
		case run.State == event.StateRequeued:
			fate = "a job on it has been requeued"
		case crash != nil && len(run.Nodes) > 1 && lostANode(cause, crash) && silentBefore(cause, crash):
			fate = "a job on it has crashed"
		case stall != nil && !run.Over() && kind.Together(cause, stall) && silentBefore(cause, stall):
			fate = "a job on it has stalled"
		}
	}
	return fate, false
}

// blamesAnother reports whether the scheduler reaches a node and misses another of its run's, which explains the run's fate.
func blamesAnother(c *detect.Check, run *jobs.Run, node string) bool {
	missed := func(node string) bool {
		said := c.Around.Timeline().History(node).Now()
		return said.State == event.NodeDown || said.Unresponsive
	}
	return !missed(node) && slices.ContainsFunc(run.NodeNames(), missed)
}

// othersWorkOn reports whether most of the busy nodes that fell silent at one moment have jobs that go on.
// It is then the monitoring that has failed, and one job's trouble is chance.
func (d *outage) othersWorkOn(c *detect.Check, silent stats.Instant) bool {
	const enough = 32
	busy, fated := 0, 0
	for n := range c.Around.Nodes {
		other := silenceOf(n)
		if other == nil || other.Onset.Since(silent).Abs() > sameMoment || len(c.Around.Timeline().Holders(nil, n.Name, "", silent.Time(), silent.Time())) == 0 {
			continue
		}
		if fate, _ := d.fate(c, n.Name, other.Onset); fate != "" {
			fated++
		}
		if busy++; busy == enough {
			break
		}
	}
	return 2*fated <= busy
}

// worksOn reports whether a node that was taken for dead, and is still silent, has since finished a job or let a stalled one go on.
func (d *outage) worksOn(c *detect.Check, open *event.Finding) bool {
	runs := c.Around.Timeline().Holders(nil, c.Node.Name, "", open.Detected, c.Now.Time())
	return slices.ContainsFunc(runs, func(run *jobs.Run) bool {
		return run.State == event.StateCompleted && run.Started.After(open.Detected) ||
			steppedAfter(c, run, stats.InstantOf(open.Detected)) && silenceOf(c.Node).Clears == 0
	})
}

// steppedAfter reports whether a run has made a step since a time, which shows that its nodes were alive then.
func steppedAfter(c *detect.Check, run *jobs.Run, at stats.Instant) bool {
	job := c.Around.Job(run.Key)
	return job != nil && job.Run.LastStep().At > at
}

// diedDraining reports whether the node was found dead after it had been taken out of service. That plan is then no excuse for its silence.
func diedDraining(c *detect.Check) bool {
	down, said := c.Node.Alarms[nodeDown][""], c.Around.Timeline().Nodes[c.Node.Name].Now()
	return down != nil && down.Finding != nil && said.State != event.NodeDown && said.Since.Before(down.Finding.Detected)
}
