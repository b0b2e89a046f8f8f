package main

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
)

// tickEvery is the longest gap between ticks that the engine does not take for an outage.
const tickEvery = 5 * time.Second

// alarm is a message that has news, or a group of rules' alerts.
type alarm struct {
	sent time.Time
	// cause is what it blames, and news are its findings that no earlier message had.
	cause event.Finding
	news  []event.Finding
	jobs  []string
}

// trial is what happened on one simulated cluster, and what was said about it.
type trial struct {
	seed            uint64
	end             time.Time
	faults          []*sim.Fault
	tally           sim.Tally
	jobwatch, rules []alarm
	findings        latest
}

func (p plan) simulate(seed uint64) *trial {
	start := time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC)
	one := sim.Shape{Nodes: 1, GPUs: 1}
	cluster := sim.New(sim.Config{
		Seed: seed, Start: start, Nodes: 16, GPUs: 4, Sensors: true, Processes: true, Quirks: true,
		Follow: func(emit func(event.Event)) sim.Log {
			return trainlog.New(trainlog.Settings{}, trainlog.Options{Now: func() time.Time { return time.Time{} }}, emit)
		},
		Shapes: append(slices.Repeat([]sim.Shape{one}, 12), []sim.Shape{{Nodes: 1, GPUs: 2}, {Nodes: 2, GPUs: 1}, {Nodes: 2, GPUs: 1}, {Nodes: 2, GPUs: 2}}...),
	})
	settings := engine.DefaultSettings()
	settings.Alerting.Operators.Email, settings.Alerting.Site.MailDomain = route.List{"oncall@example.org"}, "example.org"
	var (
		t        = &trial{seed: seed, end: start.Add(p.length), findings: latest{}}
		live     = engine.New(settings)
		rules    = newMonitor()
		told     = inbox{told: map[string]bool{}}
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
		for _, out := range []engine.Output{live.Apply(events), live.Apply([]event.Event{{Type: event.TypeTick, Time: now, Arrived: now}})} {
			told.note(out)
			t.findings.note(out)
			for _, look := range out.Looks {
				cluster.Look(look.Job)
			}
		}
	}
	t.tally, t.jobwatch, t.rules = cluster.Tally(), told.alarms, rules.alarms
	t.tally.Quirks["outage of the service"] = outages
	return t
}

func appendFacts(facts, events []event.Event) []event.Event {
	for _, e := range events {
		if e.Spec != nil || e.NodeStatus != nil || e.Command != nil || e.Type == event.TypeError || e.Text != "" || e.Status == event.StatusStopped || e.Phase == event.PhaseDone || e.Phase == event.PhaseWaiting {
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

// inbox keeps everyone's messages as they were sent, whatever became of their incidents. Copies of one count once.
type inbox struct {
	alarms []alarm
	told   map[string]bool
}

func (in *inbox) note(out engine.Output) {
	for _, d := range out.Deliveries {
		for i := range d.Digest {
			in.add(d.Created, &d.Digest[i])
		}
		if d.Incident != nil && !message.Quiet(d) && d.Reason != notify.ReasonResolved {
			in.add(d.Created, d.Incident)
		}
	}
}

func (in *inbox) add(sent time.Time, view *incident.Incident) {
	a := alarm{sent: sent, cause: view.Findings[0]}
	for i, f := range view.Findings {
		if key := f.Key() + f.Detected.String(); !in.told[key] && (i == 0 || f.Severity != event.Info) {
			in.told[key], a.news = true, append(a.news, f)
		}
	}
	for _, job := range view.Jobs {
		a.jobs = append(a.jobs, job.Job)
	}
	if len(a.news) > 0 {
		in.alarms = append(in.alarms, a)
	}
}
