package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// shownSubjects is how many jobs, devices and errors a summary describes.
const shownSubjects = 40

// summary is a file's events, cut down to what a person can read.
type summary struct {
	events      int
	first, last time.Time
	subjects    []*subject
	truncated   bool
}

// subject is one job, device or error.
type subject struct {
	name, detail        string
	firstStep, lastStep int64
	events              int
	ranges              map[event.Signal]*valueRange
}

type valueRange struct{ least, most, last float64 }

func (s *summary) add(e event.Event) {
	s.events++
	if !e.Time.IsZero() && (s.first.IsZero() || e.Time.Before(s.first)) {
		s.first = e.Time
	}
	if e.Time.After(s.last) {
		s.last = e.Time
	}
	name := subjectOf(&e)
	i := slices.IndexFunc(s.subjects, func(known *subject) bool { return known.name == name })
	if i < 0 && len(s.subjects) == shownSubjects {
		s.truncated = true
		return
	}
	if i < 0 {
		i = len(s.subjects)
		s.subjects = append(s.subjects, &subject{name: name, firstStep: e.Step, ranges: map[event.Signal]*valueRange{}})
	}
	s.subjects[i].add(&e)
}

func subjectOf(e *event.Event) string {
	job := "job " + e.Job
	if e.Attempt > 0 {
		job += fmt.Sprintf(" (attempt %d)", e.Attempt)
	}
	switch e.Type {
	case event.TypeJob:
		return job
	case event.TypeDevice:
		return strings.TrimSuffix(fmt.Sprintf("%s %s on %s", e.Family(), cmp.Or(e.Device, e.UUID), e.Node), " on ")
	case event.TypeError:
		return fmt.Sprintf("%s error of %s", e.Class, job)
	case event.TypeStep, event.TypeHeartbeat, event.TypeHolding:
		return string(e.Type) + "s of " + job
	}
	return string(e.Type) + " events"
}

func (s *subject) add(e *event.Event) {
	s.events++
	switch {
	case e.Type == event.TypeJob && e.Spec != nil:
		s.detail = fmt.Sprintf("%s, user %s, account %s, %s", e.Spec.State,
			cmp.Or(e.Spec.User, "unknown"), cmp.Or(e.Spec.Account, "unknown"), incident.Count(len(e.Spec.Nodes), "node"))
	case e.Type == event.TypeStep:
		s.lastStep = e.Step
	case e.Type == event.TypeError:
		s.detail = cmp.Or(s.detail, fmt.Sprintf("%.200s", e.Text), "no text")
	default:
		s.detail = strings.TrimSuffix(incident.Count(s.events, "event")+", "+e.Model, ", ")
	}
	for _, v := range e.Values {
		r := s.ranges[v.Signal]
		if r == nil {
			r = &valueRange{least: math.Inf(1), most: math.Inf(-1)}
			s.ranges[v.Signal] = r
		}
		r.last = v.Number
		if !math.IsNaN(v.Number) {
			r.least, r.most = min(r.least, v.Number), max(r.most, v.Number)
		}
	}
}

func (s *summary) write(out io.Writer, path, format string) {
	fmt.Fprintf(out, "%s: %s, %s", path, format, incident.Count(s.events, "event"))
	if s.last.After(s.first) {
		fmt.Fprintf(out, ", from %s to %s", stamp(s.first), stamp(s.last))
	}
	fmt.Fprintln(out)
	for _, subject := range s.subjects {
		// Steps have no detail, and are given as a range.
		steps := fmt.Sprintf("%d read, from %d to %d", subject.events, subject.firstStep, subject.lastStep)
		fmt.Fprintf(out, "  %s\n", event.Printable(subject.name+": "+cmp.Or(subject.detail, steps)))
		var rows [][]string
		for _, signal := range slices.Sorted(maps.Keys(subject.ranges)) {
			r := subject.ranges[signal]
			reading := fmt.Sprintf("%.6g", r.last)
			if r.least < r.most {
				reading += fmt.Sprintf(" (last; from %.6g to %.6g)", r.least, r.most)
			}
			rows = append(rows, []string{"    " + signal.String(), reading})
		}
		_ = writeTable(out, rows) // The caller's flush reports a failed write.
	}
	if s.truncated {
		fmt.Fprintln(out, "  and more: --json prints every event")
	}
}
