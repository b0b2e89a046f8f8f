// Package account says what became of one job, why, and what to do, from its events. It does no I/O.
package account

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/diagnosis"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/stacks"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Outcome is what became of a job.
type Outcome string

// The outcomes.
const (
	Running   Outcome = "running"
	Completed Outcome = "completed"
	Crashed   Outcome = "crashed"
	Hung      Outcome = "hung"
	TimeLimit Outcome = "time_limit"
	Cancelled Outcome = "cancelled"
	Unknown   Outcome = "unknown"
)

// Account is the story of a job's last attempt. Fields that do not apply are empty.
type Account struct {
	// Job is the id that its owner knows, such as 25_1.
	Job     string  `json:"job,omitempty"`
	Name    string  `json:"name,omitempty"`
	Outcome Outcome `json:"outcome"`
	// Summary follows the words "Job 42".
	Summary string `json:"summary"`
	// Diagnosis is the name of the row that fits.
	Diagnosis string      `json:"diagnosis,omitempty"`
	Blame     event.Blame `json:"blame,omitempty"`
	Quote     string      `json:"quote,omitempty"`
	// Stacks say where a hung job's ranks were, the odd ones first.
	Stacks []event.RankGroup `json:"stacks,omitempty"`
	// Place is the line of the job's own code, as "train.py:88".
	Place string `json:"place,omitempty"`
	// Rank and Node are where it failed, and Nodes all that it ran on.
	Rank   *int     `json:"rank,omitempty"`
	Node   string   `json:"node,omitempty"`
	Nodes  []string `json:"nodes,omitempty"`
	Advice string   `json:"advice,omitempty"`
	// Seen is what showed a hang. Advice begins with it, unless the cluster is to blame.
	Seen string `json:"-"`
	// Specific says that the advice tells more than the quote does.
	Specific       bool   `json:"-"`
	ExitCode       int    `json:"exit_code,omitempty"`
	LastStep       *int64 `json:"last_step,omitempty"`
	PlannedSteps   int64  `json:"planned_steps,omitempty"`
	LastCheckpoint string `json:"last_checkpoint,omitempty"`
	// OtherError is one that the job went on from, or that may not have ended it.
	OtherError string `json:"other_error,omitempty"`
	Log        string `json:"log,omitempty"`
	// Actions say what jobwatch did to the job, or why it did not.
	Actions []event.ActRecord `json:"actions,omitempty"`
	// Findings are what else went wrong, the worst first.
	Findings []Finding `json:"findings,omitempty"`
}

// Evidence is all that is known of one job.
type Evidence struct {
	Records []*Record
	// Stall is the job's last stall, if a detector found one.
	Stall *event.Finding

	findings []Finding
}

// Account weighs the evidence. The site's rows are tried before the built-in diagnoses.
func (ev Evidence) Account(site diagnosis.Rows) Account {
	r := combine(ev.Records)
	a := Account{
		Job: r.IDs()[0], Name: r.spec.Name, Nodes: slices.Sorted(maps.Keys(r.spec.Nodes)), ExitCode: r.spec.ExitCode,
		LastCheckpoint: r.checkpoint, OtherError: r.earlier, Log: cmp.Or(r.Log, r.spec.Stderr, r.spec.Stdout),
		Findings: ev.worstFindings(),
	}
	failure := diagnosis.Failure{ExitCode: a.ExitCode, Checkpoint: r.checkpoint}
	if p := r.last; p != nil {
		a.LastStep, a.PlannedSteps = new(p.step), p.planned
		failure.Step, failure.PlannedSteps, failure.Trains = p.step, p.planned, p.stage.Trains()
	}
	var cause *event.Event
	a.Outcome, cause = r.outcome()
	if s := ev.Stall; s != nil && a.Outcome != Crashed && r.spec.State != event.StateCompleted && (r.last == nil || !r.last.time.After(s.Detected)) {
		a.Outcome, a.Summary, a.Blame, a.Stacks = Hung, "hung", event.BlameUnknown, s.Stacks
		a.Quote, a.Rank, a.Node, a.Seen = s.Quote, s.Rank, s.Node, words.Sentences(words.If(s.Headline != "", "It %s.", s.Headline), s.Summary)
		a.Advice = words.Sentences(a.Seen, hangAdvice(s.Stacks))
		return a
	}
	verdict := r.arrivals.Judge()
	if a.Outcome != Crashed && a.Outcome != Completed && verdict.ShowsHang() {
		a.Outcome, cause = Hung, &event.Event{Class: event.ClassNCCLTimeout}
	}
	if cause == nil {
		a.Summary = a.summaryWithoutError()
		if r.root != nil && r.root.Bearing == event.BearingPossible {
			a.OtherError = r.root.Text
		}
		return a
	}
	a.Quote, a.Node = cause.Text, cause.Node
	// A log's line without a rank comes as rank 0.
	if cause.Rank > 0 || cause.Text != "" && (cause.Source != event.SourceLog || cause.Node != "") {
		a.Rank = new(cause.Rank)
	}
	failure.Class, failure.Text, failure.Rank, failure.Node = cause.Class, cause.Text, a.Rank, a.Node
	verdict.Apply(&failure, func(int) string { return "" })
	if len(a.Nodes) == 1 {
		failure.Node = cmp.Or(failure.Node, a.Nodes[0])
	}
	a.Rank, a.Node = failure.Rank, failure.Node
	d := site.Diagnose(failure)
	a.Diagnosis, a.Summary, a.Blame, a.Advice, a.Specific, a.Place = d.Name, d.Summary, d.Blame, d.Advice, d.Specific, d.Place
	return a
}

