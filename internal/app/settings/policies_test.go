package settings

import (
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

func TestABadPolicyIsRefusedWithItsLine(t *testing.T) {
	for line, want := range map[string]string{
		"mute: [gpu_idel]":                                     "the nearest is gpu_idle",
		"severity: {gpu_idle: high}":                           "is not info, warning or critical",
		"severity: {gpu_idel: info}":                           "unknown kind",
		"match: {partition: }":                                 "has no value",
		"match: {partition: []}":                               "names nothing",
		"match: {queue: a}":                                    "unknown key",
		"match: {user: '[a'}":                                  "not a valid pattern",
		"match: {node: 'n[3-1]'}":                              "rising",
		"detectors: {gpu_throttling: {sustain: 1m}}":           "judges nodes and devices",
		"detectors: {training_stalled: {min_silense: 1m}}":     `nearest known key is "min_silence"`,
		"detectors: {training_stalled: {min_silence: 20}}":     "a time with its unit",
		"detectors: {training_stalled: {gap_factor: 0.5}}":     "must be over 1",
		"detectors: {training_stalled: sometimes}":             "neither on nor off",
		"detectors: {training_stalled: {min_silence: [1, 2]}}": "one value",
	} {
		_, err := Read(strings.NewReader("policies:\n  - shadow: true\n    "+line+"\n"), "site.yaml")
		if err == nil || !strings.HasPrefix(err.Error(), "site.yaml:3: policies[0]") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
	if _, err := Read(strings.NewReader("policies: [{match: {user: a}}]"), "site.yaml"); err == nil || !strings.Contains(err.Error(), "decides nothing") {
		t.Errorf("an entry with only a match: %v", err)
	}
}

func TestPoliciesNameRulesAndUsersArePatterns(t *testing.T) {
	s, err := Read(strings.NewReader(`rules: [{name: high, when: loss > 9}]
users: {"*": {email: all@example.org}, "stu*": {email: class@example.org}, stu1: {email: one@example.org}}
policies:
  - {mute: high, detectors: {gpu_idle: {after: 1d}, loss_spike: off}}
`), "site.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if p := s.Engine().Policy().Decide(&jobs.Run{}, nil); !p.Mutes("high") || p.Detectors != "gpu_idle.after=1d loss_spike.disabled=true" || p.Decisions[0].Line != 4 {
		t.Errorf("got %+v", p)
	}
	routing := s.Routing()
	for user, want := range map[string]string{"ann": "all@example.org", "stu2": "class@example.org", "stu1": "one@example.org"} {
		if got := routing.OwnerRoutes(&jobs.Run{JobSpec: event.JobSpec{User: user}}); len(got) != 1 || got[0].To != want {
			t.Errorf("%s: got %+v", user, got)
		}
	}
}
