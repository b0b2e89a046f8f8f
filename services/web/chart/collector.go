// Package chart turns events into the charts of an incident or a job, in bounded memory, and draws
// them as SVG for pages and as PNG for messages.
package chart

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// maxSeries bounds the series that one panel gathers.
const maxSeries = 128

// Collector gathers the panels of one figure from a stream of events.
type Collector struct {
	panels []*gatherer
	// bySteps puts steps on the axis, for a log with no clock.
	bySteps bool
	// steps has each job's latest, on such an axis.
	steps map[string]int64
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
	signal event.Signal
	// metric is one of a job's own, which is shown in place of a signal.
	metric  string
	measure measure
	// role says what the panel shows: the cause, a symptom, or a part of a job.
	role string
	// noun is what each series is of, in the plural.
	noun string
	pick picker
	// claims are the text's figures. ofJob is set when the series are one job's devices, of which its text speaks together.
	claims []claim
	ofJob  bool
	// aside is a loss that no finding is about. It is no cause or symptom, and has no usual level as it falls.
	aside bool
	// bySDK is set once the SDK has reported, whose steps win over the log's.
	bySDK bool
	// byFiles is set while the steps are a found file's, which give way to those of a log that shows training.
	byFiles, logTrains bool
	series             map[string]*series
	paces              paces
}

func newCollector() *Collector {
	return &Collector{steps: map[string]int64{}, held: map[string]map[device]bool{}, from: math.Inf(-1), to: math.Inf(1), onset: math.NaN(), detected: math.NaN(), ended: math.NaN()}
}

