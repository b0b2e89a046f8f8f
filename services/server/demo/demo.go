// Package demo feeds a running service with a simulated cluster, through the bus that real nodes use.
package demo

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
	"github.com/jobwatch-hpc/jobwatch/services/server"
)

// DataDir is where the demo keeps its data unless it is told otherwise.
const DataDir = "jobwatch-demo"

// Settings returns those of the simulated site. Of the real ones it keeps only how to listen, log and
// detect, so that neither the site's data nor anything outside is touched.
func Settings(real settings.Settings) settings.Settings {
	s := settings.Default()
	s.PublicURL, s.Log, s.Detectors = real.PublicURL, real.Log, real.Detectors
	s.Server.Listen, s.Server.TLS, s.Server.DataDir = real.Server.Listen, real.Server.TLS, DataDir
	s.Channels.Email.Domain = "example.org"
	s.Alerting.Operators = route.Contact{Slack: route.List{"#hpc-oncall"}}
	s.Alerting.Accounts = map[string]route.Contact{}
	for _, account := range sim.Accounts() {
		s.Alerting.Accounts[account] = route.Contact{Slack: route.List{"#" + account + "-alerts"}}
	}
	return s
}

// Mount starts the simulation, and writes to out how to look at it.
func Mount(service *server.Service, out io.Writer) error {
	at, err := loadPosition(service.DataDir)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, `This is a demo: the cluster is simulated, and nothing is sent outside.
The messages that would have been sent appear below, within half a minute. To look further:

  export JOBWATCH_SERVER=%s JOBWATCH_TOKEN=$(cat %s)
  jobwatch incidents
  jobwatch jobs
  jobwatch nodes

`, service.URL, filepath.Join(service.DataDir, "admin.token"))
	if now := time.Now(); !at.resumable(now) && now.Sub(at.Fed) < history {
		fmt.Fprintf(out, "A new simulation begins, and its first faults come as the clock goes. To see them at once, remove %s and start again.\n\n", service.DataDir)
	}
	c := &cluster{dir: service.DataDir}
	service.Scheduler = c
	// Actions wait until the simulation stands where it stopped.
	c.mu.Lock()
	service.Go(func(ctx context.Context) {
		fresh := c.begin(at, time.Now())
		c.mu.Unlock()
		if err := feed(ctx, service, c, fresh); err != nil && ctx.Err() == nil {
			service.Log.Error("the simulated cluster has stopped", zap.Error(err))
		}
	})
	return nil
}

// feed publishes what has happened since the position, and then keeps up with the clock.
func feed(ctx context.Context, service *server.Service, c *cluster, fresh bool) error {
	if fresh {
		if err := clearAway(ctx, service.Home, c.script.Nodes(), c.now()); err != nil {
			return err
		}
	}
	service.Go(func(ctx context.Context) { answerLooks(ctx, service, c) })
	for {
		for time.Since(c.now()) >= time.Second {
			// A backlog is stored in order, so that each sample finds the job that held its device.
			publisher := service.Home.Relay()
			if time.Since(c.now()) > sim.Interval {
				publisher = service.Home.Ordered()
			}
			if err := publisher.Publish(ctx, c.catchUp(time.Now())); err != nil {
				return err
			}
			if err := c.markFed(); err != nil {
				return err
			}
		}
		if !wait.Sleep(ctx, time.Until(c.now().Add(time.Second))) {
			return nil
		}
	}
}

// answerLooks plays the nodes' agents, which take stacks when the engine or a person asks.
func answerLooks(ctx context.Context, service *server.Service, c *cluster) {
	type request struct {
		bus.Look
		node string
	}
	requests := make(chan request, 256)
	for _, node := range c.script.Nodes() {
		defer service.Home.OnLook(node, func(look bus.Look) {
			select {
			case requests <- request{look, node}:
			default: // A request that is lost is made again.
			}
		})()
	}
	for {
		select {
		case <-ctx.Done():
			return
		case r := <-requests:
			if err := service.Home.Local(r.node).Publish(ctx, c.stacks(r.Look, r.node, time.Now())); err != nil && ctx.Err() == nil {
				service.Log.Warn("cannot store a simulated node's stacks", zap.Error(err))
			}
		}
	}
}

// clearAway ends the jobs and the standing faults that an earlier simulation left.
func clearAway(ctx context.Context, home *server.Cluster, nodes []string, at time.Time) error {
	runs, err := home.Active.List(ctx)
	if err != nil || len(runs) == 0 {
		return err
	}
	var ends []event.Event
	for _, run := range runs {
		ends = append(ends, event.Event{
			Type: event.TypeJob, Source: event.SourceScheduler, Time: at,
			Job: run.Value.Job, Attempt: run.Value.Attempt, Spec: &event.JobSpec{State: event.StateCancelled},
		})
	}
	for _, node := range nodes {
		ends = append(ends, event.Event{Type: event.TypeCommand, Time: at, Node: node, Command: &event.Command{Action: event.ActionRepaired, Operator: true}})
	}
	return home.Ordered().Publish(ctx, ends)
}
