package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
)

// twoGPUs has GPU 1 of n01 fall off the bus at 10:30.
const twoGPUs = `{"type":"device","time":"2026-03-02T10:29:00Z","node":"n01","device":"0","values":{"gpu_temperature_celsius":50}}
{"type":"device","time":"2026-03-02T10:29:00Z","node":"n01","device":"1","values":{"gpu_temperature_celsius":50}}
{"type":"device","time":"2026-03-02T10:30:00Z","node":"n01","device":"1","values":{"gpu_xid":79}}
`

func TestJobsThatMayHaveHeldASickGPUAreOnlyListed(t *testing.T) {
	const header = "JobID|User|Account|State|Start|End|NodeList|AllocTRES\n"
	row := func(id, from, to, node, tres string) string {
		return id + "|u" + id + "|vision|COMPLETED|2026-03-02T" + from + ":00|2026-03-02T" + to + ":00|" + node + "|" + tres + "\n"
	}
	const one, both, none = "cpu=1,gres/gpu=1", "cpu=1,gres/gpu=2", "cpu=1"
	quiet := " --config " + saved(t, "a.yaml", "email: {domain: example.org}\ndetectors: {telemetry_lost: {disabled: true}}")
	for name, c := range map[string]struct{ rows, sure, possible string }{
		"a shared node": {
			row("1", "10:00", "11:00", "n01", one) + row("2", "10:00", "11:00", "n01", one) + row("3", "10:00", "11:00", "n01", none) +
				row("4", "09:00", "10:00", "n01", one) + row("5", "10:00", "11:00", "n02", one), "", "1 2",
		},
		"whole nodes in turn, then a part": {
			row("1", "10:00", "11:00", "n01", both) + row("2", "11:00", "12:00", "n01", both) + row("3", "12:00", "13:00", "n01", one), "1 2", "3",
		},
		"accounting that counts no GPUs": {row("1", "10:00", "11:00", "n01", none), "", "1"},
	} {
		t.Run(name, func(t *testing.T) {
			files := saved(t, "sacct.txt", header+c.rows) + " " + saved(t, "gpus.jsonl", twoGPUs) + quiet
			var inc incident.Incident
			if err := json.Unmarshal([]byte(expect(t, "replay --json "+files, "", 0, `"possibly_hurt":[{"job":`, "")), &inc); err != nil {
				t.Fatal(err)
			}
			var sure, possible []string
			for _, job := range inc.Jobs {
				sure = append(sure, job.Job)
			}
			for _, job := range inc.PossiblyHurt {
				possible = append(possible, job.Job)
				for _, told := range inc.Recipients {
					if told.To == job.User+"@example.org" {
						t.Errorf("%s was told", told.To)
					}
				}
			}
			if strings.Join(sure, " ") != c.sure || strings.Join(possible, " ") != c.possible || c.sure == "" && inc.GPUHoursLost != 0 {
				t.Fatalf("hurt %v, possibly %v, and lost %v", sure, possible, inc.GPUHoursLost)
			}
			if view, _ := inc.For(incident.Viewer{User: "u1"}); len(view.PossiblyHurt) > 0 {
				t.Errorf("u1 sees %v", view.PossiblyHurt)
			}
			page := filepath.Join(t.TempDir(), "page.html")
			expect(t, "replay --html "+page+" "+files, "", 0, "possibly   hurt: job "+possible[0]+", owned by u"+possible[0], "")
			if html, _ := os.ReadFile(page); !strings.Contains(string(html), "Possibly hurt") {
				t.Error("the page does not list them")
			}
		})
	}
}
