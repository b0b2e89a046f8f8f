package trainlog

import "github.com/jobwatch-hpc/jobwatch/internal/event"

// bars follows the progress bar that counts the training, among those of loading and evaluation.
type bars struct {
	position      position
	step, planned int64
	// hasLoss says that the bar itself shows the loss.
	hasLoss bool
	// trusted says that losses have come with the bar, and off that the lines with the loss count otherwise.
	trusted, off bool
	// lossStep and lossEpoch are where the last loss on a line of its own came.
	lossStep, lossEpoch int64
	// age is the lines since it was last drawn, and seconds how long it had run by then.
	age     int
	seconds float64
	// next is a bar that began after the closing summary. It is an evaluation's, unless a loss follows.
	next count
}

func (b *bars) moving() bool { return b.position.started && !b.off }

// wasStartUp reports whether the bar was soon full, and has been left behind.
func (b *bars) wasStartUp() bool {
	return b.position.at == b.position.total && b.seconds < leastRun.Seconds() && b.age > headerReach
}

// compare checks the bar against a step that a line has named.
func (b *bars) compare(step int64) {
	if b.position.started {
		b.trusted, b.off = true, b.off || step != b.step
	}
}

// adoptBar makes the bar that began after the closing summary, if there is one, that of the new stage.
func (s *series) adoptBar() {
	c := s.bars.next
	s.bars = bars{}
	if c.at > 0 {
		s.bars.step, s.bars.planned, _ = s.bars.position.advance(&record{count: c, bar: true}, count{})
	} else {
		s.chosen.tier = tierSummary
	}
}

func (s *series) takeBar(r *record, ln line) bool {
	b, c := &s.bars, r.count
	if r.loss == nil && (b.off || !trainingLabel(r) || s.chosen.tier == tierStep && !b.position.started) {
		return false
	}
	if c.at == 0 {
		b.position.rewound = b.position.rewound || c.total == b.position.total && c.total > 0
		return false
	}
	if p := b.position; s.log.phase == event.PhaseDone && p.started && (c.at < p.at || c.total != p.total) && max(r.epoch.at, s.epoch.at) <= p.epoch {
		if r.loss == nil && r.epoch.name == nil && s.stage.summed {
			b.next = c
			return true
		}
		s.begin()
		*b = bars{}
	}
	if p := b.position; p.started && c.total != p.total && (r.loss == nil || b.hasLoss) {
		established := b.trusted || s.chosen.seen > 0 || p.at < p.total || p.offset > 0
		// An epoch of another length is still training, and so is a longer bar after a short one that says nothing.
		if established && (r.epoch.name == nil || r.epoch.at == p.epoch) && (c.total < p.total || s.chosen.seen > 0 && p.at < p.total) {
			s.log.enter(event.PhaseEval)
			return false
		}
	}
	if r.loss != nil {
		if !s.choose(r, tierStep) {
			return false
		}
		s.settle(false)
		if !b.hasLoss && c.total != b.position.total {
			s.begin()
			*b = bars{}
		}
		b.hasLoss = true
		s.claim(lead{standing: standingLoss})
	} else if s.chosen.seen == 0 && !s.claim(lead{standing: standingStep}) {
		return false
	}
	before := b.position
	b.age, b.seconds = 0, r.barSeconds
	step, planned, again := b.position.advance(r, s.epoch)
	if again {
		s.restart(r, before)
		*b = bars{hasLoss: b.hasLoss}
		step, planned, _ = b.position.advance(r, s.epoch)
	} else if before.started && step <= b.step {
		b.position = before
		// A redraw may bring the step's loss, and is otherwise no news.
		if p := s.pending; p != nil && step == p.Step && r.loss != nil {
			redrawn := s.stepAt(r, ln, step, planned)
			p.Stage, p.Phase = redrawn.Stage, redrawn.Phase
			for _, v := range redrawn.Values {
				if v.Signal != event.StepSeconds || !r.clocked {
					p.Values.Set(v.Signal, v.Number)
				}
			}
		}
		return true
	}
	s.releaseBar()
	b.step, b.planned = step, planned
	// A bar that goes on from where it stood at the closing summary is a resumed run's.
	s.stage.summed = s.stage.summed && (b.next.at > 0 || c.total != before.total)
	if r.loss == nil {
		// A bar that counts anything but steps says so in its rate.
		r.spent, r.clocked = nil, r.clocked && r.timing
	}
	if b.position.offset != before.offset {
		s.state(r).pace.bar.started = false // each epoch's bar has its own clock
	}
	s.held = *s.stepAt(r, ln, step, planned)
	s.pending = &s.held
	return true
}

// trainingLabel reports whether a bar has no label, or one that speaks of training.
func trainingLabel(r *record) bool {
	return r.label.plainLabel || r.label.role == roleStep || r.epoch.name != nil
}
