package rule

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/condition"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// series follows a condition through the values of one rank, or of a job's processes on one node.
type series struct {
	Past past `cbor:"past,omitzero"`
	// Held counts the values in a row that have met the condition, the first of them at Since.
	Held  int          `cbor:"held,omitzero"`
	Since stats.Moment `cbor:"since,omitzero"`
}

// clocklessValues stands in for a rule's "for" in a log that has no times.
const clocklessValues = 20

// holds takes one value's truth, and reports whether the condition has now held for long enough.
func (s *series) holds(r *rule, truth condition.Truth, now stats.Moment) bool {
	if truth == condition.False {
		s.Held, s.Since = 0, stats.Moment{}
	}
	if truth != condition.True {
		return false
	}
	if s.Held++; s.Held == 1 || s.Since.At == 0 && now.At != 0 {
		s.Since = now
	}
	return r.For == 0 || now.At.Since(s.Since.At) >= r.For || now.At == 0 && s.Held >= clocklessValues
}

// onJob judges a site's rule on each of a run's ranks, or on its processes on each node. They share one finding.
type onJob struct {
	rule    *siteRule
	checked bool
	// Series has those with something to remember, for the rule of that Version.
	Version string             `cbor:"version,omitzero"`
	Series  map[string]*series `cbor:"series,omitzero"`
	// Culprit is the series that last met the condition. Only its recovery ends the finding.
	Culprit string `cbor:"culprit,omitzero"`
}

const maxSeries = 4096

func (d *onJob) Tick(c *detect.Check) {
	if d.checked {
		return
	}
	d.checked = true
	d.rule.endOutdated(&c.Findings, c.Run.LastHeard())
	if d.Version != d.rule.version {
		d.Series = nil
	}
}

func (d *onJob) Observe(c *detect.Check) {
	r, e := d.rule, c.Event
	d.Tick(c)
	if !r.concerns(e) {
		return
	}
	key, now := e.Node, stats.Moment{At: c.At}
	if e.Type == event.TypeStep {
		key, now = strconv.Itoa(e.Rank), c.Step.Moment
	}
	var s series
	kept := d.Series[key]
	if kept != nil {
		s = *kept
	}
	var room readings
	all := s.Past.read(r.Terms, &input{values: e.Values, Reading: stats.Reading{At: c.At}}, &room)
	truth := r.Holds(all)
	held := s.holds(&r.rule, truth, now)
	if s.Past == nil && s.Held == 0 {
		delete(d.Series, key)
	} else if kept = entry(&d.Series, key, maxSeries); kept != nil {
		*kept, d.Version = s, r.version
	}

	switch open := c.IsOpen(r.version); {
	case held || open && truth == condition.True && key == d.Culprit:
		if d.Culprit = strings.Clone(key); open {
			c.Follow(r.version, true, c.At)
			return
		}
		f := r.finding(all)
		f.Blame, f.Node = cmp.Or(r.source.Blame, event.BlameJob), strings.Clone(e.Node)
		if e.Type == event.TypeStep && len(c.From.Ranks) > 1 {
			f.Rank = new(e.Rank)
		}
		c.Open(r.version, f, s.Since, now)
	case open && truth == condition.False && key == d.Culprit:
		c.Follow(r.version, false, c.At)
	}
}
