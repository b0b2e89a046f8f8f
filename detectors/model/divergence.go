package model

import (
	"fmt"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Divergence is loss_divergence: the smoothed loss has risen over its best, and stays there.
type Divergence struct {
	detect.Switch `yaml:",inline"`
	// Growth is the least rise over the best loss that counts: 0.1 is 10%.
	Growth float64 `yaml:"growth"`
}

// SetDefaults implements detect.Definition.
func (s *Divergence) SetDefaults() { s.Growth = 0.1 }

// Validate checks the threshold.
func (s *Divergence) Validate() error { return detect.Growth(s.Growth) }

// Kind implements detect.Definition.
func (s *Divergence) Kind() (kind.Spec, []detect.Maker) {
	return describe(kind.Spec{Name: "loss_divergence", Effect: event.RisingLoss, Words: divergenceWords}),
		[]detect.Maker{detect.On(detect.Steps, func(d *divergence) { d.growth = s.Growth })}
}

func divergenceWords(f *event.Finding) kind.Words {
	best, level := words.Figure(f.Usual), words.Figure(f.Value)
	return kind.Words{
		Predicate: fmt.Sprintf("is diverging: its %s has risen from %s to %s", lossOf(f), best, level),
		Summary: fmt.Sprintf(kind.AtDetection+"the smoothed loss was %s, %s over its best of %s at step %d, and had stayed high for %d logged steps.",
			level, words.PercentOver(f.Value, f.Usual), best, f.Facts.Int("best_step"), f.Facts.Int("high")),
	}
}

const (
	// A rise must last divergeRecords, or swingRecords in a loss that has never fallen far and
	// may swing by nature, or farRecords if it is too large to be a swing.
	divergeRecords = 25
	swingRecords   = 45
	farRecords     = 20
	guessRecords   = 16
)

type divergence struct {
	growth float64
	followed
	// Off stops the judging once a loss is negative: a rise cannot be a share of such a loss, and lower may not be better.
	Off     bool           `cbor:"off,omitzero"`
	Losses  stats.Trail    `cbor:"losses,omitzero"`
	Moments []stats.Moment `cbor:"moments,omitzero"`
	Records int            `cbor:"records,omitzero"`
	Noise   float64        `cbor:"noise,omitzero"`
	// Start and Best are the first and the lowest smoothed loss.
	Start    float64 `cbor:"start,omitzero"`
	Best     float64 `cbor:"best,omitzero"`
	BestStep int64   `cbor:"best_step,omitzero"`
	// Guessed is set while Best rests on so few losses that it is nearly as noisy as one.
	Guessed bool `cbor:"guessed,omitzero"`
	// Scale is the level of the first whole window, which a few huge first losses do not move.
	Scale float64 `cbor:"scale,omitzero"`
	// Swing is the largest rise, as a share of Best, that the loss has come back from by itself.
	Swing float64 `cbor:"swing,omitzero"`
	// The smoothed loss has been over its limit for Over records since From, and far over it for Far.
	Over int          `cbor:"over,omitzero"`
	Far  int          `cbor:"far,omitzero"`
	From stats.Moment `cbor:"from,omitzero"`
	Peak float64      `cbor:"peak,omitzero"`
}

func (d *divergence) Observe(c *detect.Check) {
	loss, judge, again, other := d.next(c)
	if other {
		*d = divergence{growth: d.growth, followed: d.followed}
	} else if again {
		// A step back to a checkpoint changes neither how far the loss has fallen nor how it swings.
		*d = divergence{growth: d.growth, followed: d.followed, Start: d.Start, Swing: d.Swing}
	}
	if !judge {
		return
	}
	now, open := c.Step.Moment, c.IsOpen("")
	d.Off, d.Records = d.Off || loss < 0, d.Records+1
	d.Losses.Push(loss, stats.LongestTrail)
	d.Moments = append(slices.Delete(d.Moments, 0, max(len(d.Moments)-smoothRecords/2, 0)), now)
	if stats.RefreshDue(d.Records) && (d.Over == 0 || d.Records <= smoothRecords) && !open {
		d.Noise = d.Losses.Noise()
	}
	if d.Records < 2 {
		return
	}
	level, rise, margin := d.smooth(now.Step, open)
	switch {
	case open:
		d.Over, d.Far, d.Peak = 0, 0, 0
		// The median lags, and can still be low when the loss has begun to climb again.
		c.Follow("", !d.Off && (rise > margin/2 || d.Losses.Last(5).Median()-d.Best > margin), now.At)
	case d.Off || d.Best <= 0 || rise <= margin:
		if d.Over > 0 && d.Best > 0 {
			d.Swing = max(d.Swing, min(d.Peak/d.Best, 1))
		}
		d.Over, d.Far, d.Peak = 0, 0, 0
		d.Swing *= 0.9995 // A swing is forgotten over some thousands of records.
	default:
		d.judgeRise(c, level, margin)
	}
}

// smooth returns the smoothed loss, its rise over the best so far, and how far it may rise.
func (d *divergence) smooth(step int64, diverged bool) (level, rise, margin float64) {
	level = d.Losses.Last(smoothRecords).Median()
	if d.Records == 2 {
		d.Start, d.Best, d.BestStep, d.Guessed = max(d.Start, level), level, step, true
	}
	if d.Records <= smoothRecords {
		d.Scale = min(level, d.Start)
	}
	rise, margin = level-d.Best, max(2*d.Noise, max(d.growth, 1.25*d.Swing)*d.Best, lossFloor*d.Scale)
	if d.Guessed {
		margin = max(margin, 4*d.Noise)
	}
	// A whole window that agrees with a guess replaces it, unless the window is of a loss that has diverged.
	if rise < 0 || d.Guessed && !diverged && d.Records >= smoothRecords && rise <= margin {
		d.Best, d.BestStep, d.Guessed = level, step, d.Records < guessRecords
	}
	return level, rise, margin
}

func (d *divergence) judgeRise(c *detect.Check, level, margin float64) {
	d.Over, d.Far, d.Peak = d.Over+1, d.Far+1, max(d.Peak, level-d.Best)
	if d.Over == 1 {
		d.From = d.Moments[0] // The median lags by half its window.
	}
	if level < min(2*d.Best, 1.25*max(d.Start, d.Best)) {
		d.Far = 0
	}
	recovering := d.Losses.Last(smoothRecords/2).Median()-d.Best < 0.7*d.Peak
	lasting := d.Over >= swingRecords || d.Over >= divergeRecords && d.Best < 0.4*d.Start
	// A loss that swings keeps coming back to its best, however high its median stands.
	away := func() bool {
		return d.Losses.Last(min(d.Over+smoothRecords, 2*smoothRecords)).Quantile(0.1) > d.Best+margin/2
	}
	if d.Far >= farRecords && d.Losses.Last(5).Median()-d.Best > margin || (lasting && !recovering || d.Over >= 2*swingRecords) && away() {
		f := event.Finding{Signal: event.Loss, Value: level, Usual: d.Best, Facts: event.Facts{"best_step": d.BestStep, "high": d.Over, "name": d.Name}}
		c.Open("", f, d.From, c.Step.Moment)
	}
}
