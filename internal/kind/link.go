package kind

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// Link says that a finding explains some effects in a job that it touches. A symptom takes one cause: the first that fits.
type Link struct {
	Effects []event.Effect
	// Signals, in place of Effects, make it explain what is found by these signals on other devices of its node.
	Signals []event.Signal
	// When narrows the link. Nil means always.
	When Condition
	Tier Tier
}

// Tier orders links, so that the likelier cause is tried first.
type Tier uint8

// The tiers, in the order tried.
const (
	// Direct is a fault of the cluster that usually has the effect.
	Direct Tier = iota
	// Indirect is a fault of the cluster that only sometimes has it.
	Indirect
	// InJob is one of the job's own findings.
	InJob
	// Aftermath is what is left to see of a job that has stopped.
	Aftermath
)

// Links goes through every kind's links, in the order in which they are tried.
func (c Catalog) Links(yield func(event.Kind, *Link) bool) {
	for tier := range Aftermath + 1 {
		for _, s := range c {
			for i := range s.Explains {
				if s.Explains[i].Tier == tier && !yield(s.Name, &s.Explains[i]) {
					return
				}
			}
		}
	}
}

// Effects lists the effects of a Link.
func Effects(effects ...event.Effect) []event.Effect { return effects }

// Condition compares a possible cause with a symptom.
type Condition func(cause, symptom *event.Finding) bool

// Recent is how soon after a lesser fault a job must stop for that fault to be the reason.
const Recent = 5 * time.Minute

// Both asks for two conditions.
func Both(a, b Condition) Condition {
	return func(cause, symptom *event.Finding) bool { return a(cause, symptom) && b(cause, symptom) }
}

// Together holds when the two began at about the same time, or have no clock.
func Together(cause, symptom *event.Finding) bool {
	return cause.Onset.IsZero() || symptom.Onset.IsZero() || symptom.Onset.Sub(cause.Onset).Abs() <= Recent
}

// Acute keeps a warning that has stood for days from taking the blame for whatever happens next.
func Acute(cause, symptom *event.Finding) bool {
	// A stall is dated from the last step that was seen, which in a buffered log may be long before.
	found := symptom.Effect == event.Stalled && !cause.Onset.IsZero() && symptom.Detected.Sub(cause.Onset).Abs() <= Recent
	return cause.Severity == event.Critical || Together(cause, symptom) || found
}

// CrashOf accepts a crash of the classes given, or one of which only the scheduler has spoken.
func CrashOf(classes ...event.ErrorClass) Condition {
	return func(_, crash *event.Finding) bool {
		class := event.ErrorClass(crash.Variant)
		return class == "" || class == event.ClassFailed || slices.Contains(classes, class)
	}
}

// Group says that findings in the same place are one fault, seen several times. Kinds that share a Group are grouped with each other.
type Group struct {
	Places Places
	// Within is how close their onsets must be. Zero asks only that they overlap.
	Within time.Duration
	// Longest, if set, is how far apart the first and the last onset may be, so that an endless series is not one incident.
	Longest time.Duration
	// Least is how many devices it takes.
	Least int
	// Unexplained leaves out a finding that has a cause, since it belongs with that cause.
	Unexplained bool
	// WarnAt, if set, is how many findings make a warning of what alone is only for the record.
	WarnAt int
	// Hint, if set, says what the pattern points at.
	Hint func(*event.Finding) string
}

// Signature names a fact that keeps apart the findings of one kind in an array's tasks, such as two different errors.
const Signature = "signature"

// A node's finding touches every job there, unless it has the fact OneVictim. It then touches the job
// that the fact Victim names or, without a name, the node's only job.
const (
	OneVictim = "one_victim"
	Victim    = "victim"
)

// Victims names a fact that lists, one a line, the keys of the runs that a Chancy fault has hurt. Their own incidents may be long over.
const Victims = "victims"

// Places names what a finding may have in common with others, given the runs that it touches.
type Places func(f *event.Finding, runs []*jobs.Run) []string

// SameDevice groups the findings on one device of one node.
func SameDevice(f *event.Finding, _ []*jobs.Run) []string { return []string{f.Node + " " + f.Device} }

// SameNode groups the findings on one node.
func SameNode(f *event.Finding, _ []*jobs.Run) []string { return []string{f.Node} }

// SameJob groups the findings that touch one run.
func SameJob(_ *event.Finding, runs []*jobs.Run) (places []string) {
	for _, r := range runs {
		places = append(places, r.Key)
	}
	return places
}

// SameJobAndNode groups the findings that touch one run on one node.
func SameJobAndNode(f *event.Finding, runs []*jobs.Run) (places []string) {
	for _, r := range runs {
		places = append(places, r.Key+" "+f.Node)
	}
	return places
}
