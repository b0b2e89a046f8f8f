package model

import (
	"cmp"
	"fmt"
	"math"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Gradient is gradient_anomaly: the gradient norm explodes, is zero or is not finite.
type Gradient struct {
	detect.Switch `yaml:",inline"`
	// Factor is the multiple of the usual norm that counts as exploding.
	Factor float64 `yaml:"factor"`
	// Steps is how many bad logged steps in a row it takes.
	Steps int `yaml:"steps"`
}

// SetDefaults implements detect.Definition.
func (s *Gradient) SetDefaults() { s.Factor, s.Steps = 10, 10 }

// Validate refuses limits that a healthy run would meet.
func (s *Gradient) Validate() error {
	return cmp.Or(detect.Require(s.Factor >= 1.1, "factor must be at least 1.1"), checkSteps(s.Steps))
}

// Kind implements detect.Definition.
func (s *Gradient) Kind() (kind.Spec, []detect.Maker) {
	return describe(kind.Spec{Name: "gradient_anomaly", Effect: event.BadGradients, Words: gradientWords}),
		[]detect.Maker{detect.On(detect.Steps, func(d *gradient) { d.settings = s })}
}

func gradientWords(f *event.Finding) kind.Words {
	predicate, norm := fmt.Sprintf("has exploding gradients, %s times the usual norm", words.Figure(f.Value/f.Usual)), words.Figure(f.Value)
	if !f.Facts.Is("finite") {
		predicate, norm = "has gradients that are not finite", "not finite"
	} else if f.Value == 0 {
		predicate, norm = "has gradients of zero", "zero"
	}
	return kind.Words{Predicate: predicate, Summary: fmt.Sprintf(kind.AtDetection+"the gradient norm was %s, and had been out of bounds for %d logged steps in a row.%s",
		norm, f.Facts.Int("bad"), words.If(f.Usual > 0, " Its usual level is %s.", words.Figure(f.Usual)))}
}

// leastNorms is how many norms show their usual level.
const leastNorms = 20

type gradient struct {
	settings *Gradient
	Series   run.Series `cbor:"series,omitzero"`
	// Normal holds the norms that were neither zero nor too large, and Usual is their median.
	Normal stats.Trail `cbor:"normal,omitzero"`
	Learnt int         `cbor:"learnt,omitzero"`
	Usual  float64     `cbor:"usual,omitzero"`
	// Printed is set by any norm but zero, which some loggers print whatever the gradients are.
	Printed bool `cbor:"printed,omitzero"`
	// Bad counts the bad norms in a row since From, and Overflows those that a loss scaler explains.
	Bad       int          `cbor:"bad,omitzero"`
	Overflows int          `cbor:"overflows,omitzero"`
	From      stats.Moment `cbor:"from,omitzero"`
}

func (g *gradient) Observe(c *detect.Check) {
	norm, known := c.Step.Values.Get(event.GradNorm)
	if !known {
		return
	}
	taken, again := g.Series.Take(&c.Step)
	if !taken {
		return
	}
	if again && !c.IsOpen("") {
		*g = gradient{settings: g.settings, Series: g.Series}
	}
	g.count(&c.Step, norm, c.From.Stage.LossRises)
	switch steps := g.settings.Steps; {
	case c.IsOpen(""):
		c.Follow("", g.Bad > 1, c.At)
	case g.Bad-g.Overflows >= steps || g.Bad >= max(steps, scalerPatience):
		f := event.Finding{Signal: event.GradNorm, Usual: g.Usual, Facts: event.Facts{"finite": stats.Finite(norm), "bad": g.Bad}}
		if stats.Finite(norm) {
			f.Value = norm
		}
		c.Open("", f, g.From, c.Step.Moment)
	case g.Bad == 0 && norm > 0:
		g.Normal.Push(norm, stats.LongestTrail)
		g.Learnt++
		if stats.RefreshDue(g.Learnt) {
			g.Usual = g.Normal.Median()
		}
	}
}

func (g *gradient) count(step *run.Step, norm float64, risesByNature bool) {
	bad := !stats.Finite(norm) || norm == 0 && g.Printed && !risesByNature || !risesByNature && g.Learnt >= leastNorms && norm > g.settings.Factor*g.Usual
	g.Printed = g.Printed || norm != 0
	if !bad {
		g.Bad, g.Overflows = 0, 0
		return
	}
	if g.Bad == 0 {
		g.From = step.Moment
	}
	g.Bad++
	// A scaler starts from a scale that is far too large, and halves it at each overflow.
	if step.Skipped || g.Learnt == 0 && math.IsInf(norm, 0) {
		g.Overflows++
	}
}
