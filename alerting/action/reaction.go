package action

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

func (r *Round) considerJob(inc *incident.Incident, job incident.Job) {
	run := r.Timeline().Run(job.Run)
	if run == nil {
		return
	}
	findings := lasting(inc, job, run)
	if len(findings) == 0 {
		return
	}
	on := r.Choices(run).On
	for _, f := range findings {
		reaction, asked := r.reactionTo(f.Kind, on)
		if !asked {
			continue
		}
		earlier := slices.DeleteFunc(slices.Clone(r.of(run.Key)), func(a *act) bool { return a.Kind != f.Kind })
		if r.ending(run) && !slices.ContainsFunc(earlier, func(a *act) bool { return a.covers(f) }) {
			continue
		}
		// A job meets a standing fault when it starts.
		r.call(inc, f, earlier, recordOf(run, reaction), event.Later(f.Detected, run.Started), settle)
	}
}

func recordOf(run *jobs.Run, reaction event.Reaction) event.ActRecord {
	record := event.ActRecord{Act: reaction.Act, Job: run.KnownAs(), Attempt: run.Attempt, Run: run.Key}
	if reaction.Act == event.ActSignal {
		record.With = reaction.With
	}
	return record
}

func (r *Round) reactionTo(kind event.Kind, on []event.Reaction) (event.Reaction, bool) {
	at := slices.IndexFunc(on, func(reaction event.Reaction) bool { return reaction.Kind == kind })
	if at < 0 {
		return event.Reaction{}, false
	}
	return on[at], on[at].Act != event.ActNone && on[at].Act != event.ActDrain && (r.Settings.Local || !on[at].Act.Local())
}

// lasting returns the findings that touch a run now, or did when it failed.
func lasting(inc *incident.Incident, job incident.Job, run *jobs.Run) (findings []*event.Finding) {
	failed := run.State == event.StateFailed || run.State == event.StateNodeFail
	if run.Over() && !failed {
		return nil
	}
	for _, place := range job.Findings {
		f := &inc.Findings[place]
		// What is only for the record on a device says nothing of the job.
		touches := f.Job == run.Job && f.Attempt == run.Attempt || f.Job == "" && (f.Severity != event.Info || f.OwnFault)
		if touches && f.Ending == "" && (!f.Closed || failed && (!f.Ended.Before(run.Ended) || f.Effect == event.Crashed)) {
			findings = append(findings, f)
		}
	}
	return findings
}

// ending reports whether jobwatch has ended the run, or is about to.
func (r *Round) ending(run *jobs.Run) bool {
	return slices.ContainsFunc(r.of(run.Key), func(a *act) bool { return a.Act.Ends() && a.decided() && a.Counts() })
}

func (r *Round) decideReaction(a *act, request *Request) bool {
	run := r.Timeline().Run(a.Run)
	if run == nil {
		return false
	}
	inc, findings := r.findings(a, func(inc *incident.Incident) []*event.Finding {
		job, _ := inc.Job(run.Key)
		return slices.DeleteFunc(lasting(inc, job, run), func(f *event.Finding) bool { return f.Kind != a.Kind })
	})
	choices := r.Choices(run)
	reaction, asked := r.reactionTo(a.Kind, choices.On)
	others := func(other *act) bool { return other != a && other.Act.Ends() && other.decided() && other.Counts() }
	// A job that has ended by itself needs no stopping.
	if len(findings) == 0 || !asked || slices.ContainsFunc(r.of(run.Key), others) || run.Over() && reaction.Act == event.ActStop {
		return false
	}
	a.Act, a.With = reaction.Act, recordOf(run, reaction).With
	job, _ := inc.Job(run.Key)
	all := inc.FindingsOf(job)
	guest := words.If(run.Guest, "another member of its account has reported for it or set its limits")
	a.Why = cmp.Or(r.unfit(run, a.Act), guest, a.backlog(settle), r.Forbids(inc, []event.Kind{a.Kind, all[0].Kind}, run, ""))
	if a.Why == "" && a.Act.Repeats() {
		r.countTry(a, run, r.Reached(run).until(findings[0]), *cmp.Or(choices.MaxRestarts, new(DefaultMaxRestarts)))
	}
	if a.Why != "" {
		return true
	}
	if a.Act == event.ActRequeue {
		a.Avoid = r.nodesToAvoid(inc, all, run)
	}
	if a.Act.Ends() {
		a.Saving = saving(run, all, a.At)
	}
	request.Incident, request.With, request.Job, request.Avoid = inc.ID, reaction.With, jobOf(run), a.Avoid
	return true
}

func jobOf(run *jobs.Run) Job {
	return Job{ID: run.Job, Attempt: run.Attempt, User: run.User, UID: run.UID, Started: run.Started, Failed: run.Over()}
}

// unfit says why the act cannot be done to the run as it now stands, if it cannot.
func (r *Round) unfit(run *jobs.Run, act event.Act) string {
	attempts := r.Timeline().Attempts(run.Job)
	later := func(next *jobs.Run) bool { return next.Job == run.Job && next.State != "" }
	switch {
	case run.State == "":
		return "no scheduler has reported the job"
	case slices.ContainsFunc(attempts[slices.Index(attempts, run)+1:], later) && run.Over():
		return "the scheduler had already started it again, or given its id to another job"
	case run.Over() && act == event.ActSignal:
		return "it had already ended"
	case run.State == event.StateSuspended:
		return "the scheduler had suspended it"
	case run.State == event.StatePending && act != event.ActStop:
		return "it had not started"
	}
	return ""
}

// nodesToAvoid lists those of a run's nodes that were at fault. Where many are, the fault is in what they share.
func (r *Round) nodesToAvoid(inc *incident.Incident, findings []*event.Finding, run *jobs.Run) (nodes []string) {
	for _, f := range findings {
		// Only a GPU's memory error, of all that a job's log shows, is surely the node's.
		ownECC := f.Job == run.Job && event.ErrorClass(f.Variant) == event.ClassECC && f.Blame == event.BlameCluster && f == findings[0]
		if node := run.NodeFor(f.Node); node != "" && (ownECC || blamesNode(inc, f) && f.Repair.Evidence == "") {
			nodes = append(nodes, node)
		}
	}
	if len(inc.Nodes()) >= r.many() {
		return nil
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// saving follows event.SavingMethod.
func saving(run *jobs.Run, findings []*event.Finding, now time.Time) float64 {
	left, waste := event.LongestSaving, 0.0
	if !run.Deadline.IsZero() {
		left = min(left, max(0, run.Deadline.Sub(now)))
	}
	for _, f := range findings {
		if !f.Closed && !run.Over() {
			waste = max(waste, f.Waste)
		}
	}
	return math.Round(100*float64(run.TotalGPUs())*waste*left.Hours()) / 100
}
