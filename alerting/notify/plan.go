package notify

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

const (
	// replanEvery is how often an open incident is checked for reminders, escalations and silences that ended.
	replanEvery  = 10 * time.Second
	editEvery    = 30 * time.Second
	refreshEvery = time.Minute
	// reopenQuiet keeps a stream of short jobs on one sick device from being a stream of messages.
	reopenQuiet = time.Hour
	// dying is how soon after a crash the job's end is the same news.
	dying = 2 * time.Minute
)

// thread is what one recipient has been told of one incident.
type thread struct {
	incident.Told
	ID       string
	Optional bool
	// Sent counts the messages, and Count those of each reason, which numbers their ids.
	Sent  int
	Count map[Reason]int
	// Pending are the ids of the messages whose fate is not yet known. Reached is set once one has arrived.
	Pending []string
	Reached bool
	// Cause, Severity, Stopped and Closed are what they were last notified of, and Shown what their message shows.
	Cause    incident.Cause
	Severity event.Severity
	Stopped  []event.Kind
	Closed   bool
	Shown    string
	// First, Notified and Written are when they were first told, last notified, and last sent anything.
	First, Notified, Written time.Time
	// NewsSince is when an update began to wait for more news.
	NewsSince time.Time
	// Digested is set while they have heard only through a digest, and so have no message to edit.
	Digested bool
	Spare    bool
	// FellBack is set once the operators have been told that this recipient cannot be reached.
	FellBack bool
}

type planner struct {
	*Notifier
	settings   *route.Settings
	timeline   *jobs.Timeline
	now        time.Time
	flush      bool
	deliveries []Delivery
}

// plan runs one incident through waiting, routing, muting, deciding and falling back, in that order.
func (p *planner) plan(d *dossier) {
	d.Due = time.Time{}
	if d.Incident.MergedInto != "" {
		return
	}
	wait := p.settings.Alerts.Wait
	if d.Incident.Cause.Kind == event.TelemetryLost {
		// Sources that fail together are missed one after another.
		wait *= 2
	}
	if ready := d.Began.Add(wait); p.now.Before(ready) && !p.flush && len(d.Threads) == 0 {
		d.Due = ready
		return
	}
	d.Unsaved = true
	inc := d.current()
	// No message lists the other recipients, and cutting the list for each of them would be quadratic.
	inc.Recipients = nil
	requests := route.Requests{Subscriptions: p.Subscriptions, Silences: p.Silences, Resolve: p.resolve}
	audience := requests.AudienceOf(p.settings, &inc, p.timeline, p.now)
	threads := make(map[recipient.Recipient]*thread, len(d.Threads))
	for _, t := range d.Threads {
		if !t.Spare {
			threads[t.Recipient] = t
		}
	}
	for _, l := range audience.Listeners {
		t := threads[l.Recipient]
		if t == nil {
			t = &thread{Told: incident.Told{Recipient: l.Recipient}, ID: inc.ID}
			d.Threads = append(d.Threads, t)
		}
		t.Why, t.Viewer, t.Optional = l.Why, l.Viewer, l.Optional
	}
	for _, t := range d.Threads {
		l := audience.ByAddress[t.Recipient]
		if l == nil || t.Spare {
			// Someone who has left the audience is still owed the end of the story, unless they asked to leave.
			l = &route.Listener{Muted: t.Spare || !t.Viewer.Operator || t.Sent == 0}
		}
		if view, ok := inc.For(t.Viewer); ok {
			p.continueThread(d, t, l, &view)
		}
	}
	p.fallBack(d, &inc)
	if inc.State == incident.StateOpen {
		p.again(d, replanEvery)
	}
}

func (p *planner) again(d *dossier, after time.Duration) {
	if due := p.now.Add(after); d.Due.IsZero() || due.Before(d.Due) {
		d.Due = due
	}
}

