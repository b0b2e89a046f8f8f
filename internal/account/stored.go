package account

import (
	"cmp"
	"slices"

	"github.com/jobwatch-hpc/jobwatch/internal/diagnosis"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Stored is what a server keeps of one run when its events are gone.
type Stored struct {
	Run          *jobs.Run
	LastStep     *int64
	PlannedSteps int64
	Stage        event.Stage
	Phase        event.Phase
	// Incidents are in the order opened. Each is the findings that touch the run, with their probable cause first.
	Incidents [][]*event.Finding
}

// Account retells the run as events, so that it is weighed just as a job's files are.
func (s Stored) Account(site diagnosis.Rows) Account {
	var r Record
	spec := s.spec()
	// A scheduler says only that it requeued the job, where a dead node was the reason.
	deadNode, _ := s.last(func(f *event.Finding) bool {
		return ofCluster(f) && f.Effect == event.Crashed && !f.Onset.After(s.Run.Ended)
	})
	if deadNode != nil && spec.State == event.StateRequeued {
		spec.State = event.StateNodeFail
	}
	r.Add(&event.Event{Type: event.TypeJob, Job: s.Run.KnownAs(), Spec: spec, Checkpoint: s.Run.Checkpoint})
	if outlived, _ := s.last(func(f *event.Finding) bool { return s.shows(f, event.Crashed) && !s.lasts(f) }); outlived != nil {
		r.Add(errorOf(outlived))
		r.Add(&event.Event{Type: event.TypeHeartbeat, Bearing: event.BearingOutlived})
	}
	if s.LastStep != nil {
		r.Add(&event.Event{Type: event.TypeStep, Step: *s.LastStep, PlannedSteps: s.PlannedSteps, Stage: s.Stage})
	}
	r.Add(&event.Event{Type: event.TypeHeartbeat, Phase: s.Phase})
	crash, crashCause := s.last(func(f *event.Finding) bool { return s.shows(f, event.Crashed) && s.lasts(f) })
	if crash != nil {
		r.Add(errorOf(crash))
	}
	stall, stallCause := s.last(func(f *event.Finding) bool { return s.shows(f, event.Stalled) && s.lasts(f) })

	evidence := Evidence{Records: []*Record{&r}, Stall: stall}
	for _, f := range slices.Concat(s.Incidents...) {
		if s.shows(f, f.Effect) {
			evidence.AddFinding(f, !s.lasts(f))
		}
	}
	a := evidence.Account(site)
	switch a.Outcome {
	case Crashed:
		if crash != nil {
			a.Rank = crash.Rank
			if facts := crash.Facts; facts.Is("arrivals") { // The ranks' positions are gone, and the finding has what they showed.
				a.Diagnosis, a.Summary, a.Advice, a.Blame = facts.Text("diagnosis"), facts.Text("summary"), facts.Text("advice"), event.Blame(facts.Text("blame"))
				a.Node, a.Place = cmp.Or(crash.Node, a.Node), crash.Place
			}
		}
		a.blameCluster(cmp.Or(crashCause, stallCause, deadNode))
	case Hung:
		a.blameCluster(stallCause)
	case Running:
		fault, _ := s.last(func(f *event.Finding) bool {
			return ofCluster(f) && s.lasts(f) && f.Severity != event.Info && f.Effect != event.Unwatched
		})
		if fault != nil {
			a.Blame, a.Node, a.Advice = event.BlameCluster, fault.Node, "A fault in the cluster touches it now: "+fault.Headline+"."
		}
	}
	return a
}

func (s Stored) spec() *event.JobSpec {
	spec := s.Run.JobSpec
	spec.Aliases, spec.Nodes = nil, map[string][]string{}
	for _, node := range s.Run.NodeNames() {
		spec.Nodes[node] = nil
	}
	// A run that no scheduler speaks of goes on until it says that it is done.
	if spec.State == "" && !s.Run.Over() && s.Phase != event.PhaseDone {
		spec.State = event.StateRunning
	}
	return &spec
}

// last returns the newest finding that fits, and the fault in the cluster that caused it, if one did.
func (s Stored) last(fits func(*event.Finding) bool) (found, cause *event.Finding) {
	for _, findings := range s.Incidents {
		for _, f := range findings {
			if fits(f) && (found == nil || !f.Detected.Before(found.Detected)) {
				found, cause = f, findings[0]
			}
		}
	}
	if found == nil || !ofCluster(cause) {
		return found, nil
	}
	return found, cause
}

// shows reports whether a finding is the run's own, has the effect, and was not withdrawn.
func (s Stored) shows(f *event.Finding, effect event.Effect) bool {
	return f.Effect == effect && s.Run.Named(f.Job) && f.Attempt == s.Run.Attempt && f.Ending.Counts()
}

// lasts reports whether a finding is still open, or was until the run ended or was last heard from.
func (s Stored) lasts(f *event.Finding) bool {
	return !f.Closed || f.Ending == event.EndingUnheard || s.Run.Over() && !f.Ended.Before(s.Run.Ended)
}

func ofCluster(f *event.Finding) bool { return f.Job == "" && f.OfCluster() && !f.Ending.Withdraws() }

func errorOf(crash *event.Finding) *event.Event {
	e := &event.Event{Type: event.TypeError, Class: event.ErrorClass(crash.Variant), Text: crash.Quote, Node: crash.Node, Source: event.SourceLog}
	if crash.Rank != nil {
		e.Rank, e.Source = *crash.Rank, event.SourceSDK
	}
	return e
}

// blameCluster replaces advice that would send the owner looking in their own code.
func (a *Account) blameCluster(cause *event.Finding) {
	if cause == nil {
		return
	}
	if a.Blame != event.BlameCluster {
		a.Advice = words.Sentences(
			"The fault is in the cluster, so it is probably not your code.",
			words.If(a.Outcome == Hung, "End the job if it still runs."),
			"Submit it again on other nodes, or once the fault has cleared.",
			words.If(a.LastCheckpoint != "", "Its last checkpoint is %s.", a.LastCheckpoint),
		)
	}
	a.Advice = words.Sentences("Probable cause: "+cause.Headline+".", a.Advice)
	a.Blame, a.Specific = event.BlameCluster, true
	if cause.Node != "" && cause.Node != a.Node {
		a.Node, a.Rank = cause.Node, nil // The rank that noticed was on another node.
	}
}

// Outcomes lists every outcome, those that most need attention first.
func Outcomes() []Outcome {
	return []Outcome{Crashed, Hung, TimeLimit, Cancelled, Unknown, Completed, Running}
}

// Compare orders outcomes as Outcomes does.
func (o Outcome) Compare(other Outcome) int {
	return slices.Index(Outcomes(), o) - slices.Index(Outcomes(), other)
}
