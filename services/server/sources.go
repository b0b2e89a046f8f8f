package server

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"reflect"
	"slices"
	"strconv"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/procs"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/internal/app/collect"
	"github.com/jobwatch-hpc/jobwatch/internal/app/socket"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// schedulerEvery is how often the scheduler's source is polled. It asks the scheduler itself less often.
const schedulerEvery = 2 * time.Second

// startSources polls what belongs to the process's own cluster.
func (s *Service) startSources() {
	s.hold("scheduler", s.Home, func(ctx context.Context, c *Cluster, lease *bus.Lease) error {
		return s.withSources(ctx, func(ctx context.Context, settings sources.Settings) error {
			return s.pollScheduler(ctx, settings, c, lease)
		})
	})
	s.hold("exporters", s.Home, func(ctx context.Context, c *Cluster, lease *bus.Lease) error {
		return s.withSources(ctx, func(ctx context.Context, settings sources.Settings) error {
			s.poll(ctx, collect.Poller{Sources: sources.OfExporters(settings), Publish: whileHeld(lease, c.Relay().Publish)})
			return nil
		})
	})
	s.Go(func(ctx context.Context) { _ = s.withSources(ctx, s.followLogs) })
	if watch := s.Settings().Server.WatchHost; watch != nil && *watch || watch == nil && hasGPUs() {
		s.Go(s.watchHost)
	}
}

func (s *Service) watchHost(ctx context.Context) {
	agent := s.Settings().Agent
	host := agent.Host("")
	_ = s.withSources(ctx, func(ctx context.Context, settings sources.Settings) error {
		processes := procs.New(settings.Node.Processes, host, procs.Options{UserName: socket.UserName})
		defer s.Home.OnLook(host.Node, collect.Answering(ctx, processes, s.Home.Local(host.Node).Publish, s.Log))()
		s.poll(ctx, collect.Poller{
			Sources: append(sources.OfNode(settings, host), processes), Node: host.Node, Interval: agent.Interval, Publish: s.Home.Local(host.Node).Publish,
		})
		return nil
	})
}

func hasGPUs() bool {
	return slices.ContainsFunc([]string{"/dev/nvidiactl", "/dev/kfd"}, func(device string) bool {
		_, err := os.Stat(device)
		return err == nil
	})
}

// withSources runs work until ctx ends, and starts it afresh whenever the sources' settings change.
func (s *Service) withSources(ctx context.Context, work func(context.Context, sources.Settings) error) error {
	for ctx.Err() == nil {
		first := s.config.Load()
		current, cancel := context.WithCancel(ctx)
		go func() {
			defer cancel()
			for c := first; reflect.DeepEqual(c.Sources, first.Sources); c = s.config.Load() {
				select {
				case <-c.replaced:
				case <-current.Done():
					return
				}
			}
		}()
		if err := work(current, first.Sources); err != nil && current.Err() == nil {
			cancel()
			return err
		}
		<-current.Done()
	}
	return nil
}

func (s *Service) poll(ctx context.Context, p collect.Poller) {
	if len(p.Sources) == 0 {
		return
	}
	p.Cluster, p.Log = s.Home.Name(), s.Log
	p.OnProblem = func(source string) { s.metrics.problems.WithLabelValues(p.Cluster, source).Inc() }
	p.Run(ctx)
}

type publishFunc = func(context.Context, []event.Event) error

// whileHeld keeps a process that has lost its lease from publishing what it read before.
func whileHeld(lease *bus.Lease, publish publishFunc) publishFunc {
	return func(ctx context.Context, events []event.Event) error {
		return publish(lease.Guard(ctx), events)
	}
}

// reportedRun is the scheduler's last report of a run that has not ended. It is stored so that a poller
// that takes over can end the runs that left the queue in between.
type reportedRun struct {
	Job     string         `json:"job"`
	Attempt int            `json:"attempt"`
	Spec    *event.JobSpec `json:"spec"`
}

func (s *Service) pollScheduler(ctx context.Context, settings sources.Settings, c *Cluster, lease *bus.Lease) error {
	reports, err := bus.OpenKV[reportedRun](ctx, s.Bus, bus.Bucket{Name: "reported-" + c.Name(), Relaxed: true})
	if err != nil {
		return err
	}
	entries, err := reports.List(ctx)
	if errors.Is(err, bus.ErrDamaged) {
		s.Log.Error("a job that ended while the server was away may stay listed", zap.Error(err))
	} else if err != nil {
		return err
	}
	var reported []event.Event
	for _, entry := range entries {
		reported = append(reported, event.Event{Type: event.TypeJob, Job: entry.Value.Job, Attempt: entry.Value.Attempt, Spec: entry.Value.Spec})
	}
	if source := sources.OfScheduler(settings, reported...); source != nil {
		s.poll(ctx, collect.Poller{
			Sources: []ingest.Source{source}, Interval: min(schedulerEvery, cmp.Or(settings.Scheduler.Poller.Interval, schedulerEvery)),
			Timeout: scheduler.Timeout + time.Minute, Publish: whileHeld(lease, storingRuns(reports, c.Relay().Publish)),
		})
	}
	return nil
}

// storingRuns wraps publish to keep the reports current. A run is stored before it is published and deleted
// after, so that a crash in between never leaves the engine with a run that no poller would end.
func storingRuns(reports *bus.KV[reportedRun], publish publishFunc) publishFunc {
	return func(ctx context.Context, events []event.Event) error {
		open, ended := map[string]reportedRun{}, map[string]bool{}
		for _, e := range events {
			if e.Type != event.TypeJob {
				continue
			}
			if key := e.Job + " " + strconv.Itoa(e.Attempt); e.Spec.State.Ended() {
				ended[key] = true
			} else {
				open[key] = reportedRun{e.Job, e.Attempt, e.Spec}
				delete(ended, key)
			}
		}
		err := bus.Each(slices.Collect(maps.Keys(open)), func(key string) error { return reports.Put(ctx, key, open[key]) })
		if err != nil && ctx.Err() != nil {
			return err
		}
		if err := publish(ctx, events); err != nil {
			return err
		}
		return bus.Each(slices.Collect(maps.Keys(ended)), func(key string) error { return reports.Delete(ctx, key) })
	}
}
