package settings

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

const clean = `public_url: https://jobwatch.example.org
operators: &ops {slack: "#hpc-oncall", email: [oncall@example.org]}
accounts:
  vision: {<<: *ops, slack: "#vision-alerts"}
alerts: {wait: 2s}
influxdb: {url: "http://127.0.0.1:8086", org: hpc, bucket: jobwatch, token_file: /etc/jobwatch/influxdb.token}
`

func TestFileReadsAlikeHoweverItWasSaved(t *testing.T) {
	want, err := Read(strings.NewReader(clean), "a.yaml")
	if err != nil {
		t.Fatal(err)
	}
	routing := want.Engine().Alerting
	if routing.Alerts.Wait != 2*time.Second || routing.Alerts.RemindEvery != Default().Alerting.Alerts.RemindEvery ||
		routing.Accounts["vision"].Email[0] != "oncall@example.org" || routing.Site.PublicURL != "https://jobwatch.example.org" {
		t.Fatalf("read %+v", routing)
	}
	for name, text := range map[string]string{
		"byte-order mark": "\ufeff" + clean,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"markers":         "---\n" + clean + "---\n",
		"empty section":   clean + "detectors:\n",
	} {
		if got, err := Read(strings.NewReader(text), "a.yaml"); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	if got, err := Read(strings.NewReader("# nothing\n"), "a.yaml"); err != nil || !reflect.DeepEqual(got, Default()) {
		t.Errorf("a file of comments gave %+v, %v", got, err)
	}
}

func TestFaultsNameFileLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"shadow: true\noperatros: {}":                           `a.yaml:2: unknown key "operatros": the nearest known key is "operators"`,
		"users:\n  u:\n    slack: '#u'\n    kinds: [stalled]":   `a.yaml:4: users.u.kinds[0]: unknown kind "stalled"`,
		"runbooks:\n  links:\n    gpu_hot: https://example.org": `a.yaml:3: runbooks.links.gpu_hot: unknown kind "gpu_hot"`,
		"influx: {}":                            `the nearest known key is "influxdb"`,
		"accounts:\n  bio:\n    emial: a@b.org": `a.yaml:3: accounts.bio: unknown key "emial": the nearest known key is "email"`,
		"alerts:\n  wait: 5":                    `a.yaml:2: alerts.wait: expected a time with its unit`,
		"alerts:\n  wait: -5s":                  `a.yaml:2: alerts.wait: a time cannot be negative`,
		"shadow: true\nshadow: false":           `a.yaml:2: shadow: already set on line 1`,
		"operators:\n  slack: #oncall\n":        `a.yaml:2: operators.slack: # starts a comment: write "#oncall" in quotes`,
		"shadow: true\npublic_url: example.org": `a.yaml:2: public_url "example.org" must be an address`,
		"shadow: true\n---\ncluster: a":         `a.yaml:2: a second document`,
		"alerts:\n\twait: 5s":                   `a.yaml:2: not valid YAML`,
		"- a":                                   `a.yaml:1: expected keys with values`,
		"operators: &a {escalation: *a}":        `not valid YAML`,
		strings.Repeat("#", maxFileBytes+1):     `over the limit`,
	} {
		if _, err := Read(strings.NewReader(text), "a.yaml"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.50q gave %v, want %s", text, err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(clean)
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := Read(strings.NewReader(text), "a.yaml"); err != nil && !strings.HasPrefix(err.Error(), "a.yaml:") {
			t.Fatalf("the error does not name the file: %v", err)
		}
	})
}
