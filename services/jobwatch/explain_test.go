package main

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

const twoJobs = `JobID|JobIDRaw|JobName|State|ExitCode|NodeList|Start|End
25_1|26|mesh|FAILED|3:0|n07|2026-03-02T10:00:00|2026-03-02T10:05:00
25_2|27|mesh|TIMEOUT|0:0|n08|2026-03-02T10:00:00|2026-03-02T14:00:00
`

func TestExplainPrintsWhatTheManualShows(t *testing.T) {
	t.Chdir("../..")
	manual, err := os.ReadFile("docs/diagnoses.md")
	apitest.Must(t, err)
	if out := expect(t, "explain examples/slurm-4242.out", "", 0, "quota", ""); !strings.Contains(string(manual), out) {
		t.Errorf("docs/diagnoses.md lacks:\n%s", out)
	}
}

func TestExplainFindsItsJobInAListing(t *testing.T) {
	log, empty := saved(t, "mesh_25_1.out", "reading\nthe mesh has \x1b]0;holes\n"), saved(t, "mesh_25_1.err", "")
	out := expect(t, "explain "+empty+" "+log+" -", twoJobs, 0, "Job 25_1 (mesh) failed.", "")
	if !strings.Contains(out, "holes") || !strings.Contains(out, "n07") || strings.Contains(out, "\x1b") {
		t.Errorf("printed %q", out)
	}
	expect(t, "explain --json --job 27 -", twoJobs, 0, `{"job":"25_2","name":"mesh","outcome":"time_limit"`, "")
	expect(t, "explain -", twoJobs, exitUsage, "", "several jobs (26, 27): name one with --job")
	expect(t, "explain --job 9 -", twoJobs, exitUsage, "", `do not list job "9"`)
	expect(t, "explain - "+saved(t, "slurm-99.out", "hello\n"), twoJobs[:strings.Index(twoJobs, "25_2")], exitUsage, "", "is of job 99")

	const qstat = `{"pbs_version":"2022.1","Jobs":{"8.head":{"Job_Name":"a","job_state":"F","Exit_status":0},"9.head":{"Job_Name":"b","job_state":"F","Exit_status":-29}}}`
	expect(t, "explain --json - "+saved(t, "b.o9", "step 1 loss 2.5\n"), qstat, 0, `"name":"b","outcome":"time_limit"`, "")
}

func TestExplainOfALogAlone(t *testing.T) {
	expect(t, "explain --json "+saved(t, "slurm-7.out", "hello\n"), "", 0, `{"job":"7","outcome":"unknown"`, "")
	expect(t, "explain --json -", "Killed\n", 0, `{"outcome":"crashed"`, "")
	expect(t, "explain /nonexistent", "", exitFailed, "", "no such file")
}

func TestExplainSeesAHangInEvents(t *testing.T) {
	var lines strings.Builder
	start := time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)
	for n := range 400 {
		kind, at := fmt.Sprintf(`"type":"step","step":%d`, n+1), start.Add(time.Duration(n)*5*time.Second)
		if n >= 100 {
			kind = `"type":"heartbeat","phase":"train"`
		}
		fmt.Fprintf(&lines, `{%s,"source":"sdk","job":"7","time":%q}`+"\n", kind, at.Format(time.RFC3339))
	}
	expect(t, "explain --json "+saved(t, "events.jsonl", lines.String()), "", 0, `"outcome":"hung"`, "")
}

func TestASiteAddsDiagnoses(t *testing.T) {
	const row = `diagnoses:
  - name: old_scratch
    signs:
      - '/old/(?P<rest>\w+)'
    blame: cluster
    summary: used the old scratch space
    advice: [It has moved., 'Use /new/{rest}.']
`
	explain := func(settings string) string { return "explain - --config " + saved(t, "site.yaml", settings) }
	expect(t, explain(row), "python: can't open file '/old/fit'\n", 0, "Use /new/fit.", "")
	for change, want := range map[[2]string]string{
		{`\w+)`, `\w+`}:      "site.yaml:4: diagnoses[0].signs[0]: error parsing regexp",
		{`'/old/`, `'|`}:     "site.yaml:4: diagnoses[0].signs[0]: \"|(?P<rest>\\\\w+)\" matches every error",
		{"cluster", "them"}:  "site.yaml:5: diagnoses[0]: blame must be",
		{"{rest}", "{path}"}: "site.yaml:7: diagnoses[0]: advice uses {path}",
		{"signs", "sings"}:   `site.yaml:3: diagnoses[0]: unknown key "sings"`,
	} {
		expect(t, explain(strings.Replace(row, change[0], change[1], 1)), "", exitUsage, "", want)
	}
}
