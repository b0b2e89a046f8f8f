package run

import "github.com/jobwatch-hpc/jobwatch/internal/event"

// rankBytes is about what a rank that makes steps takes, here and in all the detectors.
const rankBytes = 768

// Held is about how much memory the run takes beyond its first rank: all that its job can make grow.
func (r *Run) Held() int {
	return rankBytes*max(len(r.SDK.Ranks)+len(r.Log.Ranks)-1, 0) + r.SDK.PlaceBytes + r.Log.PlaceBytes + r.Positions
}

// Growth is the most that an event adds to Held: for its rank or its collective, and for its stack.
func (r *Run) Growth(e *event.Event) (rank, stack int) {
	switch e.Type {
	case event.TypeCollective:
		return PositionBytes(e), 0
	case event.TypeHeartbeat:
		stack = len(e.Text)
	case event.TypeError:
		return 0, 0
	}
	from := &r.Log
	if e.Source == event.SourceSDK || e.Source == "" {
		from = &r.SDK
	}
	// Rank 0 is always let in, so that every job is watched.
	if n := e.Rank; n != 0 && (n >= len(from.Ranks) || from.Ranks[n].Number != n) && from.find(n) == nil {
		rank = rankBytes
	}
	return rank, stack
}

// PositionBytes is about what it takes to keep how far one rank had come in one group.
func PositionBytes(e *event.Event) int {
	const fixed = 256
	if e.Collective == nil {
		return fixed
	}
	return fixed + e.Collective.Bytes()
}
