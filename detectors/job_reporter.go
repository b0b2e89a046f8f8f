package detectors

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// reporter is all that the SDK, or the log, has said of a job.
type reporter struct {
	// Ranks are in the order first heard, and Index finds them by number.
	Ranks []*rankState
	Index map[int]int
	// OneVoice is set for a log, whose polls and phases speak for all ranks, as rank 0.
	OneVoice bool
	Pace     pace

	// InPhase counts the ranks in each long phase, and Entered is when one last went into it.
	InPhase      [phaseDone + 1]int
	Entered      [phaseDone + 1]instant
	PhaseChanged instant
	SaidStartup  bool

	// First and Seen are on the job's clock, and Arrived on the service's.
	First, Seen, Arrived instant
	Beats, Stopped       bool
	Failure              string
	Polls                polling
	// Lost is its telemetry_lost, which is about some ranks only if Partly is set.
	Lost   alarm
	Partly bool
}

// rankState is one process of a job.
type rankState struct {
	Number       int
	Node, Device string
	Last         moment
	Watch        watch
	Arrived      instant
	Phase        jobPhase
	PhaseAt      instant
	Stack        string
	Doing        doing

	NaN   nonFiniteRun
	Times rankTimes
}

func (r *reporter) stepped() bool { return r.Pace.Last.Stepped }

func (r *reporter) numbered(n int) *rankState {
	if i, known := r.Index[n]; known {
		return r.Ranks[i]
	}
	if r.Index == nil {
		r.Index = map[int]int{}
	}
	r.Index[n] = len(r.Ranks)
	r.Ranks = append(r.Ranks, &rankState{Number: n})
	return r.Ranks[len(r.Ranks)-1]
}

// rank finds the event's rank, and notes where it runs.
func (r *reporter) rank(e *event.Event) *rankState {
	rank := r.numbered(e.Rank)
	if e.Node != "" && e.Node != rank.Node && (!r.OneVoice || e.Type == event.TypeStep) {
		rank.Node = strings.Clone(e.Node)
	}
	if e.Device != "" && e.Device != rank.Device {
		rank.Device = strings.Clone(e.Device)
	}
	return rank
}

// voice is the rank that keeps this one's phase and signs of life.
func (r *reporter) voice(rank *rankState) *rankState {
	if r.OneVoice && rank.Number != 0 {
		return r.numbered(0)
	}
	return rank
}

func (r *reporter) hear(p *pass, rank *rankState, at instant) {
	if at == 0 {
		return
	}
	if r.Lost.open() && !r.Partly {
		r.Lost.close(p, at)
	}
	rank.Arrived = p.now
	r.First, r.Seen, r.Arrived, r.Stopped = cmp.Or(r.First, at), max(r.Seen, at), max(r.Arrived, p.now), false
}

func (r *reporter) setPhase(rank *rankState, ph jobPhase, at instant) {
	if rank.Phase == ph {
		return
	}
	if rank.Phase != phaseUnknown {
		r.InPhase[rank.Phase]--
	}
	if ph != phaseUnknown {
		r.InPhase[ph]++
		r.Entered[ph] = max(r.Entered[ph], at)
	}
	rank.Phase, rank.PhaseAt = ph, at
}

// phase leaves out one that the job has since stepped past, which a rank never took back.
func (r *reporter) phase(steps *pace) jobPhase {
	if done := r.InPhase[phaseDone]; done > 0 && (r.OneVoice || done == len(r.Ranks)) {
		return phaseDone
	}
	stale := steps.Last.At.add(-2*steps.Typical - 5*time.Second)
	for ph := phaseDone; ph > phaseUnknown; ph-- {
		if r.InPhase[ph] > 0 && (r.Entered[ph] >= stale || r.Entered[ph] == 0) {
			return min(ph, phaseFinishing)
		}
	}
	return phaseUnknown
}

// keepStack keeps only the stacks that a finding could quote: those of the first ranks,
// of ranks that lag, and of ranks that the first ones may be waiting for.
func (r *reporter) keepStack(rank *rankState, stack string) {
	const firstRanks = 8
	rank.Doing = doingOf(stack)
	awaited := rank.Doing != doingCollective && r.Ranks[0].Doing == doingCollective
	if (r.Index[rank.Number] < firstRanks || rank.Last.Step < r.Pace.Last.Step || awaited) && stack != rank.Stack {
		rank.Stack = strings.Clone(stack)
	}
}

func (r *rankState) String() string {
	if r.Node == "" {
		return fmt.Sprintf("rank %d", r.Number)
	}
	return fmt.Sprintf("rank %d on %s", r.Number, r.Node)
}

// blame puts the rank's name on a finding.
func (r *rankState) blame(f *event.Finding) {
	f.Rank, f.Node, f.Device = new(r.Number), r.Node, r.Device
}

// polling is what the polls of a log show of how it is written.
type polling struct {
	Said event.Phase
	// Bytes is the log's length, which last grew at Grew, and by at most Chunk at once.
	Bytes, Chunk float64
	Grew         instant
	// OwnClock is set once a step has had a time between two polls, so not a poll's.
	OwnClock bool
}

// poll reports whether a log's heartbeat is a fresh reading of it, and not just a line that begins a phase.
func (r *reporter) poll(e *event.Event, voice *rankState, at instant) bool {
	polls := &r.Polls
	size, sized := e.Values.Get(event.LogBytes)
	announces := e.Phase != "" && e.Phase != polls.Said
	polls.Said = cmp.Or(e.Phase, polls.Said)
	if announces && !sized {
		return false
	}
	if sized && size != polls.Bytes {
		polls.Bytes, polls.Chunk, polls.Grew = size, max(polls.Chunk, size-polls.Bytes), at
	}
	const pollLength = 400 * time.Millisecond
	for _, step := range [...]instant{r.Pace.Last.At, r.Pace.Before} {
		if beat := voice.Watch.Beat; beat != 0 && step.since(beat) > pollLength && at.since(step) > pollLength {
			polls.OwnClock = true
		}
	}
	return true
}

// watch follows one witness, to tell the job's silence from the witness's own.
type watch struct {
	// The witness has been heard without an outage from Since until Seen.
	Since, Seen instant
	// Returned is when its periodic reports last came back from an outage.
	Returned instant
	// Beat is its last periodic report, and Every their usual interval.
	Beat  instant
	Every time.Duration
}

// see takes a sign of life, and reports whether no outage came before it.
func (w *watch) see(at instant, hiccup time.Duration) bool {
	if at <= w.Seen {
		return true
	}
	const unknownInterval = 12 * time.Second
	unbroken := w.Seen != 0 && at.since(w.Seen) <= max(hiccup, 3*cmp.Or(w.Every, unknownInterval))
	if w.Seen = at; !unbroken {
		if w.Since = at; w.Beat != 0 {
			w.Returned = at
		}
	}
	return unbroken || w.Beat == 0
}

// brokeBetween reports whether the witness came back from an outage between two times.
func (w *watch) brokeBetween(from, to instant) bool {
	return w.Returned > from && w.Returned <= to
}

func (w *watch) beat(at instant, hiccup time.Duration) {
	const slowest = 2 * time.Minute
	interval := min(at.since(cmp.Or(w.Beat, at)), slowest)
	w.Every = cmp.Or(w.Every, interval)
	w.see(at, hiccup)
	// One outage, or one extra report, moves the usual interval only a little.
	w.Beat, w.Every = at, max(w.Every-w.Every/8, min(interval, max(2*w.Every, 5*time.Second)))
}
