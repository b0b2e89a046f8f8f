package chart

import (
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// maxReporters bounds the ranks whose pace one panel follows.
const maxReporters = 4096

// paces times steps by the clock, as the detectors do, for jobs that do not say how long a step took.
type paces map[reporter]*pace

type reporter struct {
	job, source string
	rank        int
}

// pace is where a reporter last was. Of the steps that bore that time, first is the earliest.
type pace struct {
	at             time.Time
	first, step    int64
	attempt, stage int
}

// time gives the seconds that a step took since its reporter's last. It is false where the clock does not tell.
func (all paces) time(e *event.Event) (seconds float64, ok bool) {
	p := all[reporter{e.Job, e.Source, e.Rank}]
	if e.Time.IsZero() || p == nil && len(all) == maxReporters {
		return 0, false
	} else if p == nil {
		p = new(pace)
		all[reporter{strings.Clone(e.Job), strings.Clone(e.Source), e.Rank}] = p
	}
	next := pace{e.Time, e.Step, e.Step, e.Attempt, e.Stage.Number}
	switch {
	case p.at.IsZero() || next.attempt != p.attempt || next.stage != p.stage || e.Step < p.step || e.Time.Before(p.at):
	case e.Step == p.step || e.Time.Equal(p.at):
		next.at, next.first = p.at, p.first
	default:
		seconds, ok = e.Time.Sub(p.at).Seconds()/float64(e.Step-p.first), true
	}
	*p = next
	return seconds, ok
}
