// Package chart turns events into the charts of an incident or a job, in bounded memory, and draws
// them as SVG for pages and as PNG for messages.
package chart

import (
	"cmp"
	"math"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// maxSeries bounds the series that one panel gathers.
const maxSeries = 128

// Collector gathers the panels of one figure from a stream of events.
type Collector struct {
	panels []*gatherer
	// bySteps puts steps on the axis, for a log with no clock.
	bySteps bool
	// from and to bound what is gathered. onset, detected and ended are NaN where they do not apply.
	from, to, onset, detected, ended float64
	// held are the GPUs of the jobs that an incident's panels are about.
	held map[string]map[device]bool
	// ranks is nil except for a job.
	ranks *rankTable
}

// picker says which series of a panel an event belongs to, if any.
type picker func(*event.Event) (name string, focus, ok bool)

// gatherer is a panel in the making.
type gatherer struct {
	signal  event.Signal
	measure measure
	// role says what the panel shows: the cause, a symptom, or a part of a job.
	role string
	// noun is what each series is of, in the plural.
	noun string
	pick picker
	// usual is the detector's own figure, for when the evidence begins too late to show one.
	usual float64
	// bySDK is set once the SDK has reported, whose steps win over the log's.
	bySDK  bool
	series map[string]*series
}

func newCollector() *Collector {
	return &Collector{held: map[string]map[device]bool{}, from: math.Inf(-1), to: math.Inf(1), onset: math.NaN(), detected: math.NaN(), ended: math.NaN()}
}

func (c *Collector) want(signal event.Signal, role, noun string, pick picker) *gatherer {
	g := &gatherer{signal: signal, measure: measureOf(signal), role: role, noun: noun, pick: pick, series: map[string]*series{}}
	c.panels = append(c.panels, g)
	return g
}

// Add takes the next events. It keeps nothing of the slice, and never fails.
func (c *Collector) Add(events []event.Event) error {
	for i := range events {
		e := &events[i]
		if e.Type == event.TypeJob || e.Type == event.TypeHolding {
			c.learn(e)
		}
		x := seconds(e.Time)
		if c.bySteps && e.Type == event.TypeStep {
			x = float64(e.Step)
		} else if c.bySteps || e.Type != event.TypeStep && e.Type != event.TypeDevice {
			continue
		}
		if !(x >= c.from && x <= c.to) {
			continue
		}
		for _, g := range c.panels {
			g.take(e, x)
		}
		if c.ranks != nil {
			c.ranks.take(e)
		}
	}
	return nil
}

func (g *gatherer) take(e *event.Event, x float64) {
	value, ok := e.Values.Get(g.signal)
	if g.signal == progress {
		value, ok = float64(e.Step), e.Type == event.TypeStep
	} else {
		ok = ok && g.signal.Possible(value)
	}
	bySDK := e.Type == event.TypeStep && e.Source != event.SourceLog
	if !ok || g.bySDK && !bySDK {
		return
	}
	name, focus, ok := g.pick(e)
	if !ok {
		return
	}
	if bySDK && !g.bySDK {
		g.bySDK = true
		clear(g.series)
	}
	s := g.series[name]
	if s == nil {
		// Series in focus have a higher limit, so that the others cannot crowd them out.
		if len(g.series) >= maxSeries && !focus || len(g.series) >= 2*maxSeries {
			return
		}
		s = &series{name: name, focus: focus}
		g.series[name] = s
	}
	s.take(&g.measure, x, value, e.Values)
}

// seconds is NaN for no time.
func seconds(t time.Time) float64 {
	if t.IsZero() {
		return math.NaN()
	}
	return float64(t.UnixMilli()) / 1e3
}

func deviceName(e *event.Event) string {
	name := e.Device
	if e.Family() == event.FamilyGPU {
		name = "GPU " + name
	}
	return joined(" on ", name, e.Node)
}

func nounOf(family event.Family) string {
	return cmp.Or(map[event.Family]string{event.FamilyGPU: "GPUs", event.FamilyNetwork: "ports", event.FamilyStorage: "mounts"}[family], "devices")
}
