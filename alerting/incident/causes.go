package incident

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// How far apart a cause and its symptom may be.
const (
	// symptomLead allows for onsets being estimates, and for sources that sample slowly.
	symptomLead = 2 * time.Minute
	symptomLag  = time.Minute
)

// place is where a cause must be to touch a symptom: in its run or, between devices, on its node.
type place struct {
	run, node string
	// unplaced stands for those of the node's GPUs that are known only by their PCI address.
	unplaced bool
}

// linkCauses gives each symptom one cause: the nearest in time, by the first link that fits.
func linkCauses(all []*tracked, kinds kind.Catalog) {
	near := map[event.Kind]map[place][]*tracked{}
	var symptoms, ofDevices []*tracked
	for _, t := range all {
		if near[t.Kind] == nil {
			near[t.Kind] = map[place][]*tracked{}
		}
		for p := range t.places {
			near[t.Kind][p] = append(near[t.Kind][p], t)
		}
		if p := (place{node: t.Node, unplaced: true}); t.Job == "" && t.Family == event.FamilyGPU && jobs.Unplaced(t.Device) {
			near[t.Kind][p] = append(near[t.Kind][p], t)
		}
		// Of the devices' findings, only a slow GPU is a symptom by its effect.
		if t.Job != "" || t.Effect == event.SlowGPU {
			symptoms = append(symptoms, t)
		} else {
			ofDevices = append(ofDevices, t)
		}
	}
	for name, link := range kinds.Links {
		if near[name] == nil {
			continue
		}
		for _, symptom := range symptoms {
			if symptom.cause == nil && slices.Contains(link.Effects, symptom.Effect) {
				symptom.findCause(link, near[name])
			}
		}
		if link.Signals == nil {
			continue
		}
		for _, symptom := range ofDevices {
			if onNode := (place{node: symptom.Node}); symptom.cause == nil && slices.Contains(link.Signals, symptom.Signal) {
				symptom.findCause(link, map[place][]*tracked{onNode: near[name][onNode]})
			}
		}
	}
}

func (t *tracked) places(yield func(place) bool) {
	if t.Job == "" && !yield(place{node: t.Node}) {
		return
	}
	for _, r := range t.runs {
		if !yield(place{run: r.Key}) {
			return
		}
	}
}

// reach gives the places where a symptom's cause may be.
func (t *tracked) reach(yield func(place) bool) {
	for _, node := range t.aloneOn {
		if !yield(place{node: node, unplaced: true}) {
			return
		}
	}
	t.places(yield)
}

func (t *tracked) findCause(link *kind.Link, near map[place][]*tracked) {
	for p := range t.reach {
		for _, cause := range near[p] {
			if fits(link, cause, t) && (t.cause == nil || nearer(cause, t.cause, t)) {
				t.cause = cause
			}
		}
	}
	if t.cause != nil {
		join(t, t.cause)
	}
}

func nearer(a, b, symptom *tracked) bool {
	return symptom.Onset.Sub(a.Onset).Abs() < symptom.Onset.Sub(b.Onset).Abs()
}

func fits(link *kind.Link, cause, symptom *tracked) bool {
	for above := cause; above != nil; above = above.cause {
		if above == symptom {
			return false
		}
	}
	if cause.Severity == event.Info && symptom.Severity != event.Info && !cause.spec.CauseAtInfo {
		return false
	}
	// A straggler that is known to sit elsewhere is not this device's doing.
	if symptom.Effect == event.SlowRank && symptom.Node != "" && cause.Node != "" {
		if symptom.Node != cause.Node || cause.Family == event.FamilyGPU && elsewhere(&cause.Finding, symptom.Device) {
			return false
		}
	}
	return follows(cause, symptom) && !severed(cause, symptom) && (link.When == nil || link.When(&cause.Finding, &symptom.Finding))
}

// mayExplain reports whether one of a finding's links fits another, wherever the two are.
func mayExplain(cause, symptom *tracked) bool {
	for n := range cause.spec.Explains {
		link := &cause.spec.Explains[n]
		if (slices.Contains(link.Effects, symptom.Effect) || slices.Contains(link.Signals, symptom.Signal)) && fits(link, cause, symptom) {
			return true
		}
	}
	return false
}

func elsewhere(gpu *event.Finding, rankDevice string) bool {
	isIndex := len(rankDevice) <= 2
	return rankDevice != "" && rankDevice != gpu.Device && rankDevice != gpu.UUID && (isIndex || gpu.UUID != "")
}

// follows reports whether the symptom began while the cause lasted.
func follows(cause, symptom *tracked) bool {
	if cause.Onset.IsZero() || symptom.Onset.IsZero() {
		return overlap(cause, symptom)
	}
	// What took long to detect is dated the more roughly.
	began := symptom.Onset.Add(max(symptomLead, symptom.Detected.Sub(symptom.Onset)/3))
	// A stall is dated from the last step, which with slow steps is long before what stopped the next.
	if symptom.Effect == event.Stalled && symptom.Detected.After(began) || cause.Effect == event.Stalled {
		began = event.Later(began, symptom.Detected)
	}
	if cause.Effect == event.Stalled && symptom.Effect == event.SlowGPU {
		return overlap(cause, symptom)
	}
	return !began.Before(cause.Onset) && (!cause.Closed || !symptom.Onset.After(cause.Ended.Add(symptomLag)))
}
