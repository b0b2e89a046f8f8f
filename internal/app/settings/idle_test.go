package settings

import (
	"strings"
	"testing"
)

func TestAKeyThatCanHaveNoEffectIsNamed(t *testing.T) {
	for file, want := range map[string]string{
		"sources: {slurm: {user: x}}":                                                                         "site.yaml:1: sources.slurm.user has no effect: it needs sources.slurm.url",
		"sources: {slurm: {user: x, url: 'http://ctl:6820'}}":                                                 "",
		"actions: {drain: {dry_run: true}}":                                                                   "it needs actions.drain.kinds",
		"operators: {webhook: pager}":                                                                         `"pager" is not under webhooks`,
		"operators: {email: a@b.org, escalation: {kinds: [gpu_idle]}}":                                        "operators.escalation has no effect",
		"accounts: {vision: {severity: critical}}":                                                            "it has no email, slack or webhook",
		"accounts: {vision: {severity: critical, coordinators: true}}":                                        "",
		"users: {'*': {severity: critical}}":                                                                  "",
		"users: {ann: {kinds: []}}":                                                                           "stands for every kind",
		"users: {'ann,bob': {severity: critical}}":                                                            "one name or one pattern",
		"email: {allowed_domains: ['*.b.org']}":                                                               "is a pattern",
		"{detectors: {gpu_fault: off}, actions: {drain: {kinds: [gpu_fault]}}}":                               "detectors.gpu_fault is off",
		"{detectors: {gpu_idle: off}, policies: [{detectors: {gpu_idle: {after: 5m}}}]}":                      "detectors.gpu_idle is off",
		"{detectors: {gpu_idle: off}, policies: [{severity: {gpu_idle: info}}, {detectors: {gpu_idle: on}}]}": "",
	} {
		s, err := Read(strings.NewReader(file), "site.yaml")
		if got := strings.Join(s.Idle, "\n"); err != nil || !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: got %q, %v, want %q", file, got, err, want)
		}
	}
	if s, err := Load("../../../deploy/jobwatch.example.yaml"); err != nil || s.Idle != nil {
		t.Errorf("the example: %q, %v", s.Idle, err)
	}
}
