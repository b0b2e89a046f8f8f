// Package model has the kinds that are found in a model's loss and gradients.
package model

import (
	"strings"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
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

// followed picks the losses that a detector judges: one a step, from one rank, under one name.
type followed struct {
	Series run.Series `cbor:"series,omitzero"`
	// Name is the loss's, as the job prints it.
	Name string `cbor:"name,omitzero"`
}

// next returns the step's loss, and whether to judge it. again is set when the step number has
// gone back, and other when the loss is not the one that it was. A loss that rises by nature is not judged.
func (f *followed) next(c *detect.Check) (loss float64, judge, again, other bool) {
	loss, known := c.Step.Values.Get(event.Loss)
	if !known {
		return 0, false, false, false
	}
	stage := &c.From.Stage
	if stage.LossRises || f.Name != stage.Loss {
		c.Close("", c.At, event.EndingStageEnded)
	}
	judge, again = f.Series.Take(&c.Step)
	// A checkpoint from after the fault began has the fault in it, and its loss must not become the usual one.
	if open := c.Finding(""); again && open != nil && open.OnsetStep != nil && c.Step.Step > *open.OnsetStep {
		again = false
	}
	other, f.Name = f.Name != stage.Loss, stage.Loss
	return loss, judge && !stage.LossRises && stats.Finite(loss), again, other
}

// lossOf names a finding's loss, if the job calls it something else.
func lossOf(f *event.Finding) string {
	name := f.Facts.Text("name")
	return "loss" + words.If(name != "" && !strings.EqualFold(name, "loss"), " (%s)", name)
}

func checkSteps(steps int) error { return detect.Require(steps > 0, "steps must be at least 1") }
