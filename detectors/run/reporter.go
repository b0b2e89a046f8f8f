package run

import (
	"cmp"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stacks"
)

// Reporter is all that the SDK, or the log, has said of a job.
type Reporter struct {
	// Ranks are in the order first heard, and Index finds them by number.
	Ranks []*Rank     `cbor:"ranks,omitzero"`
	Index map[int]int `cbor:"index,omitzero"`
	// OneVoice is set for a log, whose polls and phases are kept as rank 0's and stand for all ranks.
	OneVoice bool `cbor:"one_voice,omitzero"`
	// Loss is the last of the stage, if HasLoss is set.
	Loss    float64 `cbor:"loss,omitzero"`
	HasLoss bool    `cbor:"has_loss,omitzero"`
	// Places has the stacks that ranks have sent, by checksum.
	Places map[uint32]string `cbor:"places,omitzero"`
	// PlaceBytes is their length.
	PlaceBytes int `cbor:"place_bytes,omitzero"`
	// Moved is when a rank's stack last showed it at work.
	Moved stats.Instant `cbor:"moved,omitzero"`
	// Waiting is set from when the job begins to wait by design until its next step.
	Waiting bool `cbor:"waiting,omitzero"`
	// Stage is that of the last step. Pace starts afresh with each.
	Stage event.Stage `cbor:"stage,omitzero"`
	Pace  Pace        `cbor:"pace,omitzero"`

	// InPhase counts the ranks in each phase, and Entered is when one last went into it.
	InPhase      [PhaseDone + 1]int           `cbor:"in_phase,omitzero"`
	Entered      [PhaseDone + 1]stats.Instant `cbor:"entered,omitzero"`
	PhaseChanged stats.Instant                `cbor:"phase_changed,omitzero"`
	SaidStartup  bool                         `cbor:"said_startup,omitzero"`

	// First and Seen are on the job's clock, and Arrived on the service's.
	First   stats.Instant `cbor:"first,omitzero"`
	Seen    stats.Instant `cbor:"seen,omitzero"`
	Arrived stats.Instant `cbor:"arrived,omitzero"`
	// Beats is set once a heartbeat has come, and Stopped from a clean shutdown until the next event.
	Beats   bool `cbor:"beats,omitzero"`
	Stopped bool `cbor:"stopped,omitzero"`
	// Failure is why the source cannot be read.
	Failure string  `cbor:"failure,omitzero"`
	Polls   Polling `cbor:"polls,omitzero"`
}

// Rank is one process of a job.
type Rank struct {
	Number  int           `cbor:"number,omitzero"`
	Node    string        `cbor:"node,omitzero"`
	Device  string        `cbor:"device,omitzero"`
	Last    stats.Moment  `cbor:"last,omitzero"`
	Watch   Watch         `cbor:"watch,omitzero"`
	Arrived stats.Instant `cbor:"arrived,omitzero"`
	Phase   Phase         `cbor:"phase,omitzero"`
	PhaseAt stats.Instant `cbor:"phase_at,omitzero"`
	// Stacks are checksums of its last different stacks since its last step.
	Stacks [3]uint32 `cbor:"stacks,omitzero"`
	// Place is the checksum of its last stack, whose text is in its reporter's Places.
	Place uint32       `cbor:"place,omitzero"`
	Doing stacks.Doing `cbor:"doing,omitzero"`
}

// Blame puts the rank's name on a finding.
func (r *Rank) Blame(f *event.Finding) { f.Rank, f.Node, f.Device = new(r.Number), r.Node, r.Device }

// Stepped reports whether any step has come.
func (r *Reporter) Stepped() bool { return r.Pace.Last.Stepped }

// place finds a rank in Ranks by its number, and adds it if it is new.
func (r *Reporter) place(n int) int {
	if n >= 0 && n < len(r.Ranks) && r.Ranks[n].Number == n {
		return n
	}
	if i, known := r.Index[n]; known {
		return i
	}
	if r.Index == nil {
		r.Index = map[int]int{}
	}
	r.Index[n] = len(r.Ranks)
	r.Ranks = append(r.Ranks, &Rank{Number: n})
	return len(r.Ranks) - 1
}

