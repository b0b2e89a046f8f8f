package notify

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	// reopenQuiet keeps a stream of short jobs on one sick device from being a stream of messages.
	reopenQuiet = time.Hour
	// toldAtOnce is how many updates on a standing fault come before that limit applies.
	toldAtOnce = 4
	// leastStandingReminder is how seldom the operators are reminded of a standing fault that is not critical.
	leastStandingReminder = 24 * time.Hour
	// crashToEnd is how soon after a crash the job's end is the same news.
	crashToEnd = 2 * time.Minute
	// crashToTimeout is longer, because the signal of a time limit raises errors, and the kill may come minutes after it.
	crashToTimeout = 10 * time.Minute
)

// decide finds the reason to notify a recipient now, if there is one.
func (p *planner) decide(d *draft) {
	pacing := &p.settings.Alerts
	news := d.Sent > 0 && d.hasNews()
	if !news {
		d.NewsSince = time.Time{}
	}
	marked := d.view.Acknowledged != nil || d.view.FalseAlarm != nil
	if d.Marked && !marked {
		d.Unmarked = p.now
	}
	d.Marked = marked
	quietSince := event.Later(d.Notified, d.Unmarked)
	switch {
	case d.Sent == 0 && d.listener.Escalation:
		if d.unattended() {
			p.notifyAt(d, ReasonEscalated, event.Later(d.entry.firstTold(p.now), d.Unmarked).Add(pacing.EscalateAfter))
		}
	case d.Sent == 0 && (!d.Closed || !d.resolved()):
		d.reason = ReasonOpened
	case news && p.flush:
		d.reason = ReasonUpdated
	case news:
		// More news tends to follow, as a cause does its symptom.
		d.NewsSince = cmp.Or(d.NewsSince, p.now)
		p.notifyAt(d, ReasonUpdated, d.NewsSince.Add(pacing.Wait))
		d.waiting = d.reason == ""
	case d.Closed && d.metAgain():
		if d.Count[ReasonUpdated] < toldAtOnce || p.flush {
			d.reason = ReasonUpdated
		} else {
			p.notifyAt(d, ReasonUpdated, d.Notified.Add(reopenQuiet))
		}
	case d.resolved():
		d.reason = d.ending()
	case d.Closed && d.can.Program:
		d.reason = ReasonUpdated
	case d.Closed && (!d.view.CausedBy(event.Crashed) || d.view.NodeDied()):
		// A crash that comes back is the same failure again, which has had its one message.
		p.notifyAt(d, ReasonUpdated, d.Notified.Add(reopenQuiet))
	case !d.Closed && d.unattended() && pacing.RemindEvery > 0:
		p.notifyAt(d, ReasonReminder, quietSince.Add(pacing.RemindEvery))
	case !d.Closed && d.Viewer.Operator && d.view.Needs() != "" && !d.Marked && pacing.RemindEvery > 0:
		p.notifyAt(d, ReasonReminder, quietSince.Add(max(pacing.RemindEvery, leastStandingReminder)))
	}
}

// notifyAt gives a draft its reason if the time has come, and otherwise plans again then.
func (p *planner) notifyAt(d *draft, reason Reason, at time.Time) {
	if p.now.Before(at) {
		d.entry.planBy(at)
	} else {
		d.reason = reason
	}
}

func (d *draft) resolved() bool { return d.view.State == incident.StateResolved }

func (d *draft) unattended() bool {
	return !d.resolved() && d.view.Severity == event.Critical && !d.Marked
}

// metAgain reports whether another of the recipient's jobs has met a standing fault since they last heard of it.
func (d *draft) metAgain() bool {
	d.Jobs = min(d.Jobs, len(d.view.Jobs)) // Old jobs leave a long incident.
	return !d.Viewer.Operator && d.view.Needs() != "" && len(d.view.Jobs) > d.Jobs
}

// hasNews reports a new cause, a higher severity, an act, or another way in which work has stopped.
func (d *draft) hasNews() bool {
	view := d.view
	untold := func(f event.Finding) bool {
		// A crash says all that a stall would.
		return !slices.Contains(d.Critical, f.Kind) && (f.Effect != event.Stalled || !d.Crashed)
	}
	untoldCritical := func(f event.Finding) bool { return f.Severity == event.Critical && untold(f) }
	newCause := view.Cause.Kind != d.Cause.Kind && view.Severity != event.Info && untold(view.Findings[0])
	acted := d.acted(view)
	return newCause || acted != "" && acted != d.Acted || view.Severity.Level() > d.Severity.Level() || !view.Shared && slices.ContainsFunc(view.Findings, untoldCritical)
}

// ending is ReasonResolved if the recipient is owed word that the incident has ended, and otherwise empty.
func (d *draft) ending() Reason {
	if d.open() && d.resolved() && (d.can.Program || !d.knowsEnding()) {
		return ReasonResolved
	}
	return ""
}

// knowsEnding reports whether the recipient was told that all the jobs had crashed or been ended, and their end adds nothing to that.
func (d *draft) knowsEnding() bool {
	view, crash := d.view, d.view.Symptom()
	told := d.Crashed && !d.Survivors
	// A device's fault outlives its jobs, and the operators wait to hear of it.
	awaitsDevice := d.Viewer.Operator && slices.ContainsFunc(view.Findings, func(f event.Finding) bool { return f.Job == "" && f.OfCluster() })
	if view.EndedBy() != "" && view.Outcome == incident.OutcomeJobEnded && d.Acted != "" && !awaitsDevice {
		return true
	}
	if !told || awaitsDevice || view.Outcome != incident.OutcomeJobEnded || crash == nil || crash.Effect != event.Crashed || hasSurvivors(view) {
		return false
	}
	switch state, lingered := view.Jobs[0].State, view.Resolved.Sub(crash.Detected); {
	case len(view.Jobs) > 1, d.Severity != event.Critical && view.CausedBy(event.Crashed):
		return true
	case event.ErrorClass(crash.Variant) == event.ClassTimeLimit:
		return true // It is the job's end, however long the kill takes and whatever state follows.
	case state == event.StateTimeout:
		return lingered < crashToTimeout
	default:
		return lingered < crashToEnd && state != event.StateCancelled
	}
}

// hasSurvivors reports whether one of a view's jobs has not crashed.
func hasSurvivors(view *incident.Incident) bool {
	return slices.ContainsFunc(view.Jobs, func(job incident.Job) bool {
		return !slices.ContainsFunc(view.FindingsOf(job), func(f *event.Finding) bool { return f.Effect == event.Crashed })
	})
}
