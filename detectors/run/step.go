package run

import (
	"cmp"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stacks"
)

// Step is one rank's logged step.
type Step struct {
	stats.Moment
	Rank *Rank
	// Place is the rank's in its reporter's Ranks.
	Place  int
	Values event.Values
	// Previous is the rank's step before this one.
	Previous stats.Moment
	// Advanced is set when the rank's step number has changed, and Restarted when it went back.
	Advanced, Restarted bool
	// NewStage is set for the first step of a later stage, whose numbers and values have nothing to do with those before.
	NewStage bool
	// Newest is set when this is the latest new step of any rank. It is not set for a log that only repeats the SDK's steps.
	Newest bool
	// EndsStall is set by the detector that finds a stall before this step, which keeps that gap from being learnt as normal.
	EndsStall bool
	FromSDK   bool
	// Seconds is the time of one step: the job's own figure if Timed, otherwise from the clock, or zero.
	Seconds float64
	Timed   bool
	// Skipped is set when a loss scaler left the weights as they were.
	Skipped bool

	// watched is set when the reporter had no outage since the step before.
	watched bool
}

// cancelGrace is how long a cancelled job may step on while it saves its work.
const cancelGrace = 5 * time.Minute

func (r *Run) readStep(u *Update, e *event.Event, at, now stats.Instant) bool {
	from := r.reporterOf(e)
	rank, place := from.rank(e)
	last := from.Pace.Last
	if at != 0 && at < rank.Last.At {
		return false
	}
	from.hear(rank, at, now)
	u.From, u.Rank = from, rank
	s := &u.Step
	other := e.Stage.Number != from.Stage.Number || from == &r.Log && r.Files.switches(e)
	s.NewStage = other && from.Stepped() && (at == 0 || at >= last.At)
	if s.NewStage {
		for _, other := range from.Ranks {
			other.Last = stats.Moment{}
		}
	}
	s.read(e, rank, at)
	s.FromSDK, s.Place = from == &r.SDK, place
	watch := &from.Voice(rank).Watch
	unbroken := watch.see(at, r.Patience.Tolerance())
	s.watched = unbroken && !watch.brokeBetween(last.At, at)
	if !s.Advanced {
		return true
	}
	rank.Last, rank.Place, rank.Stacks, rank.Doing = s.Moment, 0, [3]uint32{}, stacks.Unknown
	repeatsSDK := !s.FromSDK && r.SDK.Stepped() && s.Step <= r.SDK.Pace.Last.Step
	s.Newest = (at == 0 || at >= last.At) && !repeatsSDK
	if !s.Newest {
		return true
	}
	r.Progressed = now
	trainsOn := at == 0 || r.CancelledAt == 0 || at.Since(r.CancelledAt) > cancelGrace || s.Restarted
	if trainsOn && !r.Ended && (s.NewStage || !s.Repeats(last)) {
		r.Cancelled = false
	}
	return true
}

func (s *Step) read(e *event.Event, rank *Rank, at stats.Instant) {
	last := rank.Last
	s.Moment, s.Rank, s.Values, s.Previous = stats.Moment{At: at, Step: e.Step, Stepped: true}, rank, e.Values, last
	s.Advanced, s.Restarted = !s.Repeats(last), last.Stepped && e.Step < last.Step
	s.Seconds, _ = e.Values.Get(event.StepSeconds)
	s.Timed = s.Seconds > 0
	if !s.Timed && last.At != 0 && at > last.At && e.Step > last.Step {
		s.Seconds = at.Since(last.At).Seconds() / float64(e.Step-last.Step)
	}
	skipped, _ := e.Values.Get(event.StepSkipped)
	s.Skipped = skipped > 0
}

// Repeats reports whether the step has the same number as an earlier one.
func (s *Step) Repeats(earlier stats.Moment) bool { return earlier.Stepped && s.Step == earlier.Step }

func (r *Run) advance(from *Reporter, s *Step) {
	if s.NewStage {
		from.Pace = Pace{}
	}
	if s.Newest {
		r.SDK.Waiting, r.Log.Waiting, r.Processes.Survey.Prompts, r.Processes.Backoff = false, false, false, 0
	}
	if s.At == 0 || s.At >= from.Pace.Last.At {
		if s.watched && r.Resumed <= from.Pace.Last.At && !r.Phase().Long() {
			r.learnGap(from, s)
		}
		from.Pace.advance(s)
		// Steps that are read in one burst bear one time, and the last of them is the one that was made then.
		if p := &from.Pace; p.Records <= paceRecords || s.Restarted || p.Steady.At <= r.Resumed || s.At.Since(p.Steady.At) < batchSpread {
			p.Steady = s.Moment
		}
	}
	if voice := from.Voice(s.Rank); s.At == 0 || s.At >= voice.PhaseAt {
		from.setPhase(voice, PhaseTrain, s.At)
	}
}

func (r *Reporter) noteStage(e *event.Event) {
	r.Pace.Planned = cmp.Or(e.PlannedSteps, r.Pace.Planned)
	if loss, ok := e.Values.Get(event.Loss); ok || r.Stage.Number != e.Stage.Number {
		r.Loss, r.HasLoss = loss, ok
	}
	if r.Stage != e.Stage {
		r.Stage = e.Stage
		r.Stage.Loss = strings.Clone(e.Stage.Loss)
	}
}

// Series picks one record a step from all ranks. It follows one rank, since ranks may differ
// in scale, and moves to another only when that one has fallen well behind.
type Series struct {
	Rank    int          `cbor:"rank,omitzero"`
	Last    stats.Moment `cbor:"last,omitzero"`
	FromSDK bool         `cbor:"from_sdk,omitzero"`
	// Ahead is the furthest step of any other rank, which has advanced Missed times since Last.
	Ahead  int64 `cbor:"ahead,omitzero"`
	Missed int   `cbor:"missed,omitzero"`
}

// Take reports whether the step is the series' next, and whether the series starts again with it:
// because the step number went back, or the SDK has taken over from the log.
func (s *Series) Take(step *Step) (taken, again bool) {
	const patience = 5
	switch own := step.Rank.Number == s.Rank; {
	case !s.Last.Stepped || s.FromSDK != step.FromSDK:
		again = s.Last.Stepped
	case own && step.Step == s.Last.Step:
		return false, false
	case own:
		again = step.Step < s.Last.Step
	case step.Step <= max(s.Ahead, s.Last.Step):
		return false, false
	case s.Missed < patience:
		s.Ahead, s.Missed = step.Step, s.Missed+1
		return false, false
	}
	*s = Series{Rank: step.Rank.Number, Last: step.Moment, FromSDK: step.FromSDK}
	return true, again
}

// PerRank holds a detector's state for each rank of the reporter whose steps count.
type PerRank[T any] struct {
	Ranks   []T  `cbor:"ranks,omitzero"`
	FromSDK bool `cbor:"from_sdk,omitzero"`
}

// Of returns the state of a step's rank, which is good until the next call. All start afresh when the SDK takes over from the log.
func (p *PerRank[T]) Of(step *Step) *T {
	if p.FromSDK != step.FromSDK {
		*p = PerRank[T]{FromSDK: step.FromSDK}
	}
	for len(p.Ranks) <= step.Place {
		p.Ranks = append(p.Ranks, *new(T))
	}
	return &p.Ranks[step.Place]
}
