package trainlog

import (
	"regexp"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// standing orders the things that can count a stage's progress. One of a higher standing takes over at once.
type standing int

const (
	standingShape   standing = iota + 1 // a rising number with an unknown name
	standingTurn                        // epochs, rounds and their like, with no loss
	standingTable                       // a table's column of steps
	standingStep                        // steps or a plain bar, with no loss
	standingProgram                     // a line of a known program
	standingLoss
)

// innerRestarts is how often a counter with no loss may start again before it is taken for an inner loop.
const innerRestarts = 3

// stage is the part of the job that is under way.
type stage struct {
	event.Stage
	// stepped says that a step has had this number, and complete that the last one was the last planned.
	stepped, complete bool
	// summed says that a trainer has printed its closing summary.
	summed bool

	lead lead
	// ignored counts the advances of other counters since the lead's last.
	ignored int
	// losses is what each loss on lines with several has shown so far.
	losses []lossHistory
	// firstLoss and lastLoss are of the one that is followed.
	firstLoss, lastLoss float64
}

// lead is what counts a stage's progress. Counters of one standing are told apart by name.
type lead struct {
	standing standing
	name     string
}

// begin starts a stage. The one before it keeps its number if it made no step.
func (s *series) begin() {
	s.release()
	clear(s.ranks)
	next := stage{lead: s.stage.lead}
	next.Number = s.stage.Number
	if s.stage.stepped {
		next.Number++
	} else {
		next.LossRises = s.stage.LossRises
	}
	s.stage, s.ordinal, s.passed = next, 0, 0
}

var (
	titleWords = anyOf("tage ", "hase ", "TAGE ", "HASE ")
	stageTitle = regexp.MustCompile(`(?i)(?:^|[=*#>-]{2} *|[\]:-] +|(?:start|beginn|enter)ing +|switching to +)(?:stage|phase) ([2-9])\b`)
)

// takeTitle begins a stage at a line such as "== Stage 2 ==", though the counter may go on.
// Each number does so once, because some trainings go through their phases in every epoch.
func (s *series) takeTitle(text []byte) {
	if s.stage.Work != event.WorkTrain || len(text) > maxHeadingBytes || !titleWords.in(text) {
		return
	}
	if found := stageTitle.FindSubmatch(text); found != nil && found[1][0] > s.titled {
		s.titled = found[1][0]
		s.begin()
	}
}

// over reports whether the stage has said that it is done, or has made its last planned step.
func (s *series) over() bool { return s.stage.complete || s.log.phase == event.PhaseDone }

// claim reports whether a counter may give steps, and begins a stage if it takes over from another.
func (s *series) claim(l lead) bool {
	old := s.stage.lead
	switch {
	case l == old:
	case old.standing == standingStep && l.standing == standingLoss:
		// The steps so far were this training's own, unless the loss comes with another count.
	case l.standing > old.standing:
		s.begin()
	case old.standing == standingLoss:
		// What counts on after a training is mostly its evaluation.
		if !s.over() || l.standing != standingProgram && l.standing != standingTable {
			return false
		}
		s.begin()
		s.chosen, s.rival, s.bars = choice{}, choice{}, bars{}
	case s.over() && l.standing == old.standing, s.stage.ignored >= s.patience() && l.standing > standingShape:
		s.begin()
	default:
		s.stage.ignored++
		return false
	}
	s.stage.lead, s.stage.ignored = l, 0
	return true
}

// patience is how far other counters must advance, while the stage's own is silent, to begin a stage.
// Once the stage is over, that is just enough to tell a counter from a number in the next run's banner.
func (s *series) patience() int {
	if s.over() {
		return 1
	}
	return 200
}

// restart deals with a counter that has gone back: to its start for a new model, or to a checkpoint for a resume.
func (s *series) restart(r *record, from position) {
	s.release()
	clear(s.ranks)
	over, c := s.over(), r.count
	fromStart := c.at <= 2*max(from.stride, 1) && r.epoch.at <= 1
	if over || s.chosen.seen == 0 || !s.log.resuming && (fromStart || c.total != from.total) {
		s.begin()
	}
	if s.chosen.seen == 0 {
		s.restarts++
		return
	}
	s.log.restartErrors()
	if s.log.options.Now == nil && !over {
		s.log.options.Attempt++
	}
}

// stageOf notes what a step shows of its stage, and returns the stage.
func (s *series) stageOf(r *record, step, planned int64) event.Stage {
	st := &s.stage
	st.complete = planned > 0 && step >= planned
	st.LossRises = st.LossRises || r.rises || r.loss != nil && r.loss.unsure
	_, hasNorm := r.values.Get(event.GradNorm)
	switch {
	case r.loss != nil:
		if r.count.name != nil || st.Work != event.WorkTrain {
			st.Uneven = r.count.name != nil && r.count.name.uneven || r.bar && r.loss.uneven
		}
		st.Work, st.Loss = event.WorkTrain, r.loss.name
	case st.lead.standing != standingStep:
	case hasNorm || r.epoch.name != nil || r.label != nil && r.label.training:
		st.Work, st.Uneven = event.WorkTrain, false
	case st.Work != event.WorkTrain:
		st.Work, st.Uneven = event.WorkCompute, r.bar && r.count.total == 0 || s.restarts >= innerRestarts
	}
	shown := st.Stage
	shown.Number++
	return shown
}
