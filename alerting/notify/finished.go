package notify

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/account"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

const (
	// arrayWait is the longest that a task's notice waits for the rest of its array.
	arrayWait = 12 * time.Hour
	// arrayQuiet is how long a further notice about an array waits for tasks that the scheduler has yet to show.
	arrayQuiet = 10 * time.Minute
	// maxFinished is the most jobs that a notice lists, which keeps it within one message of the bus.
	maxFinished = 200
)

// End is a job's last run, once all is known of how it ended.
type End struct {
	Run *jobs.Run
	// Learnt is when the service heard of it.
	Learnt time.Time
}

// Runs is what notices must know of the engine's runs.
type Runs interface {
	Timeline() *jobs.Timeline
	Account(run *jobs.Run, incidents []incident.Incident) account.Account
	// Unfinished reports whether a run's End is still to come.
	Unfinished(run *jobs.Run) bool
}

// batch gathers one recipient's finished jobs: the tasks of one array, or those of no array.
type batch struct {
	Array string `cbor:"array,omitzero"`
	// Notice has no Finished while nothing is held.
	Notice Delivery `cbor:"notice,omitzero"`
	// Untold is set if the notice holds a job of whose end the recipient has not heard.
	Untold bool `cbor:"untold,omitzero"`
	// First and Last are when jobs were added, and Due when to look at the batch again.
	First time.Time `cbor:"first,omitzero"`
	Last  time.Time `cbor:"last,omitzero"`
	Due   time.Time `cbor:"due,omitzero"`
	// Sent has the times of its recent notices.
	Sent []time.Time `cbor:"sent,omitzero"`
}

// PlanFinished returns the notices that are owed to those who asked to hear when jobs finish.
// It follows Plan, so that it knows what an incident has just told them. Each End is given once.
func (n *Notifier) PlanFinished(s *route.Settings, cluster string, runs Runs, ends []End, now time.Time, flush bool) []Delivery {
	p := n.planner(s, runs.Timeline(), now, flush)
	for _, end := range ends {
		p.gather(end, cluster, runs)
	}
	n.Batches = slices.DeleteFunc(n.Batches, func(b *batch) bool {
		if now.Before(b.Due) && !flush {
			return false
		}
		b.Due = now.Add(time.Minute)
		b.Sent = slices.DeleteFunc(b.Sent, func(t time.Time) bool { return now.Sub(t) >= p.memory(b) })
		if b.Notice.Finished != nil && (flush || p.ready(b, runs)) {
			p.sendBatch(b)
		}
		return b.Notice.Finished == nil && len(b.Sent) == 0
	})
	return p.deliveries
}

func (p *planner) gather(end End, cluster string, runs Runs) {
	run := end.Run
	listeners := slices.DeleteFunc(p.router.FinishAudience(run).Listeners, func(l *route.Listener) bool { return l.Muted })
	if len(listeners) == 0 {
		return
	}
	var entries []*entry
	var incidents []incident.Incident
	for _, e := range p.Entries {
		if _, hurt := e.Incident.Job(run.Key); hurt {
			entries, incidents = append(entries, e), append(incidents, e.Incident)
		}
	}
	job := FinishedJob{Account: runs.Account(run, incidents), Started: run.Started.UTC(), Ended: run.Ended.UTC()}
	for _, l := range listeners {
		// A program waits for this notice, whatever else it has been sent.
		told := !p.settings.Site.Can(l.Recipient).Program && slices.ContainsFunc(entries, func(e *entry) bool { return e.toldOf(end, job.Outcome, l) })
		if told && run.Array == "" {
			continue
		}
		b, messages := p.batchOf(l, run.Array), 0
		if b.Notice.Finished == nil {
			messages = 1
		}
		if p.spend(l, messages) != nil {
			continue
		}
		b.Notice.Cluster, b.Untold = cluster, b.Untold || !told
		b.add(run, job, l, p.now)
		if run.Array == "" && !p.storms(b) {
			p.sendBatch(b)
		}
	}
}

// inShadow holds back what was gathered before the whole site went into shadow mode.
func (p *planner) inShadow(v incident.Viewer) bool { return p.settings.AllShadowed() && !v.Operator }

