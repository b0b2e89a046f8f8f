package chart

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// maxLines is how many series of each sort, in focus and not, a panel draws.
const maxLines = 8

// Figure is panels on one axis. It has none when the events held nothing to show.
type Figure struct {
	Panels []Panel
	Ticks  []Tick
	// Marks are the onset, the detection and the end, where they apply.
	Marks []Mark
	Ranks []Rank
	// Heard has the families that gave a sample to any panel.
	Heard map[event.Family]bool
	// Axis says what the ticks count.
	Axis string

	from, to float64
}

// Tick is a label at a place on an axis, from 0 to 100.
type Tick struct {
	At    float64
	Label string
}

// Mark is a moment that matters. Its Name is also its class in a page.
type Mark struct {
	Name, Label string
	x           float64
}

// Panel is the chart of one signal.
type Panel struct {
	Role, Title, Unit string
	// Subject names the series in focus, and Others those drawn for comparison.
	Subject, Others string
	// Usual is the range before the onset, in words, and Reading the value that is furthest from it.
	Usual, Reading string
	// NotFinite is set when some values were NaN or infinite.
	NotFinite bool
	// Ticks are placed from the top.
	Ticks []Tick

	lines []line
	// strokes are drawn as they are, where lines are cut at their gaps.
	strokes                      []stroke
	low, high, usualLow, usualUp float64
}

type line struct {
	name   string
	focus  bool
	points []point
	middle float64
}

type stroke struct {
	class  string
	points []point
}

// Figure lays out what has been gathered, in at most so many panels.
func (c *Collector) Figure(maxPanels int) Figure {
	f := Figure{Heard: map[event.Family]bool{}}
	if c.ranks != nil {
		f.Ranks = c.ranks.list()
	}
	f.from, f.to = c.window()
	var asides []Panel
	for _, g := range c.panels {
		if len(g.series) > 0 {
			f.Heard[g.signal.Family()] = true
		}
		if p, ok := g.panel(f.from, c.onset); ok && g.aside && g.role != "" {
			p.Role = ""
			asides = append(asides, p)
		} else if ok {
			f.Panels = append(f.Panels, p)
		}
	}
	if len(f.Panels)+len(asides) == 0 {
		return f
	}
	// Drop each role's later panels before any role's first.
	for i := len(f.Panels) - 1; i > 0 && len(f.Panels) > maxPanels; i-- {
		if f.Panels[i].Role == f.Panels[i-1].Role && (f.Panels[i].Role != "Symptom" || f.Panels[0].Role != f.Panels[1].Role) {
			f.Panels = slices.Delete(f.Panels, i, i+1)
		}
	}
	f.Panels = append(f.Panels, asides...)
	f.Panels = f.Panels[:min(len(f.Panels), maxPanels)]
	axis := timeAxis
	if c.bySteps {
		axis = stepAxis
	}
	var label func(float64) string
	f.Axis, f.Ticks, label = axis(f.from, f.to)
	for _, m := range []Mark{{Name: "onset", x: c.onset}, {Name: "detected", x: c.detected}, {Name: "ended", x: c.ended}} {
		if !math.IsNaN(m.x) {
			m.Label = label(m.x)
			f.Marks = append(f.Marks, m)
		}
	}
	return f
}

// window covers the data and the marks, and shortens the time before the onset so that the fault is easy to see.
func (c *Collector) window() (from, to float64) {
	from, to = math.Inf(1), math.Inf(-1)
	for _, g := range c.panels {
		for _, s := range g.series {
			if points := s.points(mean); len(points) > 0 {
				from, to = min(from, points[0].x), max(to, points[len(points)-1].x)
			}
		}
	}
	for _, x := range []float64{c.onset, c.detected, c.ended} {
		if !math.IsNaN(x) {
			from, to = min(from, x), max(to, x)
		}
	}
	if !math.IsNaN(c.onset) && !c.bySteps {
		from = max(from, c.onset-max(2*(to-c.onset), 300))
	}
	return from, to + max((to-from)/50, 1)
}

func (g *gatherer) panel(from, onset float64) (Panel, bool) {
	p := Panel{Role: g.role, Title: g.measure.title, Unit: g.measure.unit}
	var focused, others []line
	for _, name := range slices.Sorted(maps.Keys(g.series)) {
		s := g.series[name]
		points := slices.DeleteFunc(s.points(g.measure.keep), func(p point) bool { return p.x < from })
		if l := (line{name, s.focus, points, quantile(finite(points), 0.5)}); len(points) > 0 && s.focus {
			focused = append(focused, l)
		} else if len(points) > 0 {
			others = append(others, l)
		}
	}
	if len(focused) == 0 {
		focused, others = others, nil
	}
	if len(focused) == 0 {
		return p, false
	}
	p.Subject, p.Others = g.name(focused, ""), g.name(others, "other ")
	p.lines = append(extremes(slices.Clone(others)), extremes(slices.Clone(focused))...)
	p.low, p.high = math.Inf(1), math.Inf(-1)
	for i := range p.lines {
		l := &p.lines[i]
		l.focus = l.focus || len(others) == 0
		values := finite(l.points)
		p.NotFinite = p.NotFinite || len(values) < len(l.points)
		if len(values) > 0 {
			p.low, p.high = min(p.low, values[0]), max(p.high, values[len(values)-1])
		}
	}
	if !g.countsSteps() && !g.aside && !math.IsNaN(onset) {
		if !g.ofJob {
			others = nil
		}
		p.compare(focused, others, onset, g.claims)
	}
	p.scale(g.countsSteps(), g.measure.span)
	return p, true
}

