package incident

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// tracked is a finding as the timeline now has it, with its links to others.
type tracked struct {
	event.Finding
	record *record
	// runs are those that the finding touches.
	runs []*jobs.Run
	// until is how long it is known to have lasted.
	until time.Time
	// cut is set when it ended only because its job did.
	cut bool

	cause *tracked
	// leader is a step toward the finding that stands for the group.
	leader *tracked
	hint   string
}

func (t *tracked) root() *tracked {
	for t.leader != nil {
		if t.leader.leader != nil {
			t.leader = t.leader.leader
		}
		t = t.leader
	}
	return t
}

// join makes one group of two. The finding that opened first stands for it, and gives the incident its id.
func join(a, b *tracked) {
	a, b = a.root(), b.root()
	if a.record.Opened > b.record.Opened {
		a, b = b, a
	}
	if a != b {
		b.leader = a
	}
}

// depth counts the causes above a finding.
func (t *tracked) depth() (n int) {
	for c := t.cause; c != nil; c = c.cause {
		n++
	}
	return n
}

// group sorts findings, given in the order opened, into incidents. The result depends on the findings
// and the timeline alone, so late news corrects it and the order of arrival does not matter.
func group(all []*tracked) [][]*tracked {
	linkCauses(all)
	for _, k := range kinships {
		k.link(all)
	}
	var groups [][]*tracked
	place := map[*tracked]int{}
	for _, t := range all {
		if t.root() == t {
			place[t] = len(groups)
			groups = append(groups, nil)
		}
		groups[place[t.root()]] = append(groups[place[t.root()]], t)
	}
	return groups
}

func linkCauses(all []*tracked) {
	type key struct {
		kind      event.Kind
		run, node string
	}
	near := map[key][]*tracked{}
	keys := func(t *tracked, kind event.Kind) (places []key) {
		if kind == event.NodeHardware && t.Job == "" {
			places = append(places, key{kind: kind, node: t.Node})
		}
		for _, r := range t.runs {
			places = append(places, key{kind: kind, run: r.Key})
		}
		return places
	}
	for _, t := range all {
		for _, k := range keys(t, t.Kind) {
			near[k] = append(near[k], t)
		}
	}
	for _, rule := range explanations {
		for _, symptom := range all {
			if symptom.cause != nil || !slices.Contains(rule.symptoms, symptom.Kind) {
				continue
			}
			// Of the devices' findings, only throttling is ever a symptom.
			if symptom.Job == "" && symptom.Kind != event.GPUThrottling {
				continue
			}
			for _, place := range keys(symptom, rule.cause) {
				for _, cause := range near[place] {
					if rule.fits(cause, symptom) && (symptom.cause == nil || nearer(cause, symptom.cause, symptom)) {
						symptom.cause = cause
					}
				}
			}
			if symptom.cause != nil {
				join(symptom, symptom.cause)
			}
		}
	}
}

func nearer(a, b, symptom *tracked) bool {
	return symptom.Onset.Sub(a.Onset).Abs() < symptom.Onset.Sub(b.Onset).Abs()
}

func (x explanation) fits(cause, symptom *tracked) bool {
	for above := cause; above != nil; above = above.cause {
		if above == symptom {
			return false
		}
	}
	if cause.Severity == event.Info && symptom.Severity != event.Info && cause.Kind != event.GPUFault {
		return false
	}
	// A straggler that is known to sit elsewhere is not this device's doing.
	if symptom.Kind == event.Straggler && symptom.Node != "" && cause.Node != "" {
		if symptom.Node != cause.Node || cause.Family == event.FamilyGPU && elsewhere(&cause.Finding, symptom.Device) {
			return false
		}
	}
	return follows(cause, symptom) && (x.when == nil || x.when(&cause.Finding, &symptom.Finding))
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
	if symptom.Kind == event.TrainingStalled && symptom.Detected.After(began) || cause.Kind == event.TrainingStalled {
		began = event.Later(began, symptom.Detected)
	}
	if cause.Kind == event.TrainingStalled && symptom.Kind == event.GPUThrottling {
		return overlap(cause, symptom)
	}
	return !began.Before(cause.Onset) && (!cause.Closed || !symptom.Onset.After(cause.Ended.Add(symptomLag)))
}

// overlap reports whether two findings lasted at the same time. With no clock, it goes by the order of their reports.
func overlap(a, b *tracked) bool {
	return !a.endedBefore(b) && !b.endedBefore(a)
}

func (t *tracked) endedBefore(other *tracked) bool {
	if t.Ended.IsZero() || other.Onset.IsZero() {
		return t.record.Closed != 0 && t.record.Closed < other.record.Opened
	}
	return t.Closed && t.Ended.Add(symptomLag).Before(other.Onset)
}

func (k kinship) link(all []*tracked) {
	var order []string
	places := map[string][]*tracked{}
	for _, t := range all {
		if !slices.Contains(k.kinds, t.Kind) {
			continue
		}
		for _, place := range k.place(t) {
			if places[place] == nil {
				order = append(order, place)
			}
			places[place] = append(places[place], t)
		}
	}
	for _, place := range order {
		kin := places[place]
		slices.SortStableFunc(kin, func(a, b *tracked) int { return a.Onset.Compare(b.Onset) })
		for len(kin) > 1 {
			n := k.chain(kin)
			k.unite(kin[:n])
			kin = kin[n:]
		}
	}
}

// chain counts the findings at the front of kin that each follow on from those before.
func (k kinship) chain(kin []*tracked) int {
	longest := kin[0]
	for i := 1; i < len(kin); i++ {
		if k.within > 0 && kin[i].Onset.Sub(kin[i-1].Onset) > k.within || k.within == 0 && !overlap(longest, kin[i]) {
			return i
		}
		if longest.Closed && (!kin[i].Closed || !kin[i].Ended.Before(longest.Ended)) {
			longest = kin[i]
		}
	}
	return len(kin)
}

func (k kinship) unite(kin []*tracked) {
	devices := map[[2]string]bool{}
	for _, t := range kin {
		devices[[2]string{t.Node, t.Device}] = true
	}
	if len(devices) < k.least {
		return
	}
	for _, t := range kin {
		join(kin[0], t)
		if t.Device != "tcp" {
			t.hint = cmp.Or(t.hint, k.hint)
		}
	}
}
