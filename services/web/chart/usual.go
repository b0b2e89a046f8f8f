package chart

import (
	"cmp"
	"math"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// The usual range is that of a line's last calmSeconds before the onset, or of its last calmPoints if those reach further back.
// So it is what a detector had lately seen, and stays the same however long the incident lasts.
// Where the text claims nothing, the last leadSeconds are left out, since a cause such as heat comes before the onset.
const calmSeconds, calmPoints, leadSeconds = 300, 10, 90

// fewestCalm is how many values make a range.
const fewestCalm = 3

// claim is what an incident's text says of a panel's signal, in the panel's unit.
type claim struct{ present, usual float64 }

// claimsOf lists the comparisons that findings make on a panel's signal.
func (g *gatherer) claimsOf(findings []*event.Finding, kinds kind.Catalog) (claims []claim) {
	for _, f := range findings {
		noLevel := kinds.Of(f.Kind).UsualIsNoLevel
		c := claim{f.Value * g.measure.told, f.Usual * g.measure.told}
		if f.Signal == g.signal && c.usual != 0 && math.Abs(c.usual) < huge && (noLevel == nil || !noLevel(f)) {
			claims = append(claims, c)
		}
	}
	return claims
}

// compare sets the usual range and the reading, so that they agree with what is claimed.
// The lines that are alike count towards the range, and not the reading.
func (p *Panel) compare(focused, alike []line, onset float64, claims []claim) {
	var calm, since []point
	for i, l := range slices.Concat(focused, alike) {
		find := func(x float64) int {
			at, _ := slices.BinarySearchFunc(l.points, x, func(p point, x float64) int { return cmp.Compare(p.x, x) })
			return at
		}
		split := find(onset)
		first, last := max(0, min(find(onset-calmSeconds), split-calmPoints)), split
		if early := find(onset - leadSeconds); len(claims) == 0 && early-first >= fewestCalm {
			last = early
		}
		calm = append(calm, l.points[first:last]...)
		if i < len(focused) {
			since = append(since, l.points[split:]...)
		}
	}
	if !p.setUsual(finite(calm), claims) {
		return
	}
	after := finite(since)
	lowest, highest := quantile(after, 0), quantile(after, 1)
	under, over := p.usualLow-lowest, highest-p.usualUp
	falls, clear := under > over, max(under, over) > (p.usualUp-p.usualLow)/2
	if len(claims) > 0 && max(under, over) > 0 {
		// What the text speaks of is named, however noisy the line. A present value of zero may be one that was not finite.
		clear = clear || claims[0].present != 0
		falls = claims[0].present < claims[0].usual && (claims[0].present != 0 || falls)
	}
	switch {
	case len(after) == 0 || !clear:
	case falls:
		p.Reading = "down to " + Number(lowest)
	default:
		p.Reading = "up to " + Number(highest)
	}
}

// setUsual takes in 90% of the calm values, and every usual value that is claimed. Where those are far from
// the calm ones, the detector has gone by peers or by an earlier time, and its word alone counts.
func (p *Panel) setUsual(calm []float64, claims []claim) bool {
	low, up := quantile(calm, 0.05), quantile(calm, 0.95)
	var usual []float64
	for _, c := range claims {
		usual = append(usual, c.usual)
	}
	near := func(v float64) bool { return v >= low-(up-low) && v <= up+(up-low) }
	if len(calm) >= fewestCalm && (len(usual) == 0 || slices.ContainsFunc(usual, near)) {
		usual = append(usual, low, up)
	}
	if len(usual) == 0 {
		return false
	}
	p.usualLow, p.usualUp = slices.Min(usual), slices.Max(usual)
	p.low, p.high = min(p.low, p.usualLow), max(p.high, p.usualUp)
	if p.Usual = Number(p.usualLow); p.Usual != Number(p.usualUp) {
		p.Usual += "–" + Number(p.usualUp)
	}
	return true
}
