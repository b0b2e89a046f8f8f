// Package access decides what each caller may see and do, and serves the job and site services over Connect.
// A server and `jobwatch run` both use it, each with its own way to identify callers.
//
// A Session holds the rules, so that the pages and the routes share them. Changes go to the engine
// as events, and reads come from its read models. Errors are Connect errors, with a code and a sentence.
package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"connectrpc.com/connect"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/internal/app/store"
	"github.com/jobwatch-hpc/jobwatch/internal/budget"
	"github.com/jobwatch-hpc/jobwatch/internal/diagnosis"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

// The limits of one request.
const (
	MaxRequestBytes = 8 << 20
	MaxLines        = 10_000
	maxProgress     = 5_000
	maxNoteBytes    = 1 << 10
)

// Cluster is one engine, as the API sees it.
type Cluster interface {
	Name() string
	// Store returns once the events are stored, in their order.
	Store(ctx context.Context, events []event.Event) error
	// Relay stores samples and reports that arrive as they happen.
	Relay(ctx context.Context, events []event.Event) error
	Incidents() *store.Index
	// Jobs are the runs that have not ended.
	Jobs() []engine.Job
	JobIndex() *store.JobIndex
	// Runs are those of one job id or alias, newest first.
	Runs(ctx context.Context, job string) ([]engine.Job, error)
	// Stacks asks the run's nodes, and returns the stacks event of each that has answered when ctx ends.
	Stacks(ctx context.Context, run *jobs.Run) ([]event.Event, error)
	Silences() []route.Silence
	Overview(ctx context.Context) (engine.Overview, error)
}

// Options are what a Gate is made of.
type Options struct {
	// Cluster finds a cluster by name. The empty name is the server's own.
	Cluster func(name string) (Cluster, bool)
	// Routing and Diagnoses return the settings in force.
	Routing   func() route.Settings
	Diagnoses func() diagnosis.Rows
	// Policy returns what options are read against.
	Policy func() *policy.Site
	// Channel says how the way to a recipient stands in a cluster. Only a server has it.
	Channel func(cluster string, to recipient.Recipient) route.ChannelState
	// Recorders are by cluster. Only a server has them.
	Recorders map[string]Recorder
	Settings  settings.API
	Version   string
	Log       *zap.Logger
}

// Gate serves any number of callers at once.
type Gate struct {
	options    Options
	ledger     budget.Ledger
	missed     missed
	subscribed subscribed
	// hearings has each cluster's lastHearing, by its name.
	hearings        sync.Map
	refused, strays prometheus.Counter
	overBudget      *prometheus.CounterVec
}

// New returns a Gate to the options' clusters.
func New(o Options) *Gate {
	return &Gate{
		options: o,
		refused: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "jobwatch_refused_lines_total", Help: "Event lines that were sent, and were malformed or not the sender's to send.",
		}),
		strays: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "jobwatch_future_lines_total", Help: "Event lines that were stamped well ahead of those around them.",
		}),
		overBudget: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "jobwatch_refused_requests_total", Help: "Requests that were over one of their tenant's budgets.",
		}, []string{"budget"}),
	}
}

// Metrics count the event lines and the requests that were refused.
func (g *Gate) Metrics() prometheus.Collector {
	return prometheus.CollectorFunc(func(to chan<- prometheus.Metric) {
		g.refused.Collect(to)
		g.strays.Collect(to)
		g.overBudget.Collect(to)
	})
}

// Session is one caller's use of one cluster, for the length of a request. One goroutine uses it.
type Session struct {
	gate    *Gate
	caller  auth.Caller
	cluster Cluster
	// runs holds what has been looked up, by the id or alias asked for.
	runs map[string][]engine.Job
}

// As opens a session. An empty cluster is the caller's own, or else the server's.
func (g *Gate) As(caller auth.Caller, cluster string) (*Session, error) {
	if !caller.IsPerson() && !caller.IsNode() {
		return nil, Errorf(connect.CodePermissionDenied, "a %s token is not for this", caller.Role)
	}
	cluster = cmp.Or(cluster, caller.Cluster)
	found, ok := g.options.Cluster(cluster)
	if !ok || caller.Cluster != "" && caller.Cluster != found.Name() {
		return nil, Errorf(connect.CodeNotFound, "no cluster %.80q is served to you: the server's settings name its clusters, under cluster and other_clusters", cluster)
	}
	return &Session{gate: g, caller: caller, cluster: found, runs: map[string][]engine.Job{}}, nil
}

// StoreTimeout bounds a write while the bus is away.
const StoreTimeout = 30 * time.Second

func (s *Session) publish(ctx context.Context, to func(context.Context, []event.Event) error, events []event.Event) error {
	if len(events) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, StoreTimeout)
	defer cancel()
	if err := to(ctx, InCluster(events, s.cluster)); err != nil {
		return s.gate.Unavailable(err)
	}
	return nil
}

// command makes the event that carries an authorised request to the engine.
func (s *Session) command(job string, c event.Command) event.Event {
	c.By, c.Operator = s.caller.User, s.caller.Operator()
	return event.Event{Type: event.TypeCommand, Time: time.Now(), Job: job, Command: &c}
}

// change stores commands, and waits briefly until shown sees their effect, so that callers read what they wrote.
func (s *Session) change(ctx context.Context, shown func() bool, commands ...event.Event) error {
	if err := s.gate.Spend(s.caller, budget.Commands, len(commands)); err != nil {
		return err
	}
	if err := s.publish(ctx, s.cluster.Store, commands); err != nil {
		return err
	}
	wait.Until(ctx, s.patience(), pollEvery, shown)
	return nil
}

func (s *Session) patience() time.Time { return time.Now().Add(s.gate.options.Settings.Patience) }

// pollEvery is how often a request looks for what the engine has yet to store.
const pollEvery = 25 * time.Millisecond

func (s *Session) needPerson() error {
	if !s.caller.IsPerson() {
		return Denied("a node's token can only report")
	}
	return nil
}

// Errorf makes an error with a Connect code.
func Errorf(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, fmt.Errorf(format, args...))
}

// Denied refuses a caller who lacks the right.
func Denied(reason string) error { return Errorf(connect.CodePermissionDenied, "%s", reason) }

// Invalid refuses a request that is wrong in itself.
func Invalid(format string, args ...any) error {
	return Errorf(connect.CodeInvalidArgument, format, args...)
}

// Unavailable logs a failure of the store, and returns an error that shows the caller none of its details.
func (g *Gate) Unavailable(err error) error {
	g.options.Log.Warn("a request could not use the store", zap.Error(err))
	return Errorf(connect.CodeUnavailable, "the store is not answering: try again")
}

// Reason is an error's sentence, without its code.
func Reason(err error) string {
	if coded, ok := errors.AsType[*connect.Error](err); ok {
		return coded.Message()
	}
	return err.Error()
}

// InCluster marks the events as the cluster's.
func InCluster(events []event.Event, cluster Cluster) []event.Event {
	for i := range events {
		events[i].Cluster = cluster.Name()
	}
	return events
}
