package settings

import (
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestARuleIsAKindWithARunbook(t *testing.T) {
	s, err := Read(strings.NewReader(`
operators: {kinds: [hot_hbm]}
rules:
  - name: hot_hbm
    when: gpu_memory_temperature_celsius > 90
    for: 2m
    nodes: gpu[01-04]
    runbook: Check the cold plate.
  - {name: long_queue, when: queue_pending_jobs > 500, for: 1d, runbook: "https://wiki.example.org/queue"}
`), "site.yaml")
	if err != nil {
		t.Fatal(err)
	}
	library, err := runbooks.Load(s.Channels.Runbooks)
	if err != nil || library.Next(event.Finding{Kind: "hot_hbm"}, true) != "Check the cold plate." {
		t.Errorf("the rule has no next step: %v", err)
	}
	if link := s.Routing().Site.Runbook("long_queue"); link != "https://wiki.example.org/queue" {
		t.Errorf("the link is %q", link)
	}
}

func TestABadRuleIsRefusedWithItsLine(t *testing.T) {
	for second, want := range map[string]string{
		"name: b\n    when: gpu_memory_temperature > 90":      `site.yaml:4: rules[1]: when: unknown signal "gpu_memory_temperature": the nearest known signal is "gpu_memory_temperature_celsius"`,
		"name: b\n    when: gpu_temp > 90":                    `"gpu_temperature_celsius"`,
		"name: b\n    when: gpu_power_wats > 90":              `"gpu_power_watts"`,
		"name: b\n    when: gpu_power_watts":                  "site.yaml:4: rules[1]: when: gpu_power_watts is a number, not a condition",
		"name: b\n    when: gpu_power_watts > 1 and loss > 1": "site.yaml:4: rules[1]: when: gpu_power_watts describes a GPU and loss a job's steps",
		"name: b":                                                         "site.yaml:3: rules[1]: when: it needs a condition",
		"when: loss > 1\n    name: gpu_fault":                             `site.yaml:4: rules[1]: name "gpu_fault" is taken by a built-in kind`,
		"when: loss > 1\n    name: a":                                     `site.yaml:4: rules[1]: name "a" is taken by an earlier rule`,
		"when: loss > 1\n    name: Hot HBM":                               `site.yaml:4: rules[1]: name "Hot HBM" must be`,
		"when: loss > 1":                                                  `site.yaml:3: rules[1]: name "" must be`,
		"name: b\n    when: loss > 1\n    severity: high":                 `site.yaml:5: rules[1]: severity "high"`,
		"name: b\n    when: loss > 1\n    nodes: n01":                     "site.yaml:5: rules[1]: nodes does not apply",
		"name: b\n    when: isnan(gpu_power_watts)":                       "rules[1]: when: isnan, isinf and isfinite do not apply to a GPU",
		"name: b\n    when: gpu_power_watts > 1\n    devices: \"[0-11]\"": "the brackets stand for one character",
		"name: b\n    when: loss > 1\n    summary: it is {los}":           "site.yaml:5: rules[1]: summary has {los}",
		"name: b\n    when: gpu_xid == 13\n    for: 1m":                   "site.yaml:5: rules[1]: for does not apply",
		"name: b\n    when: gpu_power_watts > 1\n    blame: weather":      `site.yaml:5: rules[1]: blame "weather"`,
	} {
		_, err := Read(strings.NewReader("rules:\n  - {name: a, when: loss > 1}\n  - "+second+"\n"), "site.yaml")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q: got %v, want only %q", second, err, want)
		}
	}
}

func TestOnlyARuleThatBlamesANodeMayDrainIt(t *testing.T) {
	for keys, allowed := range map[string]bool{
		"when: gpu_power_watts > 1":             true,
		"when: gpu_power_watts > 1, blame: job": false,
		"when: loss > 1, blame: cluster":        false,
		"when: queue_pending_jobs > 1":          false,
	} {
		_, err := Read(strings.NewReader("rules: [{name: mine, "+keys+"}]\nactions: {drain: {kinds: [mine]}}\n"), "site.yaml")
		if (err == nil) != allowed {
			t.Errorf("%s: %v", keys, err)
		}
	}
}
