package detectors

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func (j *Job) observeHealth(p *pass, e *event.Event) {
	if e.Status != event.StatusStopped {
		j.reporterOf(e).Failure = strings.Clone(e.Text)
		return
	}
	for _, r := range [...]*reporter{&j.SDK, &j.Log} {
		r.Stopped = true
		r.Lost.close(p, r.Seen)
	}
}

// judgeTelemetry finds a job that has fallen silent with nothing to say that it is in trouble.
func (j *Job) judgeTelemetry(p *pass, serviceUp instant) {
	if j.Run.Suspended || j.finished() || j.SDK.InPhase[phaseDone] > 0 {
		j.SDK.Lost.close(p, j.latest())
		j.Log.Lost.close(p, j.latest())
		return
	}
	if j.Stall.Alarm.open() || j.Stall.Held || j.Crash.Error != nil || j.Crash.Cancelled {
		return
	}
	listening := max(serviceUp, j.Run.Woken)
	if !j.judgeSilence(p, &j.SDK, listening) {
		j.judgeLostRanks(p, listening)
	}
	// A log that is read from a file has no polls to miss, and one beside a live SDK is not needed.
	if j.Log.Beats && (!j.SDK.stepped() || j.SDK.Lost.open()) {
		j.judgeSilence(p, &j.Log, listening)
	}
}

// judgeSilence reports whether the whole reporter is lost.
func (j *Job) judgeSilence(p *pass, r *reporter, listening instant) bool {
	if r.Arrived == 0 || r.Stopped {
		return false
	}
	quiet := p.now.since(max(r.Arrived, listening))
	limit := max(p.Device.TelemetryLost.MinSilence, 3*r.voice(r.Ranks[0]).Watch.Every)
	f := event.Finding{Kind: event.TelemetryLost, Severity: event.Warning, Variant: event.SourceLog, Quote: r.Failure}
	what, phase := "log follower", ""
	if r == &j.SDK {
		f.Variant, what = event.SourceSDK, "SDK"
		gap, known := j.normalGap(p, r)
		ph := j.phase()
		if !r.Beats {
			if limit = max(limit, 3*gap); !known {
				ph = phaseStartup
			}
		}
		// A long phase can hold up the heartbeats as well as the steps.
		if ph.long() {
			limit = max(limit, p.phaseLimit(ph))
			phase = fmt.Sprintf("It was in %s, whose limit is %s.", phaseWords[ph], inWords(p.phaseLimit(ph)))
		}
	}
	if r == &j.SDK && j.perhapsStopped() {
		limit = max(limit, unpolledWait)
	}
	if quiet < limit {
		return false
	}
	if !r.Lost.open() {
		f.Headline = fmt.Sprintf("cannot be watched: its %s has been silent for %s", what, inWords(quiet))
		f.Summary = sentences(fmt.Sprintf("Nothing has arrived from the job's %s for %s.", what, inWords(quiet)), phase,
			"Whether the job still makes progress is unknown.")
		f.Value = quiet.Seconds()
		r.Lost.raise(p, f, r.Pace.Last.at(r.Seen), r.Pace.Last.at(r.Seen.add(quiet)))
		r.Partly = false
	}
	return true
}

// judgeLostRanks finds ranks that are silent while the job steps on, so that they cannot be what holds it up.
func (j *Job) judgeLostRanks(p *pass, listening instant) {
	r := &j.SDK
	if r.Stopped || len(r.Ranks) < 2 {
		return
	}
	lost := slices.DeleteFunc(r.silentRanks(), func(rank *rankState) bool {
		limit := max(p.Device.TelemetryLost.MinSilence, 3*rank.Watch.Every)
		return rank.Watch.Beat == 0 || r.Pace.Last.At.since(rank.Watch.Seen) < max(2*limit/3, 2*r.Pace.Typical) ||
			!r.Lost.open() && p.now.since(max(rank.Arrived, listening)) < limit
	})
	if len(lost) == 0 {
		r.Lost.close(p, r.Seen)
	} else if !r.Lost.open() {
		f := event.Finding{
			Kind: event.TelemetryLost, Severity: event.Warning, Variant: event.SourceSDK, Count: int64(len(lost)),
			Headline: fmt.Sprintf("is no longer heard from on %d of its %d ranks", len(lost), len(r.Ranks)),
		}
		f.Summary = capitalised(blameSilent(&f, lost)) + " while the job goes on making steps."
		r.Lost.raise(p, f, lost[0].Last.at(lost[0].Watch.Seen), r.Pace.Last.at(r.Seen))
		r.Partly = true
	}
}
