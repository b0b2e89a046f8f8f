// Package demo feeds a running service with a simulated cluster, through the bus that real nodes use.
package demo

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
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

`, service.URL, filepath.Join(service.DataDir, "admin.token"))
	service.Go(func(ctx context.Context) {
		if err := feed(ctx, service, at); err != nil && ctx.Err() == nil {
			service.Log.Error("the simulated cluster has stopped", zap.Error(err))
		}
	})
	return nil
}

// feed publishes what has happened since the position, and then keeps up with the clock.
func feed(ctx context.Context, service *server.Service, at position) error {
	if time.Since(at.Start) > longestRun {
		if err := endJobs(ctx, service.Home); err != nil {
			return err
		}
		at = at.next(time.Now())
	}
	script := newScript(at)
	for {
		// A backlog is stored in order, so that each sample finds the job that held its device.
		publisher := service.Home.Relay()
		if time.Since(script.Now()) > sim.Interval {
			publisher = service.Home.Ordered()
		}
		for time.Since(script.Now()) >= time.Second {
			if err := publisher.Publish(ctx, script.catchUp(time.Now())); err != nil {
				return err
			}
			at.Fed = script.Now()
			if err := at.save(service.DataDir); err != nil {
				return err
			}
		}
		if !wait.Sleep(ctx, time.Until(script.Now().Add(time.Second))) {
			return nil
		}
	}
}

// catchUp returns up to a minute of events. Of what is older than the history, only the jobs' states are kept.
func (s *script) catchUp(now time.Time) (events []event.Event) {
	for range time.Minute / time.Second {
		if now.Sub(s.Now()) < time.Second {
			break
		}
		for _, e := range s.next() {
			if e.Type == event.TypeJob || now.Sub(e.Time) <= history+time.Minute {
				e.Values = slices.Clone(e.Values)
				events = append(events, e)
			}
		}
	}
	return events
}

// endJobs cancels what an earlier simulation left in the queue.
func endJobs(ctx context.Context, cluster *server.Cluster) error {
	runs, err := cluster.Active.List(ctx)
	if err != nil {
		return err
	}
	var ends []event.Event
	for _, run := range runs {
		ends = append(ends, event.Event{
			Type: event.TypeJob, Source: event.SourceScheduler, Time: time.Now().Add(-history),
			Job: run.Value.Job, Attempt: run.Value.Attempt, Spec: &event.JobSpec{State: event.StateCancelled},
		})
	}
	return cluster.Ordered().Publish(ctx, ends)
}
