package main

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
)

// tickEvery is the longest gap between ticks that the engine does not take for an outage.
const tickEvery = 5 * time.Second

// alarm is one thing that people were told of: an incident, or a group of rules' alerts. Its first finding is its cause.
type alarm []event.Finding

// trial is what happened on one simulated cluster, and what was said about it.
type trial struct {
	seed            uint64
	end             time.Time
	faults          []*sim.Fault
	tally           sim.Tally
	jobwatch, rules []alarm
}

func (p plan) simulate(seed uint64) *trial {
	start := time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC)
	one := sim.Shape{Nodes: 1, GPUs: 1}
	cluster := sim.New(sim.Config{
		Seed: seed, Start: start, Nodes: 16, GPUs: 4, Sensors: true, Quirks: true,
		Shapes: append(slices.Repeat([]sim.Shape{one}, 12), []sim.Shape{{Nodes: 1, GPUs: 2}, {Nodes: 2, GPUs: 1}, {Nodes: 2, GPUs: 1}, {Nodes: 2, GPUs: 2}}...),
	})
	settings := engine.DefaultSettings()
	settings.Alerting.Operators.Email, settings.Alerting.Site.MailDomain = route.List{"oncall@example.org"}, "example.org"
	var (
		t        = &trial{seed: seed, end: start.Add(p.length)}
		live     = engine.New(settings)
		rules    = newMonitor()
		told     = alarmLog{}
		injector = injector{Rand: rand.New(rand.NewPCG(seed, 1)), every: p.faultEvery, due: start.Add(20 * time.Minute)}
		batch    []event.Event
		outages  int
	)
	for cluster.Now().Before(t.end) {
		if f := injector.inject(cluster); f != nil {
			t.faults = append(t.faults, f)
		}
		events := cluster.Advance(tickEvery)
		now := cluster.Now()
		// Both are down for a few minutes twice a day. They lose the samples, and get the rest when they are back.
		if down := (now.Sub(start) + 9*time.Hour) % (12 * time.Hour); down < 4*time.Minute {
			batch = appendFacts(batch, events)
			if down == 0 {
				outages++
			}
			continue
		}
		if len(batch) > 0 {
			events, batch = append(batch, events...), nil
		}
		for i := range events {
			events[i].Arrived = now
		}
		rules.evaluate(events, now)
		told.note(live.Apply(events))
		told.note(live.Apply([]event.Event{{Type: event.TypeTick, Time: now, Arrived: now}}))
	}
	t.tally, t.jobwatch, t.rules = cluster.Tally(), told.alarms(), rules.alarms
	t.tally.Quirks["outage of the service"] = outages
	return t
}

func appendFacts(facts, events []event.Event) []event.Event {
	for _, e := range events {
		if e.Type == event.TypeJob || e.Type == event.TypeError || e.Text != "" || e.Status == event.StatusStopped || e.Phase == event.PhaseDone {
			e.Values = slices.Clone(e.Values)
			facts = append(facts, e)
		}
	}
	return facts
}

// scoredKinds lists the kinds that scenarios expect, and then any others that are given. The first ones
// have a fixed order, because the faults that a seed draws depend on it.
func scoredKinds(others ...event.Kind) []event.Kind {
	kinds := []event.Kind{
		"gpu_throttling", "gpu_fault", "gpu_idle", "retransmit_spike", "link_degraded", "fabric_congestion", "metadata_stall",
		"storage_slow", "storage_full", "node_hardware", "training_stalled", "training_crashed", "step_slowdown", "straggler",
		"allreduce_slow", "loss_nonfinite", "loss_spike", "loss_divergence", "gradient_anomaly", "queue_wait", "telemetry_lost",
	}
	var expected []event.Kind
	for _, s := range sim.Scenarios() {
		expected = append(expected, s.Kind)
	}
	for _, kind := range slices.Concat(expected, others) {
		if !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

// injector breaks the cluster at a steady rate, with every kind as often as every other.
type injector struct {
	*rand.Rand
	every time.Duration
	due   time.Time
	deck  []event.Kind
	// waiting are the scenarios that have found no victim yet.
	waiting []string
}

func (s *injector) inject(cluster *sim.Cluster) *sim.Fault {
	now := cluster.Now()
	if !now.Before(s.due) {
		s.due = now.Add(s.every/2 + time.Duration(s.Int64N(int64(s.every))))
		if len(s.deck) == 0 {
			s.deck = scoredKinds()
			s.Shuffle(len(s.deck), func(i, j int) { s.deck[i], s.deck[j] = s.deck[j], s.deck[i] })
		}
		ofKind := slices.DeleteFunc(sim.Scenarios(), func(other sim.Scenario) bool { return other.Kind != s.deck[0] })
		s.deck, s.waiting = s.deck[1:], append(s.waiting, ofKind[s.IntN(len(ofKind))].Name)
	}
	if len(s.waiting) == 0 || s.IntN(12) > 0 {
		return nil
	}
	for i, name := range s.waiting {
		if f, err := cluster.Inject(name, 0, 0); err == nil {
			s.waiting = slices.Delete(s.waiting, i, i+1)
			return f
		}
	}
	return nil
}

// alarmLog keeps each incident of which somebody was told, with every finding that was ever a warning
// in it. So a finding that is withdrawn afterwards still counts.
type alarmLog map[string]alarm

func (l alarmLog) note(out engine.Output) {
	for _, incident := range out.Incidents {
		if incident.MergedInto != "" {
			delete(l, incident.ID)
		}
		if len(incident.Recipients) == 0 {
			continue
		}
		var findings alarm
		for _, f := range slices.Concat(incident.Findings, l[incident.ID]) {
			same := func(other event.Finding) bool { return other.Detected.Equal(f.Detected) && other.Key() == f.Key() }
			if f.Severity != event.Info && !slices.ContainsFunc(findings, same) {
				findings = append(findings, f)
			}
		}
		if len(findings) > 0 {
			l[incident.ID] = findings
		}
	}
}

func (l alarmLog) alarms() []alarm {
	return slices.SortedFunc(maps.Values(l), func(a, b alarm) int {
		return cmp.Or(a[0].Detected.Compare(b[0].Detected), cmp.Compare(a[0].Key(), b[0].Key()))
	})
}