// toldOf reports whether the incident has just told a listener of the run's crash, or that it ended with the run.
func (e *entry) toldOf(end End, outcome account.Outcome, l *route.Listener) bool {
	job, _ := e.Incident.Job(end.Run.Key)
	t := e.thread(l.Recipient)
	if t == nil || t.Sent == 0 || t.Status == incident.StatusFailed || !t.Viewer.Sees(job.Run, job.User, job.Account) {
		return false
	}
	if t.Closed && job.State.Ended() && !t.Notified.Before(end.Learnt) {
		return true
	}
	lately := crashToEnd
	if outcome == account.TimeLimit {
		lately = crashToTimeout
	}
	crashed := slices.ContainsFunc(e.Incident.FindingsOf(job), func(f *event.Finding) bool {
		return f.Effect == event.Crashed && f.Job == job.Job && !f.Detected.After(t.Notified)
	})
	return t.Crashed && crashed && outcome != account.Completed && end.Learnt.Sub(t.Notified) < lately
}

func (p *planner) batchOf(l *route.Listener, array string) *batch {
	at := slices.IndexFunc(p.Batches, func(b *batch) bool { return b.Notice.Same(l.Recipient) && b.Array == array })
	if at < 0 {
		at, p.Batches = len(p.Batches), append(p.Batches, &batch{Array: array, Notice: Delivery{Recipient: l.Recipient}})
	}
	return p.Batches[at]
}

func (b *batch) add(run *jobs.Run, job FinishedJob, l *route.Listener, now time.Time) {
	d := &b.Notice
	if d.Finished == nil {
		d.Finished, d.Optional, b.First = &Finished{Array: b.Array, Outcomes: map[account.Outcome]int{}}, true, now
	}
	d.ID = incident.Hash(d.ID, ReasonFinished, d.Channel, d.To, run.Key, run.Started.Unix())
	d.Optional, d.Viewer.Operator = d.Optional && l.Optional, d.Viewer.Operator || l.Viewer.Operator
	b.Last, b.Due = now, now

	f := d.Finished
	f.Outcomes[job.Outcome]++
	f.Why = route.AddRoles(f.Why, l.Why)
	if len(f.Jobs) > 0 {
		f.Jobs[0], job = f.Jobs[0].brief(), job.brief()
	}
	f.Jobs = append(f.Jobs, job)
	slices.SortStableFunc(f.Jobs, func(a, b FinishedJob) int { return a.Outcome.Compare(b.Outcome) })
	f.Jobs = f.Jobs[:min(len(f.Jobs), maxFinished)]
}

// brief is a job as one of a list.
func (j FinishedJob) brief() FinishedJob {
	j.Quote, j.OtherError, j.Advice, j.Nodes, j.Stacks = "", "", "", nil, nil
	return j
}

// memory is how long a notice bears on the batch's next one.
func (p *planner) memory(b *batch) time.Duration {
	if b.Array == "" {
		return p.settings.Alerts.StormWindow
	}
	return 2 * arrayWait
}

// storms reports whether a recipient has had too many notices of single jobs. They are counted apart
// from alerts, so that they never push an alert into a digest.
func (p *planner) storms(b *batch) bool {
	limit := p.settings.Alerts.StormMessages
	return limit > 0 && b.Notice.Can().Digests && (len(b.Sent) >= limit || len(b.Notice.Finished.Jobs) > 1)
}

func (p *planner) ready(b *batch, runs Runs) bool {
	if b.Array == "" {
		return p.now.Sub(b.First) >= p.settings.Alerts.StormWindow
	}
	if p.now.Sub(b.First) >= arrayWait {
		return true
	}
	// Tasks that subscribe as they start show only by a second notice that more are to come.
	again := len(b.Sent) > 0
	if again && p.now.Sub(b.Last) < arrayQuiet {
		return false
	}
	return !slices.ContainsFunc(runs.Timeline().Runs, func(task *jobs.Run) bool {
		return task.Array == b.Array && runs.Unfinished(task) && (again || p.router.FinishAudience(task).ByAddress[b.Notice.Key()] != nil)
	})
}

func (p *planner) sendBatch(b *batch) {
	d := b.Notice
	d.Reason, d.Created = ReasonFinished, p.now
	if b.Untold && !p.inShadow(d.Viewer) {
		p.deliveries, b.Sent = append(p.deliveries, d), append(b.Sent, p.now)
	}
	b.Notice, b.Untold = Delivery{Recipient: d.Recipient}, false
}
