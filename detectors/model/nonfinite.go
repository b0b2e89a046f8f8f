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

// NonFinite is loss_nonfinite: the loss is NaN or infinite, or is 0 with a gradient norm of NaN.
type NonFinite struct {
	detect.Switch `yaml:",inline"`
	// Steps is how many bad logged steps in a row it takes.
	Steps int `yaml:"steps"`
}

// SetDefaults implements detect.Definition.
func (s *NonFinite) SetDefaults() { s.Steps = 3 }

// Validate checks the threshold.
func (s *NonFinite) Validate() error { return checkSteps(s.Steps) }

// Kind implements detect.Definition.
func (s *NonFinite) Kind() (kind.Spec, []detect.Maker) {
	return describe(kind.Spec{
		Name: "loss_nonfinite", Severity: event.Critical, Effect: event.DeadLoss, Leads: true, Words: nonFiniteWords,
		UsualIsNoLevel: func(*event.Finding) bool { return true },
		Explains:       []kind.Link{{Effects: kind.Effects(event.Crashed), When: kind.Both(kind.Together, kind.CrashOf(event.ClassException)), Tier: kind.InJob}},
	}), []detect.Maker{detect.On(detect.Steps, func(d *nonFinite) { d.steps = s.Steps })}
}

func nonFiniteWords(f *event.Finding) kind.Words {
	loss, value, state := lossOf(f), f.Facts.Text("loss"), "NaN or infinite"
	w := kind.Words{Predicate: "briefly had a " + loss + " that was not finite"}
	if f.Facts.Is("last") {
		w.Predicate = "ended with a " + loss + " that was not finite"
	} else if value != "" {
		w.Predicate = "has a " + loss + " of " + value
	}
	if value == "0" {
		w.Predicate, state = w.Predicate+" and gradients of NaN, so it learns nothing", "0, with a gradient norm of NaN,"
	}
	w.Summary = fmt.Sprintf("The %s was %s at step %d.", loss, state, *f.OnsetStep)
	if f.Count > 1 {
		w.Summary = fmt.Sprintf(kind.AtDetection+"the %s had been %s in %d logged steps in a row, from step %d.", loss, state, f.Count, *f.OnsetStep)
	}
	w.Summary += words.If(f.Usual != 0, " The last finite loss was %s.", words.Figure(f.Usual))
	return w
}

// nonFinite takes every rank's loss. Only those of the series that the other detectors follow count as clear.
type nonFinite struct {
	steps   int
	Series  run.Series          `cbor:"series,omitzero"`
	Streaks run.PerRank[streak] `cbor:"streaks,omitzero"`
	Last    float64             `cbor:"last,omitzero"`
	// Bad is when any rank's loss was last not finite. Other ranks' losses up to then are not judged again.
	Bad stats.Moment `cbor:"bad,omitzero"`
	// Blip is a streak of bad losses that is still too short for a warning. Hush counts the steps until another may be put on record.
	Blip streak `cbor:"blip,omitzero"`
	Hush int    `cbor:"hush,omitzero"`
}

// streak counts one rank's losses in a row that are not finite, and those that a scaler skipped.
type streak struct {
	From    stats.Moment `cbor:"from,omitzero"`
	To      stats.Moment `cbor:"to,omitzero"`
	Count   int          `cbor:"count,omitzero"`
	Skipped int          `cbor:"skipped,omitzero"`
}

func (n *nonFinite) Observe(c *detect.Check) {
	step := &c.Step
	own := n.Streaks.Of(step)
	if step.Restarted {
		*own = streak{}
	}
	loss, known := step.Values.Get(event.Loss)
	if !known {
		return
	}
	inSeries, _ := n.Series.Take(step)
	if inSeries {
		n.Hush = max(n.Hush-1, 0)
	}
	if inSeries && step.Restarted {
		n.Bad = stats.Moment{}
	}
	// Some trainers print a NaN loss as 0, and only the norm gives it away.
	if norm, _ := step.Values.Get(event.GradNorm); !stats.Finite(loss) || loss == 0 && math.IsNaN(norm) {
		n.observeBad(c, own, loss)
		return
	}
	if own.Count > 0 && own.From == n.Blip.From {
		n.note(c, "")
	}
	*own, n.Last = streak{}, loss
	if inSeries && c.IsOpen("") && step.After(n.Bad) {
		c.Follow("", false, step.At)
	}
}

func (n *nonFinite) observeBad(c *detect.Check, own *streak, loss float64) {
	step := &c.Step
	if step.Repeats(own.To) {
		return
	}
	own.From, own.To = cmp.Or(own.From, step.Moment), step.Moment
	if step.Skipped {
		own.Skipped++
	} else {
		own.Count++
	}
	if own.Count < n.steps && own.Count+own.Skipped < scalerPatience {
		if own.Count > 0 && !c.IsOpen("") {
			n.Blip = *own
		}
		return
	}
	n.Blip = streak{}
	if !step.After(n.Bad) {
		return
	}
	n.Bad = step.Moment
	if c.IsOpen("") {
		c.Follow("", true, step.At)
		return
	}
	f := n.finding(c, own)
	f.Waste, f.Facts["loss"] = 1, fmt.Sprint(loss)
	c.Open("", f, own.From, step.Moment)
}

func (n *nonFinite) End(c *detect.Check) { n.note(c, event.EndingStageEnded) }

// note puts on record a streak of bad losses that stayed too short for a warning.
func (n *nonFinite) note(c *detect.Check, why event.Ending) {
	if n.Blip.Count > 0 && (n.Hush == 0 || why != "") {
		n.Hush = noteEvery
		f := n.finding(c, &n.Blip)
		f.Facts["last"] = why != ""
		c.Note(f, n.Blip.From, n.Blip.To, why)
	}
	n.Blip = streak{}
}

func (n *nonFinite) finding(c *detect.Check, s *streak) event.Finding {
	return event.Finding{Signal: event.Loss, Usual: n.Last, Count: int64(s.Count + s.Skipped), Facts: event.Facts{"name": c.Run.Lead().Stage.Loss}}
}
