// Package kind is how a kind of finding describes itself to the stages after its detector: what it means for a job, whose
// fault it is, what it can explain, and how it is worded and charted. Each description stands beside its detector.
package kind

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Spec describes one kind.
type Spec struct {
	// Name is also that of the kind's settings and its runbook.
	Name event.Kind
	// Severity is that of a finding which sets none. Unset, it is a warning.
	Severity event.Severity
	// Effect is what makes a finding a symptom of others. A device's finding that is only ever a cause has none,
	// unless it is Crashed: that one kills the jobs that hold the node, and no later job meets it.
	Effect event.Effect
	// Blame says whose fault a finding is. Unset, the finding may say, or else a device's is the cluster's and a job's is unknown.
	Blame func(*event.Finding) event.Blame
	// ShowsCluster marks a job's kind that can blame the cluster, whose settings a user therefore cannot change.
	ShowsCluster bool

	Explains []Link
	Groups   []*Group
	// Leads puts the kind first among an incident's causes that nothing else tells apart.
	Leads bool
	// Chancy marks a fault that many jobs outlive, so that it hurts only its Victims and those whose symptoms it explains.
	Chancy bool
	// CauseAtInfo lets a finding that is only for the record explain graver ones.
	CauseAtInfo bool

	// OnlyOfJobs marks a kind that is never found on a node. It follows from the kind's detectors.
	OnlyOfJobs bool

	// Words writes a finding's facts.
	Words func(*event.Finding) Words
	// Lasting, if set, writes the headline again for a finding that has gone on since it was detected. It is empty for one whose headline tells no length.
	// Other words are written once, so a figure in them that ages must say that it is from the detection.
	Lasting func(f *event.Finding, lasted time.Duration) string
	// Waits marks a kind whose findings on a job last while nothing is heard of it, so that the service's clock gives their length.
	Waits bool
	// Charts lists the signals that show a finding best, the most telling first. Unset, it is the finding's own.
	Charts func(*event.Finding) []event.Signal
	// UsualIsNoLevel says that a finding's Usual is a limit or a single value, which its chart must not show as the usual one.
	UsualIsNoLevel func(*event.Finding) bool
}

// Words are a finding as people read it.
type Words struct {
	// Subject names a device without its node, such as "GPU 1". A job's finding has none.
	Subject string
	// Predicate follows the subject and its node, or the words "Job 4242". With neither, it is the whole headline.
	Predicate string
	Summary   string
	// Advice, if set, stands in for the runbook's next step.
	Advice string
}

// AtDetection begins a sentence whose figure ages.
const AtDetection = "When this was detected, "

// Tense picks the words for a finding that is open, or for one that is over.
func Tense(f *event.Finding, open, closed string) string {
	if f.Closed {
		return closed
	}
	return open
}

// Catalog is the kinds that an engine knows. Where two could explain one symptom, the earlier does.
type Catalog []*Spec

// Of returns a kind's description. One that is not listed is a rule, a job's own or since removed, whose findings describe themselves.
func (c Catalog) Of(name event.Kind) *Spec {
	if i := slices.IndexFunc(c, func(s *Spec) bool { return s.Name == name }); i >= 0 {
		return c[i]
	}
	return &Spec{Name: name, Groups: OfRules}
}

// Names lists the kinds.
func (c Catalog) Names() Names {
	names := make(Names, len(c))
	for i, s := range c {
		names[i] = s.Name
	}
	return names
}

// Names are those of the kinds that are known.
type Names []event.Kind

// Check refuses a name that is no kind's.
func (known Names) Check(name event.Kind) error {
	if !slices.Contains(known, name) {
		return fmt.Errorf("unknown kind %.40q: use one of %v", name, known)
	}
	return nil
}

// Always blames the same party for every finding.
func Always(blame event.Blame) func(*event.Finding) event.Blame {
	return func(*event.Finding) event.Blame { return blame }
}

// Classify fills in all that follows from a finding's kind, other than its words.
func (s *Spec) Classify(f *event.Finding) {
	f.Kind, f.Effect, f.Severity = s.Name, s.Effect, cmp.Or(f.Severity, s.Severity, event.Warning)
	switch {
	case s.Blame != nil:
		f.Blame = s.Blame(f)
	case f.Blame != "":
	case f.OwnFault:
		f.Blame = event.BlameJob
	case f.Job == "":
		f.Blame = event.BlameCluster
	default:
		f.Blame = event.BlameUnknown
	}
}

// EndingWords says why a finding was closed although its fault was not seen to stop.
func EndingWords(ending event.Ending) string {
	return map[event.Ending]string{
		event.EndingTurnedOff:    "Its detector was turned off.",
		event.EndingRuleChanged:  "Its rule was changed or removed.",
		event.EndingLapsed:       "Alertmanager neither repeated nor resolved it.",
		event.EndingOutOfService: "The node is out of service.",
		event.EndingStageEnded:   "Its stage of the job ended before it was seen to clear.",
		event.EndingNodeWorks:    "Jobs have since gone on there, so only its reports are lost.",
		event.EndingEverywhere:   "Jobs have since failed in the same way on other nodes.",
		event.EndingJobsWork:     "Jobs have since kept succeeding there.",
		event.EndingSuspended:    "The scheduler had suspended the job.",
		event.EndingCancelled:    "The job had been cancelled.",
		event.EndingOutlived:     "The job has since gone on.",
		event.EndingOwnSettings:  "The job has since turned out to have settings of its own.",
		event.EndingLateSteps:    "Steps from that time have since arrived.",
	}[ending]
}

// Word writes a finding's headline and summary. One that comes with words of its own keeps them.
func (s *Spec) Word(f *event.Finding) {
	if f.Headline == "" {
		w := Words{Predicate: "has " + string(s.Name)}
		if s.Words != nil {
			w = s.Words(f)
		}
		f.Headline, f.Summary, f.Advice = w.Predicate, w.Summary, w.Advice
		if w.Subject != "" {
			f.Headline, f.Subject, f.Predicate = words.On(w.Subject, f.Node)+" "+w.Predicate, w.Subject, w.Predicate
		}
	}
	f.Summary = words.Sentences(f.Summary, EndingWords(f.Ending))
}

// Steps stands in for a signal, to chart a job's step number.
const Steps event.Signal = 0

// Beside charts a finding's own signal, and then the others given.
func Beside(others ...event.Signal) func(*event.Finding) []event.Signal {
	return func(f *event.Finding) []event.Signal {
		switch f.Signal {
		case 0, event.GPUThrottleReasons, event.GPUXid, event.GPUSXid, event.GPULastXid, event.GPURecoveryAction: // A code is no quantity.
			return others
		}
		if f.Signal.Logged() {
			return others
		}
		return append([]event.Signal{f.Signal}, others...)
	}
}

// Only charts the signals given, and not the finding's own.
func Only(signals ...event.Signal) func(*event.Finding) []event.Signal {
	return func(*event.Finding) []event.Signal { return signals }
}

// Signals lists what to chart for a finding.
func (s *Spec) Signals(f *event.Finding) []event.Signal {
	if s.Charts == nil {
		return Beside()(f)
	}
	return s.Charts(f)
}
