package node

import (
	"fmt"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// reporters finds a job whose SDK or log has fallen silent, with nothing to say that it is in trouble.
// Its findings are named for the source.
type reporters struct {
	settings *TelemetryLost
}

func reporterWords(f *event.Finding) kind.Words {
	if f.Count > 0 {
		return kind.Words{
			Predicate: fmt.Sprintf("is no longer heard from on %d of its %d ranks", f.Count, f.Facts.Int("ranks")),
			Summary:   words.Capital(run.SilentWords(f)) + " while the job goes on making steps.",
		}
	}
	phase := run.Phase(f.Facts.Int("phase"))
	return kind.Words{
		Predicate: reporterHeadline(f, time.Duration(f.Value*float64(time.Second))),
		Summary: words.Sentences(fmt.Sprintf(kind.AtDetection+"nothing had arrived from the job's %s for %s.", reporterName(f), words.Span(f.Value)),
			words.If(phase.Long(), "It was in %s, whose limit is %s.", phase.Words(), words.Span(f.Facts.Number("limit"))),
			"Whether the job still makes progress is unknown."),
	}
}

func reporterName(f *event.Finding) string {
	if f.Variant == event.SourceSDK {
		return "SDK"
	}
	return "log follower"
}

func reporterHeadline(f *event.Finding, quiet time.Duration) string {
	return words.If(f.Facts.Is("reporter") && f.Count == 0,
		kind.Tense(f, "cannot be watched: its %s has been silent for %s", "could not be watched: its %s was silent for %s"), reporterName(f), words.Duration(quiet))
}

func (*reporters) Observe(c *detect.Check) {
	r, source := c.Run, event.SourceLog
	if c.From == &r.SDK {
		source = event.SourceSDK
	}
	switch lost := c.Finding(source); {
	case c.Event.Type == event.TypeHealth && c.Event.Status == event.StatusStopped:
		c.End(event.SourceSDK, r.SDK.Seen)
		c.End(event.SourceLog, r.Log.Seen)
	case lost != nil && lost.Count == 0 && c.From != nil && c.At != 0:
		c.End(source, c.At) // A finding with a Count is about other ranks.
	}
}

func (d *reporters) Tick(c *detect.Check) {
	r := c.Run
	if r.Suspended || r.Finished() || r.SDK.InPhase[run.PhaseDone] > 0 {
		c.End(event.SourceSDK, r.LastHeard())
		c.End(event.SourceLog, r.LastHeard())
		return
	}
	if r.SDK.Arrived == 0 && r.Log.Arrived == 0 || r.Cancelled || c.Shows(event.Stalled) || c.Suspects(event.Stalled) || c.Suspects(event.Crashed) {
		return
	}
	listening := max(stats.InstantOf(c.Tick.Since), r.Woken)
	if !d.judgeSilence(c, &r.SDK, event.SourceSDK, listening) {
		d.judgeRanks(c, listening)
	}
	// A log that is read from a file has no polls to miss, and one beside a live SDK is not needed.
	if r.Log.Beats && (!r.SDK.Stepped() || c.IsOpen(event.SourceSDK)) {
		d.judgeSilence(c, &r.Log, event.SourceLog, listening)
	}
}

// judgeSilence reports whether the whole reporter is lost.
func (d *reporters) judgeSilence(c *detect.Check, from *run.Reporter, source string, listening stats.Instant) bool {
	if from.Arrived == 0 || from.Stopped {
		return false
	}
	r, quiet := c.Run, c.Now.Since(max(from.Arrived, listening))
	limit, phase := max(d.settings.MinSilence, 3*from.Voice(from.Ranks[0]).Watch.Every), run.PhaseUnknown
	if source == event.SourceSDK {
		gap, known := r.NormalGap(from)
		phase = r.Phase()
		if !from.Beats {
			limit = max(limit, 3*gap)
		}
		if !from.Beats && !known {
			phase = run.PhaseStartup
		}
		// A long phase can hold up the heartbeats as well as the steps.
		limit = max(limit, r.Patience.For(phase))
		if r.PerhapsStopped() {
			limit = max(limit, run.UnpolledWait)
		}
	}
	if quiet >= limit && !c.IsOpen(source) {
		c.Open(source, event.Finding{
			Variant: source, Quote: from.Failure, Value: quiet.Seconds(),
			Facts: event.Facts{"reporter": true, "phase": phase, "limit": r.Patience.For(phase)},
		}, from.Pace.Last.WithTime(from.Seen), from.Pace.Last.WithTime(from.Seen.Add(quiet)))
	}
	return quiet >= limit
}

// judgeRanks finds ranks that are silent while the job steps on, so that they cannot be what holds it up.
func (d *reporters) judgeRanks(c *detect.Check, listening stats.Instant) {
	sdk, open := &c.Run.SDK, c.IsOpen(event.SourceSDK)
	if sdk.Stopped || len(sdk.Ranks) < 2 {
		return
	}
	lost := slices.DeleteFunc(sdk.SilentRanks(), func(rank *run.Rank) bool {
		limit := max(d.settings.MinSilence, 3*rank.Watch.Every)
		return rank.Watch.Beat == 0 || sdk.Pace.Last.At.Since(rank.Watch.Seen) < max(2*limit/3, 2*sdk.Pace.Typical) ||
			!open && c.Now.Since(max(rank.Arrived, listening)) < limit
	})
	if len(lost) == 0 {
		c.End(event.SourceSDK, sdk.Seen)
	} else if !open {
		f := event.Finding{Variant: event.SourceSDK, Count: int64(len(lost)), Facts: event.Facts{"reporter": true, "ranks": len(sdk.Ranks)}}
		run.BlameSilent(&f, lost)
		c.Open(event.SourceSDK, f, lost[0].Last.WithTime(lost[0].Watch.Seen), sdk.Pace.Last.WithTime(sdk.Seen))
	}
}
