package node

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

const (
	maxStreams = 64
	// pollSpread is how far apart the last reports of sources that died together may lie.
	pollSpread = 15 * time.Second
)

// sources watches that a node's sources keep reporting.
type sources struct {
	settings *TelemetryLost
	Streams  []stream `cbor:"streams,omitzero"`
	// Returned is when the node came back from silence. Each source has its full time again from then.
	Returned stats.Instant `cbor:"returned,omitzero"`
	// Excused is the last tick at which the node was out of service, and Away is set while it is.
	Excused stats.Instant `cbor:"excused,omitzero"`
	Away    bool          `cbor:"away,omitzero"`
	Clock   clock         `cbor:"clock,omitzero"`
}

// stream is a source's samples of one family, or with no family its health reports.
type stream struct {
	Source string       `cbor:"source,omitzero"`
	Family event.Family `cbor:"family,omitzero"`
	// Time is on the source's clock, and Arrived on the service's.
	Time    stats.Instant `cbor:"time,omitzero"`
	Arrived stats.Instant `cbor:"arrived,omitzero"`
	// A source may sample often and deliver in batches, so both paces count.
	Sampling stats.Cadence `cbor:"sampling,omitzero"`
	Delivery stats.Cadence `cbor:"delivery,omitzero"`
	// Failure is why the last poll failed, or empty.
	Failure string `cbor:"failure,omitzero"`
}

func (s *stream) interval() time.Duration {
	if s.Delivery.Settled() {
		return max(s.Sampling.Interval(), s.Delivery.Interval())
	}
	return s.Sampling.Interval()
}

// periodic reports whether the stream has shown a pace that it can be held to.
func (s *stream) periodic() bool {
	if s.Family == "" {
		return s.Sampling.Settled() && !isOwn(s.Source)
	}
	return s.interval() > 0
}

// isOwn reports whether a source is jobwatch itself, which says each thing once.
func isOwn(source string) bool {
	return source == event.SourceService || strings.HasPrefix(source, event.SourceLostData)
}

// name is the variant of the stream's finding. Event lines that name no source go by their family.
func (s *stream) name() string {
	if s.Family != "" && (s.Source == "" || s.Source == event.SourceSDK) {
		return string(s.Family)
	}
	return s.Source
}

func (s *stream) failure() event.Finding { return event.Finding{Variant: s.Source, Quote: s.Failure} }

func (w *sources) patience(s *stream) time.Duration {
	return max(w.settings.MinSilence, 2*s.interval()+w.settings.MinSilence/9)
}

func (w *sources) find(source string, family event.Family) *stream {
	for i := range w.Streams {
		if s := &w.Streams[i]; s.Family == family && s.Source == source {
			return s
		}
	}
	return nil
}

func (w *sources) Observe(c *detect.Check) {
	switch e := c.Event; {
	case e.Type == event.TypeJob, e.Node != c.Node.Name, e.Type == event.TypeHealth && e.Job != "":
		// These events are about a job or another node, and say nothing of this subject's sources.
	case e.Type == event.TypeHealth && e.Status == event.StatusStopped:
		w.Streams = slices.DeleteFunc(w.Streams, func(s stream) bool { return e.Source == event.SourceAgent || s.Source == e.Source })
	case c.At != 0 && (e.Type != event.TypeDevice || len(e.Values) > 0):
		w.Clock.judge(c, w.settings.MaxClockOffset)
		if e.Job == "" && !detect.OnlyNotices(e) {
			w.hear(c)
		}
	}
}

func (w *sources) hear(c *detect.Check) {
	e := c.Event
	s := w.find(e.Source, e.Family())
	if s == nil {
		if len(w.Streams) >= maxStreams {
			return
		}
		w.Streams = append(w.Streams, stream{Source: strings.Clone(e.Source), Family: e.Family(), Time: c.At, Arrived: c.Now})
		s = &w.Streams[len(w.Streams)-1]
	}
	// Some sources repeat a failure but say "ok" only once, so only good reports set the pace.
	if s.Failure == "" && e.Status != event.StatusFailed {
		s.Sampling.Add(c.At.Since(s.Time))
		s.Delivery.Add(c.Now.Since(s.Arrived))
	}
	s.Time, s.Arrived = max(s.Time, c.At), max(s.Arrived, c.Now)
	if s.Family == "" || len(c.Node.Alarms) > 0 {
		w.judgeReport(c, s)
	}
}