func (p *planner) continueThread(d *dossier, t *thread, l *route.Listener, view *incident.Incident) {
	if t.Optional && t.Status == incident.StatusFailed {
		return
	}
	if p.settings.Shadow && !t.Viewer.Operator {
		if t.Sent == 0 && !l.Muted && !l.Escalation {
			t.Status = incident.StatusShadow
		}
		t.Closed = view.State == incident.StateResolved
		return
	}
	reason := p.reason(d, t, l, view)
	if reason != "" && !l.Muted {
		p.send(d, t, reason, view)
		return
	}
	if view.State == incident.StateResolved {
		t.Closed = true
	}
	p.keepCurrent(d, t, view)
}

// reason says why the recipient is to be notified now, if at all.
func (p *planner) reason(d *dossier, t *thread, l *route.Listener, view *incident.Incident) Reason {
	pacing := &p.settings.Alerts
	open := view.State == incident.StateOpen
	unattended := open && view.Severity == event.Critical && view.Acknowledged == nil && view.FalseAlarm == nil
	switch {
	case t.Sent == 0 && l.Escalation:
		if left := pacing.EscalateAfter - p.now.Sub(d.firstTold(p.now)); unattended && left > 0 {
			p.again(d, left)
		} else if unattended {
			return ReasonEscalated
		}
		return ""
	case t.Sent == 0 && (open || !t.Closed):
		return ReasonOpened
	case t.Sent == 0:
		return ""
	case t.hasNews(view):
		// More news tends to follow, as a cause does its symptom.
		t.NewsSince = cmp.Or(t.NewsSince, p.now)
		if left := pacing.Wait - p.now.Sub(t.NewsSince); left > 0 && !p.flush {
			p.again(d, left)
			return ""
		}
		return ReasonUpdated
	case !open && !t.Closed && (!diedOfCrash(view) || t.Channel == recipient.ChannelWebhook):
		return ReasonResolved
	case open && t.Closed && (p.now.Sub(t.Notified) >= reopenQuiet || t.Channel == recipient.ChannelWebhook):
		return ReasonUpdated
	case unattended && !t.Closed && pacing.RemindEvery > 0:
		if left := pacing.RemindEvery - p.now.Sub(t.Notified); left > 0 {
			p.again(d, left)
			return ""
		}
		return ReasonReminder
	}
	return ""
}

func (d *dossier) firstTold(otherwise time.Time) time.Time {
	for _, t := range d.Threads {
		if t.Sent > 0 && t.First.Before(otherwise) {
			otherwise = t.First
		}
	}
	return otherwise
}

// hasNews reports a new cause, a higher severity, or another way in which work has stopped.
func (t *thread) hasNews(view *incident.Incident) bool {
	newCause := view.Cause.Kind != t.Cause.Kind && view.Severity != event.Info && !slices.Contains(t.Stopped, view.Cause.Kind)
	return newCause || view.Severity.Level() > t.Severity.Level() ||
		slices.ContainsFunc(stoppages(view), func(k event.Kind) bool { return !slices.Contains(t.Stopped, k) }) && !view.Shared
}

// stoppages lists the kinds of the critical findings. A crash says all that a stall would.
func stoppages(i *incident.Incident) (kinds []event.Kind) {
	for _, f := range i.Findings {
		if f.Severity == event.Critical && !slices.Contains(kinds, f.Kind) {
			kinds = append(kinds, f.Kind)
		}
	}
	if slices.Contains(kinds, event.TrainingCrashed) {
		kinds = append(kinds, event.TrainingStalled)
	}
	return kinds
}

// diedOfCrash reports whether the jobs' end is only the crash that was already reported.
func diedOfCrash(i *incident.Incident) bool {
	crash := i.Symptom()
	return i.Outcome == incident.OutcomeJobEnded && crash != nil && crash.Kind == event.TrainingCrashed &&
		(len(i.Jobs) > 1 || i.Resolved.Sub(crash.Detected) < dying && i.Jobs[0].State != event.StateCancelled)
}

// shown stands for all that a first message displays and that is worth an edit.
func shown(i *incident.Incident) string {
	return incident.Hash(i.Title, i.State, i.Outcome, i.Severity, len(i.Jobs), len(i.Findings), i.Acknowledged != nil, i.FalseAlarm != nil)
}

