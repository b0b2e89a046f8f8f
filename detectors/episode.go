package detectors

import (
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// verdict is what one sample says of a fault.
type verdict uint8

const (
	verdictUnknown verdict = iota
	verdictClear
	verdictBad
)

func badIf(bad bool) verdict {
	if bad {
		return verdictBad
	}
	return verdictClear
}

// clearToClose is how long a fault must stay away before its finding ends.
const clearToClose = 2 * time.Minute

// proof is how much evidence opens a finding. The zero value opens it at once.
type proof struct {
	lasting time.Duration
	samples int32
}

// sighting places a verdict in time.
type sighting struct {
	now instant
	// began is when the state that the sample shows started, and covers how much time the sample vouches for.
	began  instant
	covers time.Duration
	// gap is the longest time between samples that still counts as watched.
	gap time.Duration
}

// episode follows one fault from its first sign, through an open finding, to its end. The zero value is at rest.
type episode struct {
	Onset, Last instant
	// Held and Samples are the evidence so far.
	Held    time.Duration
	Samples int32
	// Clear is how long the fault has been seen to stay away, and ClearSince from when.
	Clearing   bool
	Clear      time.Duration
	ClearSince instant
	Finding    *event.Finding
}

func (p *episode) active() bool { return p.Samples > 0 || p.Finding != nil }

// step takes a verdict, and ends the open finding when it is time. It returns true when
// a finding is due, which the caller then passes to open.
func (p *episode) step(v verdict, at sighting, need proof, report Report) bool {
	if v == verdictUnknown || !p.active() && v == verdictClear {
		return false
	}
	elapsed := max(at.now.since(p.Last), 0)
	watched := elapsed <= at.gap
	p.Last = max(p.Last, at.now)
	switch {
	case p.Finding != nil:
		p.follow(v, at.now, elapsed, watched, report)
	case v == verdictClear:
		// Evidence drains slowly, so that a fault which comes and goes is still found.
		if p.Held -= elapsed / 2; p.Held <= 0 || !watched {
			*p = episode{}
		}
	case p.Samples == 0 || !watched:
		*p = episode{Onset: at.began, Last: at.now, Held: at.covers, Samples: 1}
	case elapsed > 0:
		p.Held += elapsed
		p.Samples++
	}
	// Polls jitter, and a sample that is a moment early should not cost a whole interval.
	return v == verdictBad && p.Finding == nil && p.Held >= need.lasting-need.lasting/50 && p.Samples >= need.samples
}

func (p *episode) follow(v verdict, now instant, elapsed time.Duration, watched bool, report Report) {
	switch {
	case v == verdictBad:
		p.Clearing = false
	case !p.Clearing:
		p.Clearing, p.Clear, p.ClearSince = true, 0, max(now, p.Onset)
	case watched:
		if p.Clear += elapsed; p.Clear >= clearToClose {
			p.close(p.ClearSince, report)
		}
	}
}

func (p *episode) open(f event.Finding, now instant, report Report) {
	f.Onset, f.Detected = p.Onset.time(), max(now, p.Onset).time()
	p.Finding = &f
	report(f)
}

func (p *episode) close(ended instant, report Report) {
	f := *p.Finding
	f.Closed, f.Ended = true, ended.time()
	*p = episode{}
	report(f)
}
