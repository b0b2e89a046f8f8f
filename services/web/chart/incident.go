package chart

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// How much is gathered before an incident's onset and after its end, in seconds.
const lead, trail = 1200, 300

// OfIncident charts the cause and the symptoms in a view. Its events must be cut to the same viewer.
func OfIncident(view *incident.Incident, kinds kind.Catalog) *Collector {
	c := newCollector()
	c.span(view)
	type topic struct {
		kind   event.Kind
		signal event.Signal
	}
	seen := map[topic]bool{}
	for i := range view.Findings {
		f := &view.Findings[i]
		if seen[topic{f.Kind, f.Signal}] {
			continue
		}
		seen[topic{f.Kind, f.Signal}] = true
		if f.Job != "" {
			c.held[f.Job] = map[device]bool{}
		}
		signals := kinds.Of(f.Kind).Signals(f)
		if len(f.Reads) > 0 {
			signals = nil
		}
		for _, name := range f.Reads {
			if signal, ok := event.LookupSignal(name); ok {
				signals = append(signals, signal)
			} else if !slices.ContainsFunc(c.panels, func(g *gatherer) bool { return g.metric == name }) {
				g := c.want(0, roleOf(view, f), "jobs", pickJobs(view, charting(view, kinds, f, 0)))
				g.metric, g.measure = name, measure{title: name, scale: 1}
			}
		}
		for _, signal := range signals {
			if !slices.ContainsFunc(c.panels, func(g *gatherer) bool { return g.signal == signal && g.metric == "" }) {
				c.wantFinding(view, kinds, f, signal)
			}
		}
	}
	return c
}

// span sets the axis, and the moments to mark on it.
func (c *Collector) span(view *incident.Incident) {
	c.bySteps = view.Opened.IsZero()
	earliest := func(mark *float64, x float64) {
		if math.IsNaN(*mark) || x < *mark {
			*mark = x
		}
	}
	for _, f := range view.Findings {
		if !c.bySteps {
			earliest(&c.onset, seconds(cmp.Or(f.Onset, f.Detected)))
			earliest(&c.detected, seconds(f.Detected))
		} else if step := cmp.Or(f.OnsetStep, f.DetectedStep); step != nil {
			earliest(&c.onset, float64(*step))
			earliest(&c.detected, float64(*cmp.Or(f.DetectedStep, step)))
		}
	}
	if c.bySteps || math.IsNaN(c.onset) {
		return
	}
	c.from = c.onset - lead
	if !view.Resolved.IsZero() {
		c.ended = seconds(view.Resolved)
		c.to = c.ended + trail
	}
}

func roleOf(view *incident.Incident, f *event.Finding) string {
	switch {
	case len(view.Findings) == 1:
		return ""
	case f.Kind == view.Cause.Kind:
		return "Cause"
	}
	return "Symptom"
}

// charting lists the findings that share f's panel of a signal: those of its kind, and those that are about that very signal.
func charting(view *incident.Incident, kinds kind.Catalog, f *event.Finding, signal event.Signal) (findings []*event.Finding) {
	for i := range view.Findings {
		other := &view.Findings[i]
		if other.Kind == f.Kind || signal != 0 && other.Signal == signal && slices.Contains(kinds.Of(other.Kind).Signals(other), signal) {
			findings = append(findings, other)
		}
	}
	return findings
}

func (c *Collector) wantFinding(view *incident.Incident, kinds kind.Catalog, f *event.Finding, signal event.Signal) {
	role, shown := roleOf(view, f), charting(view, kinds, f, signal)
	var g *gatherer
	switch {
	case signal != kind.Steps && signal.Family() != event.FamilyModel:
		g = c.want(signal, role, nounOf(signal.Family()), c.pickDevices(shown, f))
		g.ofJob = f.Job != "" && signal.Family() == event.FamilyGPU
	case f.Effect == event.SlowRank && signal == f.Signal && f.Rank != nil:
		shown = slices.DeleteFunc(shown, func(other *event.Finding) bool {
			return other.Job != f.Job || other.Rank == nil || other.Signal != signal
		})
		g = c.want(signal, role, "ranks", func(e *event.Event) (string, bool, bool) {
			slow := slices.ContainsFunc(shown, func(other *event.Finding) bool { return *other.Rank == e.Rank })
			return "rank " + strconv.Itoa(e.Rank), slow, e.Job == f.Job && e.Attempt == f.Attempt
		})
	default:
		g = c.want(signal, role, "jobs", pickJobs(view, shown))
	}
	g.claims = g.claimsOf(shown, kinds)
	g.aside = signal == event.Loss && !slices.ContainsFunc(shown, func(other *event.Finding) bool { return other.Signal == signal || len(other.Reads) > 0 })
}

type device struct{ node, name string }

// learn notes the GPUs of a job that has a finding, so that its charts leave out those of its neighbours.
func (c *Collector) learn(e *event.Event) {
	held, nodes := c.held[e.Job], map[string][]string{e.Node: e.GPUs}
	if held == nil {
		return
	}
	if e.Spec != nil {
		nodes = e.Spec.Nodes
	}
	for node, gpus := range nodes {
		for _, gpu := range gpus {
			held[device{node, gpu}] = true
		}
	}
}

// pickDevices picks the devices of the findings, with their neighbours for comparison.
func (c *Collector) pickDevices(findings []*event.Finding, f *event.Finding) picker {
	faulty, nodes := map[device]bool{}, map[string]bool{}
	for _, other := range findings {
		if other.Node != "" {
			faulty[device{other.Node, other.Device}], nodes[other.Node] = true, true
		}
	}
	return func(e *event.Event) (string, bool, bool) {
		focus := faulty[device{e.Node, e.Device}] || f.Node == "" && f.Device != "" && e.Device == f.Device || f.UUID != "" && e.UUID == f.UUID
		neighbour := e.Family() == event.FamilyGPU && (nodes[e.Node] || len(nodes) == 0) || f.Family == event.FamilyNetwork && nodes[e.Node]
		if held := c.held[f.Job]; len(held) > 0 {
			neighbour = neighbour && (held[device{e.Node, e.Device}] || held[device{e.Node, e.UUID}])
		}
		if e.Job != "" || !focus && !neighbour {
			return "", false, false
		}
		return deviceName(e), focus, true
	}
}

// pickJobs picks the jobs of the findings, each as one series.
func pickJobs(view *incident.Incident, findings []*event.Finding) picker {
	attempts, names := map[string]int{}, map[string]string{}
	for _, f := range findings {
		attempts[f.Job], names[f.Job] = f.Attempt, "job "+view.KnownAs(f.Job)
	}
	return func(e *event.Event) (string, bool, bool) {
		attempt, ok := attempts[e.Job]
		if e.Type == event.TypeProcesses {
			return joined(" on ", names[e.Job], e.Node), true, ok && attempt == e.Attempt
		}
		return names[e.Job], true, ok && attempt == e.Attempt
	}
}
