package chart

import (
	"math"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/curves"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// Attempt is one run's curves, and when it held its nodes. Either time may be unknown.
type Attempt struct {
	From, To time.Time
	curves.Summary
}

// lifePanel says how one value of a summary is shown.
type lifePanel struct {
	signal event.Signal
	value  int
	// extreme names the grey line, which keeps a spike that the mean would hide.
	extreme string
}

// OfLife charts a job's attempts, oldest first, on one axis. It marks where each later attempt or stage began, and the onsets.
func OfLife(attempts []Attempt, onsets []time.Time) Figure {
	f := Figure{from: math.Inf(1), to: math.Inf(-1)}
	for _, shown := range []lifePanel{
		{event.Loss, curves.Loss, "highest"}, {signal: kind.Steps}, {event.StepSeconds, curves.StepSeconds, "slowest"},
		{event.GPUUtilization, curves.Idle, "lowest of any GPU"}, {event.GradNorm, curves.GradNorm, "highest"},
	} {
		if p, ok := shown.panel(attempts); ok {
			f.Panels = append(f.Panels, p)
		}
	}
	if len(f.Panels) == 0 {
		return Figure{}
	}
	cover := func(x float64) {
		if !math.IsNaN(x) {
			f.from, f.to = min(f.from, x), max(f.to, x)
		}
	}
	for i, a := range attempts {
		cover(seconds(a.From))
		cover(seconds(a.To))
		for _, points := range [][]curves.Point{a.Steps.Points, a.GPUs.Points} {
			if len(points) > 0 {
				cover(float64(points[0].From))
				cover(float64(points[len(points)-1].To))
			}
		}
		if i > 0 && !a.From.IsZero() {
			f.Marks = append(f.Marks, Mark{Name: "attempt", x: seconds(a.From)})
		}
		for _, stage := range a.Stages[min(1, len(a.Stages)):] {
			f.Marks = append(f.Marks, Mark{Name: "stage", x: float64(stage.From)})
		}
	}
	for _, onset := range onsets {
		if x := seconds(onset); x >= f.from && x <= f.to {
			f.Marks = append(f.Marks, Mark{Name: "onset", x: x})
		}
	}
	f.to += max((f.to-f.from)/50, 1)
	f.Axis, f.Ticks, _ = timeAxis(f.from, f.to)
	return f
}

// Marked reports whether the figure has a mark with the name.
func (f Figure) Marked(name string) bool {
	for _, m := range f.Marks {
		if m.Name == name {
			return true
		}
	}
	return false
}

func (l lifePanel) panel(attempts []Attempt) (Panel, bool) {
	m := measureOf(l.signal)
	p := Panel{Title: m.title, Unit: m.unit, low: math.Inf(1), high: math.Inf(-1)}
	var means, notFinite []stroke
	for _, a := range attempts {
		points := a.Steps.Points
		if l.signal == event.GPUUtilization {
			points = a.GPUs.Points
		}
		for _, stretch := range stretches(points) {
			mean, extreme := l.lines(stretch)
			if len(mean) > 0 {
				means = append(means, stroke{"focus", mean})
			}
			if len(extreme) > 0 {
				p.strokes, p.Others = append(p.strokes, stroke{"peer", extreme}), l.extreme
			}
		}
		for _, at := range points {
			if l.signal != kind.Steps && at.Values[l.value].NotFinite {
				notFinite = append(notFinite, stroke{"nan", []point{{x: float64(at.From)}, {x: float64(at.To)}}})
			}
		}
	}
	p.strokes = append(p.strokes, means...)
	for _, s := range p.strokes {
		for _, at := range s.points {
			p.low, p.high = min(p.low, at.y), max(p.high, at.y)
		}
	}
	p.scale(l.signal == kind.Steps, 0)
	for _, s := range notFinite {
		top := p.high - (p.high-p.low)/20
		s.points[0].y, s.points[1].y = top, top
		p.strokes, p.NotFinite = append(p.strokes, s), true
	}
	return p, len(p.strokes) > 0
}

// stretches cuts a track wherever a line would join what does not belong together.
func stretches(points []curves.Point) (all [][]curves.Point) {
	for i, p := range points {
		if i == 0 || p.AfterGap || p.NewStage || p.Mixed || points[i-1].Mixed {
			all = append(all, nil)
		}
		all[len(all)-1] = append(all[len(all)-1], p)
	}
	return all
}

// lines has no extreme where that is the same as the mean.
func (l lifePanel) lines(stretch []curves.Point) (mean, extreme []point) {
	differ := false
	for _, p := range stretch {
		from, to, v := float64(p.From), float64(p.To), p.Values[l.value]
		if l.signal == kind.Steps {
			if !p.Mixed {
				mean = append(mean, point{from, float64(p.FirstStep)})
			}
			mean = append(mean, point{to, float64(p.LastStep)})
			continue
		}
		if v.Count == 0 {
			continue
		}
		middle, peak := v.Mean(), max(v.Peak, v.Mean())
		if l.signal == event.GPUUtilization {
			middle, peak = 100*(1-middle), 100*(1-peak)
		}
		xs := []float64{(from + to) / 2}
		if len(stretch) == 1 {
			xs = []float64{from, to}
		}
		for _, x := range xs {
			mean, extreme = append(mean, point{x, middle}), append(extreme, point{x, peak})
		}
		differ = differ || peak != middle
	}
	if !differ {
		return mean, nil
	}
	return mean, extreme
}
