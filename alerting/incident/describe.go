package incident

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// The most that an incident says of one job.
const (
	maxNodes     = 4
	maxPathBytes = 300
)

// describe makes an incident of one group of findings, given in the order opened.
func describe(findings []*tracked) Incident {
	incident := Incident{ID: findings[0].record.ID, Number: findings[0].record.Opened, State: StateResolved, Outcome: OutcomeRecovered}
	findings = slices.Clone(findings)
	slices.SortStableFunc(findings, byBlame(nodesOfHurt(findings)))

	hurt := map[*jobs.Run][]*tracked{}
	var runs []*jobs.Run
	for _, t := range findings {
		incident.Hint = cmp.Or(incident.Hint, t.hint)
		if t.record.Abandoned {
			incident.Outcome = OutcomeUnknown
		}
		for _, run := range t.runs {
			if hurt[run] == nil {
				runs = append(runs, run)
			}
			hurt[run] = append(hurt[run], t)
		}
	}
	runs = slices.DeleteFunc(runs, func(run *jobs.Run) bool {
		return !slices.ContainsFunc(hurt[run], func(t *tracked) bool { return t.hurts(run) })
	})
	slices.SortFunc(runs, byJobID)
	incident.list(findings)
	incident.Jobs = slices.Grow(incident.Jobs, len(runs))
	for _, run := range runs {
		incident.Jobs = append(incident.Jobs, describeJob(run, hurt[run]))
		incident.giveNodes(&incident.Jobs[len(incident.Jobs)-1], run.NodeNames())
	}
	incident.listPossible(findings, hurt)
	incident.grade(runs)
	incident.summarise()
	incident.followNode()
	pastOf(findings).countIn(&incident)
	return incident
}

// byJobID does not go by the timeline's order, which a restart may change.
func byJobID(a, b *jobs.Run) int {
	if a.Job != b.Job {
		return cmp.Or(cmp.Compare(len(a.Job), len(b.Job)), cmp.Compare(a.Job, b.Job))
	}
	return cmp.Or(cmp.Compare(a.Attempt, b.Attempt), a.Started.Compare(b.Started), cmp.Compare(a.Key, b.Key))
}

// hurts reports whether the finding harms a run that it touches. A node that has merely gone quiet, or a fault
// that can wait for its repair, harms none that shows no symptom.
func (t *tracked) hurts(run *jobs.Run) bool {
	switch {
	case t.Job != "", t.spec.Chancy && slices.Contains(strings.Split(t.Facts.Text(kind.Victims), "\n"), run.Key):
		return true
	case t.Effect == event.Crashed:
		return run.State != event.StateCompleted
	}
	return t.Effect != event.Unwatched && !t.spec.Chancy && (t.Needs == "" || t.Severity == event.Critical)
}

// nodesOfHurt has the nodes on which a device's finding touches a run that is hurt.
func nodesOfHurt(findings []*tracked) map[string]bool {
	hurt, nodes := map[*jobs.Run]bool{}, map[string]bool{}
	for _, t := range findings {
		for _, run := range t.runs {
			hurt[run] = hurt[run] || t.hurts(run)
		}
	}
	for _, t := range findings {
		if t.Job == "" && slices.ContainsFunc(t.runs, func(run *jobs.Run) bool { return hurt[run] }) {
			nodes[t.Node] = true
		}
	}
	return nodes
}

// byBlame puts the probable cause first, and each symptom after its own cause. A node with a hurt job
// goes before one that only failed at the same time, so that a title never blames a job's trouble on a node that it does not hold.
func byBlame(withHurt map[string]bool) func(a, b *tracked) int {
	return func(a, b *tracked) int {
		return cmp.Or(
			trueFirst(a.Severity != event.Info || a.spec.CauseAtInfo, b.Severity != event.Info || b.spec.CauseAtInfo),
			cmp.Compare(a.depth(), b.depth()),
			trueFirst(a.Job == "", b.Job == ""),
			trueFirst(a.Job == "" && withHurt[a.Node], b.Job == "" && withHurt[b.Node]),
			trueFirst(a.spec.Leads, b.spec.Leads),
			cmp.Compare(b.Severity.Level(), a.Severity.Level()),
			a.Onset.Compare(b.Onset),
			cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Device, b.Device),
		)
	}
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// list fills in the findings, and gives each its place.
func (i *Incident) list(findings []*tracked) {
	listed := make([]event.Finding, len(findings))
	for n, t := range findings {
		t.place, listed[n] = n, t.Finding
		listed[n].Facts, listed[n].Seen = nil, time.Time{}
	}
	i.Findings = trimmed(listed, maxWholeBytes, maxWholeBytes)
}

