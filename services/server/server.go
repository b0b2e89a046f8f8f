// Package server assembles the running service: the bus, each cluster's engine and outbox, the
// sources that a server polls, and the HTTP address on which other packages mount their handlers.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/courier"
	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/internal/app/control"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/internal/app/store"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
)

// Options say how to run the service.
type Options struct {
	// Settings must name a data directory.
	Settings settings.Settings
	// Reload gives the new settings after a SIGHUP, or when ConfigFile has changed. Nil never reloads.
	Reload     func() (settings.Settings, error)
	ConfigFile string
	Log        *zap.Logger
	// Terminal shows the messages of channels that are not configured.
	Terminal io.Writer
	// Isolated polls no source and sends nothing outside, whatever the settings say.
	Isolated bool
	// Mount adds handlers and background tasks. It runs once the stores are open, before any request is
	// served, and again with a new Service when the server has outlasted a full disk.
	Mount func(context.Context, *Service) error

	// pace is set by tests, which cannot wait for the real one.
	pace pace
}

// pace is how often the service does things.
type pace struct {
	tick, leaseTTL, snapshot, overview, reload, heartbeat time.Duration
	// stop is the longest that stopping may take.
	stop time.Duration
	// orphan is how long an action's command may outlive the process that started it.
	orphan time.Duration
}

func realPace() pace {
	return pace{
		tick: time.Second, leaseTTL: 10 * time.Second, snapshot: time.Minute,
		overview: 3 * time.Second, reload: 2 * time.Second, heartbeat: time.Minute, stop: 30 * time.Second, orphan: control.Timeout,
	}
}

// Service is the running server, as Options.Mount sees it.
type Service struct {
	Bus *bus.Bus
	Log *zap.Logger
	// Mux already has /healthz, /readyz, /metrics and the nodes' way to the bus.
	Mux     *http.ServeMux
	Metrics prometheus.Registerer
	// URL is the address that is listened on.
	URL     string
	DataDir string
	// Home is the process's own cluster, and the first of Clusters.
	Home     *Cluster
	Clusters []*Cluster
	// Links and Chart are those of message.Composer. Mount may set them.
	Links func(notify.Delivery, *incident.Incident) message.Links
	Chart func(context.Context, notify.Delivery) ([]byte, error)
	// Sent is told of each delivery that has ended, however it did. Mount may set it.
	Sent func(notify.Delivery)
	// Scheduler stands in for the host's own, which an isolated service never reaches. Mount may set it.
	Scheduler Scheduler

	options Options
	metrics *metrics
	config  atomic.Pointer[config]
	ctx     context.Context
	fail    context.CancelCauseFunc
	tasks   sync.WaitGroup
}

// Cluster is the streams and the store of one cluster that the process serves.
type Cluster struct {
	*bus.Cluster
	*store.Store
	// Index has the incidents at hand, for messages that are sent late. Mount may set it.
	Index *store.Index

	outbox    *bus.KV[outboxEntry]
	actions   *bus.KV[actionEntry]
	snapshots *bus.Objects
	// applied is when this process's engine last took events. It is nil while the engine is not here.
	applied atomic.Pointer[time.Time]
	courier atomic.Pointer[courier.Courier]
}

// Settings returns those now in force, with PublicURL filled in.
func (s *Service) Settings() settings.Settings { return s.config.Load().Settings }

// Cluster finds a cluster that the process serves. An empty name is its own.
func (s *Service) Cluster(name string) (*Cluster, error) {
	i := slices.IndexFunc(s.Clusters, func(c *Cluster) bool { return name == "" || c.Name() == name })
	if i < 0 {
		return nil, fmt.Errorf("this server does not serve cluster %q: name it under cluster or other_clusters in its settings", name)
	}
	return s.Clusters[i], nil
}

// Channels describes the cluster's channels, if it is this process that sends its messages.
func (c *Cluster) Channels() []courier.Health {
	if sender := c.courier.Load(); sender != nil {
		return sender.Health()
	}
	return nil
}

// Go runs a task until its context ends. The bus stays open until the task has returned.
func (s *Service) Go(task func(context.Context)) { s.tasks.Go(func() { task(s.ctx) }) }

// errStopped is the cause of an orderly stop.
var errStopped = errors.New("stopped")

// errBroken is the cause of a stop from which the service starts again.
var errBroken = errors.New("the embedded store has failed")

// errStuck means that part of the service is still running, and still has the data directory.
var errStuck = errors.New("the service did not stop")

// ErrStartAfresh means that the disk has room again, but only a new process may open the store.
var ErrStartAfresh = errors.New("the failed store cannot be closed, so the process must start again")

// Run serves until ctx ends, and then shuts down cleanly and returns nil. It gives up on a stop that
// hangs, and the caller must then end the process.
func Run(ctx context.Context, o Options) error {
	if o.Settings.Server.DataDir == "" {
		return errors.New("the server needs a data directory")
	}
	o.pace, o.Terminal = cmp.Or(o.pace, realPace()), cmp.Or(o.Terminal, io.Discard)
	for {
		s := &Service{Log: cmp.Or(o.Log, zap.NewNop()), Mux: http.NewServeMux(), DataDir: o.Settings.Server.DataDir, options: o}
		err := s.live(ctx)
		if !errors.Is(err, errBroken) {
			return err
		}
		if !awaitDiskSpace(ctx, s.DataDir) {
			return nil
		}
		if errors.Is(err, errStuck) {
			return ErrStartAfresh
		}
		o.Settings = s.Settings()
	}
}

