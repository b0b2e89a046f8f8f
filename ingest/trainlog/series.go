package trainlog

import (
	"cmp"
	"math"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// headerReach is how many lines below its step a loss may stand. Indented lines and a table's rows do not count.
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
	stage stage
	// tally and grid are for counters that have no loss, and restarts is how often one has started again.
	tally    tally
	grid     grid
	plan     plan
	restarts int
	// titled is the highest number that a stage's title has had.
	titled byte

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
	// ordinal numbers the losses that have no counter, and passed is the epoch, or its fraction, at the last of them.
	ordinal int64
	passed  float64
	// sinceLoss is the lines since the last loss, and lossGap those between it and the one before.
	sinceLoss, lossGap int

	// made and held are room for the newest event and the pending one, which are large.
	made, held event.Event
	// pending is a bar's step, which a redraw or a line with the loss may add to.
	pending *event.Event
	// doubtful is a first summary, which is dropped if proper steps follow.
	doubtful *event.Event

	// validating counts down the lines in which a validation may print what looks like training.
	validating int
	// evaluated counts down the lines in which an evaluation that printed its batches' losses may sum them up.
	evaluated int

	overflowed, negative bool
	lastRank             int
}

type rankState struct {
	position position
	pace     pace
	realLoss bool
}

// take reports whether the record was a step.
func (s *series) take(r *record, ln line) bool {
	s.validating--
	s.evaluated--
	s.sinceLoss++
	s.bars.age++
	if !indented(ln.text) && at(ln.text, 0) != '|' {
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
	if r.loss != nil && len(r.losses) > 1 {
		s.pickLoss(r)
	}
	if loss, ok := r.values.Get(event.Loss); ok {
		r.relapsed = s.stage.lastLoss > 0 && loss > 2*s.stage.lastLoss && loss > s.stage.firstLoss/4
	}
	// Tables with a row for each name show on other lines what kind of training it is.
	s.stage.LossRises = s.stage.LossRises || r.rises && (r.loss != nil || at(ln.text, 0) == '|')
	switch {
	case r.runEnded:
		s.stage.summed = true
		s.log.enter(event.PhaseDone)
	case r.aside:
		if r.asideLoss && r.count.total > 0 {
			s.evaluated = validationReach
		}
		if r.count.total > 0 && (r.bar || r.count.unnamed()) {
			s.log.enter(event.PhaseEval)
		}
	case r.bar:
		return s.takeBar(r, ln)
	case r.loss != nil && s.sumsUpEvaluation(r):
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

// sumsUpEvaluation reports whether a loss with no counter closes an evaluation, in a job that has shown no training.
func (s *series) sumsUpEvaluation(r *record) bool {
	return s.evaluated > 0 && s.chosen.seen == 0 && r.count.name == nil && r.epoch.name == nil && !r.loss.training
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
	if !counted && r.epoch.name == nil && r.loss.score < scoreFair && !s.standsAlone(r) {
		return false
	}
	if !counted && r.loss.key == s.chosen.key && (s.chosen.counter == "" || s.stage.summed) {
		s.checkUncounted(r)
	}
	if b := &s.bars; s.chosen.seen == 0 && r.epoch.name != nil && b.wasStartUp() && !s.stage.Trains() && !s.fractionalEpoch {
		*b = bars{}
		s.stage.lead = lead{}
	}
	onBar := !counted && s.bars.moving() && !s.bars.hasLoss
	level := tierSummary
	if (counted || onBar) && !r.summary {
		level = tierStep
	}
	first := s.chosen.seen == 0
	switch {
	case s.choose(r, level):
		// The whole loss may still come below one of its terms.
		if r.loss.score > scoreMinor {
			s.header = count{}
		}
	case s.carriesOn(r, level):
		r.loss = nil
		r.drop(event.Loss)
	default:
		return false
	}
	s.settle(level == tierSummary || s.chosen.seen > 1)
	s.claim(lead{standing: standingLoss})
	if r.loss != nil {
		s.lossGap, s.sinceLoss = s.sinceLoss, 0
	}
	var e *event.Event
	switch {
	case counted:
		e = s.step(r, ln)
		if first && s.bars.moving() && e.Step != s.bars.step {
			// The bar was counting something else.
			s.begin()
			e = s.step(r, ln)
		}
		s.bars.compare(e.Step)
	case onBar:
		s.bars.lossStep, s.bars.lossEpoch = s.bars.step, s.epoch.at
		e = s.stepAt(r, ln, s.bars.step, s.bars.planned)
	case r.epoch.name != nil && !s.fractionalEpoch:
		r.count, r.epoch = r.epoch, count{}
		e = s.step(r, ln)
	default:
		s.ordinal++
		if (first || !s.stage.stepped && s.doubtful == nil) && s.epoch.name != nil && !s.fractionalEpoch {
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
		s.doubtful = new(*e)
	} else {
		s.send(e)
	}
	return true
}

// checkUncounted looks for the start of another stage at a loss that has no counter of its own.
func (s *series) checkUncounted(r *record) {
	b, passed := &s.bars, max(r.passed, float64(s.epoch.at))
	if s.fractionalEpoch {
		passed = r.passed
	}
	named := r.epoch.name != nil && !s.fractionalEpoch
	// A resumed trainer's epoch falls too, but not to its start.
	anew := !named && (passed > 0 || !s.fractionalEpoch) && passed < s.passed && passed <= 1 && !s.log.resuming && !b.moving()
	// With no counter at all, a new model shows only as a break in the losses, after which they are back up.
	broken := r.relapsed && s.sinceLoss > headerReach+2*s.lossGap && s.ordinal >= takeover && passed == 0 && !b.moving()
	s.passed = passed
	switch {
	case s.stage.summed && (r.fractionalEpoch || passed == 0 && !r.loss.training), anew, broken:
		s.begin()
		s.adoptBar()
	case b.moving() && !b.hasLoss && b.position.at == b.position.total && b.lossStep == b.step && s.epoch.at > b.lossEpoch && !s.fractionalEpoch:
		// Epochs go by and the full bar stands still, so it was not the training's.
		b.off, s.chosen.tier = true, tierSummary
		s.begin()
	}
}

// settle sends or drops the doubtful summary, now that another record has come.
func (s *series) settle(keep bool) {
	if s.doubtful != nil && keep {
		s.send(s.doubtful)
	}
	s.doubtful = nil
}

// takeProgress reads a counter without a loss. Alone it counts once it has risen a few times, unlike a setting or a script's "Step 1/4".
func (s *series) takeProgress(r *record, ln line) bool {
	c := r.count
	if c.name.role == roleTurn && !c.name.uneven && at(ln.text, 0) == '|' {
		s.header, s.headerAge, s.above = c, 0, record{}
	}
	if c.name.role == roleTurn || c.name.role != roleStep && (r.epoch.name == nil || c.total == 0) || c.name.score == scoreMinor && !c.unnamed() || at(ln.text, 1) == ' ' && !r.timing && c.total == 0 {
		return false
	}
	if c.at < s.header.at || s.header.name == nil || s.header.name.key != c.name.key {
		s.headers = 0
	}
	if c.at != s.header.at || s.headers == 0 {
		s.headers++
	}
	if !r.timing {
		s.header, s.headerAge = c, 0
		s.above.stamp, s.above.values = s.log.stampOf(ln), s.above.values[:0]
	}
	if s.chosen.seen > 0 {
		state := s.state(r)
		if !r.timing || c.name.counter != s.chosen.counter || state.position.started && c.at <= state.position.at {
			return false
		}
	} else if s.bars.moving() || !r.timing && (s.headers < takeover || c.total > 0 && c.total < 20) || !s.claim(lead{standing: standingStep}) {
		return false
	} else if s.log.phase == event.PhaseDone && s.stage.stepped {
		s.begin()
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

// step numbers a record, and deals with a counter that has started again.
func (s *series) step(r *record, ln line) *event.Event {
	step, planned, again := s.state(r).position.advance(r, s.epoch)
	if again {
		s.restart(r, s.state(r).position)
		step, planned, _ = s.state(r).position.advance(r, s.epoch)
	}
	return s.stepAt(r, ln, step, planned)
}

// stepAt makes the record's event, which is valid until the next call.
func (s *series) stepAt(r *record, ln line, step, planned int64) *event.Event {
	state := s.state(r)
	if !r.stamp.found() {
		r.stamp = s.log.stampOf(ln)
	}
	stride := state.pace.measure(r, step, s.log.phase == event.PhaseEval || s.log.phase == event.PhaseCheckpoint)
	e := &s.made
	*e = event.Event{}
	e.Type, e.Rank, e.Step, e.PlannedSteps, e.Stage = event.TypeStep, max(r.rank, 0), step, planned, s.stageOf(r, step, planned)
	if e.Stage.Trains() {
		e.Phase = event.PhaseTrain
	}
	if e.Stage.Uneven {
		r.drop(event.StepSeconds)
	}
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
	// But a 0 beside a NaN norm is how a dead run looks.
	norm, _ := e.Values.Get(event.GradNorm)
	if placeholder := loss == math.Trunc(loss) && !math.IsInf(loss, 0) && (loss < 0 && !s.negative || loss == 0 && r.rank != noRank && !state.realLoss && !math.IsNaN(norm)); hasLoss && placeholder {
		e.Values = slices.DeleteFunc(e.Values, func(v event.Value) bool { return v.Signal == event.Loss })
	} else if hasLoss {
		state.realLoss, s.negative = true, s.negative || loss < 0
		s.stage.firstLoss, s.stage.lastLoss = cmp.Or(s.stage.firstLoss, loss), loss
	}
	return e
}

func (s *series) send(e *event.Event) {
	s.lastRank, s.stage.stepped = e.Rank, true
	s.log.send(*e)
}

func (s *series) releaseBar() {
	if e := s.pending; e != nil {
		s.pending = nil
		s.send(e)
	}
}

func (s *series) release() {
	s.settle(true)
	s.releaseBar()
}
