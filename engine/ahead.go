package engine

import (
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Nothing arrives before it happens. An event that seems to is either a stray, after which all that is true would
// count as late, or from a clock that is steadily wrong and does not say so. Only the sender's next event tells which.

const (
	// slightlyAhead is from where a sender is followed, so that one that gains little by little is never in doubt.
	slightlyAhead = 10 * time.Second
	// longestGap is how far past its last event a sender that is known to be ahead may go at once.
	longestGap = 30 * time.Minute
)

// leads are the senders whose events are ahead of the service's clock.
type leads struct {
	// Senders are by job or node, and then by source and node.
	Senders map[string]map[string]*lead `cbor:"senders,omitzero"`
	// Last is the latest such event that was believed. It vouches for the rest of its message.
	Last clocks `cbor:"last,omitzero"`
}

type lead struct {
	Believed clocks `cbor:"believed,omitzero"`
	Doubted  clocks `cbor:"doubted,omitzero"`
	// Rank and Device are those of the last event. Their next one, if it is on time, ends the lead.
	Rank   int    `cbor:"rank,omitzero"`
	Device string `cbor:"device,omitzero"`
}

// clocks are a sender's and the service's, at one event.
type clocks struct {
	Time    time.Time `cbor:"time,omitzero"`
	Arrived time.Time `cbor:"arrived,omitzero"`
}

// reaches reports whether an event is at most so far ahead of where the clock has come to since.
func (r clocks) reaches(ev *event.Event, gap time.Duration) bool {
	return !r.Time.IsZero() && ev.Time.Sub(r.Time)-ev.Arrived.Sub(r.Arrived) <= gap
}

var errAhead = errors.New("its reports are stamped in the future")

// checkTime reports whether to take an event. A stray that cannot be left out is moved to the present.
func (e *Engine) checkTime(ev *event.Event) bool {
	l := &e.Leads
	ahead := ev.Time.Sub(ev.Arrived) > slightlyAhead
	if !ahead && len(l.Senders) == 0 || ev.Type == event.TypeCommand {
		return true
	}
	subject, sender := ev.Job, ev.Node
	if ev.Type == event.TypeJob || ev.Type == event.TypeNode {
		subject, sender = "", "" // One scheduler stamps them all.
	} else if subject == "" {
		subject = ev.Node
	}
	senders := l.Senders[subject]
	if !ahead && senders == nil {
		return true
	}
	sender += " " + ev.Source
	own := senders[sender]
	if !ahead {
		if own != nil && own.Rank == ev.Rank && own.Device == ev.Device && !ev.Time.IsZero() {
			if delete(senders, sender); len(senders) == 0 {
				delete(l.Senders, subject)
			}
		}
		return true
	}
	if own == nil {
		own = l.add(subject, sender)
	}
	now := clocks{ev.Time, ev.Arrived}
	own.Rank, own.Device = ev.Rank, strings.Clone(ev.Device)
	if l.believes(own, senders, ev) {
		own.Believed, own.Doubted, l.Last = now, clocks{}, now
		return true
	}
	e.stats.Ahead++
	// A second step that is left out could make the job look stalled.
	if ev.Type == event.TypeStep && !own.Doubted.Time.IsZero() {
		if run := e.Timeline.Find(ev.Job, ev.Attempt, ev.Arrived); run != nil {
			e.leaveOut(e.job(run), ev, errAhead)
		}
	}
	if !own.Doubted.reaches(ev, time.Second) || ev.Time.Before(own.Doubted.Time) {
		own.Doubted = now
	}
	return ev.Mend(event.Later(ev.Arrived, own.Believed.Time))
}

func (l *leads) believes(own *lead, others map[string]*lead, ev *event.Event) bool {
	gap := event.Leap
	if own.Believed.Time.Sub(own.Believed.Arrived) > event.Leap {
		gap = longestGap
	}
	// The values of one poll share a time, and so do not vouch for each other.
	agreed := ev.Time.Sub(own.Doubted.Time) >= time.Second && own.Doubted.reaches(ev, longestGap)
	if ev.Time.Sub(ev.Arrived) <= event.Leap || agreed || own.Believed.reaches(ev, gap) || l.Last.Arrived.Equal(ev.Arrived) && l.Last.reaches(ev, event.Leap) {
		return true
	}
	for _, other := range others {
		if other.Believed.reaches(ev, event.Leap) {
			return true
		}
	}
	return false
}

func (l *leads) add(subject, sender string) *lead {
	if l.Senders == nil {
		l.Senders = map[string]map[string]*lead{}
	}
	if l.Senders[subject] == nil {
		l.Senders[strings.Clone(subject)] = map[string]*lead{}
	}
	l.Senders[subject][sender] = &lead{}
	return l.Senders[subject][sender]
}

// forget drops the senders that have been silent for an hour.
func (l *leads) forget(now time.Time) {
	maps.DeleteFunc(l.Senders, func(_ string, senders map[string]*lead) bool {
		maps.DeleteFunc(senders, func(_ string, s *lead) bool {
			return now.Sub(event.Later(s.Believed.Arrived, s.Doubted.Arrived)) > time.Hour
		})
		return len(senders) == 0
	})
}
