package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/internal/app/control"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

const (
	// staleAfter is how long after its decision an action may still be tried.
	staleAfter = 2 * time.Minute
	// actingUsers is how many users' actions run at once. Each user's run one by one, and so do the drains, which wait for no user.
	actingUsers = 8
)

// Scheduler is what actions are carried out against. Its methods are those of control.Controller.
type Scheduler interface {
	Check(context.Context, *action.Request) (control.Step, error)
	Shows(context.Context, *action.Request) bool
}

// actionEntry is stored under its request's id, and goes through its fields in order. It is kept
// once it is answered, so that an engine which repeats work after a crash does not ask again.
type actionEntry struct {
	Request action.Request `json:"request"`
	// Tried is stored before the command runs. An entry that has it is never tried again.
	Tried    time.Time       `json:"tried,omitzero"`
	Outcome  control.Outcome `json:"outcome,omitzero"`
	Answered bool            `json:"answered,omitempty"`
}

// newAction holds a request from before a rebuild, which may have been carried out under another id.
func newAction(r action.Request, rebuilt time.Time) actionEntry {
	if r.Decided.After(rebuilt) {
		return actionEntry{Request: r}
	}
	return actionEntry{Request: r, Outcome: control.OutcomeOf("", control.Held("it came from old events, which the server read again"))}
}

// request stores an entry, unless it has been stored before.
func (c *Cluster) request(ctx context.Context, entry actionEntry) error {
	if _, err := c.actions.Update(ctx, entry.Request.ID, entry, 0); !errors.Is(err, bus.ErrConflict) {
		return err
	}
	return nil
}

func (s *Service) startActing() {
	s.hold("actions", s.Home, s.runActions)
	// Another cluster's scheduler is reached only by a process that is at home there. This says so if there is none.
	for _, c := range s.Clusters[1:] {
		s.hold("unanswered actions", c, s.runActions)
	}
}

// actor carries out a cluster's actions, for as long as this process holds the lease.
type actor struct {
	service *Service
	cluster *Cluster
	lease   *bus.Lease
	slots   chan struct{}

	mu sync.Mutex
	// queues have the ids that wait, by user. A user has one while a goroutine works through it.
	queues map[string][]string
}

func (s *Service) runActions(ctx context.Context, c *Cluster, lease *bus.Lease) error {
	ctx, fail := context.WithCancelCause(ctx)
	a := &actor{service: s, cluster: c, lease: lease, slots: make(chan struct{}, actingUsers), queues: map[string][]string{}}
	var working sync.WaitGroup
	err := c.actions.Watch(ctx, func(entry bus.Entry[actionEntry]) {
		if entry.Deleted || entry.Value.Answered {
			return
		}
		if user := entry.Value.Request.Job.User; a.enqueue(user, entry.Key) {
			working.Go(func() {
				if err := a.workThrough(ctx, user); err != nil {
					fail(err)
				}
			})
		}
	}, nil)
	err = cmp.Or(context.Cause(ctx), err)
	fail(err)
	working.Wait()
	return err
}

// enqueue reports whether the user's queue is new.
func (a *actor) enqueue(user, id string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	queue, begun := a.queues[user]
	a.queues[user] = append(queue, id)
	return !begun
}

func (a *actor) next(user string) (id string, ok bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	queue := a.queues[user]
	if len(queue) == 0 {
		delete(a.queues, user)
		return "", false
	}
	a.queues[user] = queue[1:]
	return queue[0], true
}

func (a *actor) workThrough(ctx context.Context, user string) (err error) {
	for id, ok := a.next(user); ok && err == nil; id, ok = a.next(user) {
		if user != "" {
			a.slots <- struct{}{}
		}
		if err = a.settle(ctx, id); errors.Is(err, bus.ErrConflict) && a.cluster != a.service.Home {
			err = nil // A process that is at home there has answered.
		}
		if user != "" {
			<-a.slots
		}
	}
	return err
}

// settle takes an entry from wherever it stands to its answer. Each write is against the revision before, so only one process can try it.
func (a *actor) settle(ctx context.Context, id string) error {
	stored, err := a.cluster.actions.Get(ctx, id)
	if err != nil || stored.Value.Answered {
		return err
	}
	// A command that has begun may finish at a shutdown, and have its outcome stored.
	finishing, release := lingering(ctx)
	defer release()
	entry := &stored.Value
	save := func() (err error) {
		stored.Revision, err = a.cluster.actions.Update(finishing, id, *entry, stored.Revision)
		return err
	}
	if entry.Outcome.Status == "" {
		outcome, err := a.try(ctx, finishing, entry, save)
		if err != nil || ctx.Err() != nil && outcome.Status != event.ActDone {
			return cmp.Or(err, ctx.Err()) // The next holder finds out what became of it.
		}
		entry.Outcome = outcome
		if err := save(); err != nil {
			return err
		}
	}
	r, outcome := &entry.Request, entry.Outcome
	a.service.Log.Info("an action has ended", zap.String("action", string(r.Act)), zap.String("job", r.Job.ID), zap.String("node", r.Node),
		zap.String("incident", r.Incident), zap.String("status", string(outcome.Status)), zap.String("note", outcome.Note))
	if err := a.cluster.Ordered().Publish(finishing, []event.Event{{
		Type: event.TypeCommand, Time: time.Now(), Source: event.SourceService,
		Command: &event.Command{Action: event.ActionActed, ID: id, Status: outcome.Status, Note: outcome.Note},
	}}); err != nil {
		return err
	}
	entry.Answered = true
	return save()
}

// try returns an error only if the entry could not be marked as tried.
func (a *actor) try(ctx, finishing context.Context, entry *actionEntry, save func() error) (control.Outcome, error) {
	r, settings := &entry.Request, a.service.Settings()
	scheduler, drain := a.service.Scheduler, settings.Actions.Drain
	if scheduler == nil {
		scheduler = control.New(settings.Sources, settings.Actions)
	}
	switch {
	case a.cluster != a.service.Home:
		wait.Sleep(ctx, time.Until(r.Decided.Add(2*staleAfter)))
		return control.OutcomeOf("", errors.New("no server has this as its own cluster, so none reaches its scheduler")), nil
	case !entry.Tried.IsZero():
		if wait.Until(ctx, entry.Tried.Add(a.service.options.pace.orphan), time.Second, func() bool { return scheduler.Shows(ctx, r) }) {
			return control.Outcome{Status: event.ActDone}, nil
		}
		return control.OutcomeOf("", errors.New("the server stopped while it tried this, and the scheduler does not show it done. Nothing is tried twice")), nil
	case r.Act == event.ActDrain && (drain.DryRun || len(drain.Kinds) == 0):
		return control.OutcomeOf("", control.Held("draining has since been turned off")), nil
	}
	step, err := scheduler.Check(ctx, r)
	if late := time.Since(r.Decided); err == nil && late > staleAfter {
		err = control.Held(fmt.Sprintf("the server came to it %s late", words.Duration(late)))
	}
	if err != nil || ctx.Err() != nil {
		return control.OutcomeOf("", cmp.Or(err, ctx.Err())), nil
	}
	entry.Tried = time.Now()
	if err := save(); err != nil {
		return control.Outcome{}, err
	}
	if err := a.lease.Check(); err != nil {
		return control.Outcome{}, err
	}
	return control.OutcomeOf(step(finishing)), nil
}
