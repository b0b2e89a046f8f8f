package replay

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
)

// The ways in which an incident differs under other settings.
const (
	Gained  = "gained"
	Lost    = "lost"
	Earlier = "earlier"
	Later   = "later"
	Same    = "same"
)

// Change is one incident under two settings.
type Change struct {
	Change string `json:"change"`
	// Seconds and Steps are how much later it was detected, where they are known.
	Seconds float64 `json:"seconds,omitempty"`
	Steps   int64   `json:"steps,omitempty"`
	// Incident is as the other settings have it, unless it was lost.
	Incident incident.Incident `json:"incident"`
}

// Compare pairs the incidents of one input under two settings.
func Compare(before, after []incident.Incident) []Change {
	var changes []Change
	unpaired := slices.Clone(after)
	for _, old := range before {
		at := slices.IndexFunc(unpaired, func(other incident.Incident) bool { return sameFault(&old, &other) })
		if at < 0 {
			changes = append(changes, Change{Change: Lost, Incident: old})
			continue
		}
		change := Change{Change: Same, Incident: unpaired[at], Seconds: unpaired[at].Opened.Sub(old.Opened).Seconds()}
		if a, b := old.Findings[0].DetectedStep, unpaired[at].Findings[0].DetectedStep; a != nil && b != nil && old.Opened.IsZero() {
			change.Steps = *b - *a
		}
		if change.Seconds > 0 || change.Steps > 0 {
			change.Change = Later
		} else if change.Seconds < 0 || change.Steps < 0 {
			change.Change = Earlier
		}
		changes, unpaired = append(changes, change), slices.Delete(unpaired, at, at+1)
	}
	for _, gained := range unpaired {
		changes = append(changes, Change{Change: Gained, Incident: gained})
	}
	slices.SortStableFunc(changes, func(a, b Change) int { return a.Incident.Opened.Compare(b.Incident.Opened) })
	return changes
}

// sameFault reports whether two incidents have a finding about the same thing at the same time.
func sameFault(a, b *incident.Incident) bool {
	for _, f := range a.Findings {
		for _, g := range b.Findings {
			same := f.Kind == g.Kind && f.Job == g.Job && f.Attempt == g.Attempt && (f.Job != "" || f.Node == g.Node && f.Device == g.Device)
			if same && !endsBefore(f.Closed, f.Ended, g.Onset) && !endsBefore(g.Closed, g.Ended, f.Onset) {
				return true
			}
		}
	}
	return false
}

func endsBefore(closed bool, ended, onset time.Time) bool { return closed && ended.Before(onset) }
