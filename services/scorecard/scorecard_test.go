package main

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
)

func TestJobwatchFindsMostFaultsWithFewerFalseAlarmsThanFixedRules(t *testing.T) {
	c := plan{seed: 1, clusters: 1, length: 7 * time.Hour, faultEvery: 10 * time.Minute}.run(io.Discard)
	ours, theirs := c.jobwatch.all, c.rules.all
	found := float64(len(ours.delays)) / float64(ours.owed)
	if ours.owed < 21 || found < 0.9 || ours.wrong > 1 || float64(ours.rightCause) < 0.9*float64(ours.explained) || theirs.wrong <= ours.wrong {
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
	c := newCard(plan{})
	c.add(&trial{
		end:    at(60),
		faults: []*sim.Fault{hot("found", 0.4), hot("symptom", 0.4), hot("small", 0.05), hot("small and missed", 0.05)},
		jobwatch: []alarm{
			{onGPU("found", "0", 11), slow("found")}, {slow("symptom")}, {onGPU("small", "0", 11)},
			{onGPU("found", "1", 11)}, {onGPU("found", "0", 40)}, {onGPU("found", "0", 2)}, {slow("another")},
		},
	})
	got := c.jobwatch.all
	if got.owed != 2 || len(got.delays) != 1 || got.delays[0] != time.Minute || got.small != 2 || got.smallFound != 1 ||
		got.right != 3 || got.wrong != 4 || got.explained != 2 || got.rightCause != 1 {
		t.Errorf("%+v", got)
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
	c.add(&trial{jobwatch: []alarm{{{Kind: "site_rule", Job: "1"}}}})
	var text strings.Builder
	c.jobwatch.write(&text, 1)
	if c.jobwatch.row("site_rule").wrong != 1 || !strings.Contains(text.String(), "| site_rule") {
		t.Error(text.String())
	}
}
