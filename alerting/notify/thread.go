package notify

import (
	"cmp"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const maxPending = 8

// thread is what one recipient has been told of one incident.
type thread struct {
	incident.Told
	// ID is that of the incident in which the thread began.
	ID         string `cbor:"id"`
	Optional   bool   `cbor:"optional,omitzero"`
	Subscriber bool   `cbor:"subscriber,omitzero"`
	// Sent counts the notifications, and Count the messages of each reason, which numbers their ids.
	Sent  int            `cbor:"sent,omitzero"`
	Count map[Reason]int `cbor:"count,omitzero"`
	// Pending are the ids of the messages whose fate is not yet known. Reached is set once one has arrived.
	Pending []string `cbor:"pending,omitzero"`
	Reached bool     `cbor:"reached,omitzero"`
	// Cause is the last that they were notified of, Severity the highest, and Critical all the critical kinds.
	Cause    incident.Cause `cbor:"cause,omitzero"`
	Severity event.Severity `cbor:"severity,omitzero"`
	Critical []event.Kind   `cbor:"critical,omitzero"`
	// Crashed is set once they have been told of a crash, and Survivors if their last notification listed a job that had not crashed.
	Crashed   bool `cbor:"crashed,omitzero"`
	Survivors bool `cbor:"survivors,omitzero"`
	// Acted is a hash of the acts that they have been told of.
	Acted string `cbor:"acted,omitzero"`
	// Jobs is how many jobs their last notification listed.
	Jobs int `cbor:"jobs,omitzero"`
	// Closed is set once the incident has ended for them.
	Closed bool `cbor:"closed,omitzero"`
	// LastView is a brief copy of what an open thread was last told, from which it is ended if its jobs leave the incident.
	LastView *incident.Incident `cbor:"last_view,omitzero"`
	// Shown is a hash of what their first message now shows.
	Shown string `cbor:"shown,omitzero"`
	// First, Notified and Written are when they were first told, last notified, and last sent anything.
	First    time.Time `cbor:"first,omitzero"`
	Notified time.Time `cbor:"notified,omitzero"`
	Written  time.Time `cbor:"written,omitzero"`
	// NewsSince is when an update began to wait for more news.
	NewsSince time.Time `cbor:"news_since,omitzero"`
	// Marked is set while a mark holds back their reminders. Those, and escalation, count anew from Unmarked, when it last ceased to.
	Marked   bool      `cbor:"marked,omitzero"`
	Unmarked time.Time `cbor:"unmarked,omitzero"`
	// Digested is set while they have heard only through a digest, and so have no message to edit.
	Digested bool `cbor:"digested,omitzero"`
	// Spare marks a recipient's second thread after a merge. It gets no news, but is kept current and ended.
	Spare bool `cbor:"spare,omitzero"`
	// StandIn marks an operator who heard only because another recipient could not be reached.
	StandIn bool `cbor:"stand_in,omitzero"`
	// FellBack is set once the operators have been told that this recipient cannot be reached.
	FellBack bool `cbor:"fell_back,omitzero"`
}

// open reports whether the recipient was told of a beginning, and not yet of its end.
func (t *thread) open() bool { return t.Sent > 0 && !t.Closed }

// record notes a notification about a view, which may have been held for a digest.
func (t *thread) record(d *Delivery, view *incident.Incident, held bool) {
	t.Digested = held && (t.Sent == 0 || t.Digested)
	t.Sent++
	t.Status, t.Error = incident.StatusPending, ""
	t.Pending = append(t.Pending[max(0, len(t.Pending)-maxPending):], d.ID)
	t.Cause = view.Cause
	for _, f := range view.Findings {
		if f.Severity == event.Critical && !slices.Contains(t.Critical, f.Kind) {
			t.Critical = append(t.Critical, f.Kind)
		}
		t.Crashed = t.Crashed || f.Effect == event.Crashed && f.Severity != event.Info
	}
	if view.Severity.Level() > t.Severity.Level() {
		t.Severity = view.Severity
	}
	t.Survivors, t.Jobs = hasSurvivors(view), len(view.Jobs)
	t.First, t.Notified, t.NewsSince = cmp.Or(t.First, d.Created), d.Created, time.Time{}
	t.Closed, t.LastView = view.State == incident.StateResolved, nil
	t.remember(view)
}

// remember keeps a copy of a view for as long as the thread is open.
func (t *thread) remember(view *incident.Incident) {
	if !t.open() {
		t.LastView = nil
	} else if t.LastView == nil {
		t.LastView = brief(view)
		t.LastView.Recipients = nil
	}
}

// view is what the recipient may see of an incident, or nil. Once it lists none of their jobs, that is its ending.
func (t *thread) view(inc *incident.Incident, now time.Time) *incident.Incident {
	if view, ok := inc.For(t.Viewer); ok {
		return &view
	}
	if t.LastView == nil {
		return nil
	}
	ended := *t.LastView
	ended.ID, ended.State, ended.Outcome, ended.Resolved = inc.ID, incident.StateResolved, incident.OutcomeWithdrawn, now
	return &ended
}

// thread returns a recipient's main thread, or nil.
func (e *entry) thread(r recipient.Recipient) *thread {
	if i := slices.IndexFunc(e.Threads, func(t *thread) bool { return t.Same(r) && !t.Spare }); i >= 0 {
		return e.Threads[i]
	}
	return nil
}

// setThreads gives each recipient one main thread: their first that is open, or else their first.
func (e *entry) setThreads(threads []*thread) {
	main := map[recipient.Recipient]*thread{}
	for _, t := range threads {
		if first := main[t.Key()]; first == nil || t.open() && !first.open() {
			main[t.Key()] = t
		}
	}
	for _, t := range threads {
		t.Spare = main[t.Key()] != t
	}
	e.Threads, e.Unsaved = threads, true
}
