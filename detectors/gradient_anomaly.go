package detectors

import (
	"fmt"
	"math"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// gradient is the state of gradient_anomaly.
type gradient struct {
	Alarm alarm
	// Normal holds the norms that were neither zero nor too large, and Usual is their median.
	Normal trail
	Learnt int
	Usual  float64
	// Printed is set by any norm but zero, which some loggers print whatever the gradients are.
	Printed bool
	// Bad counts the bad norms in a row since From, and Overflows those that a loss scaler explains.
	Bad, Overflows int
	From           moment
}

const leastNorms = 20

func (g *gradient) observe(p *pass, rec *record, norm float64) {
	s := &p.Job.GradientAnomaly
	bad := !finite(norm) || norm == 0 && g.Printed || g.Learnt >= leastNorms && norm > s.Factor*g.Usual
	if g.Printed = g.Printed || norm != 0; !bad {
		g.Bad, g.Overflows = 0, 0
	} else {
		if g.Bad++; g.Bad == 1 {
			g.From = rec.moment
		}
		// A scaler starts from a scale that is far too large, and halves it at each overflow.
		if rec.skipped || g.Learnt == 0 && math.IsInf(norm, 0) {
			g.Overflows++
		}
	}
	switch {
	case g.Alarm.open():
		g.Alarm.follow(p, g.Bad > 1, rec.At)
	case g.Bad-g.Overflows >= s.Steps || g.Bad >= max(s.Steps, scalerPatience):
		g.Alarm.raise(p, g.describe(norm), g.From, rec.moment)
	case !bad && norm > 0:
		g.Normal.push(norm, longestTrail)
		if g.Learnt++; refresh(g.Learnt) {
			g.Usual = g.Normal.median()
		}
	}
}

func (g *gradient) describe(norm float64) event.Finding {
	f := event.Finding{Kind: event.GradientAnomaly, Severity: event.Warning, Signal: event.GradNorm, Usual: g.Usual}
	state := "not finite"
	switch {
	case !finite(norm):
		f.Headline = "has gradients that are not finite"
	case norm == 0:
		f.Headline, state = "has gradients of zero", "zero"
	default:
		f.Headline, state, f.Value = fmt.Sprintf("has exploding gradients, %s times the usual norm", figure(norm/g.Usual)), figure(norm), norm
	}
	f.Summary = fmt.Sprintf("The gradient norm is %s, and has been out of bounds for %d logged steps in a row.", state, g.Bad)
	if g.Learnt > 0 {
		f.Summary += fmt.Sprintf(" Its usual level is %s.", figure(g.Usual))
	}
	return f
}
