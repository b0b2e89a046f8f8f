package detectors

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// TelemetryLostSettings are the thresholds of telemetry_lost.
type TelemetryLostSettings struct {
	// Disabled turns the detector off.
	Disabled bool `yaml:"disabled"`
	// MinSilence is the shortest silence that counts. A slow source is given two of its intervals.
	MinSilence time.Duration `yaml:"min_silence"`
	// MaxClockOffset is how far a node's clock may stand from the service's.
	MaxClockOffset time.Duration `yaml:"max_clock_offset"`
}

// Validate checks the thresholds.
func (s TelemetryLostSettings) Validate() error {
	return cmp.Or(moreThan("min_silence", s.MinSilence, 0), moreThan("max_clock_offset", s.MaxClockOffset, 0))
}

const (
	maxStreams = 64
	// lostNode names the episode of a node from which nothing comes.
	lostNode = ""
	// pollSpread is how far apart the last reports of sources that died together may lie.
	pollSpread = 15 * time.Second
)

// sources watches that a node's sources keep reporting.
type sources struct {
	Streams []stream
	// Returned is when the node came back from silence. Each source has its full time again from then.
	Returned instant
	Clock    clockWatch
}

// stream is a source's samples of one family, or with no family its health reports.
type stream struct {
	Source string
	Family event.Family
	// Time is on the source's clock, and Arrived on the service's.
	Time, Arrived instant
	// A source may sample often and deliver in batches, so both paces count.
	Sampling, Delivery cadence
	// Failure is why the last poll failed, or empty.
	Failure string
}

func (s *stream) interval() time.Duration {
	if s.Delivery.settled() {
		return max(s.Sampling.interval(), s.Delivery.interval())
	}
	return s.Sampling.interval()
}

// periodic reports whether the stream has shown a pace that it can be held to.
func (s *stream) periodic() bool {
	if s.Family == "" {
		return s.Sampling.settled() && s.Source != event.SourceService
	}
	return s.interval() > 0
}

func (s *stream) patience(c *check) time.Duration {
	least := c.settings.TelemetryLost.MinSilence
	return max(least, 2*s.interval()+least/9)
}

// name is the variant of the stream's finding. Event lines that name no source go by their family.
func (s *stream) name() string {
	if s.Family != "" && (s.Source == "" || s.Source == event.SourceSDK) {
		return string(s.Family)
	}
	return s.Source
}

func (w *sources) find(source string, family event.Family) *stream {
	for i := range w.Streams {
		if s := &w.Streams[i]; s.Family == family && s.Source == source {
			return s
		}
	}
	return nil
}

func (w *sources) observe(c *check) {
	e := c.event
	if e.Type == event.TypeHealth && e.Job != "" {
		return // about one job's log, not about the source
	}
	if e.Type == event.TypeHealth && e.Status == event.StatusStopped {
		w.stop(c)
		return
	}
	if c.settings.TelemetryLost.Disabled || c.now == 0 || e.Type == event.TypeDevice && len(e.Values) == 0 {
		return
	}
	w.Clock.judge(c)
	if e.Job != "" || isOneOff(e) {
		return
	}
	if s := w.hear(c); s != nil && (s.Family == "" || len(c.node.Faults) > 0) {
		w.judgeReport(c, s)
	}
}

func (w *sources) stop(c *check) {
	source := c.event.Source
	w.Streams = slices.DeleteFunc(w.Streams, func(s stream) bool { return source == event.SourceAgent || s.Source == source })
	for _, g := range c.node.GPUs {
		g.Device.stop(source)
	}
}

// hear notes the event in its stream.
func (w *sources) hear(c *check) *stream {
	e, arrived := c.event, instantOf(c.event.Arrived)
	s := w.find(e.Source, e.Family())
	if s == nil {
		if len(w.Streams) >= maxStreams {
			return nil
		}
		w.Streams = append(w.Streams, stream{Source: strings.Clone(e.Source), Family: e.Family(), Time: c.now, Arrived: arrived})
		s = &w.Streams[len(w.Streams)-1]
	}
	// Some sources repeat a failure but say "ok" only once, so only good reports set the pace.
	if s.Failure == "" && e.Status != event.StatusFailed {
		s.Sampling.add(c.now.since(s.Time))
		s.Delivery.add(arrived.since(s.Arrived))
	}
	s.Time, s.Arrived = max(s.Time, c.now), max(s.Arrived, arrived)
	return s
}

