package engine

import (
	"cmp"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

func (e *Engine) dropImpossible(ev *event.Event) {
	possible := ev.Values.Possible()
	e.stats.Samples += int64(len(possible))
	e.stats.Impossible += int64(len(ev.Values) - len(possible))
	ev.Values = possible
}

// takeDevice hands a sample to its node's detectors, and to those of each job that holds the device.
func (e *Engine) takeDevice(ev *event.Event) {
	e.dropImpossible(ev)
	if len(ev.Values) == 0 {
		return
	}
	family := ev.Family()
	if family == event.FamilyQueue {
		e.noteQueue(ev)
	}
	if family == event.FamilyQueue || ev.Job != "" {
		e.work = append(e.work, task{event: ev})
		if family == event.FamilyQueue || ev.Node == "" {
			return
		}
	}
	node := e.sender(ev)
	node.Arrived = ev.Arrived
	if !ev.Values[0].Signal.Logged() {
		node.hear(family, ev.Arrived)
	}
	gpu := ""
	if family == event.FamilyGPU {
		if ev.Values[0].Signal != event.GPUSXid {
			if e.Timeline.SeeGPU(ev) {
				e.Correlator.NodeChanged(ev.Node)
			}
		}
		gpu = ev.Device
	}
	e.work = append(e.work, task{event: ev, node: node})
	if ev.Job != "" || ev.Values[0].Signal.Logged() {
		return
	}
	e.holders = e.Timeline.Holders(e.holders[:0], ev.Node, gpu, ev.Time, ev.Time)
	if own := &e.work[len(e.work)-1]; gpu != "" && len(e.holders) == 0 {
		own.allotment = e.allotment(ev)
	} else {
		own.allotment.Held = true
	}
	if family == event.FamilyNetwork && len(e.holders) > 1 {
		return // a neighbour's traffic would make a hung job look busy
	}
	for _, run := range e.holders {
		e.work = append(e.work, task{event: ev, job: e.job(run)})
	}
}

func (e *Engine) takeProgress(ev *event.Event) {
	e.dropImpossible(ev)
	ev.Node = e.Timeline.Name(ev.Node)
	e.Timeline.NameGPU(ev)
	run := e.Timeline.Note(ev)
	if ev.Type == event.TypeStep && run.State == event.StatePending && e.Timeline.Attempts(run.Job)[0] != run && e.Timeline.Before(run) == nil {
		return // It may be a late step of the job that had this id before.
	}
	if ev.Checkpoint != "" {
		if checkpoint := incident.Plain(ev.Checkpoint, incident.MaxSummaryBytes); checkpoint != run.Checkpoint {
			run.Checkpoint = checkpoint
			e.Correlator.RunChanged(run)
		}
	}
	if ev.Type == event.TypeStep && ev.Source == event.SourceLog && !run.Over() && e.Planner.Killed(run.Key, ev.Time) {
		return // It may be the next attempt's, which writes to the same log before the scheduler is next asked.
	}
	job := e.job(run)
	job.Arrived, job.Detectors.Rules = ev.Arrived, view{e}.Choices(run).Rules
	if !e.afford(job, run, ev) {
		return
	}
	switch {
	case ev.Type == event.TypeMetrics:
	case ev.Type == event.TypeHeartbeat && ev.Checkpoint == "" && ev.Phase != event.PhaseDone:
	case ev.Type == event.TypeError || !job.Over.IsZero():
		e.noteChange(run)
	case job.Unpublished.IsZero():
		job.Unpublished = ev.Arrived
	}
	e.work = append(e.work, task{event: ev, job: job})
}

// takeProcesses passes over processes that only claim to be a job's: those of another user, or on a node that it does not hold.
func (e *Engine) takeProcesses(ev *event.Event) {
	run := e.Timeline.Find(ev.Job, ev.Attempt, ev.Time)
	if run == nil || !run.OwnedBy(ev.Spec) {
		return
	}
	if node := run.NodeFor(e.Timeline.Name(ev.Node)); node != "" || len(run.Nodes) == 0 {
		ev.Node = cmp.Or(node, ev.Node)
		e.takeEnvironment(ev, run)
		e.dropImpossible(ev)
		job := e.job(run)
		job.Arrived = ev.Arrived
		e.work = append(e.work, task{event: ev, job: job})
	}
}

func (e *Engine) takeHealth(ev *event.Event) {
	switch {
	case ev.Job != "":
		run := e.Timeline.Find(ev.Job, ev.Attempt, ev.Time)
		if run == nil {
			return
		}
		job := e.job(run)
		if ev.Source == event.SourceBudget {
			job.Refusal = ev.Text
			e.noteChange(run)
		} else if ev.Source == event.SourceLog && ev.Status != event.StatusStopped {
			job.LogProblem = ev.Text
			e.noteChange(run)
		}
		e.work = append(e.work, task{event: ev, job: job})
	case ev.Node != "":
		node := e.sender(ev)
		node.Arrived, node.Sources = ev.Arrived, noteSource(node.Sources, ev)
		e.work = append(e.work, task{event: ev, node: node})
	default:
		e.Sources = noteSource(e.Sources, ev)
		e.noteWorking(ev)
		e.work = append(e.work, task{event: ev})
	}
}

func (e *Engine) takeFact(ev *event.Event) {
	switch {
	case ev.Type == event.TypeJob && ev.Spec != nil:
		e.takeJob(ev)
	case ev.Type == event.TypeNode && ev.NodeStatus != nil:
		e.takeNode(ev)
	case ev.Type == event.TypeAlert && ev.Alert != nil:
		e.takeAlert(ev)
	case ev.Type == event.TypeHolding:
		if run := e.Timeline.Hold(ev); run != nil {
			e.job(run).Arrived = ev.Arrived
			e.applyPolicy(run)
			e.revise(run)
		}
	case ev.Type == event.TypeCommand && ev.Command != nil:
		e.takeCommand(ev)
	}
}

func (e *Engine) takeJob(ev *event.Event) {
	known := len(e.Timeline.Runs)
	// An array's id may pass to another user with no task's id used twice.
	if other := e.Timeline.TaskOf(ev.Spec.Array); other != nil && !ev.Spec.State.Ended() && ev.Spec.User != "" && other.User != ev.Spec.User {
		e.forgetRequests(func(job string) bool { return job == other.Array })
	}
	run, changed := e.Timeline.Record(ev)
	if len(e.Timeline.Runs) > known && e.Timeline.Reuses(run) {
		e.forgetRequests(run.Named)
	} else if runs := e.Timeline.Attempts(run.Job); len(e.Timeline.Runs) > known && len(runs) > 1 && runs[len(runs)-2].Attempt < run.Attempt {
		run.Checkpoint = runs[len(runs)-2].Checkpoint
	}
	if !run.Over() || run.People == nil {
		e.copyAnswers(run)
	}
	if run.Policy == nil || len(changed) > 0 {
		e.takePolicy(run)
	}
	e.Cluster.Observe(e.checkFor(nil), ev)
	if run.State != event.StatePending {
		job := e.job(run)
		job.Arrived, job.Clock = ev.Arrived, event.Later(job.Clock, ev.Time)
		job.Detectors.Observe(e.checkFor(job), ev)
		job.step = job.Detectors.Run.LastStep()
	}
	for _, run := range changed {
		e.revise(run)
		e.planner().Watch(run)
		if run.Over() {
			job := e.job(run)
			job.Over = cmp.Or(job.Over, ev.Arrived)
			if !job.Detectors.Concluded {
				job.Detectors.End(e.checkFor(job))
			}
		}
	}
}

// forgetRequests drops the subscribers and silences of jobs that are gone, which a later job with the same id must not inherit.
func (e *Engine) forgetRequests(gone func(job string) bool) {
	e.Planner.Forget(gone)
	e.out.Silences = append(e.out.Silences, e.Notifier.Forget(gone, e.Clock.Now)...)
}

// takeSubscription files it under the real id of its job or its array. Under PBS, no job has an array's id.
func (e *Engine) takeSubscription(ev *event.Event) {
	id, runs := ev.Job, e.Timeline.Attempts(ev.Job)
	if e.Timeline.TaskOf(id) != nil {
		for _, task := range e.Timeline.Runs {
			if task.Array == id && (!task.Over() || e.jobs[task.Key] != nil) {
				e.noteChange(task)
			}
		}
	} else if len(runs) == 0 {
		runs = []*jobs.Run{e.Timeline.Note(ev)}
	}
	if len(runs) > 0 {
		run := runs[len(runs)-1]
		id, e.job(run).Arrived = run.Job, ev.Arrived
		e.noteChange(run)
	}
	e.Notifier.Subscribe(id, ev.Command)
}

func (e *Engine) takeCommand(ev *event.Event) {
	now := event.Later(e.Clock.Now, ev.Arrived)
	switch ev.Command.Action {
	case event.ActionSubscribe, event.ActionUnsubscribe:
		e.takeSubscription(ev)
	case event.ActionLimit:
		run := e.Timeline.Note(ev)
		run.Guest = run.Guest || ev.Command.Guest
		job := e.job(run)
		job.Arrived, e.changedRuns[job.Run] = ev.Arrived, true
		job.Detectors.Observe(e.checkFor(job), ev)
	case event.ActionPrefer:
		e.takePreferences(ev.Command)
	case event.ActionChoose:
		e.takeChoices(ev)
		e.planner().Watch(e.Timeline.Note(ev))
	case event.ActionActed:
		e.planner().Answer(ev.Command)
	case event.ActionSilence, event.ActionUnsilence:
		e.out.Silences = append(e.out.Silences, e.Notifier.Silence(ev, now)...)
	case event.ActionAcknowledge, event.ActionFalseAlarm, event.ActionUndoFalseAlarm:
		e.out.Amendments = append(e.out.Amendments, e.Notifier.Mark(ev, now)...)
		e.Correlator.SetFalseAlarm(e.Notifier.FalseAlarm(ev.Command.Incident))
	case event.ActionAnswer:
		if ev.Command.Answer != nil {
			e.takeAnswer(*ev.Command.Answer, now)
		}
	case event.ActionRepaired:
		e.takeRepair(ev)
	case event.ActionDelivered, event.ActionUndeliverable:
		e.Notifier.Settle(ev.Command, now)
	}
}
