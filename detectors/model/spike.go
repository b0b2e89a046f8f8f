package model

import (
	"fmt"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Spike is loss_spike: the loss has jumped, and stays up.
type Spike struct {
	detect.Switch `yaml:",inline"`
	// Growth is the least rise over the recent level that counts: 0.2 is 20%.
	Growth float64 `yaml:"growth"`
}

// SetDefaults implements detect.Definition.
func (s *Spike) SetDefaults() { s.Growth = 0.2 }

// Validate checks the threshold.
func (s *Spike) Validate() error { return detect.Growth(s.Growth) }

// Kind implements detect.Definition.
func (s *Spike) Kind() (kind.Spec, []detect.Maker) {
	// A loss that jumps and stays up is later also seen to be above its best.
	foundFirst := func(cause, symptom *event.Finding) bool { return cause.Detected.Before(symptom.Detected) }
	return describe(kind.Spec{
		Name: "loss_spike", Effect: event.JumpingLoss, Words: spikeWords,
		Explains: []kind.Link{{Effects: kind.Effects(event.RisingLoss), When: foundFirst, Tier: kind.InJob}},
	}), []detect.Maker{detect.On(detect.Steps, func(d *spike) { d.growth = s.Growth })}
}

func spikeWords(f *event.Finding) kind.Words {
	level, peak, high, what := words.Figure(f.Usual), words.Figure(f.Value), f.Facts.Int("high"), "has a"
	if f.Facts.Is("last") {
		what = "ended with a"
	} else if high == 0 {
		what = "had a brief"
	}
	return kind.Words{
		Predicate: fmt.Sprintf("%s loss spike, from %s to %s", what, level, peak),
		Summary: fmt.Sprintf("The %s reached %s, against a recent level of %s that varies by about %s from step to step.%s",
			lossOf(f), peak, level, words.Figure(f.Facts.Number("noise")), words.If(high > 0, " It stayed high for %d of the last %d logged steps.", high, spikeWindow)),
	}
}

const (
	// A spike is spikeRecords high losses among the last spikeWindow.
	spikeWindow, spikeRecords = 10, 8
	spikeMemory               = 64
)

type spike struct {
	growth float64
	followed
	// Off stops the judging once a loss is negative: a rise cannot be a share of such a loss, and lower may not be better.
	Off bool `cbor:"off,omitzero"`
	// Normal holds the losses that were under the limit, and Noise and Swing describe them.
	Normal stats.Trail `cbor:"normal,omitzero"`
	Learnt int         `cbor:"learnt,omitzero"`
	Noise  float64     `cbor:"noise,omitzero"`
	Swing  float64     `cbor:"swing,omitzero"`
	// Earlier is the swing from before the step number went back, which stands in until Normal is full.
	Earlier float64 `cbor:"earlier,omitzero"`
	// Start is the level of the first losses, which gives a scale to one that has fallen to almost nothing.
	Start float64 `cbor:"start,omitzero"`

	High stats.Marks `cbor:"high,omitzero"`
	// The losses over the limit so far lie between From and To. The highest is Peak, and Climb holds the first.
	From  stats.Moment `cbor:"from,omitzero"`
	To    stats.Moment `cbor:"to,omitzero"`
	Peak  float64      `cbor:"peak,omitzero"`
	Climb stats.Trail  `cbor:"climb,omitzero"`
	// Hush counts the steps until another brief spike may be noted.
	Hush int `cbor:"hush,omitzero"`
}

// limit returns the recent level, and how far over it a loss may go.
func (s *spike) limit() (level, margin float64) {
	level = s.Normal.Last(spikeWindow + 1).Median()
	return level, max(6*s.Noise, s.growth*level, min(2*max(s.Swing, s.Earlier), level), lossFloor*s.Start)
}

func (s *spike) Observe(c *detect.Check) {
	loss, judge, again, other := s.next(c)
	if other {
		*s = spike{growth: s.growth, followed: s.followed}
	} else if again {
		*s = spike{growth: s.growth, followed: s.followed, Earlier: s.Swing}
	}
	if !judge {
		return
	}
	s.Off, s.Hush = s.Off || loss < 0, max(s.Hush-1, 0)
	now := c.Step.Moment
	level, margin := s.limit()
	// A loss that starts at zero, as a policy gradient's does, has no scale and can only rise.
	high := !s.Off && s.Start != 0 && len(s.Normal) >= spikeWindow && margin > 0 && loss > level+margin
	count := s.High.Add(high, now, spikeWindow)
	if high {
		s.climb(now, loss)
	}
	switch {
	case c.IsOpen(""):
		s.From, s.Peak = stats.Moment{}, 0
		c.Follow("", high && count > 1, now.At)
		return
	case count >= spikeRecords && s.gradual(level):
		for _, v := range s.Climb {
			s.Normal.Push(v, spikeMemory)
		}
		s.High, s.From, s.Peak = stats.Marks{}, stats.Moment{}, 0
	case count >= spikeRecords:
		c.Open("", s.finding(level, count), s.High.Times[0], now)
	case count == 0:
		s.note(c, "")
	}
	if !high {
		s.learn(loss)
	}
}

func (s *spike) climb(now stats.Moment, loss float64) {
	if !s.From.Stepped {
		s.From, s.Climb = now, nil
	}
	s.To, s.Peak = now, max(s.Peak, loss)
	if len(s.Climb) < spikeWindow {
		s.Climb = append(s.Climb, loss)
	}
}

func (s *spike) learn(loss float64) {
	s.Normal.Push(loss, spikeMemory)
	s.Learnt++
	if len(s.Normal) == spikeMemory {
		s.Earlier = 0
	}
	if stats.RefreshDue(s.Learnt) {
		s.Noise, s.Swing = s.Normal.Noise(), s.Normal.Spread(s.Normal.Median())
	}
	if s.Learnt <= smoothRecords {
		s.Start = s.Normal.Median()
	}
}

// gradual reports whether the loss climbed slowly and not far. A spike makes most of its rise at once, or else goes far.
// A climb that does not come back is left to loss_divergence.
func (s *spike) gradual(level float64) bool {
	return s.Peak < 2.2*level && s.Climb[:min(2, len(s.Climb))].Median()-s.Normal.Last(3).Median() < (s.Climb.Median()-level)*0.6
}

// End does not take a jump to be over if the last loss was part of it.
func (s *spike) End(c *detect.Check) {
	if s.To == s.Series.Last {
		s.note(c, event.EndingStageEnded)
	} else {
		s.note(c, "")
	}
}

// note puts on record a jump that did not last, if it was large and the first for a while.
func (s *spike) note(c *detect.Check, why event.Ending) {
	if s.From.Stepped && !c.IsOpen("") && !s.Off && s.Hush == 0 {
		if level, margin := s.limit(); s.Peak > level+2*margin {
			s.Hush = noteEvery
			f := s.finding(level, 0)
			f.Facts["last"] = why != ""
			c.Note(f, s.From, s.To, why)
		}
	}
	s.From, s.Peak = stats.Moment{}, 0
}

func (s *spike) finding(level float64, high int) event.Finding {
	return event.Finding{Signal: event.Loss, Value: s.Peak, Usual: level, Facts: event.Facts{"noise": s.Noise, "high": high, "name": s.Name}}
}