// judgeReport weighs a report that has come: it may tell of a failure, or end a silence.
func (w *sources) judgeReport(c *check, s *stream) {
	at := sighting{now: c.now, began: c.now, gap: max(s.patience(c), leastGap)}
	if p := c.node.Faults.find(event.TelemetryLost, lostNode); p != nil {
		if !p.Clearing {
			w.Returned = s.Arrived
		}
		c.ease(event.TelemetryLost, lostNode, at)
	}
	if c.event.Status == event.StatusFailed {
		if reason := cmp.Or(c.event.Text, "no reason given"); reason != s.Failure {
			s.Failure = strings.Clone(reason)
		}
		need := proof{lasting: c.settings.TelemetryLost.MinSilence * 2 / 3, samples: 2}
		if s.Source == event.SourceService {
			need = proof{}
		}
		// A poll that hangs until its timeout slows the reports, so no pause between failures is a gap.
		at.gap = time.Hour
		c.judge(event.TelemetryLost, s.Source, verdictBad, at, need, func() event.Finding { return describeFailure(c, s) })
		return
	}
	s.Failure = ""
	if health := w.find(s.Source, ""); health == nil || health.Failure == "" {
		c.ease(event.TelemetryLost, s.name(), at)
		if s.Family != "" {
			c.ease(event.TelemetryLost, string(s.Family), at)
		}
	}
}

func (w *sources) tick(c *check, tick event.Tick) {
	if c.settings.TelemetryLost.Disabled {
		return
	}
	now := instantOf(tick.Now)
	overdue := func(s *stream) bool {
		return now.since(max(s.Arrived, w.Returned, instantOf(tick.Since))) >= s.patience(c)
	}
	for i := range w.Streams {
		s := &w.Streams[i]
		// The source's own clock, carried forward for as long as it has been quiet.
		at := sighting{now: s.Time.add(now.since(s.Arrived)), began: s.Time, gap: leastGap}
		switch {
		case s.periodic():
			if overdue(s) {
				w.judgeSilence(c, s, at, overdue)
			}
		case w.samples(s.Source) && s.Family == "": // its samples speak for it
		case s.Failure != "" && overdue(s):
			c.judge(event.TelemetryLost, s.Source, verdictBad, at, proof{}, func() event.Finding { return describeFailure(c, s) })
		case s.Family == "" && s.Failure == "":
			c.ease(event.TelemetryLost, s.Source, at) // it reports only changes, and the last was good
		}
	}
}

func (w *sources) samples(source string) bool {
	return slices.ContainsFunc(w.Streams, func(s stream) bool { return s.Source == source && s.Family != "" })
}

// judgeSilence finds the widest thing that an overdue stream shows to be silent: the node, the source or the family.
func (w *sources) judgeSilence(c *check, s *stream, at sighting, overdue func(*stream) bool) {
	nodeAlive, sourceAlive, healthy := c.node.Name == "", false, false
	for i := range w.Streams {
		other := &w.Streams[i]
		if other.Arrived.since(s.Arrived) > max(pollSpread, s.interval()) || other.Arrived >= w.Returned && s.Arrived < w.Returned {
			nodeAlive = true
			if other.Source == s.Source && !overdue(other) {
				sourceAlive, healthy = true, healthy || other.Family == ""
			}
		}
	}
	node := c.node.Faults.find(event.TelemetryLost, lostNode)
	if health := w.find(s.Source, ""); health != nil && health.Failure == "" && s.Family == event.FamilyStorage {
		healthy = true // mounts come and go
	}
	name := s.name()
	switch {
	case !nodeAlive:
		name = lostNode
	case node != nil && !node.Clearing, healthy, sourceAlive && s.Family == "", s.Source == event.SourceAgent && s.Family == "":
		return // the node's finding covers it, or the source is well and has nothing to say
	case sourceAlive:
		name = string(s.Family)
	}
	p := c.judge(event.TelemetryLost, name, verdictBad, at, proof{}, func() event.Finding {
		subject := c.node.Name
		if name != lostNode {
			subject = sourceSubject(c, name)
		}
		return event.Finding{
			Variant: name, Headline: subject + " has stopped reporting",
			Summary: fmt.Sprintf("Nothing has arrived for %s, where a report is usual every %s. What it watches is unknown until it returns.",
				spoken(at.now.since(s.Time).Seconds()), spoken(s.interval().Seconds())),
		}
	})
	if p != nil {
		p.Last = s.Time // so that a backlog counts as time watched
	}
}

func sourceSubject(c *check, name string) string {
	if name == event.SourceScheduler {
		return "The scheduler"
	}
	return "The " + name + " collector" + c.where()
}

func describeFailure(c *check, s *stream) event.Finding {
	f := event.Finding{
		Variant: s.Source, Quote: s.Failure, Headline: sourceSubject(c, s.Source) + " cannot be read",
		Summary: "Its polls keep failing. What it last reported is kept, and may be out of date.",
	}
	if s.Source == event.SourceService {
		f.Headline, f.Summary = "jobwatch itself is in trouble", "The service reports a problem of its own, and may miss faults until that is mended."
	}
	return f
}
