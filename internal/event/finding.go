package event

import (
	"strconv"
	"strings"
	"time"
)

// Finding is one detector's verdict on one device, rank or job. A detector hands over the
// whole finding when it opens, when it changes in a way that matters, and when it ends.
type Finding struct {
	Kind     Kind     `json:"kind"`
	Severity Severity `json:"severity"`
	// Variant tells apart faults of one kind on one subject, such as an Xid's code or an error's class.
	Variant string `json:"variant,omitempty"`
	// Effect and Blame come from the kind's description.
	Effect Effect `json:"effect,omitempty"`
	Blame  Blame  `json:"blame,omitempty"`

	Node   string `json:"node,omitempty"`
	Device string `json:"device,omitempty"`
	UUID   string `json:"uuid,omitempty"`
	// Nodes are those of a job that has crashed, up to MaxFindingNodes. Where it had only one, that is also its Node.
	Nodes []string `json:"nodes,omitempty"`
	// Family is the device's. A GPU's finding goes to the job that holds it, any other to every job on the node.
	Family Family `json:"family,omitempty"`
	// Job is set on the findings of a job's own detectors. Their Node and Device, if any, are the guilty rank's.
	Job     string `json:"job,omitempty"`
	Attempt int    `json:"attempt,omitempty"`
	Rank    *int   `json:"rank,omitempty"`
	// Suspect is a job that probably causes a shared fault, as in a metadata storm.
	Suspect string `json:"suspect,omitempty"`
	// OwnFault marks a device's finding that the application causes, of which operators are not told.
	OwnFault bool `json:"own_fault,omitempty"`
	// OwnRule marks the finding of a rule that the job's owner wrote. Its Kind is the rule's name, and only the job's people are told.
	OwnRule bool `json:"own_rule,omitempty"`

	// Onset, Detected and Ended are on the source's clock, and zero when it has none.
	Onset        time.Time `json:"onset,omitzero"`
	Detected     time.Time `json:"detected,omitzero"`
	Ended        time.Time `json:"ended,omitzero"`
	OnsetStep    *int64    `json:"onset_step,omitempty"`
	DetectedStep *int64    `json:"detected_step,omitempty"`
	// Closed is set when the finding has ended. Ended is then when the fault itself stopped.
	Closed bool   `json:"closed,omitempty"`
	Ending Ending `json:"ending,omitempty"`
	// Needs marks a standing fault of a node or a device, and Repair says what ended it.
	Needs  Remedy `json:"needs,omitempty"`
	Repair Repair `json:"repair,omitzero"`
	// Seen is how long a device's fault is known to have lasted. Its finding stays open for a while longer.
	Seen time.Time `json:"-" cbor:"seen,omitzero"`
	// Ongoing marks a report in which only Seen has moved.
	Ongoing bool `json:"-"`

	// Detectors leave the words empty, and the kind's description writes them from the facts.
	// Headline is a short clause for a subject line. A device's is whole: "GPU 1 on n01 is thermally
	// throttled". A job's follows the words "Job 4242": "is 38% slower".
	Headline string `json:"headline"`
	// SteadyHeadline is set if Headline tells a length that is still growing, and tells it in long strides.
	SteadyHeadline string `json:"-" cbor:"steady_headline,omitzero"`
	// Subject and Predicate are a device's headline without its node: "GPU 1", "is thermally throttled".
	Subject   string `json:"subject,omitempty"`
	Predicate string `json:"predicate,omitempty"`
	// Summary gives the evidence against the usual value, in a sentence or two.
	Summary string `json:"summary"`
	// Advice is what the job's owner can do, where that is more specific than the kind's runbook.
	Advice string `json:"advice,omitempty"`
	// Place is the line of the job's own code, as "train.py:88".
	Place string `json:"place,omitempty"`
	// Quote is text from outside: an error line, a stack or a kernel message.
	Quote string `json:"quote,omitempty"`
	// Stacks says where a stalled job's ranks are, the odd ones first. It is for the job's own people alone.
	Stacks []RankGroup `json:"stacks,omitempty"`

	// Signal is the one to chart, and Value and Usual its finite readings, in the unit that Summary uses.
	Signal Signal  `json:"signal,omitempty"`
	Value  float64 `json:"value,omitempty"`
	Usual  float64 `json:"usual,omitempty"`
	// Reads are the signals and metrics to chart for a job's own rule.
	Reads []string `json:"reads,omitempty"`
	// Waste is the share of GPU time lost while the finding lasts, from 0 to 1.
	Waste float64 `json:"waste,omitempty"`
	// Count is how many times a repeated fault occurred.
	Count int64 `json:"count,omitempty"`
	Facts Facts `json:"-" cbor:"facts,omitempty"`
}

// MaxFindingNodes bounds a finding's Nodes.
const MaxFindingNodes = 64

// OfCluster reports whether the finding is the operators' to mend, and not the job's owner's.
func (f *Finding) OfCluster() bool { return f.Job == "" && !f.OwnFault || f.Blame == BlameCluster }

// OnLocalDisk reports whether the finding is on a node's own disk, whose name means another disk on every node.
func (f *Finding) OnLocalDisk() bool { return f.Family == FamilyStorage && f.Variant == VariantLocal }

// VariantLocal is the variant of a finding on a node's own disk.
const VariantLocal = "local"

// Key names what a finding is about. A detector has at most one finding open for a key,
// and never changes these fields while it is open.
func (f *Finding) Key() string {
	parts := []string{string(f.Kind), f.Variant, f.Job, strconv.Itoa(f.Attempt)}
	if f.Job == "" {
		return strings.Join(append(parts, f.Node, f.Device), "\x00")
	}
	if f.Effect == Crashed {
		parts[1] = "" // A run dies once, and its root error may come to light later.
	}
	// A job's other findings may learn their rank later, but each straggler is its own.
	if f.Effect == SlowRank && f.Rank != nil {
		parts = append(parts, strconv.Itoa(*f.Rank))
	}
	return strings.Join(parts, "\x00")
}

// Severity says how much a finding matters.
type Severity string

// The severities: for the record; slowed or at risk; stopped or worthless.
const (
	Info     Severity = "info"
	Warning  Severity = "warning"
	Critical Severity = "critical"
)

// Level orders severities from 1. An unknown one is 0.
func (s Severity) Level() int {
	switch s {
	case Info:
		return 1
	case Warning:
		return 2
	case Critical:
		return 3
	}
	return 0
}
