package detectors

import (
	"fmt"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// spike is the state of loss_spike.
type spike struct {
	Alarm alarm
	Off   bool
	// Normal holds the losses that were under the limit, and Noise and Swing describe them.
	Normal       trail
	Learnt       int
	Noise, Swing float64
	// Earlier is the swing from before the step number went back, which stands in until Normal is full.
	Earlier float64
	// Start is the level of the first losses, which gives a scale to one that has fallen to almost nothing.
	Start float64

	High marks
	// The losses over the limit so far lie between From and To, and the highest is Peak.
	From, To moment
	Peak     float64
	Hush     int
	// Climb holds the first of those losses.
	Climb trail
}

const (
	spikeWindow  = 10
	spikeRecords = 8
	spikeMemory  = 64
	// lossFloor is the share of its starting level under which no change in a loss matters.
	lossFloor = 0.02
)

// limit returns the recent level, and how far over it a loss may go.
func (s *spike) limit(p *pass) (level, margin float64) {
	level = s.Normal.last(spikeWindow + 1).median()
	return level, max(6*s.Noise, p.Job.LossSpike.Growth*level, min(2*max(s.Swing, s.Earlier), level), lossFloor*s.Start)
}

func (s *spike) observe(p *pass, now moment, loss float64) {
	level, margin := s.limit(p)
	// A loss that starts at zero, as a policy gradient's does, has no scale and can only rise.
	high := !s.Off && s.Start != 0 && len(s.Normal) >= spikeWindow && margin > 0 && loss > level+margin
	count := s.High.add(high, now, spikeWindow)
	s.Hush = max(s.Hush-1, 0)
	if high {
		if !s.From.Stepped {
			s.From, s.Climb = now, nil
		}
		s.To, s.Peak = now, max(s.Peak, loss)
		if len(s.Climb) < spikeWindow {
			s.Climb = append(s.Climb, loss)
		}
	}
	switch {
	case s.Alarm.open():
		s.From, s.Peak = moment{}, 0
		s.Alarm.follow(p, high && count > 1, now.At)
		return
	case count >= spikeRecords && s.gradual(level):
		for _, v := range s.Climb {
			s.Normal.push(v, spikeMemory)
		}
		s.High, s.From, s.Peak = marks{}, moment{}, 0
	case count >= spikeRecords:
		f := s.describe(level)
		f.Summary += fmt.Sprintf(" It stayed high for %d of the last %d logged steps.", count, spikeWindow)
		s.Alarm.raise(p, f, s.High.Times[0], now)
	case count == 0:
		s.conclude(p)
	}
	if high {
		return
	}
	if s.Normal.push(loss, spikeMemory); len(s.Normal) == spikeMemory {
		s.Earlier = 0
	}
	if s.Learnt++; refresh(s.Learnt) {
		s.Noise, s.Swing = s.Normal.noise(), s.Normal.spread(s.Normal.median())
	}
	if s.Learnt <= smoothRecords {
		s.Start = s.Normal.median()
	}
}

// gradual tells a swing from a jump, which makes most of its rise at once or else goes far.
// A climb that does not come back is left to loss_divergence.
func (s *spike) gradual(level float64) bool {
	high := s.Climb.median()
	return s.Peak < 2.2*level && s.Climb[:min(2, len(s.Climb))].median()-s.Normal.last(3).median() < (high-level)*0.6
}

// conclude notes a jump that did not last, if it was large and the first for a while.
func (s *spike) conclude(p *pass) {
	if s.From.Stepped && !s.Alarm.open() && !s.Off && s.Hush == 0 {
		if level, margin := s.limit(p); s.Peak > level+2*margin {
			s.Hush = noteEvery
			f := s.describe(level)
			f.Headline = fmt.Sprintf("had a brief loss spike, from %s to %s", figure(level), figure(s.Peak))
			p.note(f, s.From, s.To)
		}
	}
	s.From, s.Peak = moment{}, 0
}

func (s *spike) describe(level float64) event.Finding {
	return event.Finding{
		Kind: event.LossSpike, Severity: event.Warning,
		Headline: fmt.Sprintf("has a loss spike, from %s to %s", figure(level), figure(s.Peak)),
		Summary: fmt.Sprintf("The loss reached %s, against a recent level of %s that varies by about %s from step to step.",
			figure(s.Peak), figure(level), figure(s.Noise)),
		Signal: event.Loss, Value: s.Peak, Usual: level,
	}
}
