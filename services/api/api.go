// Package api decides what each caller may see and do, and offers that over Connect.
//
// A Session holds the rules, so that the pages and the routes share them. Changes go to the engine
// as events, and reads come from its read models. Errors are Connect errors, with a code and a sentence.
package api

import (
	"context"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/services/auth"
	"github.com/jobwatch-hpc/jobwatch/services/recorder"
	"github.com/jobwatch-hpc/jobwatch/services/settings"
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
	// Incidents are in the order opened.
	Incidents() []incident.Incident
	Incident(id string) (incident.Incident, bool)
	// Jobs are the runs that have not ended.
	Jobs() []engine.Job
	// Runs are those of one job id or alias, newest first.
	Runs(ctx context.Context, job string) ([]engine.Job, error)
	Silences() []route.Silence
	Overview(ctx context.Context) (engine.Overview, error)
}

// Options are what an API is made of.
type Options struct {
	// Cluster finds a cluster by name. The empty name is the server's own.
	Cluster func(name string) (Cluster, bool)
	// Routing returns the settings in force.
	Routing func() route.Settings
	// Tokens is nil where every caller comes through a socket.
	Tokens *auth.Tokens
	// AccountsOf asks the scheduler for a user's accounts. Without it a user at a socket sees only their own jobs.
	AccountsOf func(ctx context.Context, user string) ([]string, error)
	Settings   settings.API
	Version    string
	Log        *zap.Logger
}

// API serves any number of callers at once.
type API struct {
	options  Options
	limits   *limits
	accounts *accounts
	refused  prometheus.Counter
	// writers and recorders are by cluster. Only a server has them.
	writers   map[string]*remoteWriter
	recorders map[string]*recorder.Recorder
}

// New returns an API over the options' clusters.
func New(o Options) *API {
	return &API{
		options: o, limits: newLimits(o.Settings.RequestsPerSecond), accounts: newAccounts(o.AccountsOf, o.Log),
		refused: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "jobwatch_refused_lines_total", Help: "Event lines that were sent, and were malformed or not the sender's to send.",
		}),
	}
}

// Session is one caller's use of one cluster, for the length of a request. One goroutine uses it.
type Session struct {
	api     *API
	caller  auth.Caller
	cluster Cluster
	// runs holds what has been looked up, by the id or alias asked for.
	runs map[string][]engine.Job
}

// As opens a session. An empty cluster is the caller's own, or else the server's.
func (a *API) As(caller auth.Caller, cluster string) (*Session, error) {
	if !caller.IsPerson() && !caller.IsNode() {
		return nil, failure(connect.CodePermissionDenied, "a %s token is not for this", caller.Role)
	}
	if cluster == "" {
		cluster = caller.Cluster
	}
	found, ok := a.options.Cluster(cluster)
	if !ok || caller.Cluster != "" && caller.Cluster != found.Name() {
		return nil, failure(connect.CodeNotFound, "no cluster %.80q is served to you: the server's settings name its clusters, under cluster and other_clusters", cluster)
	}
	return &Session{api: a, caller: caller, cluster: found, runs: map[string][]engine.Job{}}, nil
}

// storeTimeout bounds a write while the bus is away.
const storeTimeout = 30 * time.Second

func (s *Session) publish(ctx context.Context, to func(context.Context, []event.Event) error, events []event.Event) error {
	if len(events) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err := to(ctx, inCluster(events, s.cluster)); err != nil {
		return s.api.unavailable(err)
	}
	return nil
}

// command is an authorised request, as an event about a job.
func (s *Session) command(job string, c event.Command) event.Event {
	c.By, c.Operator = s.caller.User, s.caller.Operator()
	return event.Event{Type: event.TypeCommand, Time: time.Now(), Job: job, Command: &c}
}

// change stores commands, and waits a little for them to show, so that callers read what they wrote.
func (s *Session) change(ctx context.Context, shown func() bool, commands ...event.Event) error {
	if err := s.publish(ctx, s.cluster.Store, commands); err != nil {
		return err
	}
	await(ctx, s.patience(), shown)
	return nil
}

func (s *Session) patience() time.Time { return time.Now().Add(s.api.options.Settings.Patience) }

// await polls until met is true or the deadline has passed.
func await(ctx context.Context, deadline time.Time, met func() bool) bool {
	for !met() {
		if !time.Now().Before(deadline) {
			return false
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(25 * time.Millisecond):
		}
	}
	return true
}

func (s *Session) needPerson() error {
	if !s.caller.IsPerson() {
		return denied("a node's token can only report")
	}
	return nil
}

func failure(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, fmt.Errorf(format, args...))
}

func denied(reason string) error { return failure(connect.CodePermissionDenied, "%s", reason) }

func invalid(format string, args ...any) error {
	return failure(connect.CodeInvalidArgument, format, args...)
}

// unavailable keeps the store's own words in the log.
func (a *API) unavailable(err error) error {
	a.options.Log.Warn("a request could not use the store", zap.Error(err))
	return failure(connect.CodeUnavailable, "the store is not answering: try again")
}

// Reason is an error's sentence, without its code.
func Reason(err error) string {
	if coded, ok := errors.AsType[*connect.Error](err); ok {
		return coded.Message()
	}
	return err.Error()
}