func hangAdvice(stood []event.RankGroup) string {
	if stacks.HasFrames(stood) {
		return "Find in its stacks the line at which it stands, and end the job if it still runs."
	}
	return "Find the process that the others wait for, as py-spy dump or gdb shows it, and end the job if it still runs."
}

var summaries = map[Outcome]string{Running: "has not ended", Completed: "completed", Unknown: "shows no sign of a crash, and does not say how it ended"}

// DiedOf returns the possible error that, on all the evidence, ended the job. It returns nil for any other end.
func (ev Evidence) DiedOf() *event.Event {
	r := combine(ev.Records)
	if outcome, cause := r.outcome(); outcome == Crashed && cause.Bearing == event.BearingPossible && r.spec.State == "" {
		return cause
	}
	return nil
}

// TimedOut reports whether the job died of a collective's timeout.
func (ev Evidence) TimedOut() bool {
	outcome, cause := combine(ev.Records).outcome()
	return outcome == Crashed && cause.Class == event.ClassNCCLTimeout
}

// combined is several records that share no clock. Its Log is the one that tells most.
type combined struct {
	Record
	// steppedApart says that the steps are in another file than the root error.
	steppedApart bool
}

func combine(records []*Record) *combined {
	all := new(combined)
	var stepLog, stopLog, rootLog string
	var rootStepped bool
	for _, r := range records {
		all.spec, all.done = merged(all.spec, r.spec), all.done || r.done
		all.Log, all.earlier, all.checkpoint = cmp.Or(all.Log, r.Log), cmp.Or(r.earlier, all.earlier), cmp.Or(r.checkpoint, all.checkpoint)
		all.arrivals.Merge(&r.arrivals)
		if all.Job == "" || r.spec.State != "" {
			all.Job = r.Job
		}
		if r.last != nil && (all.last == nil || r.last.outranks(all.last)) {
			all.last, stepLog = r.last, r.Log
		}
		if r.stop != nil && all.stop == nil {
			all.stop, stopLog = r.stop, r.Log
		}
		if r.root != nil && (all.root == nil || diagnosis.Overrules(r.root, all.root)) {
			all.root, rootLog, rootStepped = r.root, r.Log, r.last != nil
		}
	}
	// One file may say only that the job failed, and another why.
	for _, r := range records {
		if all.root != nil && all.root.Class == event.ClassFailed && sure(all.root) && r.root != nil && !sure(r.root) {
			why := *r.root
			why.Bearing = all.root.Bearing
			if why.Class == event.ClassFailed {
				why.Text = all.root.Text + "\n" + why.Text
			}
			all.root, rootLog = &why, r.Log
		}
	}
	all.steppedApart = all.last != nil && !rootStepped
	if _, cause := all.outcome(); cause != all.root {
		rootLog = ""
	}
	all.Log = cmp.Or(rootLog, stopLog, stepLog, all.Log)
	return all
}

// outranks prefers the training to any other counter, and then the count that went further.
func (p *progress) outranks(other *progress) bool {
	if p.stage.Trains() != other.stage.Trains() {
		return p.stage.Trains()
	}
	return p.step > other.step
}

// outcome also returns the error to diagnose, if the job ended badly.
func (r *combined) outcome() (Outcome, *event.Event) {
	state, root := r.spec.State, r.root
	// verdict quotes the log's line for what the scheduler says, where the log has one.
	verdict := func(class event.ErrorClass) *event.Event {
		for _, e := range []*event.Event{root, r.stop} {
			if e != nil && e.Class == class {
				return e
			}
		}
		return &event.Event{Class: class}
	}
	stopped := func(class event.ErrorClass) bool { return r.stop != nil && r.stop.Class == class }
	// Whoever stops a job kills its processes, so only a process's own error outweighs the stop.
	own := root != nil && sure(root) && root.Bearing != event.BearingEcho && (root.Class != event.ClassSignal || root.Bearing == event.BearingRoot)
	finished := r.done || r.last != nil && r.last.planned > 0 && r.last.step >= r.last.planned && r.last.stage.Work != event.WorkPrepare
	// Files share no clock, so steps that stop nowhere in particular may have come after another file's error.
	// Any steps show that a command which could not start was not the job's work.
	mayHaveGoneOn := r.steppedApart && (r.last.planned == 0 || root != nil && diagnosis.FailedStart(root))
	switch {
	case state == event.StateNodeFail:
		return Crashed, verdict(event.ClassNodeFailure)
	case state == event.StateFailed && strings.EqualFold(strings.ReplaceAll(r.spec.Reason, "_", ""), "OutOfMemory"):
		return Crashed, verdict(event.ClassHostOOM)
	case own:
		return Crashed, root
	case state == event.StateTimeout || stopped(event.ClassTimeLimit):
		return TimeLimit, verdict(event.ClassTimeLimit)
	case state == event.StatePreempted || state == event.StateRequeued:
		return Cancelled, cmp.Or(r.stop, &event.Event{Class: event.ClassCancelled, Text: string(state), Source: event.SourceLog})
	case state == event.StateCancelled:
		return Cancelled, verdict(event.ClassCancelled)
	case state == event.StateFailed:
		if r.stop != nil && (root == nil || !sure(root)) {
			return Crashed, &event.Event{Class: event.ClassSignal, Text: r.stop.Text, Source: r.stop.Source}
		}
		return Crashed, cmp.Or(root, &event.Event{Class: event.ClassFailed})
	case root != nil && sure(root):
		return Crashed, root
	case r.stop != nil:
		return Cancelled, r.stop
	case state == event.StateCompleted:
		return Completed, nil
	case state != "":
		return Running, nil
	case root != nil && root.Bearing == event.BearingPossible && !finished && !mayHaveGoneOn:
		return Crashed, root
	case finished:
		return Completed, nil
	}
	return Unknown, nil
}