// sampleGap is how long before a job's end a device's fault may last be seen, and still have lasted to that end.
const sampleGap = 30 * time.Second

func describeJob(run *jobs.Run, findings []*tracked) Job {
	job := Job{
		Job: run.Job, Attempt: run.Attempt, User: run.User, Account: run.Account,
		Name: Plain(run.Name, maxNameBytes), Array: run.Array, Run: run.Key, GPUs: run.TotalGPUs(), Checkpoint: run.Checkpoint,
		LastStep: lastStep(run.Key, findings),
	}
	if id := run.KnownAs(); id != run.Job {
		job.Alias = id
	}
	for _, path := range slices.Compact([]string{run.Stdout, run.Stderr}) {
		if path != "" {
			job.Logs = append(job.Logs, shorten(event.Printable(path), maxPathBytes))
		}
	}
	// What the job itself shows is the better measure of its loss. A device's own figure is the fallback.
	var ownHours, deviceHours float64
	for _, t := range findings {
		job.Findings = append(job.Findings, t.place)
		if t.cut || t.Job == "" && run.Over() && (!t.Closed || !run.Ended.After(t.Ended.Add(sampleGap))) {
			job.State, job.Ended = cmp.Or(run.State, event.StateCompleted), run.Ended.UTC()
		}
		if t.Job != "" {
			ownHours = max(ownHours, t.Waste*t.hoursOf(run))
		} else {
			deviceHours = max(deviceHours, t.Waste*t.hoursOf(run))
		}
	}
	job.GPUHoursLost = hundredths(cmp.Or(ownHours, deviceHours) * float64(job.GPUs))
	return job
}

// hoursOf is how long the finding lasted within the run.
func (t *tracked) hoursOf(run *jobs.Run) float64 {
	until := t.until
	if !run.Ended.IsZero() && run.Ended.Before(until) {
		until = run.Ended
	}
	if t.Onset.IsZero() || until.IsZero() {
		return 0
	}
	return max(0, until.Sub(event.Later(t.Onset, run.Started)).Hours())
}

func hundredths(x float64) float64 { return math.Round(x*100) / 100 }

// summarise works out all that follows from an incident's findings and jobs. A view repeats it on its own part.
func (i *Incident) summarise() {
	cause := &i.Findings[0]
	i.Cause = Cause{Kind: cause.Kind, Node: cause.Node, Device: cause.Device, Job: cause.Job, Rank: cause.Rank}
	i.Infrastructure = cause.OfCluster()
	i.Shared = i.Infrastructure && cause.Job == "" && cause.Family != event.FamilyGPU && cause.Effect != event.Unwatched
	if nodes := i.causeNodes(); nodes > 1 {
		i.Cause.Node, i.Shared = "", i.Infrastructure
	}

	i.Severity, i.Opened, i.Resolved, i.GPUHoursLost = event.Info, time.Time{}, time.Time{}, 0
	closed := true
	for _, f := range i.Findings {
		if f.Severity.Level() > i.Severity.Level() {
			i.Severity = f.Severity
		}
		if !f.Detected.IsZero() && (i.Opened.IsZero() || f.Detected.Before(i.Opened)) {
			i.Opened = f.Detected
		}
		closed = closed && f.Closed
		i.Resolved = event.Later(i.Resolved, f.Ended)
	}
	for _, job := range i.Jobs {
		i.GPUHoursLost = hundredths(i.GPUHoursLost + job.GPUHoursLost)
	}
	switch {
	case !closed:
		i.State, i.Outcome, i.Resolved = StateOpen, "", time.Time{}
	case !slices.ContainsFunc(i.Findings, func(f event.Finding) bool { return !f.Ending.Withdraws() }):
		i.State, i.Outcome = StateResolved, OutcomeWithdrawn
	case i.Repair().Evidence != "":
		i.State, i.Outcome = StateResolved, OutcomeRecovered
	case i.jobsEnded(), i.endedUnwell():
		i.State, i.Outcome = StateResolved, OutcomeJobEnded
	case i.TurnedOff(), i.OutOfService(), i.StageEnded():
		i.State, i.Outcome = StateResolved, OutcomeUnknown
	case i.State == StateOpen:
		i.State, i.Outcome = StateResolved, OutcomeRecovered
	}
	if closed && !i.Resolved.IsZero() {
		i.Resolved = event.Later(i.Resolved, i.Opened)
	}
	i.Title = i.title()
}

