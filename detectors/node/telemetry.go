package node

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// TelemetryLost is telemetry_lost: a node, a source or a job is no longer heard from, or cannot be believed.
type TelemetryLost struct {
	detect.Switch `yaml:",inline"`
	// MinSilence is the shortest silence that counts. A slow source is given two of its intervals.
	MinSilence time.Duration `yaml:"min_silence"`
	// MaxClockOffset is how far a node's clock may stand from the service's.
	MaxClockOffset time.Duration `yaml:"max_clock_offset"`
}

// SetDefaults implements detect.Definition.
func (s *TelemetryLost) SetDefaults() {
	s.MinSilence, s.MaxClockOffset = 45*time.Second, 30*time.Second
}

// Validate checks the thresholds.
func (s *TelemetryLost) Validate() error {
	return cmp.Or(detect.MoreThan("min_silence", s.MinSilence, 0), detect.MoreThan("max_clock_offset", s.MaxClockOffset, 0))
}

// Kind implements detect.Definition.
func (s *TelemetryLost) Kind() (kind.Spec, []detect.Maker) {
	sameLoss := func(f *event.Finding, _ []*jobs.Run) []string {
		return []string{words.If(f.Variant == lostClock || strings.HasPrefix(f.Variant, event.SourceLostData), "%s", f.Variant)}
	}
	spec := kind.Spec{
		Name: telemetryLost, Effect: event.Unwatched, Blame: telemetryBlame, Words: telemetryWords, Lasting: reporterHeadline, Waits: true,
		Groups: []*kind.Group{{Places: sameLoss, Within: sameMoment}, oneOutage},
		Explains: []kind.Link{
			{Effects: kind.Effects(event.Stalled, event.IdleGPUs), When: kind.Both(kind.Together, silentBefore), Tier: kind.Indirect},
			{Effects: kind.Effects(event.Crashed), When: kind.Both(silentBefore, lostANode), Tier: kind.Indirect},
		},
		Charts: func(f *event.Finding) []event.Signal {
			if f.Job != "" {
				return []event.Signal{kind.Steps}
			}
			return []event.Signal{event.GPUPower}
		},
	}
	return spec, []detect.Maker{
		detect.On(detect.Nodes|detect.Clusters, func(d *sources) { d.settings = s }),
		detect.On(detect.GPUs, func(d *freshness) { d.settings = s }),
		detect.On(detect.Runs, func(d *reporters) { d.settings = s }),
	}
}

const telemetryLost = "telemetry_lost"

// mayBeDown is the fact of a busy node from which nothing comes, not even a job's steps.
const mayBeDown = "may_be_down"

// The variants of telemetry_lost other than a source's or a family's name.
const (
	// lostNode is a node from which nothing comes.
	lostNode   = ""
	lostClock  = "clock"
	lostFrozen = "frozen"
)

// silentBefore reports whether a whole node fell silent before the job's trouble began. One that reported after that is not to blame.
func silentBefore(cause, symptom *event.Finding) bool {
	const oneSample = 10 * time.Second
	whole := cause.Job == "" && cause.Node != "" && cause.Device == "" && cause.Family == "" && cause.Variant != lostClock
	switch {
	case symptom.Variant == string(event.ClassNodeFailure):
		return whole
	case symptom.Effect == event.Crashed:
		return whole && symptom.Node != cause.Node && symptom.Onset.Sub(cause.Onset) > oneSample
	}
	return whole && symptom.Detected.Sub(cause.Onset) > 2*oneSample
}

func telemetryBlame(f *event.Finding) event.Blame {
	if f.Facts.Is(mayBeDown) {
		return event.BlameUnknown
	}
	return event.BlameMonitoring
}

