package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/examples/scenes"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

const exampleFile = "../../examples/hot-gpu.jsonl"

// verdicts lists what each incident that is not merely for the record found, and whom it told.
func verdicts(t *testing.T, lines string) (all []string) {
	t.Helper()
	for line := range strings.Lines(lines) {
		var i incident.Incident
		apitest.Must(t, json.Unmarshal([]byte(line), &i))
		text := fmt.Sprint(i.ID, " ", i.Severity)
		for _, f := range i.Findings {
			text += fmt.Sprint(" ", f.Kind, " ", f.Node, f.Device, f.Job, " ", f.Onset.UnixMilli(), " ", f.Detected.UnixMilli())
		}
		for _, job := range i.Jobs {
			text += " " + job.User
		}
		all = append(all, text)
	}
	return all
}

func TestTheExampleRecordingIsComparedUnderOtherSettings(t *testing.T) {
	first := expect(t, "replay --json "+exampleFile, "", 0, `"user":"u1001"`, "")
	if again := expect(t, "replay --json "+exampleFile, "", 0, "", ""); again != first || strings.Count(first, "\n") != 1 {
		t.Errorf("two replays gave\n%s%s", first, again)
	}
	expect(t, "replay "+exampleFile, "", 0, "gpu_throttling, the probable cause", "")
	expect(t, "replay --compare ../../examples/patient.yaml "+exampleFile, "", 0, "later by 1m30s", "")
	expect(t, "report - --csv", first, 0, "account,vision,1,0,0.06", "")
	expect(t, "report - --from 2026-04-01 --json", first, 0, `"total":{"incidents":0`, "")
	expect(t, "report -", "{}\n", exitFailed, "", "stdin:1: not an incident line")
}

func TestWrongUsageOfReplayExportAndReportIsRefused(t *testing.T) {
	for line, want := range map[string]string{
		"replay":                                  "one or more files",
		"replay --from 1h " + exampleFile:         "replayed whole",
		"replay --from 1h --to 2h":                "before --to",
		"replay --from soon":                      "give a time",
		"replay --influxdb --job 1":               "influxdb.url",
		"replay --prometheus http://127.0.0.1:1":  "takes --from",
		"replay --zone Nowhere/At " + exampleFile: "--zone",
		"export 7f3a9c21":                         "output",
		"export -o x":                             "an incident's id",
		"export 7f3a9c21 --job 1 -o x":            "not both",
		"report --json --csv":                     "csv json",
	} {
		expect(t, line, "", exitUsage, "", want)
	}
}

func TestRecordingsGiveTheFindingsOfTheLiveRun(t *testing.T) {
	s := apitest.Start(t, `
email: {domain: example.org}
accounts: {vision: {email: lead@vision.example.org}, speech: {email: lead@speech.example.org}}
operators: {email: oncall@example.org}
alerts: {wait: 1ms}
detectors: {training_stalled: {min_silence: 3s}, telemetry_lost: {min_silence: 2s}}
`)
	t.Setenv("JOBWATCH_SERVER", s.URL)
	t.Setenv("JOBWATCH_TOKEN", s.Admin)
	dir := t.TempDir()

	s.StartJob(t, "lost", "ann", "a", "n04")
	for step := range 30 {
		s.Send(t, apitest.Line("step", 0, `"job":"lost","step":%d,"values":{"loss":2}`, step), apitest.Line("heartbeat", 0, `"job":"lost","phase":"train"`))
	}
	backlog := []string{
		apitest.Line("job", -3*time.Hour, `"job":"stall","state":"running","user":"bob","account":"b","nodes":{"n02":["0"]}`),
		apitest.Line("job", -3*time.Hour, `"job":"nan","state":"running","user":"cy","account":"c","nodes":{"n03":["0"]}`),
	}
	for n := range 120 {
		at, loss := time.Duration(n)*time.Second-2*time.Hour, `2`
		if n >= 100 {
			loss = `"NaN"`
		} else {
			backlog = append(backlog, apitest.Line("step", at, `"job":"stall","step":%d,"values":{"loss":2}`, n))
		}
		backlog = append(backlog, apitest.Line("heartbeat", at, `"job":"stall"`), apitest.Line("step", at, `"job":"nan","step":%d,"values":{"loss":%s}`, n, loss))
	}
	s.Send(t, append(backlog, apitest.Line("job", -time.Hour, `"job":"nan","state":"cancelled"`))...)
	scene, err := scenes.Lines(scenes.HotGPU(time.Now().Add(-5 * time.Hour).Truncate(time.Minute)))
	apitest.Must(t, err)
	expect(t, "send -", string(scene), 0, "", "")

	for _, c := range [][2]string{{"4242", "gpu_throttling"}, {"stall", "training_stalled"}, {"nan", "loss_nonfinite"}, {"lost", "telemetry_lost"}} {
		job, kind := c[0], c[1]
		id := s.Incident(t, job).Id
		file := filepath.Join(dir, job)
		expect(t, "export "+id+" -o "+file, "", 0, "", "")
		live := verdicts(t, expect(t, "incidents --json "+id, "", 0, kind, ""))[0]
		for _, source := range []string{file, id, "--job " + job, "--from 1h"} {
			if replayed := verdicts(t, expect(t, "replay --json "+source, "", 0, "", "")); !slices.Contains(replayed, live) {
				t.Errorf("replay %s gave %q, and the live run %q", source, replayed, live)
			}
		}
	}
	if out := expect(t, "replay --json --config "+saved(t, "defaults.yaml", "")+" "+filepath.Join(dir, "stall"), "", 0, "", ""); out != "" {
		t.Errorf("under the default settings, a silence of 20 s gave %s", out)
	}

	hot := s.Incident(t, "4242").Id
	asUser := func(user, account string) string {
		return " --token-file " + saved(t, "token", expect(t, "token create --user "+user+" --account "+account, "", 0, "jw_", ""))
	}
	owner, stranger, own := asUser("u1001", "vision"), asUser("u2002", "speech"), filepath.Join(dir, "own")
	expect(t, "export "+hot+" -o "+own+stranger, "", exitFailed, "", "there is no incident")
	expect(t, "replay --from 1h"+owner, "", exitFailed, "", "only an operator")
	expect(t, "export "+hot+" -o "+own+owner, "", 0, "", "leaves out other accounts'")
	expect(t, "inspect "+own, "", 0, "user u1001, account vision", "")
	if out := expect(t, "replay --json "+own, "", 0, "lead@vision.example.org", ""); strings.Count(out, "\n") != 1 || strings.Contains(out, "oncall") {
		t.Errorf("the owner's export replays as %s", out)
	}
	if out := expect(t, "report"+owner, "", 0, "vision", ""); strings.Contains(out, "training_stalled") {
		t.Errorf("the owner's report shows another account's incident: %s", out)
	}
	expect(t, "export "+hot+" --anonymous -o "+own, "", 0, "", "real names")
	expect(t, "replay "+own, "", 0, "Job job1 is 40% slower: GPU 1 on node1", "")

	whole, err := os.ReadFile(filepath.Join(dir, "4242"))
	apitest.Must(t, err)
	expect(t, "replay -", string(whole[:len(whole)-3]), exitFailed, "thermally throttled", "stdin: the recording is cut short at byte")
}
