package server

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
)

// metrics are this process's own counts, by cluster.
type metrics struct {
	registry *prometheus.Registry

	events, samples, impossible, late *prometheus.CounterVec
	overBudget, ahead                 *prometheus.CounterVec
	malformed, forbidden, shed        *prometheus.CounterVec
	deliveries, problems              *prometheus.CounterVec
	roles, lag, logs                  *prometheus.GaugeVec
	settingsOK                        prometheus.Gauge
}

func newMetrics(clusters []*Cluster) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		vec := factory.NewCounterVec(prometheus.CounterOpts{Name: "jobwatch_" + name, Help: help}, append([]string{"cluster"}, labels...))
		for _, c := range clusters {
			if len(labels) == 0 {
				vec.WithLabelValues(c.Name())
			}
		}
		return vec
	}
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return factory.NewGaugeVec(prometheus.GaugeOpts{Name: "jobwatch_" + name, Help: help}, labels)
	}
	m := &metrics{
		registry:   registry,
		events:     counter("events_total", "Events that the engine took."),
		samples:    counter("samples_total", "Values in those events."),
		impossible: counter("impossible_samples_total", "Values that cannot be true, and were taken as missing."),
		late:       counter("late_samples_total", "Samples older than the last of their series."),
		overBudget: counter("over_budget_total", "Events and findings that the engine left out, because their tenant's budget had no room."),
		ahead:      counter("future_events_total", "Events stamped well ahead of their sender's others. Samples were left out, and facts given the present time."),
		malformed:  counter("malformed_total", "Messages that could not be decoded, and events that were not valid."),
		forbidden:  counter("forbidden_events_total", "Events that a node sent of another node, or of a job that is not on it."),
		shed:       counter("shed_messages_total", "Messages of samples that were skipped under overload, or left the buffer unread."),
		deliveries: counter("deliveries_total", "Messages to people, by how they ended.", "channel", "outcome"),
		problems:   counter("source_problems_total", "Pieces of input that a source of this process left out.", "source"),
		roles:      gauge("role", "1 while this process does the role's work for the cluster.", "cluster", "role"),
		lag:        gauge("engine_lag_seconds", "The age of the last tick when the engine took it.", "cluster"),
		logs:       gauge("logs_followed", "Running jobs whose logs this process follows.", "cluster"),
		settingsOK: gauge("settings_ok", "0 while the settings file is wrong and older settings stay in force.").WithLabelValues(),
	}
	m.settingsOK.Set(1)
	for _, c := range clusters {
		factory.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "jobwatch_deliveries_pending", Help: "Messages that this process has yet to send.", ConstLabels: prometheus.Labels{"cluster": c.Name()},
		}, func() (pending float64) {
			for _, channel := range c.Channels() {
				pending += float64(channel.Pending)
			}
			return pending
		})
	}
	return m
}

// count adds what one batch did to the engine's counts, and what was dropped from it.
func (m *metrics) count(cluster string, before, after engine.Stats, dropped bus.Dropped) {
	for counter, n := range map[*prometheus.CounterVec]int64{
		m.events: after.Events - before.Events, m.samples: after.Samples - before.Samples,
		m.impossible: after.Impossible - before.Impossible, m.late: after.Late - before.Late,
		m.overBudget: after.OverBudget - before.OverBudget, m.ahead: after.Ahead - before.Ahead,
		m.malformed: int64(dropped.Malformed), m.forbidden: int64(dropped.Forbidden), m.shed: int64(dropped.Shed),
	} {
		if n > 0 {
			counter.WithLabelValues(cluster).Add(float64(n))
		}
	}
}
