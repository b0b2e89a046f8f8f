package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
	"github.com/jobwatch-hpc/jobwatch/services/server"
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

func TestExplainTellsOfADeadRun(t *testing.T) {
	log := saved(t, "fit.out", "step 1 loss 2.5\nstep 2 loss 2.4\nstep 3 loss nan\nstep 4 loss nan\nstep 5 loss nan\nstep 6 loss nan\n")
	if out := expect(t, "explain "+log, "", 0, "NaN", ""); strings.Contains(out, "no sign of a crash") {
		t.Errorf("printed %q", out)
	}
	expect(t, "explain --json "+log, "", 0, `"findings":[{"kind":"loss_nonfinite"`, "")
	expect(t, "explain - "+log, "JobID|State\n7|COMPLETED\n", 0, "Job 7 completed, but ", "")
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

func TestExplainAsksTheServerWhichTellsOfTheEnd(t *testing.T) {
	var notice atomic.Pointer[notify.Delivery]
	s := apitest.Start(t, "alerts: {wait: 1ms}\napi: {patience: 2s}\nusers: {ann: {slack: '#ann'}}", func(_ context.Context, service *server.Service, _ *api.API) error {
		service.Sent = func(d notify.Delivery) { notice.Store(&d) }
		return nil
	})
	t.Setenv("JOBWATCH_SERVER", s.URL)
	t.Setenv("JOBWATCH_TOKEN", s.Token(t, &v1.CreateTokenRequest{User: "ann"}))
	t.Chdir(t.TempDir())
	apitest.Must(t, os.Mkdir("25_1", 0o700))
	s.Send(t, apitest.Line("job", -time.Hour, `"job":"26","aliases":["25_1"],"array":"25","state":"running","name":"mesh","user":"ann","account":"vision","nodes":{"n01":[]},"stdout":"/home/ann/25_1.out"`))
	s.StartJob(t, "7", "bob", "speech", "n02")
	expect(t, "explain 25_1", "", 0, "Job 25_1 (mesh) has not ended.", "")
	expect(t, "explain 25", "", exitUsage, "", "is an array: name one of its tasks, such as 25_1")
	expect(t, "explain 7", "", exitFailed, "", `no job "7" of yours`)
	expect(t, "explain train.out", "", exitFailed, "", "no such file or directory")
	expect(t, "subscribe 7 --finished --token-file "+saved(t, "token", s.Admin), "", exitFailed, "", "has no address")
	expect(t, "unsubscribe 7 --finished --token-file "+saved(t, "token", s.Admin), "", 0, "not subscribed", "")
	expect(t, "subscribe 25_1 --finished", "", 0, "#ann", "")

	s.Send(t, apitest.Line("job", 0, `"job":"26","state":"completed"`),
		apitest.Line("step", -time.Second, `"job":"26","source":"log","step":900,"planned_steps":900,"checkpoint":"/scratch/900.pt"`))
	s.Stop()
	s.Restart(t)
	apitest.Await(t, "the owner's notice", func() bool { return notice.Load() != nil })
	line := expect(t, "explain --json 26", "", 0, `"last_step":900,"planned_steps":900,"last_checkpoint":"/scratch/900.pt","log":"/home/ann/25_1.out"`, "")
	if told, _ := json.Marshal(notice.Load().Finished.Jobs[0].Account); string(told)+"\n" != line || notice.Load().To != "#ann" {
		t.Errorf("explain says %s, and %s was told %s", line, notice.Load().To, told)
	}
	expect(t, "subscribe 25_1 --finished", "", exitUsage, "", "has already ended")
	apitest.Must(t, os.WriteFile("26", []byte("Killed\n"), 0o600))
	expect(t, "explain --json 26", "", 0, `"outcome":"crashed"`, "")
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
