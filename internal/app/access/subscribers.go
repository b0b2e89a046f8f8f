package access

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

// owner stands for a job's owner among its subscribers.
var owner recipient.Recipient

// Subscribe adds recipients to a job, to hear of the kinds (or all) from the severity (or warning) up.
// With finished they also hear when it ends or, if there are none, its owner does.
func (s *Session) Subscribe(ctx context.Context, job string, to []recipient.Recipient, least event.Severity, kinds []event.Kind, finished bool) error {
	if least != "" && least.Level() == 0 {
		return Invalid("unknown severity %.40q: use info, warning or critical", least)
	}
	if err := s.checkKindsOf(ctx, kinds, job); err != nil {
		return err
	}
	routing := s.gate.options.Routing()
	for _, r := range to {
		if err := routing.CheckRecipient(r); err != nil {
			return Invalid("%w", err)
		}
	}
	if finished && len(to) == 0 {
		if len(kinds) > 0 || least != "" && least != event.Warning {
			return Invalid("a severity or kinds need a recipient")
		}
		to = []recipient.Recipient{owner}
	}
	return s.changeSubscribers(ctx, job, to, event.Command{Action: event.ActionSubscribe, Severity: least, Kinds: kinds, Finished: finished})
}

// Unsubscribe removes recipients from a job.
func (s *Session) Unsubscribe(ctx context.Context, job string, to []recipient.Recipient) error {
	return s.changeSubscribers(ctx, job, to, event.Command{Action: event.ActionUnsubscribe})
}

func (s *Session) changeSubscribers(ctx context.Context, id string, to []recipient.Recipient, c event.Command) error {
	tooLong := func(r recipient.Recipient) bool { return len(r.Channel)+len(r.To) > maxNoteBytes }
	if len(to) == 0 || len(to) > route.MaxSubscribers || slices.ContainsFunc(to, tooLong) {
		return Invalid("name from 1 to %d recipients, of at most %d bytes each", route.MaxSubscribers, maxNoteBytes)
	}
	t, err := s.ownTarget(ctx, id)
	if err = cmp.Or(err, needRecent(&t.Run.Run)); err != nil {
		return err
	}
	c.Task = t.LastTask
	if c.Action == event.ActionSubscribe && tooManySubscribers(t.subscribers(), to, c.Task) {
		return Invalid("a job has at most %d subscribers", route.MaxSubscribers)
	}
	if c.Finished && t.Run.State.Ended() && t.Run.State != event.StateRequeued && !t.Array {
		return Invalid("job %s has already ended: jobwatch explain %[1]s says how", t.Run.KnownAs())
	}
	if c.Action == event.ActionSubscribe {
		if err := s.affordSubscribers(&jobs.Run{Job: t.ID, JobSpec: t.Run.JobSpec}, to); err != nil {
			return err
		}
	}
	var commands []event.Event
	for _, r := range to {
		c.Channel, c.To = r.Channel, r.To
		commands = append(commands, s.command(t.ID, c))
	}
	shownOn := cmp.Or(t.Run.Job, t.ID)
	return s.change(ctx, func() bool {
		if s.lookUp(ctx, shownOn) != nil || len(s.runs[shownOn]) == 0 {
			return true
		}
		t.Run = s.runs[shownOn][0]
		return slices.ContainsFunc(t.subscribers(), route.SubscriptionOf(&c).Replaces) == (c.Action == event.ActionSubscribe)
	}, commands...)
}

// subscribers are those of the job alone, or those of the whole array.
func (t *target) subscribers() []route.Subscription {
	return slices.DeleteFunc(slices.Clone(t.Run.Subscribers), func(s route.Subscription) bool { return (s.Array != "") != t.Array })
}

func tooManySubscribers(present []route.Subscription, more []recipient.Recipient, task bool) bool {
	for _, to := range more {
		asked := route.Subscription{Recipient: to, Task: task}
		present = append(slices.DeleteFunc(slices.Clone(present), asked.Replaces), asked)
	}
	return len(present) > route.MaxSubscribers
}

// subscribed is the addresses that users have lately subscribed through this process, by cluster. It lets a request be
// refused at once. The engine keeps the budget that binds, which also counts comments and mail users.
type subscribed struct {
	mu      sync.Mutex
	budgets map[string]*route.Budget
}

func (s *Session) affordSubscribers(run *jobs.Run, to []recipient.Recipient) error {
	var addresses []string
	for _, r := range to {
		if r != owner {
			addresses = append(addresses, r.To)
		}
	}
	if len(addresses) == 0 {
		return nil
	}
	all, cluster := &s.gate.subscribed, s.cluster.Name()
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.budgets == nil {
		all.budgets = map[string]*route.Budget{}
	}
	if all.budgets[cluster] == nil {
		all.budgets[cluster] = &route.Budget{}
	}
	chooser := route.ChooserOf(run, route.Subscription{By: s.caller.User, Operator: s.caller.Operator()})
	if err := all.budgets[cluster].Spend(chooser, addresses, 0, time.Now()); err != nil {
		return Invalid("%w", err)
	}
	return nil
}
