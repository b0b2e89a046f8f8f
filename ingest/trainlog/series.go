package trainlog

import (
	"math"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// tier orders the kinds of record that carry a loss. The highest in a log is its training.
type tier int

const (
	tierSummary tier = iota + 1 // an epoch's, or one with no counter at all
	tierStep
)

const (
	// takeover is how many records in a row let another loss replace the chosen one.
	takeover = 3
	// headerReach is how many lines below its step a loss may stand. Indented lines do not count.
	headerReach = 8
	// validationReach is how many other lines may come between those of an announced validation.
	validationReach = 4
	// maxRanks bounds the memory of a log in which every line claims another rank.
	maxRanks = 1 << 15
)

// series picks the training out of a log's records.
type series struct {
	log   *Log
	ranks map[int]*rankState

	// chosen is the loss that is followed, and rival the one that has come since its last record.
	chosen, rival choice
	bars          bars
	// header is the last counter that stood alone on its line, for a loss on a line below.
	header             count
	headers, headerAge int
	// above is what the header's line and the lines between it and the loss have said.
	above record
	// epoch is the last one that any line named.
	epoch           count
	fractionalEpoch bool
	ordinal         int64

	// pending is a bar's step, which a redraw or a line with the loss may add to.
	pending *event.Event
	// doubtful is a first summary, which is dropped if proper steps follow.
	doubtful *event.Event

	// validating counts down the lines in which a validation may print what looks like training.
	validating int

	overflowed, negative bool
	lastRank             int
}

type choice struct {
	key, counter string
	tier         tier
	worth, seen  int
}

type rankState struct {
	position position
	pace     pace
	realLoss bool
}

// take reports whether the record was a step.
func (s *series) take(r *record, ln line) bool {
	s.validating--
	if !indented(ln.text) {
		s.headerAge++
	}
	if r.epoch.name != nil && r.epoch.name.role == roleEpoch && !r.aside {
		s.epoch = r.epoch
	}
	s.fractionalEpoch = s.fractionalEpoch || r.fractionalEpoch && r.loss != nil
	if r.rank == noRank || ln.rank != noRank && !ln.label {
		if r.count.name != nil || !ln.label {
			r.rank = ln.rank
		}
	}
	switch {
	case r.runEnded:
		s.log.enter(event.PhaseDone)
	case r.aside:
		if r.count.total > 0 && (r.bar || r.count.unnamed()) {
			s.log.enter(event.PhaseEval)
		}
	case r.bar:
		return s.takeBar(r, ln)
	case r.loss != nil && s.validates(r):
		s.validating = validationReach
	case r.loss != nil:
		return s.takeLoss(r, ln)
	case r.count.name != nil:
		return s.takeProgress(r, ln)
	case s.header.name != nil:
		if norm, ok := r.values.Get(event.GradNorm); ok {
			s.above.values.Set(event.GradNorm, norm)
		}
	}
	return false
}

// validates reports whether a loss belongs to the validation that was just announced: it counts anew, in the same epoch.
func (s *series) validates(r *record) bool {
	if s.validating < 0 || s.log.phase != event.PhaseEval || r.count.name == nil || r.loss.training {
		return false
	}
	p, c := s.state(r).position, r.count
	return p.started && max(s.epoch.at, r.epoch.at) == p.epoch && (c.total != p.total || c.total == 0 && c.at < p.at)
}

func (s *series) takeLoss(r *record, ln line) bool {
	counted := r.count.name != nil
	if !counted && s.header.name != nil && s.headerAge <= headerReach && !s.bars.moving() && r.epoch.name == nil && !r.summary {
		r.count, counted = s.header, true
		if !r.stamp.found() {
			r.stamp = s.above.stamp
		}
		for _, v := range s.above.values {
			r.values.Set(v.Signal, v.Number)
		}
	}
	onBar := !counted && s.bars.moving() && !s.bars.hasLoss
	if !counted && r.epoch.name == nil && r.loss.score < scoreFair {
		return false
	}
	level := tierSummary
	if (counted || onBar) && !r.summary {
		level = tierStep
	}
	first := s.chosen.seen == 0
	if !s.choose(r, level) {
		return false
	}
	// The whole loss may still come below one of its terms.
	if r.loss.score > scoreMinor {
		s.header = count{}
	}
	s.settle(level == tierSummary || s.chosen.seen > 1)
	var e event.Event
	switch {
	case counted:
		e = s.step(r, ln)
		s.bars.compare(e.Step)
	case onBar:
		e = s.stepAt(r, ln, s.bars.step, s.bars.planned)
	case r.epoch.name != nil && !s.fractionalEpoch:
		r.count, r.epoch = r.epoch, count{}
		e = s.step(r, ln)
	default:
		if s.ordinal++; first && s.epoch.name != nil && !s.fractionalEpoch {
			s.ordinal = s.epoch.at // the epoch stood on a line above
		}
		e = s.stepAt(r, ln, s.ordinal, 0)
	}
	if p := s.pending; p != nil && p.Step == e.Step && !s.bars.hasLoss {
		e.PlannedSteps = max(e.PlannedSteps, p.PlannedSteps)
		for _, v := range e.Values {
			p.Values.Set(v.Signal, v.Number)
		}
		e.Values, s.pending = p.Values, nil
	}
	s.releaseBar()
	if first && level == tierSummary {
		s.doubtful = new(e)
	} else {
		s.send(e)
	}
	return true
}

// settle sends or drops the doubtful summary, now that another record has come.
func (s *series) settle(keep bool) {
	if s.doubtful != nil && keep {
		s.send(*s.doubtful)
	}
	s.doubtful = nil
}

// choose reports whether the record's loss is the one to follow.
func (s *series) choose(r *record, level tier) bool {
	c := choice{key: r.loss.key, tier: level, worth: min(r.loss.score, scorePlain), seen: 1}
	if r.loss.score == scoreNamed {
		c.worth = scoreNamed
	}
	if _, ok := r.values.Get(event.GradNorm); ok && c.worth >= scorePlain {
		c.worth++
	}
	if r.count.name != nil {
		c.counter = r.count.name.counter
	}
	same := func(other choice) bool { return other.key == c.key && other.counter == c.counter }
	switch {
	case same(s.chosen) && (c.counter != "" || level >= s.chosen.tier):
		s.chosen.seen++
		s.chosen.tier, s.chosen.worth, s.rival = max(s.chosen.tier, level), max(s.chosen.worth, c.worth), choice{}
		return true
	case c.key == s.chosen.key && level == s.chosen.tier && level == tierStep && r.count.name != nil && r.count.at == s.state(r).position.at:
		return true // the last step, said again in other words
	case level > s.chosen.tier || level == s.chosen.tier && c.worth > s.chosen.worth:
	default:
		if same(s.rival) {
			c.seen += s.rival.seen
		}
		s.rival = c
		if c.seen < takeover || s.chosen.seen >= takeover && (level < s.chosen.tier || c.worth < min(s.chosen.worth, scorePlain)) {
			return false
		}
	}
	if s.chosen.seen > 0 && c.counter != s.chosen.counter {
		clear(s.ranks)
	}
	s.chosen, s.rival = c, choice{}
	return true
}

// takeProgress reads a counter without a loss. Alone it counts once it has risen a few times, unlike a setting or a script's "Step 1/4".
func (s *series) takeProgress(r *record, ln line) bool {
	c := r.count
	if c.name.role != roleStep && (r.epoch.name == nil || c.total == 0) || c.name.score == scoreMinor && !c.unnamed() || at(ln.text, 1) == ' ' && !r.timing && c.total == 0 {
		return false
	}
	if c.at <= s.header.at || s.header.name != c.name {
		s.headers = 0
	}
	s.headers++
	if !r.timing {
		s.header, s.headerAge = c, 0
		s.above.stamp, s.above.values = s.log.stampOf(ln), s.above.values[:0]
	}
	if s.chosen.seen > 0 {
		state := s.state(r)
		if !r.timing || c.name.counter != s.chosen.counter || state.position.started && c.at <= state.position.at {
			return false
		}
	} else if s.bars.moving() || !r.timing && (s.headers < takeover || c.total > 0 && c.total < 20) {
		return false
	}
	s.send(s.step(r, ln))
	return true
}

func (s *series) state(r *record) *rankState {
	state := s.ranks[r.rank]
	if state == nil {
		if len(s.ranks) >= maxRanks {
			clear(s.ranks)
		}
		state = &rankState{}
		s.ranks[r.rank] = state
	}
	return state
}

// step numbers a record, and starts an attempt if it shows that the training began again.
func (s *series) step(r *record, ln line) event.Event {
	step, planned, again := s.state(r).position.advance(r, s.epoch)
	if again {
		s.restart()
		step, planned, _ = s.state(r).position.advance(r, s.epoch)
	}
	return s.stepAt(r, ln, step, planned)
}

func (s *series) restart() {
	s.release()
	clear(s.ranks)
	s.log.errors = errorReader{}
	if s.log.options.Now == nil {
		s.log.options.Attempt++
	}
}

func (s *series) stepAt(r *record, ln line, step, planned int64) event.Event {
	state := s.state(r)
	if !r.stamp.found() {
		r.stamp = s.log.stampOf(ln)
	}
	stride := state.pace.measure(r, step)
	e := event.Event{Type: event.TypeStep, Phase: event.PhaseTrain, Rank: max(r.rank, 0), Step: step, PlannedSteps: planned}
	if r.stamp.dated {
		e.Time = r.stamp.time
	}
	loss, hasLoss := r.values.Get(event.Loss)
	if r.hasSkipped || s.overflowed && stride == 1 {
		skipped := 0.0
		if !r.hasSkipped || r.skipped > 0 && (!hasLoss || r.skipped >= float64(stride) && stride > 0) {
			skipped = 1
		}
		r.values.Set(event.StepSkipped, skipped)
	}
	s.overflowed = false
	e.Values = slices.Clone(r.values.Possible())
	for i, v := range e.Values {
		if isDuration(v.Signal) {
			e.Values[i].Number = math.Round(v.Number*1e9) / 1e9
		}
	}
	// Pipeline stages that never see the loss print a whole number in its place: -1, a sum of them, or 0.
	if placeholder := loss == math.Trunc(loss) && !math.IsInf(loss, 0) && (loss < 0 && !s.negative || loss == 0 && r.rank != noRank && !state.realLoss); hasLoss && placeholder {
		e.Values = slices.DeleteFunc(e.Values, func(v event.Value) bool { return v.Signal == event.Loss })
	} else if hasLoss {
		state.realLoss, s.negative = true, s.negative || loss < 0
	}
	return e
}

func (s *series) send(e event.Event) {
	s.lastRank = e.Rank
	s.log.send(e)
}

func (s *series) releaseBar() {
	if e := s.pending; e != nil {
		s.pending = nil
		s.send(*e)
	}
}

func (s *series) release() {
	s.settle(true)
	s.releaseBar()
}
