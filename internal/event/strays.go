package event

import (
	"fmt"
	"time"
)

// Leap is how far ahead of its neighbours an event must be stamped to be in doubt.
const Leap = time.Minute

// Expendable reports whether an event only repeats what the next of its series will say. One of those whose
// time is wrong is left out. Any other is kept, and given the time of its neighbours.
func (e *Event) Expendable() bool {
	switch e.Type {
	case TypeDevice:
		_, xid := e.Values.Get(GPUXid)
		_, sxid := e.Values.Get(GPUSXid)
		return !xid && !sxid && len(e.Values) > 0 && !e.Values[0].Signal.Logged() && e.Text == ""
	case TypeStep, TypeHeartbeat:
		return e.Phase != PhaseDone && e.Checkpoint == "" && e.Bearing == ""
	}
	return e.Type == TypeProcesses
}

// StrayError says what became of an event that was stamped ahead. It is a warning.
type StrayError struct {
	Event Event
	// Right is about when it happened.
	Right time.Time
}

func (s *StrayError) Error() string {
	fate := "was given their time"
	if s.Event.Expendable() {
		fate = "was left out"
	}
	return fmt.Sprintf("a %s event is stamped %s, which is %v in the future of those around it, and %s",
		s.Event.Type, s.Event.Time.UTC().Format(time.RFC3339), s.Event.Time.Sub(s.Right).Round(time.Second), fate)
}

// Mend moves a stray event to its right time, and reports whether to keep it.
func (e *Event) Mend(right time.Time) (keep bool) {
	if e.Time = right; e.Spec != nil {
		spec := *e.Spec
		for _, at := range []*time.Time{&spec.Started, &spec.Ended} {
			if at.Sub(right) > Leap {
				*at = time.Time{}
			}
		}
		e.Spec = &spec
	}
	return !e.Expendable()
}

// Strays finds the events that are stamped ahead of those before and after them, and gives each one's right time
// by its index. After a true gap, or from a clock that is steadily wrong, the events that follow agree.
func Strays(count int, at func(i int) *Event) map[int]time.Time {
	var newest time.Time
	for i := range count {
		if e := at(i); timed(e) && newest.Sub(e.Time) > Leap {
			var s stamps
			for i := range count {
				s.add(at(i))
			}
			return s.strays()
		} else if timed(e) {
			newest = Later(newest, e.Time)
		}
	}
	return nil
}

// timed leaves out what a service has stored, which its engine judges by when it arrived.
func timed(e *Event) bool { return !e.Time.IsZero() && e.Arrived.IsZero() && e.Type != TypeTick }

// stamps are the times of some events, each linked to its neighbours in its series.
type stamps struct {
	all []stamp
	// count includes the events with no time.
	count int
	last  map[series]int
	// starting has the place of each job's first event, if that says that it runs, until the job has said more.
	starting map[string]int
}

type stamp struct {
	at    time.Time
	index int
	// before and after are places in all, or -1.
	before, after int
	periodic      bool
	// written is set if the event was written as it happened, like a log's line. A listing is in no such order.
	written bool
	// movable is not set for a change of state, which files often list ahead of its time.
	movable bool
	state   State
}

type series struct {
	kind                      Type
	source, node, device, job string
	rank                      int
	// signals has a bit for each signal of a device's sample, since the collectors of one device may interleave.
	signals uint64
}

func (s *stamps) add(e *Event) {
	if s.count++; !timed(e) {
		return
	}
	if s.last == nil {
		s.last, s.starting = map[series]int{}, map[string]int{}
	}
	key := series{kind: e.Type, source: e.Source, node: e.Node, device: e.Device, job: e.Job, rank: e.Rank}
	for _, v := range e.Values {
		if e.Type == TypeDevice {
			key.signals |= 1 << (v.Signal % 64)
		}
	}
	place := len(s.all)
	own := stamp{
		at: e.Time, index: s.count - 1, before: -1, after: -1,
		periodic: e.Expendable(), written: e.Source == SourceLog, movable: e.Type != TypeJob && e.Type != TypeNode,
	}
	if before, known := s.last[key]; known {
		own.before, s.all[before].after = before, place
	}
	if e.Type == TypeJob && e.Spec != nil {
		own.state = e.Spec.State
		if delete(s.starting, e.Job); own.before >= 0 {
			own.movable = s.all[own.before].state == own.state
		} else if own.state == StateRunning {
			s.starting[e.Job] = place
		}
	} else if start, ok := s.starting[e.Job]; ok && e.Type == TypeStep && s.all[start].at.Sub(e.Time) > Leap {
		s.all[start].movable = true // A job cannot step before it runs.
	}
	s.all, s.last[key] = append(s.all, own), place
}

// witnesses is how many of the events after a stray must show it up.
const witnesses = 3

func (s *stamps) strays() map[int]time.Time {
	found, doubtful := map[int]time.Time{}, map[int]time.Time{}
	// previous is the time of the last event that is not in doubt, and horizon the newest.
	var previous, horizon time.Time
	for i := range s.all {
		own := &s.all[i]
		if right, stray := s.aheadOfSeries(own); stray {
			found[own.index] = right
		} else if right, stray := s.aheadOfNeighbours(i, previous); stray {
			doubtful[i] = right
		} else {
			previous, horizon = own.at, Later(horizon, own.at)
		}
	}
	// One that has no series to show it up may only be listed early, unless nothing else comes near its time.
	for i, right := range doubtful {
		if own := &s.all[i]; own.written || own.at.Sub(horizon) > Leap {
			found[own.index] = right
		}
	}
	return found
}

// aheadOfSeries reports whether a sample's series goes on, in order, from where it was before the sample.
func (s *stamps) aheadOfSeries(own *stamp) (right time.Time, stray bool) {
	if !own.periodic || own.after < 0 {
		return right, false
	}
	var last time.Time
	seen := 0
	if own.before >= 0 {
		last, seen = s.all[own.before].at, 1
	}
	for next, n := own.after, 0; next >= 0 && n < witnesses; next, n = s.all[next].after, n+1 {
		at := s.all[next].at
		if at.Before(last) || own.at.Sub(at) <= Leap {
			return right, false
		}
		last, seen = at, seen+1
	}
	return s.all[own.after].at, seen > 1
}

// aheadOfNeighbours reports whether the events around one are near each other, and far behind it.
func (s *stamps) aheadOfNeighbours(i int, previous time.Time) (right time.Time, stray bool) {
	own := &s.all[i]
	agreed := own.after >= 0 && own.at.Sub(s.all[own.after].at) <= Leap
	if !own.movable || agreed || i+witnesses >= len(s.all) {
		return right, false
	}
	right = s.all[i+1].at
	if own.before >= 0 && s.all[own.before].at.Sub(right) > Leap {
		return right, false // Its series was ahead already.
	}
	for _, next := range s.all[i+1 : i+1+witnesses] {
		if own.at.Sub(next.at) <= Leap {
			return right, false
		}
	}
	if previous.IsZero() {
		return right, own.written || own.state != ""
	}
	return previous, previous.Sub(right) <= Leap && right.Sub(previous) < own.at.Sub(right) || own.state != "" && own.before < 0
}
