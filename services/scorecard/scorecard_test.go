package main

import (
	"io"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
)

func TestJobwatchFindsMostFaultsWithFewerFalseAlarmsThanFixedRules(t *testing.T) {
	c := plan{seed: 1, clusters: 1, length: 7 * time.Hour, faultEvery: 10 * time.Minute}.run(io.Discard)
	ours, theirs := c.jobwatch.all, c.rules.all
	found := float64(len(ours.delays)) / float64(ours.owed)
	if ours.owed < 21 || found < 0.9 || ours.falseAlarms > 2 || float64(ours.firstRight) < 0.85*float64(ours.told) || theirs.falseAlarms <= ours.falseAlarms {
		var text strings.Builder
		c.write(&text, true)
		t.Error(text.String())
	}
}

func TestAlarmsAreScoredByKindPlaceAndTime(t *testing.T) {
	at := func(minutes time.Duration) time.Time { return time.Unix(0, 0).Add(minutes * time.Minute) }
	hot := func(node string, size float64) *sim.Fault {
		return &sim.Fault{
			Expected: sim.Expected{Kind: "gpu_throttling", Symptoms: []event.Kind{"step_slowdown"}, Threshold: sim.Threshold{Size: 0.1}}, Size: size,
			Node: node, Device: "0", Jobs: []string{node}, Onset: at(10), End: at(20),
		}
	}
	onGPU := func(node, device string, minute time.Duration) event.Finding {
		return event.Finding{Kind: "gpu_throttling", Node: node, Device: device, Detected: at(minute)}
	}
	slow := func(job string) event.Finding {
		return event.Finding{Kind: "step_slowdown", Job: job, Detected: at(13)}
	}
	sent := func(news ...event.Finding) alarm {
		return alarm{sent: news[0].Detected.Add(time.Minute), cause: news[0], news: news}
	}
	toBystander := sent(onGPU("shared", "0", 11))
	toBystander.jobs = []string{"shared", "another"}
	c := newCard(plan{})
	c.add(&trial{
		end: at(60),
		faults: []*sim.Fault{
			hot("found", 0.4), hot("symptom", 0.4), hot("late", 0.4), hot("shared", 0.4), hot("small", 0.05), hot("small and missed", 0.05),
		},
		jobwatch: []alarm{
			sent(onGPU("found", "0", 11), slow("found")), sent(slow("symptom")), sent(slow("late")), sent(onGPU("late", "0", 15)),
			toBystander, sent(onGPU("small", "0", 11)),
			sent(onGPU("found", "1", 11)), sent(onGPU("found", "0", 40)), sent(onGPU("found", "0", 2)), sent(slow("another")),
		},
	})
	want := score{
		owed: 4, small: 2, smallFound: 1, delays: []time.Duration{2 * time.Minute, 6 * time.Minute, 2 * time.Minute},
		told: 4, firstRight: 1, falseAlarms: 4,
	}
	if got := c.jobwatch.all; !reflect.DeepEqual(got, want) {
		t.Errorf("%+v", got)
	}
}

func TestAStandingFaultMustLastUntilItsRepairAndThenEnd(t *testing.T) {
	at := func(minutes time.Duration) time.Time { return time.Unix(0, 0).Add(minutes * time.Minute) }
	fault := &sim.Fault{Expected: sim.Expected{Kind: "gpu_fault", Stands: true}, Node: "n1", Device: "0", Onset: at(10), End: at(20)}
	for ended, right := range map[time.Duration]int{12: 0, 20: 1, 45: 0, 0: 0} {
		c := newCard(plan{})
		found := event.Finding{Kind: "gpu_fault", Node: "n1", Device: "0", Detected: at(10), Closed: ended > 0, Ended: at(ended)}
		if c.add(&trial{end: at(60), faults: []*sim.Fault{fault}, findings: latest{"": found}}); c.endings != (endings{1, right}) {
			t.Errorf("an ending at minute %d gives %+v", ended, c.endings)
		}
	}
}