// rank finds the event's rank, and notes where it runs.
func (r *Reporter) rank(e *event.Event) (rank *Rank, place int) {
	place = r.place(e.Rank)
	rank = r.Ranks[place]
	if e.Node != "" && e.Node != rank.Node && (!r.OneVoice || e.Type == event.TypeStep) {
		rank.Node = strings.Clone(e.Node)
	}
	if e.Device != "" && e.Device != rank.Device {
		rank.Device = strings.Clone(e.Device)
	}
	return rank, place
}

// Voice returns the Rank in which a rank's phase and heartbeats are stored: its own, or rank 0's for a log.
func (r *Reporter) Voice(rank *Rank) *Rank {
	if r.OneVoice && rank.Number != 0 {
		place := r.place(0)
		return r.Ranks[place]
	}
	return rank
}

func (r *Reporter) hear(rank *Rank, at, now stats.Instant) {
	if at != 0 {
		rank.Arrived = now
		r.First, r.Seen, r.Arrived, r.Stopped = cmp.Or(r.First, at), max(r.Seen, at), max(r.Arrived, now), false
	}
}

// Polling is what the polls of a log show of how it is written.
type Polling struct {
	Said event.Phase `cbor:"said,omitzero"`
	// Bytes is the log's length, which last grew at Grew, and by at most Chunk at once.
	Bytes float64       `cbor:"bytes,omitzero"`
	Chunk float64       `cbor:"chunk,omitzero"`
	Grew  stats.Instant `cbor:"grew,omitzero"`
	// OwnClock is set once a step is dated between two polls, which shows that the log's lines carry times.
	OwnClock bool `cbor:"own_clock,omitzero"`
}

// poll takes a log's heartbeat, and reports whether it is a fresh reading of the log and not just a line that begins a phase.
func (r *Reporter) poll(e *event.Event, voice *Rank, at stats.Instant) bool {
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
	for _, step := range [...]stats.Instant{r.Pace.Last.At, r.Pace.Before} {
		if beat := voice.Watch.Beat; beat != 0 && step.Since(beat) > pollLength && at.Since(step) > pollLength {
			polls.OwnClock = true
		}
	}
	return true
}

// Watch follows one witness, to tell the job's silence from the witness's own.
type Watch struct {
	// The witness has been heard without an outage from Since until Seen.
	Since stats.Instant `cbor:"since,omitzero"`
	Seen  stats.Instant `cbor:"seen,omitzero"`
	// Returned is when its periodic reports last came back from an outage.
	Returned stats.Instant `cbor:"returned,omitzero"`
	// Beat is its last periodic report, and Every their usual interval.
	Beat  stats.Instant `cbor:"beat,omitzero"`
	Every time.Duration `cbor:"every,omitzero"`
}

// see takes a sign of life, and reports whether no outage came before it.
func (w *Watch) see(at stats.Instant, tolerance time.Duration) bool {
	if at <= w.Seen {
		return true
	}
	const unknownInterval = 12 * time.Second
	unbroken := w.Seen != 0 && at.Since(w.Seen) <= max(tolerance, 3*cmp.Or(w.Every, unknownInterval))
	w.Seen = at
	if !unbroken {
		w.Since = at
	}
	if !unbroken && w.Beat != 0 {
		w.Returned = at
	}
	return unbroken || w.Beat == 0
}

// brokeBetween reports whether the witness came back from an outage between two times.
func (w *Watch) brokeBetween(from, to stats.Instant) bool {
	return w.Returned > from && w.Returned <= to
}

func (w *Watch) beat(at stats.Instant, tolerance time.Duration) {
	const slowest = 2 * time.Minute
	interval := min(at.Since(cmp.Or(w.Beat, at)), slowest)
	w.Every = cmp.Or(w.Every, interval)
	w.see(at, tolerance)
	// One outage, or one extra report, moves the usual interval only a little.
	w.Beat, w.Every = at, max(w.Every-w.Every/8, min(interval, max(2*w.Every, 5*time.Second)))
}
