package chart

import (
	"bytes"
	"html/template"
	"math"
	"slices"
	"strings"

	"github.com/go-analyze/charts/chartdraw"
	"github.com/go-analyze/charts/chartdraw/drawing"
)

// strokes gives each part of a plot its look in a PNG. In an SVG only the class counts, which the page's
// style sheet colours, because its security policy allows no inline style.
var strokes = map[string]struct {
	colour string
	width  float64
	dashes []float64
}{
	"grid":     {"e4e7ec", 1.5, nil},
	"usual":    {"c9ecd6", 4, nil},
	"focus":    {"175cd3", 3.5, nil},
	"many":     {"175cd3", 2, nil},
	"peer":     {"a6afbd", 1.5, nil},
	"onset":    {"b54708", 3, []float64{10, 8}},
	"detected": {"b42318", 3, nil},
	"ended":    {"475467", 3, []float64{3, 7}},
	"attempt":  {"101828", 3, nil},
	"stage":    {"475467", 3, []float64{3, 7}},
	"nan":      {"b42318", 14, nil},
}

func styleOf(class string) chartdraw.Style {
	s := strokes[class]
	return chartdraw.Style{ClassName: class, StrokeColor: drawing.ColorFromHex(s.colour), StrokeWidth: s.width, StrokeDashArray: s.dashes}
}

// plot draws a panel's data, without any text, in a box.
func (f *Figure) plot(r chartdraw.Renderer, box chartdraw.Box, p *Panel) {
	xs := &chartdraw.ContinuousRange{Min: f.from, Max: f.to, Domain: box.Width()}
	ys := &chartdraw.ContinuousRange{Min: p.low, Max: p.high, Domain: box.Height()}
	draw := func(class string, points ...point) {
		// A lone reading becomes a short dash, so that it can be seen.
		if first, last, least := points[0], points[len(points)-1], (f.to-f.from)/300; last.x-first.x < least && first.y == last.y {
			points = []point{first, {first.x + least, first.y}}
		}
		var series chartdraw.ContinuousSeries
		for _, p := range points {
			series.XValues, series.YValues = append(series.XValues, p.x), append(series.YValues, p.y)
		}
		chartdraw.Draw.LineSeries(r, box, xs, ys, styleOf(class), series)
		r.ResetStyle()
	}
	if p.Usual != "" {
		band, style := box, styleOf("usual")
		style.FillColor = style.StrokeColor
		band.Top, band.Bottom = box.Bottom-ys.Translate(p.usualUp), box.Bottom-ys.Translate(p.usualLow)
		chartdraw.Draw.Box(r, band, style)
	}
	for _, tick := range p.Ticks {
		y := p.high - tick.At/100*(p.high-p.low)
		draw("grid", point{f.from, y}, point{f.to, y})
	}
	for _, m := range f.Marks {
		draw(m.Name, point{m.x, p.low}, point{m.x, p.high})
	}
	for _, s := range p.strokes {
		draw(s.class, s.points...)
	}
	// The lines in focus come last.
	crowded := len(p.lines) > 2 && p.lines[len(p.lines)-3].focus
	for _, l := range p.lines {
		class := "peer"
		if l.focus && crowded {
			class = "many"
		} else if l.focus {
			class = "focus"
		}
		for _, run := range unbroken(l.points) {
			draw(class, run...)
		}
		var missing []point
		for _, point := range l.points {
			if math.IsNaN(point.y) {
				point.y = p.high - (p.high-p.low)/20
			} else {
				point.y = math.NaN()
			}
			missing = append(missing, point)
		}
		for _, run := range unbroken(missing) {
			draw("nan", run...)
		}
	}
}

// SVG draws one of the panels, to be stretched to any size. It holds no text.
func (f *Figure) SVG(panel int) (template.HTML, error) {
	const width, height = 1200, 400
	r := chartdraw.SVG(width, height)
	f.plot(r, chartdraw.Box{Right: width, Bottom: height, IsSet: true}, &f.Panels[panel])
	var out bytes.Buffer
	err := r.Save(&out)
	_, paths, _ := strings.Cut(out.String(), ">")
	return template.HTML(`<svg viewBox="0 0 1200 400" preserveAspectRatio="none">` + paths), err
}

// PNG draws the whole figure with its labels, at twice the size at which a mail shows it. With no panels it is empty.
func (f *Figure) PNG() ([]byte, error) {
	const width, left, right, head, body, foot = 1200, 110, 24, 84, 200, 104
	if len(f.Panels) == 0 {
		return nil, nil
	}
	height := len(f.Panels)*(head+body) + foot
	r := chartdraw.PNG(width, height)
	chartdraw.Draw.Box(r, chartdraw.Box{Right: width, Bottom: height, IsSet: true}, chartdraw.Style{FillColor: drawing.ColorWhite})
	// write draws text with that share of its width left of x, and returns the x at which it ends.
	write := func(text string, x, y int, share, size float64, colour string) int {
		style := chartdraw.Style{FontStyle: chartdraw.FontStyle{Font: chartdraw.GetDefaultFont(), FontSize: size, FontColor: drawing.ColorFromHex(colour)}}
		length := chartdraw.Draw.MeasureText(r, text, style).Width()
		x -= int(share * float64(length))
		chartdraw.Draw.Text(r, text, x, y, style)
		return x + length
	}
	const ink, muted = "101828", "475467"
	for i := range f.Panels {
		p, top := &f.Panels[i], i*(head+body)+head
		write(joined(": ", p.Role, joined(", ", p.Title, p.Unit)), left, top-44, 0, 20, ink)
		write(p.Caption(), left, top-12, 0, 17, muted)
		f.plot(r, chartdraw.Box{Left: left, Right: width - right, Top: top, Bottom: top + body, IsSet: true}, p)
		for _, tick := range p.Ticks {
			write(tick.Label, left-12, top+int(tick.At*body/100)+8, 1, 16, muted)
		}
	}
	for _, tick := range f.Ticks {
		write(tick.Label, left+int(tick.At*(width-left-right)/100), height-foot+30, 0.5, 16, muted)
	}
	x, y := left, height-24
	for _, m := range f.Marks {
		styleOf(m.Name).WriteToRenderer(r)
		r.MoveTo(x, y+4)
		r.LineTo(x, y-24)
		r.Stroke()
		r.ResetStyle()
		x = write(m.Name+" "+m.Label, x+12, y, 0, 17, ink) + 36
	}
	write(f.Axis, width-right, y, 1, 16, muted)
	var out bytes.Buffer
	err := r.Save(&out)
	return out.Bytes(), err
}

// Caption says in words what the panel shows.
func (p *Panel) Caption() string {
	parts := []string{joined(": ", p.Subject, p.Reading)}
	if p.NotFinite {
		parts = append(parts, "not finite where marked at the top")
	}
	if p.Usual != "" {
		parts = append(parts, "usually "+p.Usual+" (band)")
	}
	if p.Others != "" {
		parts = append(parts, "grey: "+p.Others)
	}
	return joined(" · ", parts...)
}

func joined(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}