// judgeReport weighs a report that has come: it may tell of a failure, or end a silence.
func (w *sources) judgeReport(c *detect.Check, s *stream) {
	at := detect.Sighting{Now: c.At, Began: c.At, Gap: max(w.patience(s), stats.LeastGap)}
	if silence := c.Alarm(lostNode); silence != nil && silence.Clears == 0 {
		w.Returned = s.Arrived
	}
	c.Ease(lostNode, at)
	if c.Event.Status == event.StatusFailed {
		s.Failure = strings.Clone(cmp.Or(c.Event.Text, "no reason given"))
		need := detect.Sustained(w.settings.MinSilence * 2 / 3)
		if isOwn(s.Source) {
			need = detect.Proof{}
		}
		// A poll that hangs until its timeout slows the reports, so no pause between failures is a gap.
		at.Gap = time.Hour
		if !w.Away {
			c.Judge(s.Source, detect.Bad, at, need, s.failure)
		}
		return
	}
	s.Failure = ""
	if health := w.find(s.Source, ""); health == nil || health.Failure == "" {
		c.Ease(s.name(), at)
		if s.Family != "" {
			c.Ease(string(s.Family), at)
		}
	}
}

func (w *sources) overdue(c *detect.Check, s *stream) bool {
	return c.Now.Since(max(s.Arrived, w.Returned, w.Excused, stats.InstantOf(c.Tick.Since))) >= w.patience(s)
}

// excuse expects nothing of a node that is out of service, and ends what was held against it.
func (w *sources) excuse(c *detect.Check) {
	w.Excused = c.Now
	for _, name := range c.Names() {
		switch a := c.Alarm(name); {
		case name == lostClock, name == lostFrozen:
		case a.Clears > 0:
			c.End(name, a.ClearSince)
		default:
			c.Close(name, c.Now, event.EndingOutOfService)
		}
	}
}

func (w *sources) Tick(c *detect.Check) {
	wasAway := w.Away
	if w.Away = c.Around != nil && c.Around.Timeline().OutOfService(c.Node.Name) && !diedDraining(c); w.Away {
		// A silence is kept for one more tick, so that node_down can weigh how the node's last job ended.
		if wasAway || !c.IsOpen(lostNode) {
			w.excuse(c)
		}
		return
	}
	for i := range w.Streams {
		s := &w.Streams[i]
		// The source's own clock, carried forward for as long as it has been quiet.
		at := detect.Sighting{Now: s.Time.Add(c.Now.Since(s.Arrived)), Began: max(s.Time, w.Excused), Gap: stats.LeastGap}
		switch {
		case s.periodic():
			if w.overdue(c, s) {
				w.judgeSilence(c, s, at)
			}
		case s.Family == "" && slices.ContainsFunc(w.Streams, func(other stream) bool { return other.Source == s.Source && other.Family != "" }):
			// The source also sends samples, which are judged instead.
		case s.Failure != "" && w.overdue(c, s):
			c.Judge(s.Source, detect.Bad, at, detect.Proof{}, s.failure)
		case s.Family == "" && s.Failure == "":
			c.Ease(s.Source, at) // It reports only changes, and the last was good.
		}
	}
}

// judgeSilence blames an overdue stream on the whole node if all of it is silent, else on the source, else on the one family.
func (w *sources) judgeSilence(c *detect.Check, s *stream, at detect.Sighting) {
	nodeAlive, sourceAlive, healthy := c.Node.Name == "", false, false
	for i := range w.Streams {
		other := &w.Streams[i]
		if other.Arrived.Since(s.Arrived) > max(pollSpread, s.interval()) || other.Arrived >= w.Returned && s.Arrived < w.Returned {
			nodeAlive = true
			if other.Source == s.Source && !w.overdue(c, other) {
				sourceAlive, healthy = true, healthy || other.Family == ""
			}
		}
	}
	if health := w.find(s.Source, ""); health != nil && health.Failure == "" && s.Family == event.FamilyStorage {
		healthy = true // Mounts come and go.
	}
	name := s.name()
	switch node := c.Alarm(lostNode); {
	case !nodeAlive:
		name = lostNode
	case node != nil && node.Clears == 0, healthy, sourceAlive && s.Family == "", s.Source == event.SourceAgent && s.Family == "":
		return // The node's finding covers it, or the source is well and has nothing to say.
	case sourceAlive:
		name = string(s.Family)
	}
	alarm := c.Judge(name, detect.Bad, at, detect.Proof{}, func() event.Finding {
		return event.Finding{Variant: name, Facts: event.Facts{
			"quiet": at.Now.Since(s.Time), "interval": s.interval(), mayBeDown: name == lostNode && busyAndStill(c, s),
		}}
	})
	if alarm != nil {
		alarm.Last = s.Time // A backlog then counts as time watched.
	}
}

// busyAndStill reports whether the node held jobs at a stream's last report, and none of them has shown it alive since.
func busyAndStill(c *detect.Check, s *stream) bool {
	if c.Around == nil {
		return false
	}
	runs := c.Around.Timeline().Holders(nil, c.Node.Name, "", s.Time.Time(), s.Time.Time())
	return len(runs) > 0 && !slices.ContainsFunc(runs, func(run *jobs.Run) bool {
		return run.State == event.StateCompleted || steppedAfter(c, run, s.Time.Add(s.interval()+pollSpread))
	})
}
