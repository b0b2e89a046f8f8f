package detectors

import (
	"fmt"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// divergence is the state of loss_divergence.
type divergence struct {
	Alarm   alarm
	Off     bool
	Losses  trail
	Moments []moment
	Records int
	Noise   float64
	// Start and Best are the first and the lowest smoothed loss.
	Start, Best float64
	BestStep    int64
	// Guessed is set while Best rests on so few losses that it is nearly as noisy as one.
	Guessed bool
	// Scale is the level of the first whole window, which a few huge first losses do not move.
	Scale float64
	// Swing is the largest rise, as a share of Best, that the loss has come back from by itself.
	Swing float64

	// The smoothed loss has been over its limit for Over records since From, and far over it for Far.
	Over, Far int
	From      moment
	Peak      float64
}

const (
	smoothRecords = 31
	// A rise must last divergeRecords, or swingRecords in a loss that has never fallen far and
	// may swing by nature, or farRecords if it is too large to be a swing.
	divergeRecords = 25
	swingRecords   = 45
	farRecords     = 20
	guessRecords   = 16
)

// resumed keeps what a step back to a checkpoint does not change: how far the loss has fallen, and how it swings.
func (d *divergence) resumed() divergence {
	return divergence{Alarm: d.Alarm, Start: d.Start, Swing: d.Swing}
}

func (d *divergence) observe(p *pass, now moment, loss float64) {
	d.Losses.push(loss, longestTrail)
	if d.Moments = append(d.Moments, now); len(d.Moments) > smoothRecords/2+1 {
		d.Moments = d.Moments[:copy(d.Moments, d.Moments[1:])]
	}
	if d.Records++; refresh(d.Records) && (d.Over == 0 || d.Records <= smoothRecords) && !d.Alarm.open() {
		d.Noise = d.Losses.noise()
	}
	if d.Records < 2 {
		return
	}
	level := d.Losses.last(smoothRecords).median()
	if d.Records == 2 {
		d.Start, d.Best, d.BestStep, d.Guessed = max(d.Start, level), level, now.Step, true
	}
	if d.Records <= smoothRecords {
		d.Scale = min(level, d.Start)
	}
	margin := max(2*d.Noise, max(p.Job.LossDivergence.Growth, 1.25*d.Swing)*d.Best, lossFloor*d.Scale)
	if d.Guessed {
		margin = max(margin, 4*d.Noise)
	}
	rise := level - d.Best
	// A whole window that agrees with a guess replaces it.
	if rise < 0 || d.Guessed && d.Records >= smoothRecords && rise <= margin {
		d.Best, d.BestStep, d.Guessed = level, now.Step, d.Records < guessRecords
	}
	if d.Alarm.open() {
		d.Over, d.Far, d.Peak = 0, 0, 0
		d.Alarm.follow(p, !d.Off && rise > margin/2, now.At)
		return
	}
	if d.Off || d.Best <= 0 || rise <= margin {
		if d.Over > 0 && d.Best > 0 {
			d.Swing = max(d.Swing, min(d.Peak/d.Best, 1))
		}
		d.Over, d.Far, d.Peak = 0, 0, 0
		// A swing is forgotten over some thousands of records.
		d.Swing *= 0.9995
		return
	}

	if d.Over++; d.Over == 1 {
		// The median lags by half its window.
		d.From = d.Moments[0]
	}
	if d.Far++; level < min(2*d.Best, 1.25*max(d.Start, d.Best)) {
		d.Far = 0
	}
	d.Peak = max(d.Peak, rise)
	recovering := d.Losses.last(smoothRecords/2).median()-d.Best < 0.7*d.Peak
	lasting := d.Over >= swingRecords || d.Over >= divergeRecords && d.Best < 0.4*d.Start
	// A loss that swings keeps coming back to its best, however high its median stands.
	away := func() bool {
		return d.Losses.last(min(d.Over+smoothRecords, 2*smoothRecords)).quantile(0.1) > d.Best+margin/2
	}
	if d.Far >= farRecords && d.Losses.last(5).median()-d.Best > margin || (lasting && !recovering || d.Over >= 2*swingRecords) && away() {
		d.Alarm.raise(p, event.Finding{
			Kind: event.LossDivergence, Severity: event.Warning,
			Headline: fmt.Sprintf("is diverging: its loss has risen from %s to %s", figure(d.Best), figure(level)),
			Summary: fmt.Sprintf("The smoothed loss is %s, %s over its best of %s at step %d, and has stayed high for %d logged steps.",
				figure(level), percentOver(level, d.Best), figure(d.Best), d.BestStep, d.Over),
			Signal: event.Loss, Value: level, Usual: d.Best,
		}, d.From, now)
	}
}