// keepCurrent edits or refreshes a message without notifying anyone.
func (p *planner) keepCurrent(d *dossier, t *thread, view *incident.Incident) {
	if t.Sent == 0 || t.Digested {
		return
	}
	since := p.now.Sub(t.Written)
	switch {
	case t.Channel == recipient.ChannelSlack && t.Shown != shown(view) && t.NewsSince.IsZero():
		urgent := p.flush || view.Acknowledged != nil || view.State == incident.StateResolved && len(view.Jobs) <= 1
		if since < editEvery && !urgent {
			p.again(d, editEvery-since)
			return
		}
		p.deliveries = append(p.deliveries, p.compose(d, t, ReasonEdited, view))
	case t.Channel == recipient.ChannelWebhook && view.State == incident.StateOpen && since >= refreshEvery && slices.Contains(p.settings.Site.Refreshed, t.To):
		p.deliveries = append(p.deliveries, p.compose(d, t, ReasonRefreshed, view))
	}
}

func (p *planner) compose(d *dossier, t *thread, reason Reason, view *incident.Incident) Delivery {
	if t.Count == nil {
		t.Count = map[Reason]int{}
	}
	t.Count[reason]++
	t.Shown, t.Written = shown(view), p.now
	// A message says why it came to this recipient, and carries nobody else's address.
	message := *view
	message.Recipients = []incident.Told{{Recipient: t.Recipient, Why: t.Why}}
	return Delivery{
		ID: incident.Hash(t.ID, t.Channel, t.To, reason, t.Count[reason]), Cluster: d.Incident.Cluster, Created: p.now,
		Recipient: t.Recipient, Optional: t.Optional, Viewer: t.Viewer, Reason: reason, Thread: t.ID, Incident: &message,
	}
}

// send notifies a recipient, at once or through their digest.
func (p *planner) send(d *dossier, t *thread, reason Reason, view *incident.Incident, undelivered ...incident.Told) {
	delivery := p.compose(d, t, reason, view)
	delivery.Undelivered = undelivered
	collapsed := p.collapse(&delivery)
	if !collapsed {
		p.deliveries = append(p.deliveries, delivery)
	}
	t.Digested = collapsed && (t.Sent == 0 || t.Digested)
	t.Sent++
	t.Status, t.Error = incident.StatusPending, ""
	t.Pending = append(t.Pending[max(0, len(t.Pending)-maxPending):], delivery.ID)
	t.Cause, t.Stopped, t.Closed = view.Cause, append(stoppages(view), t.Stopped...), view.State == incident.StateResolved
	slices.Sort(t.Stopped)
	t.Stopped = slices.Compact(t.Stopped)
	if view.Severity.Level() > t.Severity.Level() {
		t.Severity = view.Severity
	}
	t.First, t.Notified, t.NewsSince = cmp.Or(t.First, p.now), p.now, time.Time{}
}

const maxPending = 8

// fallBack tells the operators of the recipients who could not be reached.
func (p *planner) fallBack(d *dossier, inc *incident.Incident) {
	var undelivered []incident.Told
	for _, t := range d.Threads {
		if t.Status == incident.StatusFailed && !t.Optional && !t.FellBack {
			t.FellBack = true
			undelivered = append(undelivered, incident.Told{Recipient: t.Recipient, Why: t.Why, Status: t.Status, Error: t.Error})
		}
	}
	if len(undelivered) == 0 {
		return
	}
	routes := slices.DeleteFunc(p.settings.OperatorRoutes(), func(r route.Route) bool {
		t := d.thread(r.Recipient)
		return r.Escalation || t != nil && t.Status == incident.StatusFailed
	})
	if len(routes) == 0 {
		routes = []route.Route{route.Terminal}
	}
	for _, r := range routes {
		t := d.thread(r.Recipient)
		if t == nil {
			t = &thread{Told: incident.Told{Recipient: r.Recipient, Why: []string{r.Why}}, ID: inc.ID}
			d.Threads = append(d.Threads, t)
		}
		t.Viewer = incident.Viewer{Operator: true}
		view, _ := inc.For(t.Viewer)
		p.send(d, t, ReasonFallback, &view, undelivered...)
	}
}
