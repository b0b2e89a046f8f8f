package notify

import (
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

const (
	editEvery    = 30 * time.Second
	refreshEvery = time.Minute
)

// planner is one call of Plan.
type planner struct {
	*Notifier
	router     route.Router
	settings   *route.Settings
	now        time.Time
	flush      bool
	deliveries []Delivery
}

// draft is one thread on its way through the steps.
type draft struct {
	*thread
	entry    *entry
	listener route.Listener
	can      recipient.Capabilities
	view     *incident.Incident
	// reason says why the recipient is notified now. It is empty if they are not.
	reason Reason
	// waiting is set while an update is put off until more news has arrived.
	waiting     bool
	undelivered []incident.Told
}

// Plan returns the deliveries that are owed by now. It shows the order of the steps that follow
// the correlator's. With flush, nothing waits any longer.
func (n *Notifier) Plan(s *route.Settings, timeline *jobs.Timeline, now time.Time, flush bool) []Delivery {
	p := n.planner(s, timeline, now, flush)
	n.dropRetired(now)
	p.takeRequests()
	for _, e := range p.takeDue() {
		inc := e.marked()
		inc.Index()
		for _, d := range p.route(e, &inc) {
			p.decide(d)
			p.awaitOutcome(d)
			p.silence(d)
			p.afford(d)
			p.keepCurrent(d)
			p.send(d)
		}
		for _, d := range p.fallBack(e, &inc) {
			p.send(d)
		}
	}
	p.sendDigests()
	if len(p.deliveries) > 0 {
		n.awaited = nil
	}
	return p.deliveries
}

func (n *Notifier) planner(s *route.Settings, timeline *jobs.Timeline, now time.Time, flush bool) planner {
	return planner{Notifier: n, settings: s, now: now, flush: flush, router: route.Router{
		Settings: s, Timeline: timeline, Subscriptions: n.Subscriptions, Silences: n.filedSilences(), Resolve: n.resolve, Now: now,
	}}
}

// takeDue returns the incidents to plan now. A new one first waits for its owner and its cause to arrive.
func (p *planner) takeDue() (due []*entry) {
	for _, e := range p.Entries {
		if !p.flush && (e.Due.IsZero() || p.now.Before(e.Due)) {
			continue
		}
		e.Due = time.Time{}
		wait := p.settings.Alerts.Wait
		if e.Incident.CausedBy(event.Unwatched) {
			wait *= 2 // Sources that fail together are missed one after another.
		} else if e.Incident.JobLostNode() && len(p.router.Timeline.Nodes) > 0 {
			wait *= 4 // A log tells of it at once, and the scheduler's reason comes with its next poll.
		}
		switch ready := e.Began.Add(wait); {
		case e.Incident.MergedInto != "":
		case p.now.Before(ready) && !p.flush && len(e.Threads) == 0:
			e.Due = ready
		case p.awaitsAnswer(e):
			e.Due = e.Began.Add(answerWait)
		default:
			due, e.Unsaved = append(due, e), true
			if e.Incident.State == incident.StateOpen {
				e.planBy(p.now.Add(replanEvery))
			}
		}
	}
	return due
}

// route starts a thread for each new listener, and a draft for each thread that has something to see.
func (p *planner) route(e *entry, inc *incident.Incident) (drafts []*draft) {
	audience := p.router.Audience(inc)
	e.dropRefused(audience)
	threads := make(map[recipient.Recipient]*thread, len(e.Threads))
	for _, t := range e.Threads {
		if !t.Spare && threads[t.Key()] == nil {
			threads[t.Key()] = t
		}
	}
	for _, l := range audience.Listeners {
		t := threads[l.Key()]
		if t == nil {
			t = e.startThread(l.Recipient)
			threads[l.Key()] = t
		}
		if e.Past != nil {
			t.Jobs = max(0, t.Jobs-lost(t.Viewer.Runs, l.Viewer.Runs))
		}
		t.Why, t.Viewer, t.Optional, t.Subscriber = l.Why, l.Viewer, l.Optional, l.Subscriber
	}
	for _, t := range e.Threads {
		d := &draft{thread: t, entry: e, can: p.settings.Site.Can(t.Recipient), view: t.view(inc, p.now)}
		notOnSlack := t.Optional && t.Status == incident.StatusFailed && !t.Reached
		if d.view == nil || notOnSlack {
			continue
		}
		// An earlier release began a thread for each spelling of an address. All but the first only get their ending.
		if l := audience.ByAddress[t.Key()]; l != nil && (t.Spare || threads[t.Key()] == t) {
			d.listener = *l
		} else {
			d.listener = p.router.Former(d.view, t.Told, t.Subscriber)
			d.listener.Muted, d.listener.EndingOnly = d.listener.Muted || t.Sent == 0, d.listener.EndingOnly || t.StandIn
		}
		drafts = append(drafts, d)
	}
	return drafts
}

// lost counts the runs that a recipient no longer sees. Shelved jobs must not hide that new ones have met the fault.
func lost(before, now []string) (n int) {
	if slices.Equal(before, now) {
		return 0
	}
	now = slices.Sorted(slices.Values(now))
	for _, run := range before {
		if _, kept := slices.BinarySearch(now, run); !kept {
			n++
		}
	}
	return n
}

// silence takes back what a recipient is not to hear. A muted person hears nothing, but a program always hears the ending.
func (p *planner) silence(d *draft) {
	l := &d.listener
	if l.Shadowed {
		l.EndingOnly, l.Removed = true, true
		if d.Sent == 0 && !l.Muted && !l.Escalation {
			d.Status = incident.StatusShadow
		}
	}
	muted := l.Muted || d.Spare
	if muted || l.EndingOnly {
		d.reason, d.waiting = "", false
		if d.can.Program || !muted {
			d.reason = d.ending()
		}
	}
}

// keepCurrent edits or refreshes the message of a recipient who is not being notified, and closes their thread at the end.
func (p *planner) keepCurrent(d *draft) {
	if d.reason != "" {
		return
	}
	closing := d.resolved() && !d.Closed && !d.waiting
	if closing {
		d.Closed = true
		d.entry.reconsider(p.now)
	}
	d.remember(d.view)
	if d.Sent == 0 || d.Digested || d.listener.Removed && !closing {
		return
	}
	// An edit must not give away news that is yet to be announced.
	untold := d.waiting || !d.NewsSince.IsZero() && !d.resolved()
	switch {
	case d.can.Edits && d.Shown != shown(d.view) && !untold:
		urgent := p.flush || d.view.Acknowledged != nil || d.resolved() && (len(d.view.Jobs) <= 1 || d.listener.EndingOnly)
		if next := d.Written.Add(editEvery); p.now.Before(next) && !urgent {
			d.entry.planBy(next)
		} else {
			p.deliveries = append(p.deliveries, p.compose(d, ReasonEdited))
		}
	case d.can.Expires && d.open() && !d.resolved() && p.now.Sub(d.Written) >= refreshEvery:
		p.deliveries = append(p.deliveries, p.compose(d, ReasonRefreshed))
	}
	if d.can.Expires && d.open() && !d.resolved() {
		d.entry.planBy(d.Written.Add(refreshEvery))
	}
}

// shown is a hash of all that a first message displays and that is worth an edit.
func shown(i *incident.Incident) string {
	hash := incident.Hash(i.SteadyTitle(), i.State, i.Outcome, i.Severity, len(i.Jobs), len(i.Findings), i.Acknowledged != nil, i.FalseAlarm != nil)
	// That covers a lone mark which counts, so a message that an earlier release posted needs no edit.
	if len(i.Marks) > 1 || len(i.Marks) == 1 && i.Acknowledged == nil && i.FalseAlarm == nil {
		return incident.Hash(hash, len(i.Marks), i.Marks[len(i.Marks)-1].At.Unix())
	}
	return hash
}

// send notifies a recipient, at once or in a storm's digest, and records what they were told.
func (p *planner) send(d *draft) {
	if d.reason == "" {
		return
	}
	delivery := p.compose(d, d.reason)
	held := p.holdBack(delivery)
	if !held {
		p.deliveries = append(p.deliveries, delivery)
	}
	d.record(&delivery, d.view, held)
	d.Acted = d.acted(d.view)
	p.awaited = nil
	if d.entry != nil {
		d.entry.reconsider(p.now) // The next plan sets the times of what may follow.
	}
}

func (p *planner) compose(d *draft, reason Reason) Delivery {
	if d.Count == nil {
		d.Count = map[Reason]int{}
	}
	d.Count[reason]++
	d.Shown, d.Written = shown(d.view), p.now
	// A message says why it came to this recipient, and carries nobody else's address.
	view := d.view.Shortened()
	view.Recipients = []incident.Told{{Recipient: d.Recipient, Why: d.Why}}
	return Delivery{
		ID: incident.Hash(d.ID, d.Channel, d.To, reason, d.Count[reason]), Cluster: view.Cluster, Created: p.now, Recipient: d.Recipient,
		Optional: d.Optional, Viewer: viewerOf(&view, d.Viewer), Reason: reason, Thread: d.ID, Incident: &view, Undelivered: d.undelivered,
	}
}

// viewerOf leaves out of a viewer the runs that their message has no room for.
func viewerOf(view *incident.Incident, v incident.Viewer) incident.Viewer {
	if len(v.Runs) > len(view.Jobs) && view.MoreJobs > 0 {
		v.Runs = make([]string, len(view.Jobs))
		for n := range view.Jobs {
			v.Runs[n] = view.Jobs[n].Run
		}
	}
	return v
}

// fallBack tells the operators of a critical incident that has reached none of its people. It pages nobody:
// it goes only where people read, and brings no reminders. Any lesser failure is just recorded on the incident.
func (p *planner) fallBack(e *entry, inc *incident.Incident) (drafts []*draft) {
	if inc.State != incident.StateOpen || inc.Severity != event.Critical ||
		slices.ContainsFunc(e.Threads, func(t *thread) bool { return t.Reached || len(t.Pending) > 0 }) {
		return nil
	}
	var undelivered []incident.Told
	for _, t := range e.Threads {
		if t.Status == incident.StatusFailed && !t.Optional && !t.FellBack {
			t.FellBack = true
			undelivered = append(undelivered, incident.Told{Recipient: t.Recipient, Why: t.Why, Status: t.Status, Error: t.Error})
		}
	}
	if len(undelivered) == 0 {
		return nil
	}
	routes := slices.DeleteFunc(p.settings.OperatorRoutes(), func(r route.Route) bool {
		t := e.thread(r.Recipient)
		return r.Escalation || r.Severity == event.Critical || p.settings.Site.Can(r.Recipient).Program || t != nil && t.Status == incident.StatusFailed
	})
	if len(routes) == 0 {
		routes = []route.Route{route.Terminal}
	}
	for _, r := range routes {
		t := e.thread(r.Recipient)
		if t == nil {
			t = e.startThread(r.Recipient)
			t.Why, t.StandIn = []string{r.Why}, true
		}
		t.Viewer = incident.Viewer{Operator: true}
		drafts = append(drafts, &draft{thread: t, entry: e, view: t.view(inc, p.now), reason: ReasonFallback, undelivered: undelivered})
	}
	return drafts
}