func (g *gatherer) name(lines []line, adjective string) string {
	switch {
	case len(lines) == 0:
		return ""
	case len(lines) == 1:
		return lines[0].name
	case len(lines) > maxLines:
		return fmt.Sprintf("%d of %d %s%s", maxLines, len(lines), adjective, g.noun)
	}
	return fmt.Sprintf("%d %s%s", len(lines), adjective, g.noun)
}

// extremes keeps the lowest and the highest of many lines, between which the rest lie.
func extremes(lines []line) []line {
	if len(lines) <= maxLines {
		return lines
	}
	slices.SortStableFunc(lines, func(a, b line) int { return cmp.Compare(a.middle, b.middle) })
	return slices.Delete(lines, maxLines/2, len(lines)-maxLines/2)
}

// scale widens the range to round numbers. A small change is not blown up to look like a large one.
func (p *Panel) scale(exact bool, span float64) {
	if p.low > p.high {
		p.low, p.high = 0, 1
	}
	least := max(cmp.Or(max(math.Abs(p.low), math.Abs(p.high))/5, 1), 1/huge, span)
	if exact {
		least = max(least/1e6, 3)
	}
	if short := least - (p.high - p.low); short > 0 && p.low >= 0 {
		p.low, p.high = max(0, p.low-short/2), p.high+short/2
	} else if short > 0 {
		p.low, p.high = p.low-short/2, p.high+short/2
	}
	step := roundStep((p.high - p.low) / 4)
	first, last := math.Floor(p.low/step), math.Ceil(p.high/step)
	if p.Unit == "%" {
		last = min(last, math.Ceil(100/step))
	}
	p.low, p.high = first*step-step/8, last*step+step/8
	for n := first; n <= last && len(p.Ticks) < 8; n++ {
		p.Ticks = append(p.Ticks, Tick{100 * (p.high - n*step) / (p.high - p.low), tickLabel(n*step, exact)})
	}
}

// maxTicks is as many as fit at the width of a phone.
const maxTicks = 5

// Number writes a value to about three figures.
func Number(v float64) string {
	switch size := math.Abs(v); {
	case size >= 1e6 || size != 0 && size < 1e-3:
		return strconv.FormatFloat(v, 'g', 2, 64)
	case size >= 100:
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}

func tickLabel(v float64, exact bool) string {
	if exact && math.Abs(v) < 1e7 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return Number(v)
}

// roundStep is the least of 1, 2 and 5 times a power of ten that is not under step.
func roundStep(step float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(step)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*power >= step {
			return factor * power
		}
	}
	return 10 * power
}

// ticks labels the multiples of step, moved by offset, that are not too near an end to be read.
func ticks(from, to, step, offset float64, label func(float64) string) []Tick {
	var all []Tick
	first := math.Ceil((from+offset)/step)*step - offset
	for n := range maxTicks + 1 {
		x := first + float64(n)*step
		if at := 100 * (x - from) / (to - from); at >= 0 && at <= 94 {
			all = append(all, Tick{at, label(x)})
		}
	}
	return all
}

func stepAxis(from, to float64) (string, []Tick, func(float64) string) {
	number := func(x float64) string { return strconv.FormatFloat(x, 'f', 0, 64) }
	return "Steps", ticks(from, to, max(1, roundStep((to-from)/maxTicks)), 0, number), func(x float64) string { return "step " + number(x) }
}

func timeAxis(from, to float64) (string, []Tick, func(float64) string) {
	const minute, hour, day = 60, 3600, 86400
	step := day * roundStep((to-from)/maxTicks/day)
	for _, round := range []float64{1, 2, 5, 10, 15, 30, minute, 2 * minute, 5 * minute, 10 * minute, 15 * minute, 30 * minute, hour, 2 * hour, 6 * hour, 12 * hour, day} {
		if round >= (to-from)/maxTicks {
			step = round
			break
		}
	}
	layout := "15:04"
	if step < minute {
		layout = time.TimeOnly
	} else if step >= day {
		layout = "2 Jan"
	}
	in := func(layout string) func(float64) string {
		return func(x float64) string { return time.Unix(int64(x), 0).Format(layout) }
	}
	_, offset := time.Unix(int64(from), 0).Zone()
	return in("2 Jan 2006, MST")(from), ticks(from, to, step, float64(offset), in(layout)), in(time.TimeOnly)
}
