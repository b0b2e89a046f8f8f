package notify

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Subscribe adds a command's recipient to a job, changes what they hear of, or removes them.
func (n *Notifier) Subscribe(job string, c *event.Command) {
	asked := route.SubscriptionOf(c)
	subscribers := slices.DeleteFunc(slices.Clone(n.Subscriptions[job]), asked.Replaces)
	if c.Action == event.ActionSubscribe && len(subscribers) < route.MaxSubscribers {
		subscribers = append(subscribers, asked)
	}
	if n.Subscriptions == nil {
		n.Subscriptions = map[string][]route.Subscription{}
	}
	n.Subscriptions[job] = subscribers
	n.ReconsiderJob(job)
}

// Silence makes or ends a silence. It returns the one made, after all that have ended, so that the store drops those too.
// One that its author has no room for is not made.
func (n *Notifier) Silence(e *event.Event, now time.Time) (changed []route.Silence) {
	c, asked := e.Command, route.SilenceOf(e)
	n.Silences = slices.DeleteFunc(n.Silences, func(s route.Silence) bool {
		if s.ID == c.ID && c.ID != "" {
			s.Until = now
		}
		if !now.Before(s.Until) {
			changed = append(changed, s)
			n.reconsiderSilence(&s, now)
		}
		return !now.Before(s.Until)
	})
	if c.Action == event.ActionSilence && asked.Fits(n.Silences, now) {
		n.Silences, changed = append(n.Silences, asked), append(changed, asked)
		n.reconsiderSilence(&asked, now)
	} else if !slices.ContainsFunc(changed, func(s route.Silence) bool { return s.ID == c.ID }) {
		changed = append(changed, route.Silence{ID: c.ID, Until: now})
	}
	n.filed = nil
	return changed
}

func (n *Notifier) filedSilences() *route.Silences {
	if n.filed == nil && len(n.Silences) > 0 {
		n.filed = route.FileSilences(n.Silences)
	}
	return n.filed
}

// Forget drops the subscribers of some job ids, and ends and returns their silences.
func (n *Notifier) Forget(gone func(job string) bool, now time.Time) (ended []route.Silence) {
	maps.DeleteFunc(n.Subscriptions, func(job string, _ []route.Subscription) bool { return gone(job) })
	over := func(s route.Silence) bool { return s.Job != "" && gone(s.Job) }
	for _, s := range n.Silences {
		if over(s) && now.Before(s.Until) {
			s.Until = now
			ended = append(ended, s)
			n.ReconsiderJob(s.Job)
		}
	}
	if slices.ContainsFunc(n.Silences, over) {
		n.Silences, n.filed = slices.DeleteFunc(n.Silences, over), nil
	}
	return ended
}

// Amendment is a change to an incident's marks.
type Amendment struct {
	Incident string
	// Mark is the one to add or, for an undoing, says who asks.
	Mark  incident.Mark
	Whose string
}

// Apply makes the change to a whole incident.
func (a Amendment) Apply(inc *incident.Incident) {
	if a.Mark.Action == event.ActionUndoFalseAlarm {
		inc.UndoFalseAlarm(a.Mark, a.Whose)
	} else {
		inc.AddMark(a.Mark)
	}
}

// Mark records an acknowledgement or a false alarm, or undoes one. It returns the amendment if only the store still has the incident.
func (n *Notifier) Mark(e *event.Event, now time.Time) []Amendment {
	c := e.Command
	change := Amendment{Incident: c.Incident, Whose: c.Whose, Mark: incident.Mark{
		Action: c.Action, By: c.By, Job: e.Job, Operator: c.Operator, For: slices.Clone(c.For),
		At: cmp.Or(e.Time.UTC(), now), Note: incident.Plain(c.Note, incident.MaxSummaryBytes),
	}}
	held := n.entry(n.resolve(c.Incident))
	if held == nil {
		return []Amendment{change}
	}
	marked := held.Past.ListIn(held.Incident)
	marked.Marks = held.Marks
	change.Apply(&marked)
	held.Marks, held.Due, held.Unsaved = marked.Marks, now, true
	return nil
}

// FalseAlarm follows an id through a merge, and reports whether an operator has called that incident a false alarm.
func (n *Notifier) FalseAlarm(id string) (host string, is bool) {
	host = n.resolve(id)
	held := n.entry(host)
	return host, held != nil && slices.ContainsFunc(held.Marks, func(m incident.Mark) bool { return m.Operator && m.Action == event.ActionFalseAlarm })
}

// waiting is a thread that waits for the fate of a message.
type waiting struct {
	entry  *entry
	thread *thread
}

// Settle records the fate of a delivery.
func (n *Notifier) Settle(c *event.Command, now time.Time) {
	if n.awaited == nil {
		n.awaited = map[string][]waiting{}
		for _, e := range n.Entries {
			for _, t := range e.Threads {
				for _, id := range t.Pending {
					n.awaited[id] = append(n.awaited[id], waiting{e, t})
				}
			}
		}
	}
	for _, w := range n.awaited[c.ID] {
		e, t := w.entry, w.thread
		t.Pending, e.Unsaved = slices.DeleteFunc(t.Pending, func(id string) bool { return id == c.ID }), true
		if c.Action == event.ActionUndeliverable {
			t.Status, t.Error, e.Due = incident.StatusFailed, incident.Plain(c.Note, incident.MaxHeadlineBytes), now
			continue
		}
		t.Reached = true
		if len(t.Pending) == 0 {
			t.Status, t.Error = incident.StatusDelivered, incident.Plain(c.Note, incident.MaxHeadlineBytes)
		}
	}
	delete(n.awaited, c.ID)
}
