package detect

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Check is one event or tick being judged, with what is known of its subject. One goroutine uses it again and again.
type Check struct {
	// Findings are those of the detector that is being called.
	Findings
	// Event is nil at a tick or an end. At is its own time, which is zero if it has none.
	Event *event.Event
	At    stats.Instant
	// Now is the service's clock, and Tick is set at a tick.
	Now  stats.Instant
	Tick event.Tick
	// Around is set outside the judging of samples. Final marks the last review of an input.
	Around Surroundings
	Final  bool

	// Sample is set for a device's event.
	Sample
	// Allotment is set by the caller, for a GPU's event on its way to a node.
	Allotment Allotment
	// Run and Update are set for a run.
	Run *run.Run
	run.Update
	// Rules are those that the run's owner has given it.
	Rules []event.Rule

	set *Set
}

// Allotment is all that a node's detectors know of jobs.
type Allotment struct {
	// Held is set if a run holds the GPU. If none does, Known is set when the node is in
	// service and the scheduler's word is fresh, and GPUs is how many it has given out there.
	Held, Known bool
	GPUs        int
}

// NewCheck returns a check that judges by this set, and reports to report.
func (s *Set) NewCheck(report Report) *Check {
	return &Check{set: s, Findings: Findings{report: report}}
}

// begin starts on an event, or with nil on a tick or an end.
func (c *Check) begin(e *event.Event) {
	c.Event, c.At, c.Now = e, 0, 0
	if e != nil {
		c.At = stats.InstantOf(e.Time)
		c.Now = cmp.Or(stats.InstantOf(e.Arrived), c.At)
	}
}

func (c *Check) beginTick(tick event.Tick) {
	c.Event, c.At, c.Now, c.Tick = nil, 0, stats.InstantOf(tick.Now), tick
}

// Reading says when and through which feed the event's values were read.
func (c *Check) Reading() stats.Reading { return stats.Reading{At: c.At, Feed: c.Feed, Gap: c.Gap} }

// ReadCounter passes the event's value of a signal, if it has one, to its counter.
func (c *Check) ReadCounter(count *stats.Counter, s event.Signal) (growth float64, known bool) {
	total, ok := c.Event.Values.Get(s)
	if !ok {
		return 0, false
	}
	return count.Read(s, total, c.Reading())
}

// AtOnce dates a verdict on a gauge, which describes only the moment of its sample.
func (c *Check) AtOnce() Sighting { return Sighting{Now: c.At, Began: c.At, Gap: c.Gap} }

// Over dates a verdict on a rate that was measured over a span. If that is long, the fault is taken to begin half way through it.
func (c *Check) Over(span time.Duration) Sighting {
	const short = 10 * time.Second
	at := Sighting{Now: c.At, Began: c.At, Covers: min(span, short), Gap: max(c.Gap, span)}
	if span > 2*short {
		at.Began = c.At.Add(-span / 2)
	}
	return at
}

// Usual reads a baseline, which stands still while the kind has an alarm on the subject.
func (c *Check) Usual(b *stats.Baseline) (float64, bool) {
	if c.Alarm("") != nil {
		b.Hold(c.At)
	} else {
		b.Age(c.At)
	}
	return b.Usual()
}

// IsKind reports whether a name is that of a built-in kind or of a site's rule.
func (c *Check) IsKind(name event.Kind) bool { return c.set.Catalog.Names().Check(name) == nil }

// Shows reports whether the subject has an open finding with that effect.
func (c *Check) Shows(effect event.Effect) bool {
	for name, alarms := range c.subject.Alarms {
		for _, a := range alarms {
			if a.Finding != nil && c.set.Catalog.Of(name).Effect == effect {
				return true
			}
		}
	}
	return false
}

// Suspects reports whether one of the subject's detectors holds evidence of that effect.
func (c *Check) Suspects(effect event.Effect) bool {
	return slices.ContainsFunc(c.subject.Detectors, func(d detector) bool {
		if d.maker.effect != effect {
			return false
		}
		s, ok := d.Detector.(Suspecter)
		return ok && s.Suspects()
	})
}
