package replay

import (
	"fmt"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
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
	// Rerouted is set when its severity or its recipients differ.
	Rerouted bool `json:"rerouted,omitempty"`
	// Incident is as the other settings have it, unless it was lost.
	Incident incident.Incident `json:"incident"`
}

// Compare pairs the incidents of one input under two settings.
func Compare(before, after []incident.Incident) []Change {
	var changes []Change
	// A month has too many incidents to try each against each.
	about, paired := map[subject][]int{}, make([]bool, len(after))
	for n := range after {
		for i := range after[n].Findings {
			key := subjectOf(&after[n].Findings[i])
			about[key] = append(about[key], n)
		}
	}
	for _, old := range before {
		at := len(after)
		for i := range old.Findings {
			candidates := about[subjectOf(&old.Findings[i])]
			if found := slices.IndexFunc(candidates, func(n int) bool { return n < at && !paired[n] && sameFault(&old, &after[n]) }); found >= 0 {
				at = candidates[found]
			}
		}
		if at == len(after) {
			changes = append(changes, Change{Change: Lost, Incident: old})
			continue
		}
		change := Change{Change: Same, Incident: after[at], Seconds: after[at].Opened.Sub(old.Opened).Seconds()}
		change.Rerouted = old.Severity != after[at].Severity || !slices.EqualFunc(old.Recipients, after[at].Recipients, sameAddress)
		if a, b := old.Findings[0].DetectedStep, after[at].Findings[0].DetectedStep; a != nil && b != nil && old.Opened.IsZero() {
			change.Steps = *b - *a
		}
		if change.Seconds > 0 || change.Steps > 0 {
			change.Change = Later
		} else if change.Seconds < 0 || change.Steps < 0 {
			change.Change = Earlier
		}
		changes, paired[at] = append(changes, change), true
	}
	for n, gained := range after {
		if !paired[n] {
			changes = append(changes, Change{Change: Gained, Incident: gained})
		}
	}
	slices.SortStableFunc(changes, func(a, b Change) int { return a.Incident.Opened.Compare(b.Incident.Opened) })
	return changes
}

func sameAddress(a, b incident.Told) bool { return a.Recipient == b.Recipient }

// subject is what a finding is about: a kind, in a run or on a device.
type subject struct {
	kind              event.Kind
	job, node, device string
	attempt           int
}

func subjectOf(f *event.Finding) subject {
	if f.Job != "" {
		return subject{kind: f.Kind, job: f.Job, attempt: f.Attempt}
	}
	return subject{kind: f.Kind, node: f.Node, device: f.Device}
}

func tally(changes []Change) map[string]int {
	counts := map[string]int{Gained: 0, Lost: 0, Earlier: 0, Later: 0, Same: 0}
	for i := range changes {
		counts[changes[i].Change]++
	}
	return counts
}

func tallyWords(counts map[string]int) string {
	return fmt.Sprintf("%d gained, %d lost, %d earlier, %d later, %d the same.", counts[Gained], counts[Lost], counts[Earlier], counts[Later], counts[Same])
}

// sameFault reports whether two incidents have a finding about the same thing at the same time.
func sameFault(a, b *incident.Incident) bool {
	for _, f := range a.Findings {
		for _, g := range b.Findings {
			if subjectOf(&f) == subjectOf(&g) && !endsBefore(f.Closed, f.Ended, g.Onset) && !endsBefore(g.Closed, g.Ended, f.Onset) {
				return true
			}
		}
	}
	return false
}

func endsBefore(closed bool, ended, onset time.Time) bool { return closed && ended.Before(onset) }
