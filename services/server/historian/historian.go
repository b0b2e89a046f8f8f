// Package historian copies each cluster's events and incidents to InfluxDB. It reads the bus by
// itself, so alerts never wait for it, and after an outage it goes on from where it was.
package historian

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/history"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
	"github.com/jobwatch-hpc/jobwatch/services/server"
)

const (
	// Points are written when writeEvery has passed, or when writeAt are waiting.
	writeEvery = 2 * time.Second
	writeAt    = 5000
	// longestPause is between tries while InfluxDB is away.
	longestPause = 10 * time.Second
	lookEvery    = time.Second
)

type historian struct {
	service *server.Service
	cluster *server.Cluster
	log     *zap.Logger
	through prometheus.Gauge
}

// Mount starts each cluster's history, as soon as the settings in force name an InfluxDB.
func Mount(service *server.Service) error {
	through := prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "jobwatch_history_written_through_seconds", Help: "When the last event that was given to InfluxDB had arrived, in Unix time.",
	}, []string{"cluster"})
	for _, c := range service.Clusters {
		service.Go(func(ctx context.Context) {
			for service.Settings().InfluxDB.URL == "" {
				if !wait.Sleep(ctx, lookEvery) {
					return
				}
			}
			h := &historian{service: service, cluster: c, log: service.Log.With(zap.String("cluster", c.Name())), through: through.WithLabelValues(c.Name())}
			service.Go(func(ctx context.Context) { service.Bus.Hold(ctx, "history of incidents of "+c.Name(), h.copyIncidents) })
			c.Consume(ctx, "history", h.newHandler)
		})
	}
	return service.Metrics.Register(through)
}

func (h *historian) newHandler() bus.Handler {
	var converter *history.Converter
	var written time.Time
	return func(ctx context.Context, batch *bus.Batch) (bool, error) {
		if converter == nil {
			active, err := h.cluster.Active.List(ctx)
			if errors.Is(err, bus.ErrDamaged) {
				h.log.Error("the history may lack a job's owner", zap.Error(err))
			} else if err != nil {
				return false, err
			}
			runs := make([]jobs.Run, len(active))
			for i := range active {
				runs[i] = active[i].Value.Run
			}
			converter = history.NewConverter(h.cluster.Name(), h.service.Settings().InfluxDB, runs)
		}
		if batch.Dropped.Shed > 0 {
			h.log.Warn("the history has a gap: events left the buffer before InfluxDB took them", zap.Int("messages", batch.Dropped.Shed))
		}
		for i := range batch.Events {
			converter.Add(&batch.Events[i])
		}
		if batch.Through.Sub(written).Abs() < writeEvery && converter.Waiting() < writeAt {
			return false, nil
		}
		points, whole := converter.Take(batch.Through)
		if err := h.write(ctx, points); err != nil {
			return false, err
		}
		// With only ticks to read, the position is committed once a minute.
		whole = whole && (len(points) > 0 || batch.Through.Minute() != written.Minute())
		written = batch.Through
		h.through.Set(float64(written.Unix()))
		return whole, nil
	}
}

// write keeps trying until ctx ends. Meanwhile, the events wait in the buffer.
func (h *historian) write(ctx context.Context, points []history.Point) error {
	pace, failed := backoff.NewExponentialBackOff(), false
	pace.MaxInterval = longestPause
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		s := h.service.Settings().InfluxDB
		if s.URL == "" || len(points) == 0 {
			return struct{}{}, nil
		}
		err := history.NewClient(s).Write(ctx, points)
		switch {
		case errors.Is(err, history.ErrRejected):
			h.log.Warn("the history leaves out some points", zap.Error(err))
			err = nil
		case err == nil && failed:
			h.log.Info("InfluxDB is back, and the history is catching up")
		case err != nil && !failed && ctx.Err() == nil:
			failed = true
			h.log.Warn("cannot write the history, which will catch up; alerts are not affected", zap.Error(err))
		}
		return struct{}{}, err
	}, backoff.WithBackOff(pace), backoff.WithMaxElapsedTime(0))
	return err
}

// copyIncidents writes every incident, and then each change.
func (h *historian) copyIncidents(ctx context.Context, _ *bus.Lease) error {
	var mu sync.Mutex
	changed := map[string]history.Incident{}
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		return h.cluster.Incidents.Watch(ctx, func(entry bus.Entry[incident.Incident]) {
			mu.Lock()
			defer mu.Unlock()
			if !entry.Deleted {
				changed[entry.Key] = summarise(&entry.Value)
			}
		}, func() {})
	})
	tasks.Go(func() error {
		for written := map[string]time.Time{}; wait.Sleep(ctx, lookEvery); {
			mu.Lock()
			taken := changed
			changed = map[string]history.Incident{}
			mu.Unlock()
			if err := h.write(ctx, h.incidentPoints(taken, written)); err != nil {
				return err
			}
		}
		return ctx.Err()
	})
	return tasks.Wait()
}

// stateMerged marks the row of an incident that became part of another, or that was found to have opened at another time.
const stateMerged = "merged"

// incidentPoints returns the rows of the changed incidents. written has the time of each incident's last row, and is updated.
func (h *historian) incidentPoints(changed map[string]history.Incident, written map[string]time.Time) (points []history.Point) {
	for id, incident := range changed {
		if at, ok := written[id]; ok && !at.Equal(incident.Opened) {
			points = append(points, history.Incident{ID: id, State: stateMerged, Opened: at}.Point(h.cluster.Name()))
		}
		delete(written, id)
		if !incident.Opened.IsZero() {
			points, written[id] = append(points, incident.Point(h.cluster.Name())), incident.Opened
		}
	}
	return points
}

func summarise(i *incident.Incident) history.Incident {
	s := history.Incident{
		ID: i.ID, State: i.State, Severity: string(i.Severity), Kind: string(i.Cause.Kind), Node: i.Cause.Node, Title: i.Title,
		Opened: i.Opened, Began: i.Opened, Resolved: i.Resolved, GPUHoursLost: i.GPUHoursLost, FalseAlarm: i.FalseAlarm != nil,
	}
	add := func(names []string, name string) []string {
		if name == "" || slices.Contains(names, name) {
			return names
		}
		return append(names, name)
	}
	for _, job := range i.Jobs {
		s.Jobs, s.Accounts = add(s.Jobs, job.Job), add(s.Accounts, job.Account)
	}
	for _, f := range i.Findings {
		s.Nodes = add(s.Nodes, f.Node)
		if !f.Onset.IsZero() && f.Onset.Before(s.Began) {
			s.Began = f.Onset
		}
	}
	return s
}
