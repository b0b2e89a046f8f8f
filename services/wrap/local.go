package wrap

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/store"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// local is an engine in this process, which the API can serve as it does a cluster's.
type local struct {
	deliver func(notify.Delivery)
	// look and act must not wait.
	look func()
	act  func(action.Request)
	log  *zap.Logger

	mu sync.Mutex
	// engine is nil once it has failed.
	engine    *engine.Engine
	incidents map[string]incident.Incident
	jobs      map[string]engine.Job
}

func newLocal(s engine.Settings, deliver func(notify.Delivery), look func(), act func(action.Request), log *zap.Logger) *local {
	s.Actions = action.DefaultSettings() // Only the site's server drains.
	s.Actions.Local = true
	return &local{engine: engine.New(s), deliver: deliver, look: look, act: act, log: log, incidents: map[string]incident.Incident{}, jobs: map[string]engine.Job{}}
}

func (l *local) apply(events ...event.Event) {
	l.use(func(e *engine.Engine) engine.Output {
		now := time.Now()
		for i := range events {
			events[i].Arrived = now
		}
		return e.Apply(events)
	})
}

func (l *local) use(work func(*engine.Engine) engine.Output) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.engine == nil {
		return
	}
	defer survive(l.log, func() { l.engine = nil })
	output := work(l.engine)
	for _, incident := range output.Incidents {
		l.incidents[incident.ID] = incident
	}
	for _, job := range output.Jobs {
		l.jobs[job.Key] = job
	}
	for _, d := range output.Deliveries {
		l.deliver(d)
	}
	if len(output.Looks) > 0 {
		l.look()
	}
	for _, request := range output.Actions {
		l.act(request)
	}
}

// survive, when deferred, keeps a fault in jobwatch from breaking the command's output.
func survive(log *zap.Logger, giveUp func()) {
	if fault := recover(); fault != nil {
		log.Error("jobwatch has failed, and the command goes on unwatched", zap.Any("fault", fault), zap.Stack("stack"))
		giveUp()
	}
}

func (l *local) Name() string { return "" }

func (l *local) Store(_ context.Context, events []event.Event) error {
	l.apply(events...)
	return nil
}

func (l *local) Relay(ctx context.Context, events []event.Event) error { return l.Store(ctx, events) }

func (l *local) Incidents() *store.Index {
	l.mu.Lock()
	defer l.mu.Unlock()
	index := store.NewIndex(nil)
	for _, incident := range l.incidents {
		index.Put(incident, 0)
	}
	return index
}

func (l *local) incident(id string) incident.Incident {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.incidents[id]
}

func (l *local) Jobs() []engine.Job {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.SortedFunc(maps.Values(l.jobs), func(a, b engine.Job) int { return b.Attempt - a.Attempt })
}

// JobIndex is empty: only the pages list jobs that way.
func (l *local) JobIndex() *store.JobIndex {
	return store.NewJobIndex(nil, func() []*engine.Job { return nil })
}

func (l *local) Runs(_ context.Context, id string) ([]engine.Job, error) {
	return slices.DeleteFunc(l.Jobs(), func(j engine.Job) bool { return !j.Named(id) }), nil
}

func (l *local) Silences() []route.Silence { return nil }

func (l *local) Overview(context.Context) (engine.Overview, error) {
	return engine.Overview{Now: time.Now()}, nil
}