// TurnedOff reports whether a finding was closed only because nothing judges it any longer.
func (i *Incident) TurnedOff() bool {
	return slices.ContainsFunc(i.Findings, func(f event.Finding) bool { return f.Ending.Unjudged() })
}

// StageEnded reports whether a job's own fault lasted to the end of its stage.
func (i *Incident) StageEnded() bool {
	return i.Cause.Job != "" && slices.ContainsFunc(i.Findings, func(f event.Finding) bool {
		return f.Ending == event.EndingStageEnded && (f.Severity != event.Info || i.Severity == event.Info)
	})
}

// Needs is the remedy that the incident's standing faults are waiting for, the most thorough of them. It is empty if it has none.
func (i *Incident) Needs() (needs event.Remedy) {
	for n := range i.Findings {
		if f := &i.Findings[n]; f.Stands() && f.Needs.Level() > needs.Level() {
			needs = f.Needs
		}
	}
	return needs
}

// Repair is what ended the last of the incident's standing faults. It is zero if it had none, or if one was not seen repaired.
func (i *Incident) Repair() (repair event.Repair) {
	var last time.Time
	for n := range i.Findings {
		switch f := &i.Findings[n]; {
		case f.Needs == "":
		case f.Repair.Evidence == "":
			return event.Repair{}
		case repair.Evidence == "" || f.Ended.After(last):
			repair, last = f.Repair, f.Ended
		}
	}
	return repair
}

// Shows reports whether one of the findings has that effect.
func (i *Incident) Shows(effect event.Effect) bool {
	return slices.ContainsFunc(i.Findings, func(f event.Finding) bool { return f.Effect == effect })
}

// CausedBy reports whether the cause has that effect.
func (i *Incident) CausedBy(effect event.Effect) bool {
	return len(i.Findings) > 0 && i.Findings[0].Effect == effect
}

// endedUnwell reports whether one of several jobs ended with a fault of its own, whatever became of the others.
func (i *Incident) endedUnwell() bool {
	return i.Cause.Job != "" && !i.Infrastructure && slices.ContainsFunc(i.Jobs, func(job Job) bool { return job.State.Ended() })
}

func (i *Incident) jobsEnded() bool {
	return len(i.Jobs) > 0 && !slices.ContainsFunc(i.Jobs, func(job Job) bool { return !job.State.Ended() })
}

// causeNodes counts the nodes that show a device's fault of the cause's kind.
func (i *Incident) causeNodes() int {
	nodes := map[string]bool{}
	for _, f := range i.Findings {
		if cause := &i.Findings[0]; f.Job == "" && cause.Job == "" && f.Node != "" && (f.Kind == cause.Kind || f.Family == cause.Family && f.Device == cause.Device) {
			nodes[f.Node] = true
		}
	}
	return len(nodes)
}

// culprit names the device that caused the incident, if one did.
func (i *Incident) culprit() string {
	cause := &i.Findings[0]
	if !i.Infrastructure || cause.Job != "" || cause.Device == "" || i.Severity == event.Info {
		return ""
	}
	if cause.Family == event.FamilyStorage && !cause.OnLocalDisk() {
		return cause.Device
	}
	return i.Cause.Node + " " + string(cause.Family) + " " + cause.Device
}