func TestEveryStandingFaultIsFoundAndEndsWithItsRepair(t *testing.T) {
	start := time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC)
	cluster := sim.New(sim.Config{Seed: 1, Start: start, Nodes: 8, GPUs: 2, Uniform: true, Shapes: []sim.Shape{{Nodes: 1, GPUs: 1}}})
	live, run := engine.New(engine.DefaultSettings()), &trial{end: start.Add(time.Hour), findings: latest{}}
	waiting := slices.DeleteFunc(sim.Scenarios(), func(s sim.Scenario) bool { return !s.Stands || s.Kind != "gpu_fault" })
	want := len(waiting)
	for cluster.Now().Before(run.end) {
		if len(waiting) > 0 && cluster.Now().Sub(start) > 10*time.Minute {
			if f, err := cluster.Inject(waiting[0].Name, 0, 10*time.Minute); err == nil {
				run.faults, waiting = append(run.faults, f), waiting[1:]
			}
		}
		events := cluster.Advance(tickEvery)
		run.findings.note(live.Apply(append(events, event.Event{Type: event.TypeTick, Time: cluster.Now()})))
	}
	c := newCard(plan{})
	if c.addEndings(run); c.endings != (endings{want, want}) {
		t.Errorf("%+v of %d: %q", c.endings, want, c.jobwatch.flaws)
	}
}

func TestAMessageCountsAsItWasSent(t *testing.T) {
	view := func(kinds ...event.Kind) *incident.Incident {
		i := new(incident.Incident)
		for _, kind := range kinds {
			i.Findings = append(i.Findings, event.Finding{Kind: kind, Severity: event.Warning, Job: "1"})
		}
		return i
	}
	in := inbox{told: map[string]bool{}}
	in.note(engine.Output{Incidents: []incident.Incident{*view("only recorded")}, Deliveries: []notify.Delivery{
		{Reason: notify.ReasonOpened, Incident: view("symptom")},
		{Reason: notify.ReasonOpened, Incident: view("symptom")},
		{Reason: notify.ReasonEdited, Incident: view("only edited in", "symptom")},
		{Reason: notify.ReasonUpdated, Incident: view("cause", "symptom")},
		{Reason: notify.ReasonResolved, Incident: view("last state")},
		{Reason: notify.ReasonDigest, Digest: []incident.Incident{*view("digested")}},
	}})
	var got []event.Kind
	for _, a := range in.alarms {
		got = append(got, a.cause.Kind)
	}
	if !slices.Equal(got, []event.Kind{"symptom", "cause", "digested"}) {
		t.Error(got)
	}
}

func TestPrecisionFallsWithTheRateOfFaults(t *testing.T) {
	s := score{owed: 100, delays: make([]time.Duration, 90), falseAlarms: 9}
	for got, want := range map[string]string{
		s.recall().format(3):                       "0.900 (0.826 to 0.945)",
		s.precision(0.1, 1000).format(2):           "0.91 (0.83 to 0.95)",
		s.precision(realisticRate, 1000).format(2): "0.50 (0.33 to 0.67)",
		interval(0, math.Inf(1), 1).format(1):      "0.0 (0.0 to 3.8)",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestLabelledLogsAreScoredByTheirWarnings(t *testing.T) {
	dir := t.TempDir()
	steps := func(loss string) (text string) {
		for _, step := range "1234" {
			text += `{"type":"step","job":"1","step":` + string(step) + `,"values":{"loss":` + loss + "}}\n"
		}
		return text
	}
	if err := os.Mkdir(filepath.Join(dir, "training"), 0o700); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"manifest.tsv": "file\tlabel\na.jsonl\thealthy\nb.jsonl\tnonfinite\nc.jsonl\tcrash:ecc\nd.jsonl\tformat-only\n",
		"a.jsonl":      steps("2"), "b.jsonl": steps(`"NaN"`), "c.jsonl": steps("2"),
	} {
		if err := os.WriteFile(filepath.Join(dir, "training", name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var out strings.Builder
	if err := scoreCorpus(&out, dir); err != nil || !strings.Contains(out.String(), "1 of 2 faults found; warnings in 0 of 1 healthy runs") {
		t.Errorf("%v\n%s", err, &out)
	}
}

func TestEveryScoredKindHasAScenario(t *testing.T) {
	for _, kind := range scoredKinds() {
		if !slices.ContainsFunc(sim.Scenarios(), func(s sim.Scenario) bool { return s.Kind == kind }) {
			t.Errorf("no scenario has %s as its root cause", kind)
		}
	}
}

func TestAnAlarmOfAKindThatNoScenarioExpectsGetsARow(t *testing.T) {
	c := newCard(plan{})
	c.add(&trial{jobwatch: []alarm{{news: []event.Finding{{Kind: "site_rule", Job: "1"}}}}})
	var text strings.Builder
	c.jobwatch.write(&text, 1)
	if c.jobwatch.row("site_rule").falseAlarms != 1 || !strings.Contains(text.String(), "| site_rule") {
		t.Error(text.String())
	}
}
