// Package model has the kinds that are found in a model's loss and gradients.
package model

import (
	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

const (
	// scalerPatience is how many steps in a row a loss scaler may skip while it looks for a scale.
	scalerPatience = 30
	// noteEvery is the least number of logged steps between two notes of one kind.
	noteEvery = 500
	// lossFloor is the share of its starting level under which no change in a loss matters.
	lossFloor = 0.02
	// smoothRecords is the window of the median that smooths a loss.
	smoothRecords = 31
)

// groups joins all of this family's findings on one job that overlap.
var groups = []*kind.Group{{Places: kind.SameJob}}

// describe completes the description of one of this family's kinds.
func describe(spec kind.Spec) kind.Spec {
	spec.Blame, spec.Groups, spec.Charts = kind.Always(event.BlameJob), groups, kind.Beside(event.Loss, event.GradNorm)
	return spec
}

// next returns the step's value of a signal, whether it is the series' next, and whether the series starts again with it.
func next(c *detect.Check, series *run.Series, signal event.Signal) (v float64, taken, again bool) {
	v, known := c.Step.Values.Get(signal)
	if known {
		taken, again = series.Take(&c.Step)
	}
	return v, taken, again
}

func checkSteps(steps int) error { return detect.Require(steps > 0, "steps must be at least 1") }
