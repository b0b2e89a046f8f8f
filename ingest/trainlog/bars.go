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
}

func (b *bars) moving() bool { return b.position.started && !b.off }

// compare checks the bar against a step that a line has named.
func (b *bars) compare(step int64) {
	if b.position.started {
		b.trusted, b.off = true, b.off || step != b.step
	}
}

func (s *series) takeBar(r *record, ln line) bool {
	b, c := &s.bars, r.count
	if r.loss == nil && (b.off || !trainingLabel(r) || s.chosen.tier == tierStep && !b.position.started) || c.at == 0 {
		return false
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
			*b = bars{}
		}
		b.hasLoss = true
	}
	before := b.position
	step, planned, again := b.position.advance(r, s.epoch)
	if again {
		if s.chosen.seen > 0 {
			s.restart()
		}
		*b = bars{hasLoss: b.hasLoss}
		step, planned, _ = b.position.advance(r, s.epoch)
	} else if before.started && step <= b.step {
		b.position = before
		// A redraw may bring the step's loss, and is otherwise no news.
		if p := s.pending; p != nil && step == p.Step && r.loss != nil {
			for _, v := range s.stepAt(r, ln, step, planned).Values {
				p.Values.Set(v.Signal, v.Number)
			}
		}
		return true
	}
	s.releaseBar()
	b.step, b.planned = step, planned
	if r.loss == nil {
		r.spent = nil
	}
	s.pending = new(s.stepAt(r, ln, step, planned))
	return true
}

// trainingLabel reports whether a bar has no label, or one that speaks of training.
func trainingLabel(r *record) bool {
	return r.label.plainLabel || r.label.role == roleStep || r.epoch.name != nil
}