func telemetryWords(f *event.Finding) (w kind.Words) {
	quiet := words.Span(f.Facts.Number("quiet"))
	source := func(predicate string) kind.Words {
		switch f.Variant {
		case lostNode:
			return kind.Words{Predicate: f.Node + " " + predicate}
		case event.SourceScheduler:
			return kind.Words{Predicate: "The scheduler " + predicate}
		}
		return kind.Words{Subject: "The " + f.Variant + " collector", Predicate: predicate}
	}
	switch {
	case f.Facts.Is("reporter"):
		return reporterWords(f)
	case f.Variant == lostClock:
		direction := "ahead of"
		if f.Value < 0 {
			direction = "behind"
		}
		w.Subject, w.Predicate = "The clock", "is wrong"
		w.Summary = fmt.Sprintf("It is steadily %s %s the service's. jobwatch corrects the node's times by that much.", words.Span(math.Abs(f.Value)), direction)
	case f.Variant == lostFrozen:
		w.Subject, w.Predicate = "GPU readings", "are frozen"
		w.Summary = fmt.Sprintf(kind.AtDetection+"every reading of GPU %s, even its energy counter, had stood still for %s. "+
			"The source is serving old values, so the state of the GPUs is unknown.", f.Facts.Text("gpu"), quiet)
	case f.Facts.Is(mayBeDown):
		w = source("has stopped answering and may be down")
		w.Summary = fmt.Sprintf("It had work. "+kind.AtDetection+"nothing had arrived from it for %s, where a report is usual every %s.",
			quiet, words.Span(f.Facts.Number("interval")))
	case f.Quote == "":
		w = source("has stopped reporting")
		w.Summary = fmt.Sprintf(kind.AtDetection+"nothing had arrived for %s, where a report is usual every %s. What it watches is unknown until it returns.",
			quiet, words.Span(f.Facts.Number("interval")))
	case strings.HasPrefix(f.Variant, event.SourceLostData):
		w.Predicate = "jobwatch has lost stored data"
		w.Summary = "Files in its data directory were damaged or missing when it started. It goes on with what could be read."
		w.Advice = "Check the server's disk, and run jobwatch doctor there. It says what was lost, and how to go on."
	case f.Variant == event.SourceService:
		w.Predicate, w.Summary = "jobwatch itself is in trouble", "The service reports a problem of its own, and may miss faults until that is mended."
	default:
		w = source("cannot be read")
		w.Summary = "Its polls keep failing. What it last reported is kept, and may be out of date."
	}
	return w
}

// freshness finds an exporter that serves the same readings again and again.
type freshness struct {
	settings *TelemetryLost
	// Seen is when the readings were last checked, Moved when they last changed, and Refresh how often they do.
	Seen    stats.Instant `cbor:"seen,omitzero"`
	Moved   stats.Instant `cbor:"moved,omitzero"`
	Refresh stats.Cadence `cbor:"refresh,omitzero"`
	Frozen  bool          `cbor:"frozen,omitzero"`
}

func (f *freshness) Observe(c *detect.Check) {
	if !c.Checked {
		return
	}
	switch {
	case !c.Repeat:
		if f.Moved != 0 && !f.Frozen {
			f.Refresh.Add(c.At.Since(f.Moved))
		}
		f.Moved = c.At
	case c.At.Since(f.Seen) > c.Gap && !f.Frozen:
		f.Moved = c.At
	}
	f.Seen, f.Frozen = c.At, c.Repeat && c.At.Since(f.Moved) >= max(f.settings.MinSilence, stats.StaleSpan, f.Refresh.Interval()*3/2)

	// A node's GPUs freeze together, so the finding is the node's.
	node := c.OnNode()
	stillFrozen := func(g *detect.Device) bool {
		other := detect.StateOf[freshness](&g.Subject)
		return other.Frozen && c.At.Since(other.Seen) <= c.Gap
	}
	if f.Frozen {
		node.Judge(lostFrozen, detect.Bad, detect.Sighting{Now: c.At, Began: f.Moved, Gap: c.Gap}, detect.Proof{}, func() event.Finding {
			return event.Finding{Variant: lostFrozen, Family: event.FamilyGPU, Facts: event.Facts{"gpu": c.Device.Name, "quiet": c.At.Since(f.Moved)}}
		})
	} else if node.IsOpen(lostFrozen) && !slices.ContainsFunc(c.Node.GPUs, stillFrozen) {
		node.Ease(lostFrozen, c.AtOnce())
	}
}

// offsetJitter is how much a message's time in transit may vary. A queue that builds or drains varies more.
const offsetJitter = 3 * time.Second

// clock compares when a node says that it sent a message with when that arrived.
type clock struct {
	Offset time.Duration `cbor:"offset,omitzero"`
	Judged stats.Instant `cbor:"judged,omitzero"`
}

func (w *clock) judge(c *detect.Check, limit time.Duration) {
	if c.Event.Sent.IsZero() || c.Now.Since(w.Judged) < stats.SamePoll {
		return
	}
	offset := stats.InstantOf(c.Event.Sent).Since(c.Now)
	wrong, steady := offset.Abs() > limit, (offset-w.Offset).Abs() <= offsetJitter
	w.Offset, w.Judged = offset, c.Now
	if wrong && !steady && c.IsOpen(lostClock) {
		return
	}
	// The node's own times cannot be trusted here, so this finding is on the service's clock.
	at := detect.Sighting{Now: c.Now, Began: c.Now, Gap: 5 * time.Minute}
	c.Judge(lostClock, detect.BadIf(wrong && steady), at, detect.Sustained(20*time.Second), func() event.Finding {
		return event.Finding{Variant: lostClock, Value: offset.Seconds()}
	})
}
