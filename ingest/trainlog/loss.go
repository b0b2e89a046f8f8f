package trainlog

import (
	"math"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// tier orders the kinds of record that carry a loss. The highest in a stage is its training.
type tier int

const (
	tierSummary tier = iota + 1 // an epoch's, or one with no counter at all
	tierStep
)

const (
	// takeover is how many records in a row let another loss replace the chosen one.
	takeover = 3
	// loneTerm is how often a term with no counter must come, with no whole loss, to be followed.
	loneTerm = 30
	// maxLosses is how many losses of one line, and of one stage, are weighed.
	maxLosses = 32
)

// namedLoss is one of a line's losses.
type namedLoss struct {
	name   *meaning
	number float64
}

// lossHistory is what a stage has shown of one loss.
type lossHistory struct {
	key     string
	first   float64
	seen    int
	changed bool
}

// constant reports whether the field has never been anything but zero, or one setting.
func (h *lossHistory) constant() bool {
	return !h.changed && (h.first == 0 || h.seen >= takeover)
}

func (st *stage) noteLoss(l namedLoss) *lossHistory {
	i := slices.IndexFunc(st.losses, func(h lossHistory) bool { return h.key == l.name.key })
	if i < 0 {
		if len(st.losses) >= maxLosses {
			st.losses = st.losses[:0]
		}
		i, st.losses = len(st.losses), append(st.losses, lossHistory{key: l.name.key, first: l.number})
	}
	h := &st.losses[i]
	h.seen, h.changed = h.seen+1, h.changed || l.number != h.first
	return h
}

// pickLoss takes, of a line's several losses, the best named of those that move. Of equals it keeps to the one chosen.
func (s *series) pickLoss(r *record) {
	best, bestRank := namedLoss{}, -1
	for _, l := range r.losses {
		rank := 2 * l.name.score
		if l.name.key == s.chosen.key {
			rank++
		}
		if history := s.stage.noteLoss(l); !history.constant() || l.name.score == scoreNamed {
			rank += 4 * scoreNamed
		}
		if rank > bestRank {
			best, bestRank = l, rank
		}
	}
	r.loss = best.name
	r.values.Set(event.Loss, best.number)
	// The line is still the chosen one, whichever of its losses is now read.
	if slices.ContainsFunc(r.losses, func(l namedLoss) bool { return l.name.key == s.chosen.key }) {
		s.chosen.key = best.name.key
	}
}

// standsAlone reports whether a term of a loss, with no counter, is all that the stage has: it has come often and
// has moved, unlike a setting.
func (s *series) standsAlone(r *record) bool {
	if s.chosen.seen > 0 || !strings.Contains(r.loss.key, "loss") && r.loss.key != "trl" {
		return r.loss.key == s.chosen.key && s.chosen.counter == ""
	}
	loss, _ := r.values.Get(event.Loss)
	history := s.stage.noteLoss(namedLoss{r.loss, loss})
	return history.changed && history.seen >= loneTerm
}

// choice is a kind of line with a loss, as the stage has shown it so far.
type choice struct {
	key, counter string
	tier         tier
	worth, seen  int
	// epoch and at are the counters of its last record.
	epoch, at int64
	// gap is the most records of another loss that have come between two of its own.
	gap int
	// moved says that it has been something other than zero, and rose that its counter has advanced.
	moved, rose bool
}

func choiceOf(r *record, level tier) choice {
	c := choice{key: r.loss.key, tier: level, worth: min(r.loss.score, scorePlain), seen: 1, epoch: r.epoch.at, at: r.count.at}
	if r.loss.score == scoreNamed {
		c.worth = scoreNamed
	}
	norm, hasNorm := r.values.Get(event.GradNorm)
	if hasNorm && c.worth >= scorePlain {
		c.worth++
	}
	if r.count.name != nil {
		c.counter = r.count.name.counter
	}
	loss, _ := r.values.Get(event.Loss)
	c.moved = loss != 0 || math.IsNaN(norm) || r.loss.score == scoreNamed
	return c
}

func (c *choice) same(other *choice) bool { return c.key == other.key && c.counter == other.counter }

func (c *choice) after(other *choice) bool {
	return c.epoch > other.epoch || c.epoch == other.epoch && c.at > other.at
}

// choose reports whether the record's loss is the one to follow.
func (s *series) choose(r *record, level tier) bool {
	c, chosen := choiceOf(r, level), &s.chosen
	switch {
	case c.same(chosen) && (c.counter != "" || level >= chosen.tier):
		chosen.seen, chosen.epoch, chosen.at = chosen.seen+1, c.epoch, c.at
		chosen.tier, chosen.worth = max(chosen.tier, level), max(chosen.worth, c.worth)
		chosen.gap, chosen.moved, s.rival = max(chosen.gap, s.rival.seen), chosen.moved || c.moved, choice{}
		return true
	case c.key == chosen.key && level == chosen.tier && level == tierStep && r.count.name != nil && r.count.at == s.state(r).position.at:
		return true // the last step, said again in other words
	case chosen.moved && !c.moved && c.key != chosen.key:
		return false
	case level > chosen.tier || level == chosen.tier && (c.worth > chosen.worth || c.moved && !chosen.moved):
	default:
		if c.same(&s.rival) {
			c.seen, c.rose = c.seen+s.rival.seen, c.after(&s.rival)
		}
		s.rival = c
		if !s.outlasts(&c) {
			return false
		}
	}
	s.settle(level == tierSummary)
	// What was counted so far may have been the parts of the first step.
	parts := chosen.worth == scoreMinor && chosen.counter == "" && c.worth > scoreMinor
	if chosen.seen > 0 && (c.counter != chosen.counter || parts || s.over() && c.key != chosen.key) {
		s.begin()
	}
	s.chosen, s.rival = c, choice{}
	return true
}

// outlasts reports whether a loss that is no better has gone on for long enough, without the chosen one, to replace it.
func (s *series) outlasts(c *choice) bool {
	chosen := &s.chosen
	if c.seen < max(takeover, 2*chosen.gap+1) {
		return false
	}
	if chosen.seen < takeover && chosen.worth <= scorePlain || c.tier == chosen.tier && c.worth == chosen.worth {
		return true
	}
	// A lesser line must count for itself. Those that do not are the parts of a step, or an evaluation's.
	return c.rose && (c.tier == chosen.tier || s.over() || c.seen >= 3*takeover)
}

// carriesOn reports whether a record with another loss takes the chosen one's counter further, and so is progress.
func (s *series) carriesOn(r *record, level tier) bool {
	c := choiceOf(r, level)
	return s.chosen.seen > 1 && s.chosen.gap == 0 && c.counter == s.chosen.counter && level == s.chosen.tier && !r.bar && c.after(&s.chosen)
}
