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
				g := c.want(0, roleOf(view, f), "jobs", pickJobs(view, f))
				g.metric, g.measure = name, measure{title: name, scale: 1}
			}
		}
		for _, signal := range signals {
			if !slices.ContainsFunc(c.panels, func(g *gatherer) bool { return g.signal == signal && g.metric == "" }) {
				c.wantFinding(view, f, signal)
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

func (c *Collector) wantFinding(view *incident.Incident, f *event.Finding, signal event.Signal) {
	role := roleOf(view, f)
	var g *gatherer
	switch {
	case signal != kind.Steps && signal.Family() != event.FamilyModel:
		g = c.want(signal, role, nounOf(signal.Family()), c.pickDevices(view, f))
	case f.Effect == event.SlowRank && signal == f.Signal && f.Rank != nil:
		g = c.want(signal, role, "ranks", func(e *event.Event) (string, bool, bool) {
			return "rank " + strconv.Itoa(e.Rank), e.Rank == *f.Rank, e.Job == f.Job && e.Attempt == f.Attempt
		})
	default:
		g = c.want(signal, role, "jobs", pickJobs(view, f))
	}
	if signal == f.Signal && !g.measure.rate && g.measure.scale == 1 {
		g.usual = f.Usual
	}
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

// pickDevices picks the devices that have a fault like f's, with their neighbours for comparison.
func (c *Collector) pickDevices(view *incident.Incident, f *event.Finding) picker {
	faulty, nodes := map[device]bool{}, map[string]bool{}
	for _, other := range view.Findings {
		if other.Kind == f.Kind && other.Node != "" {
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

// pickJobs picks the jobs that have a finding like f, each as one series.
func pickJobs(view *incident.Incident, f *event.Finding) picker {
	attempts := map[string]int{}
	for _, other := range view.Findings {
		if other.Kind == f.Kind {
			attempts[other.Job] = other.Attempt
		}
	}
	return func(e *event.Event) (string, bool, bool) {
		attempt, ok := attempts[e.Job]
		if e.Type == event.TypeProcesses {
			return joined(" on ", "job "+e.Job, e.Node), true, ok && attempt == e.Attempt
		}
		return "job " + e.Job, true, ok && attempt == e.Attempt
	}
}
