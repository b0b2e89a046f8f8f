package incident

import (
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// explanation says that a cause accounts for some symptoms in a job that it touches.
type explanation struct {
	cause    event.Kind
	symptoms []event.Kind
	// when narrows the rule. Nil means always.
	when func(cause, symptom *event.Finding) bool
}

var (
	slow    = []event.Kind{event.StepSlowdown, event.Straggler}
	slowNet = []event.Kind{event.StepSlowdown, event.AllReduceSlow}
	slowIO  = []event.Kind{event.StepSlowdown, event.Straggler, event.StorageSlow}
	stopped = []event.Kind{event.TrainingStalled, event.GPUIdle}
	crashed = []event.Kind{event.TrainingCrashed}
	silent  = []event.Kind{event.GPUIdle, event.TelemetryLost}
)

// explanations is all that jobwatch knows of cause and symptom. A symptom takes one cause: the first that fits.
var explanations = []explanation{
	{event.NodeHardware, []event.Kind{event.GPUThrottling}, coolingOrPower},
	{event.GPUFault, slices.Concat(stopped, slowNet, slow), acute},
	{event.GPUFault, crashed, both(acute, crashOf(event.ClassCUDAError, event.ClassECC, event.ClassNCCLTimeout, event.ClassNCCLError, event.ClassException, event.ClassSignal, event.ClassNodeFailure))},
	{event.GPUFault, []event.Kind{event.LossNonFinite, event.GradientAnomaly}, together},
	{event.GPUThrottling, slow, nil},

	{event.LinkDegraded, slowNet, nil},
	{event.LinkDegraded, stopped, acute},
	{event.LinkDegraded, crashed, both(acute, crashOf(event.ClassNCCLTimeout, event.ClassNCCLError))},
	{event.RetransmitSpike, slowNet, nil},
	{event.FabricCongestion, slowNet, nil},

	{event.MetadataStall, slices.Concat(stopped, slowIO), nil},
	{event.MetadataStall, crashed, crashOf(event.ClassNCCLTimeout)},
	{event.StorageSlow, slowIO, nil},
	{event.StorageSlow, stopped, acute},
	{event.StorageFull, crashed, func(_, crash *event.Finding) bool { return outOfSpace(crash.Quote) }},

	{event.RetransmitSpike, stopped, acute},
	{event.RetransmitSpike, crashed, both(acute, crashOf(event.ClassNCCLTimeout, event.ClassNCCLError))},
	{event.NodeHardware, crashed, both(acute, crashOf(event.ClassNodeFailure, event.ClassSignal))},
	{event.TelemetryLost, stopped, both(together, silentBefore)},
	{event.TelemetryLost, crashed, both(silentBefore, crashOf(event.ClassNodeFailure, event.ClassNCCLTimeout, event.ClassNCCLError))},

	{event.Straggler, []event.Kind{event.StepSlowdown}, nil},
	{event.AllReduceSlow, []event.Kind{event.StepSlowdown}, nil},
	// A loss that jumps and stays up is later also seen to be above its best.
	{event.LossSpike, []event.Kind{event.LossDivergence}, foundFirst},
	{event.LossNonFinite, crashed, both(together, crashOf(event.ClassException))},
	// Ranks that time out were waiting for the one that hung. Any other crash leaves its peers hanging.
	{event.TrainingStalled, crashed, func(_, crash *event.Finding) bool { return afterHang(crash) }},
	{event.TrainingCrashed, []event.Kind{event.TrainingStalled}, nil},
	{event.TrainingCrashed, silent, nil},
	{event.TrainingStalled, silent, nil},
	// Throttling does not hang a job, but when the two begin together they are one piece of news.
	{event.TrainingStalled, []event.Kind{event.GPUThrottling}, together},
}

// How far apart a cause and its symptom may be.
const (
	// symptomLead allows for onsets being estimates, and for sources that sample slowly.
	symptomLead = 2 * time.Minute
	symptomLag  = time.Minute
	// recent is how soon after a lesser fault a job must stop for that fault to be the reason.
	recent = 5 * time.Minute
)

type condition = func(cause, symptom *event.Finding) bool

func both(a, b condition) condition {
	return func(cause, symptom *event.Finding) bool { return a(cause, symptom) && b(cause, symptom) }
}

func together(cause, symptom *event.Finding) bool {
	return cause.Onset.IsZero() || symptom.Onset.IsZero() || symptom.Onset.Sub(cause.Onset).Abs() <= recent
}

func foundFirst(cause, symptom *event.Finding) bool { return cause.Detected.Before(symptom.Detected) }

// acute keeps a warning that has stood for days from taking the blame for whatever happens next.
func acute(cause, symptom *event.Finding) bool {
	// A stall is dated from the last step that was seen, which in a buffered log may be long before.
	found := symptom.Kind == event.TrainingStalled && !cause.Onset.IsZero() && symptom.Detected.Sub(cause.Onset).Abs() <= recent
	return cause.Severity == event.Critical || together(cause, symptom) || found
}

// silentBefore accepts a whole node that fell silent first. One that still reported once the job was in trouble is not to blame.
func silentBefore(cause, symptom *event.Finding) bool {
	whole := cause.Job == "" && cause.Node != "" && cause.Device == "" && cause.Family == "" && cause.Variant != variantClock
	switch {
	case symptom.Variant == string(event.ClassNodeFailure):
		return whole
	case symptom.Kind == event.TrainingCrashed:
		return whole && symptom.Node != cause.Node && symptom.Onset.Sub(cause.Onset) > oneSample
	}
	return whole && symptom.Detected.Sub(cause.Onset) > 2*oneSample
}

func coolingOrPower(cause, _ *event.Finding) bool {
	other := []event.Signal{event.NodeRAMCorrected, event.NodeRAMUncorrected, event.NodeRAIDDisks, event.NodeRAIDActiveDisks}
	return !slices.Contains(other, cause.Signal)
}

// crashOf accepts the classes given, and a crash of which only the scheduler has spoken.
func crashOf(classes ...event.ErrorClass) condition {
	return func(_, crash *event.Finding) bool {
		return crash.Variant == "" || crash.Variant == string(event.StateFailed) || slices.Contains(classes, event.ErrorClass(crash.Variant))
	}
}

func afterHang(crash *event.Finding) bool {
	class := event.ErrorClass(crash.Variant)
	return class == event.ClassNCCLTimeout || class == event.ClassTimeLimit || class == event.ClassNCCLError ||
		crash.Detected.Sub(crash.Onset) < recent && strings.Contains(strings.ToLower(crash.Quote), "timed out")
}

func outOfSpace(quote string) bool {
	quote = strings.ToLower(quote)
	return slices.ContainsFunc([]string{"no space left", "quota exceeded", "enospc", "write failed", "failed writing"},
		func(words string) bool { return strings.Contains(quote, words) })
}

// kinship says that findings with the same place are one fault seen several times.
type kinship struct {
	kinds []event.Kind
	// place returns what the findings have in common, or nothing for one that the rule does not cover.
	place func(*tracked) []string
	// within is how close their onsets must be. Zero asks only that they overlap.
	within time.Duration
	// least is how many it takes, counted by node and device.
	least int
	// hint is what the pattern points at.
	hint string
}

var fabric = []event.Kind{event.LinkDegraded, event.RetransmitSpike, event.FabricCongestion}

const (
	variantClock = "clock"
	variantLocal = "local"
)

var kinships = []kinship{
	{kinds: []event.Kind{event.MetadataStall, event.StorageSlow}, place: fileSystem},
	{kinds: []event.Kind{event.StorageFull}, place: fileSystem},
	{kinds: fabric, place: device},
	{kinds: fabric, place: jobsTouched, within: 2 * time.Minute},
	{kinds: fabric, place: rail, within: 2 * time.Minute, least: 3, hint: "which points at one leaf switch"},
	{kinds: []event.Kind{event.GPUFault}, place: device, within: 15 * time.Second},
	{kinds: []event.Kind{event.GPUFault}, place: jobsOnNode, within: 15 * time.Second},
	{kinds: []event.Kind{event.GPUThrottling}, place: jobsOnNode, within: 2 * time.Minute},
	{kinds: []event.Kind{event.GPUThrottling, event.GPUFault}, place: kindOnNode, within: 2 * time.Minute, least: 3},
	{kinds: []event.Kind{event.NodeHardware}, place: kindOnNode, within: 2 * time.Minute},
	{kinds: []event.Kind{event.TelemetryLost}, place: lostTogether, within: 90 * time.Second},
	{kinds: []event.Kind{event.LossNonFinite, event.GradientAnomaly, event.LossDivergence, event.LossSpike}, place: jobsTouched},
	{kinds: []event.Kind{event.Straggler}, place: jobsTouched},
	{kinds: []event.Kind{event.TrainingCrashed}, place: jobsTouched, within: recent},
	{kinds: []event.Kind{event.QueueWait}, place: owner},
	{kinds: event.Kinds(), place: array, within: retention},
}

func device(t *tracked) []string { return []string{t.Node + " " + t.Device} }

func kindOnNode(t *tracked) []string { return []string{t.Node + " " + string(t.Kind)} }

func fileSystem(t *tracked) []string {
	switch {
	case t.Job != "":
		return nil
	case t.Variant == variantLocal:
		return device(t)
	}
	return []string{t.Device}
}

func rail(t *tracked) []string { return []string{t.Device} }

func jobsTouched(t *tracked) (places []string) {
	for _, r := range t.runs {
		places = append(places, r.Key)
	}
	return places
}

func jobsOnNode(t *tracked) []string {
	places := jobsTouched(t)
	for i := range places {
		places[i] += " " + t.Node
	}
	return places
}

func lostTogether(t *tracked) []string {
	if t.Variant == variantClock {
		return []string{variantClock}
	}
	return []string{"silence"}
}

func owner(t *tracked) []string {
	if len(t.runs) == 0 || t.runs[0].User == "" {
		return nil
	}
	return []string{t.runs[0].User + " " + t.Variant}
}

// array joins what the tasks of one array do by themselves. A task that a device has hurt belongs with that device.
func array(t *tracked) []string {
	if t.Job == "" || t.cause != nil || len(t.runs) == 0 || t.runs[0].Array == "" {
		return nil
	}
	return []string{t.runs[0].Array + " " + string(t.Kind)}
}