func (c *Collector) want(signal event.Signal, role, noun string, pick picker) *gatherer {
	g := &gatherer{signal: signal, measure: measureOf(signal), role: role, noun: noun, pick: pick, series: map[string]*series{}, paces: paces{}}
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
		if c.bySteps && reportsMetrics(e) {
			// A log's metrics have no step of their own.
			if e.Type == event.TypeStep || e.Step > 0 {
				c.steps[e.Job] = e.Step
			}
			x = float64(c.steps[e.Job])
		} else if c.bySteps || e.Type != event.TypeStep && len(e.Values)+len(e.Metrics) == 0 {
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

func (g *gatherer) countsSteps() bool { return g.signal == kind.Steps && g.metric == "" }

func reportsMetrics(e *event.Event) bool {
	return e.Type == event.TypeStep || e.Type == event.TypeMetrics
}

func (g *gatherer) take(e *event.Event, x float64) {
	value, ok := e.Values.Get(g.signal)
	switch {
	case g.metric != "":
		value, ok = e.Metrics.Get(g.metric)
	case g.countsSteps():
		value, ok = float64(e.Step), e.Type == event.TypeStep
	case !ok && g.signal == event.StepSeconds && e.Type == event.TypeStep:
		if _, _, wanted := g.pick(e); wanted {
			value, ok = g.paces.time(e)
		}
	default:
		ok = ok && g.signal.Possible(value)
	}
	byFiles, logTrains := e.Source == event.SourceMetrics, e.Source == event.SourceLog && e.Stage.Trains()
	bySDK := reportsMetrics(e) && e.Source != event.SourceLog && !byFiles
	if !ok || g.bySDK && !bySDK || byFiles && g.logTrains {
		return
	}
	name, focus, ok := g.pick(e)
	if !ok {
		return
	}
	if bySDK && !g.bySDK || logTrains && g.byFiles {
		g.bySDK, g.byFiles = bySDK, false
		clear(g.series)
	}
	g.byFiles, g.logTrains = g.byFiles || byFiles, g.logTrains || logTrains
	s := g.series[name]
	if s == nil {
		// Series in focus have a higher limit, so that the others cannot crowd them out.
		if len(g.series) >= maxSeries && !focus || len(g.series) >= 2*maxSeries {
			return
		}
		s = &series{name: name, focus: focus}
		if g.measure.keep == least {
			s.width = rankSpread
		}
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

// maxBuckets bounds a series. Beyond it, neighbouring buckets are joined.
const maxBuckets = 600

// rankSpread is how many seconds wide a bucket must be for the ranks of one step to fall together.
const rankSpread = 2

// huge is the size beyond which a value is shown as not finite, so that no scale overflows.
const huge = 1e200

// point is a value at a time in Unix seconds, or at a step. A value that was not finite is NaN.
type point struct{ x, y float64 }

type bucket struct {
	index                          int64
	count, x, sum, lowest, highest float64
}

// series takes any number of samples, in any order, in bounded memory.
type series struct {
	name string
	// focus marks a series that the chart is about. The others are drawn faintly, for comparison.
	focus   bool
	width   float64
	buckets []bucket
	// The last readings of a counter and of its divisor.
	read                 bool
	lastX, last, lastPer float64
}

// take adds an event's reading of a signal.
func (s *series) take(m *measure, x, value float64, values event.Values) {
	if !m.rate {
		s.add(x, value*m.scale)
		return
	}
	per, known := x, true
	if m.per != 0 {
		per, known = values.Get(m.per)
	}
	if !known || s.read && x <= s.lastX {
		return
	}
	// A counter that fell was reset, and says nothing of the interval.
	if s.read && value >= s.last && per > s.lastPer {
		s.add(x, m.scale*(value-s.last)/(per-s.lastPer))
	}
	s.read, s.lastX, s.last, s.lastPer = true, x, value, per
}

func (s *series) add(x, y float64) {
	if !(math.Abs(y) < huge) {
		y = math.NaN()
	}
	s.width = cmp.Or(s.width, 0.25)
	s.put(bucket{int64(math.Floor(x / s.width)), 1, x, y, y, y})
	for len(s.buckets) > maxBuckets {
		finer := s.buckets
		s.width, s.buckets = 2*s.width, make([]bucket, 0, len(finer))
		for _, b := range finer {
			b.index >>= 1
			s.put(b)
		}
	}
}

func (s *series) put(b bucket) {
	at, found := slices.BinarySearchFunc(s.buckets, b.index, func(b bucket, index int64) int { return cmp.Compare(b.index, index) })
	if !found {
		s.buckets = slices.Insert(s.buckets, at, b)
		return
	}
	old := &s.buckets[at]
	old.count, old.x, old.sum = old.count+b.count, old.x+b.x, old.sum+b.sum
	old.lowest, old.highest = min(old.lowest, b.lowest), max(old.highest, b.highest)
}

func (s *series) points(keep statistic) []point {
	points := make([]point, len(s.buckets))
	for i, b := range s.buckets {
		points[i] = point{b.x / b.count, [...]float64{mean: b.sum / b.count, peak: b.highest, least: b.lowest}[keep]}
	}
	return points
}

// finite returns the values of the points that have one, from the lowest up.
func finite(points []point) []float64 {
	var values []float64
	for _, p := range points {
		if !math.IsNaN(p.y) {
			values = append(values, p.y)
		}
	}
	slices.Sort(values)
	return values
}

// quantile needs values that are sorted, and gives zero for none.
func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return 0
	}
	return values[int(math.Round(q*float64(len(values)-1)))]
}

// unbroken cuts a line where data is missing or not finite, so that a gap never looks like a reading.
func unbroken(points []point) [][]point {
	var spacings []float64
	for i := 1; i < len(points); i++ {
		spacings = append(spacings, points[i].x-points[i-1].x)
	}
	slices.Sort(spacings)
	gap := 6 * quantile(spacings, 0.8)
	var runs [][]point
	for i, p := range points {
		if math.IsNaN(p.y) {
			continue
		}
		if i == 0 || math.IsNaN(points[i-1].y) || p.x-points[i-1].x > gap {
			runs = append(runs, nil)
		}
		runs[len(runs)-1] = append(runs[len(runs)-1], p)
	}
	return runs
}