// live runs the service once, from its start to its stop.
func (s *Service) live(ctx context.Context) error {
	s.ctx, s.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	defer s.fail(errStopped)
	defer context.AfterFunc(ctx, func() { s.fail(errStopped) })()

	ended := make(chan struct{})
	go func() {
		defer close(ended)
		s.fail(cmp.Or(s.run(), errStopped))
	}()
	<-s.ctx.Done()
	err := context.Cause(s.ctx)
	limit := s.options.pace.stop
	if errors.Is(err, errStopped) {
		err = nil
	} else if errors.Is(err, errBroken) {
		// A failed store can save nothing more, so there is little to wait for.
		limit = min(limit, graceTime+3*time.Second)
		if errors.Is(err, bus.ErrUnresponsive) {
			limit = min(limit, time.Second)
		}
		s.Log.Error("nothing can be stored (is the disk full?): the service starts again when there is room", zap.String("data", s.DataDir), zap.Error(err))
	}
	select {
	case <-ended:
		return err
	case <-time.After(limit):
		return errors.Join(err, fmt.Errorf("%w within %s", errStuck, limit))
	}
}

func (s *Service) run() error {
	frontend, err := s.listen()
	if err != nil {
		return err
	}
	defer frontend.close()
	if err := s.configure(s.options.Settings); err != nil {
		return err
	}
	s.Bus, err = bus.Open(s.ctx, bus.Options{Settings: s.options.Settings.Server.NATS, Dir: s.DataDir, LeaseTTL: s.options.pace.leaseTTL, Log: s.Log})
	if err != nil {
		return err
	}
	defer s.Bus.Close()

	if err := s.start(); err != nil {
		s.fail(err)
	} else {
		frontend.open.Store(true)
		s.Log.Info("jobwatch is serving", zap.String("url", s.URL), zap.String("data", s.DataDir))
	}
	<-s.ctx.Done()
	frontend.close()
	s.tasks.Wait()
	return nil
}

func (s *Service) start() error {
	own := s.Settings()
	for _, name := range append([]string{own.Cluster}, own.Server.OtherClusters...) {
		if _, err := s.Cluster(name); err == nil && s.Home != nil {
			continue
		}
		c, err := s.openCluster(name, own.Server.Keep)
		if err != nil {
			return err
		}
		s.Clusters = append(s.Clusters, c)
		s.Home = s.Clusters[0]
	}
	s.mountOwn()
	if s.options.Mount != nil {
		if err := s.options.Mount(s.ctx, s); err != nil {
			return err
		}
	}
	for _, c := range s.Clusters {
		s.hold("engine", c, s.runEngine)
		s.hold("outbox", c, s.runOutbox)
	}
	s.Go(func(ctx context.Context) {
		if err := s.Bus.AwaitFailure(ctx); err != nil {
			s.fail(fmt.Errorf("%w: %w", errBroken, err))
		}
	})
	if s.options.Reload != nil {
		s.startReloading()
	}
	if !s.options.Isolated {
		s.startSources()
		s.Go(s.beat)
	}
	if !s.options.Isolated || s.Scheduler != nil {
		s.startActing()
	}
	return nil
}

func (s *Service) openCluster(name string, keep time.Duration) (c *Cluster, err error) {
	c = &Cluster{}
	if c.Cluster, err = s.Bus.Cluster(s.ctx, name); err != nil {
		return nil, err
	}
	if c.Store, err = store.Open(s.ctx, s.Bus, name, keep); err != nil {
		return nil, err
	}
	if c.outbox, err = bus.OpenKV[outboxEntry](s.ctx, s.Bus, bus.Bucket{Name: "outbox-" + name, TTL: outboxAge}); err != nil {
		return nil, err
	}
	if c.actions, err = bus.OpenKV[actionEntry](s.ctx, s.Bus, bus.Bucket{Name: "actions-" + name, TTL: outboxAge}); err != nil {
		return nil, err
	}
	c.snapshots, err = s.Bus.Objects(s.ctx, "snapshots-"+name, 0)
	return c, err
}

// hold runs one of a cluster's roles in whichever process has its lease.
func (s *Service) hold(role string, c *Cluster, work func(context.Context, *Cluster, *bus.Lease) error) {
	held := s.metrics.roles.WithLabelValues(c.Name(), role)
	s.Go(func(ctx context.Context) {
		s.Bus.Hold(ctx, fmt.Sprintf("%s of cluster %q", role, c.Name()), func(ctx context.Context, lease *bus.Lease) error {
			held.Set(1)
			defer held.Set(0)
			return work(ctx, c, lease)
		})
	})
}

// graceTime is how long work that is under way may go on once it has been told to stop.
const graceTime = 5 * time.Second

// lingering returns a context that ends graceTime after ctx does.
func lingering(ctx context.Context) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(graceTime, cancel) })
	return later, func() {
		stop()
		cancel()
	}
}
