//go:build e2e

package history

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/examples/scenes"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/history"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

type influx struct {
	url, config string
	stop        func()
}

func startInflux(t *testing.T) *influx {
	dir, address := t.TempDir(), lab.FreeAddress(t)
	db := &influx{url: "http://" + address, config: filepath.Join(dir, "influxdb.conf")}
	apitest.Must(t, os.WriteFile(db.config, fmt.Appendf(nil, `reporting-disabled = true
bind-address = %q
[meta]
dir = "%[2]s/meta"
[data]
dir = "%[2]s/data"
wal-dir = "%[2]s/wal"
[monitor]
store-enabled = false
[http]
bind-address = %q
`, lab.FreeAddress(t), dir, address), 0o600))
	db.start(t)
	response, err := http.PostForm(db.url+"/query", url.Values{"q": {"CREATE DATABASE jobwatch"}})
	apitest.Must(t, err)
	response.Body.Close()
	return db
}

func (db *influx) start(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cmd := exec.CommandContext(ctx, filepath.Join(os.Getenv("JOBWATCH_LAB"), "tools", "bin", "influxd"), "run", "-config", db.config)
	var log bytes.Buffer
	cmd.Stderr = &log
	apitest.Must(t, cmd.Start())
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("influxd said:\n%s", log.Bytes()[max(0, log.Len()-3000):])
		}
	})
	db.stop = func() {
		cancel()
		_ = cmd.Wait() // It was killed.
	}
	t.Cleanup(db.stop)
	lab.Await(t, "InfluxDB", func() bool {
		response, err := http.Get(db.url + "/ping")
		return err == nil && response.Body.Close() == nil
	})
}

func (db *influx) rows(t *testing.T, query string) (rows [][]any) {
	t.Helper()
	var answer struct {
		Results []struct {
			Error  string
			Series []struct{ Values [][]any }
		}
	}
	lab.GetJSON(t, db.url+"/query?"+url.Values{"db": {"jobwatch"}, "q": {query}}.Encode(), &answer)
	if len(answer.Results) != 1 || answer.Results[0].Error != "" {
		t.Fatalf("%s gave %+v", query, answer)
	}
	for _, series := range answer.Results[0].Series {
		rows = append(rows, series.Values...)
	}
	return rows
}

func TestInfluxDB(t *testing.T) {
	t.Parallel()
	db := startInflux(t)
	t.Run("raw events come back as they were", func(t *testing.T) { roundTrip(t, db) })

	j := lab.Install(t, apitest.Quiet+"watch_host: false\nemail: {domain: example.org}\ninfluxdb: {url: "+db.url+", bucket: jobwatch}\n")
	server := j.Serve(t)
	if out, _ := j.Command("doctor", "--config", j.Config).Output(); !strings.Contains(string(out), "took a point and gave it back") {
		t.Errorf("doctor said:\n%s", out)
	}
	db.stop()
	if out, err := j.Command("doctor", "--config", j.Config).Output(); err == nil || !strings.Contains(string(out), "FAILED  influxdb") {
		t.Errorf("with InfluxDB stopped, doctor said:\n%s", out)
	}

	start := time.Now().Add(-3 * time.Hour).Truncate(time.Minute)
	events := scenes.HotGPU(start)
	for n := range 3 {
		at := start.Add(scenes.HotGPULength + time.Duration(n-2)*time.Minute)
		events = append(events,
			event.Event{Type: event.TypeDevice, Time: at, Node: "n02", Device: "tcp", Values: event.Values{{Signal: event.NetRetransmits, Number: float64(n)}}},
			event.Event{Type: event.TypeDevice, Time: at, Node: "n02", Device: "/scratch", Values: event.Values{{Signal: event.FSProbe, Number: 0.01}}})
	}
	file := j.Save(t, "events.jsonl", events)
	j.Run(t, "send", file)
	var live incident.Incident
	lab.Await(t, "the alert, while InfluxDB is down", func() bool {
		live = append(j.Incidents(t), incident.Incident{})[0]
		return live.State == incident.StateResolved && len(live.Recipients) > 0
	})
	fromFile := lab.ParseIncidents(t, j.Run(t, "replay", "--json", "--config", j.Config, file))
	if len(fromFile) != 1 || fromFile[0].ID != live.ID || fromFile[0].Title != live.Title || !reflect.DeepEqual(fromFile[0].Findings, live.Findings) {
		t.Errorf("the file that was sent replays as\n%+v\nand the server has\n%+v", fromFile, live)
	}
	recording := filepath.Join(j.Dir, "incident.jwr")
	j.Run(t, "export", live.ID, "-o", recording)

	server.Stop(syscall.SIGKILL)
	server = j.Serve(t)
	db.start(t)
	lab.Await(t, "the history to catch up", func() bool {
		return len(db.rows(t, `SELECT * FROM jobwatch_v1_gpu WHERE "cluster" = ''`)) >= 2*43 && len(db.rows(t, "SELECT * FROM jobwatch_v1_incidents")) > 0
	})
	server.Stop(syscall.SIGTERM)

	for account, want := range map[string]int{"vision": 2 * 34, "speech": 2 * 9} {
		if rows := db.rows(t, `SELECT * FROM jobwatch_v1_gpu WHERE "account" = '`+account+`'`); len(rows) != want {
			t.Errorf("account %s has %d rollups, want %d", account, len(rows), want)
		}
	}
	fromHistory := []string{"--influxdb", "--config", j.Config}
	for _, source := range [][]string{{recording}, append(fromHistory, live.ID), append(fromHistory, "--job", "4242"), append(fromHistory, "--from", "4h")} {
		found := lab.ParseIncidents(t, j.Run(t, append([]string{"replay", "--json"}, source...)...))
		if len(found) != 1 || found[0].Cause != live.Cause || len(found[0].Jobs) != 1 || found[0].Jobs[0].User != "u1001" || found[0].Recipients[0].To != "u1001@example.org" {
			t.Errorf("replay %v gave %+v", source, found)
		}
	}
	if out, _ := j.Command(slices.Concat([]string{"replay", live.ID}, fromHistory)...).CombinedOutput(); !strings.Contains(string(out), "one-minute rollups") {
		t.Errorf("the replay does not give its resolution:\n%s", out)
	}
	t.Run("every query of the dashboard finds something", func(t *testing.T) { dashboard(t, db) })
}

func dashboard(t *testing.T, db *influx) {
	var board struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct{ Targets []struct{ Query string } }
	}
	content, err := os.ReadFile("../../deploy/grafana/jobwatch.json")
	apitest.Must(t, err)
	apitest.Must(t, json.Unmarshal(content, &board))
	var queries []string
	for _, variable := range board.Templating.List[1:] {
		queries = append(queries, variable.Query)
	}
	for _, panel := range board.Panels {
		queries = append(queries, panel.Targets[0].Query)
	}
	fill := strings.NewReplacer("$timeFilter", "time > now() - 24h", "$__interval", "1m", "$account", "vision", "$job", "4242", "$node", ".*")
	for _, query := range queries {
		if len(db.rows(t, fill.Replace(query))) == 0 {
			t.Errorf("%s finds nothing", query)
		}
	}
}

func roundTrip(t *testing.T, db *influx) {
	const awkward = `a b,c=d"e'f%20é\`
	at := time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)
	events := []event.Event{
		{Type: event.TypeJob, Time: at, Job: awkward, Source: event.SourceScheduler, Spec: &event.JobSpec{
			State: event.StateRunning, User: awkward, Account: awkward, Name: "x\ninjected value=1", Comment: strings.Repeat("é%", 40_000), Nodes: map[string][]string{awkward: {"0"}},
		}},
		{Type: event.TypeDevice, Time: at.Add(time.Second), Node: awkward, Device: "0", UUID: "GPU-1", Values: event.Values{{Signal: event.GPUPower, Number: 300}}},
		{Type: event.TypeDevice, Time: at.Add(2 * time.Second), Source: "kernel-log", Node: awkward, Device: "0", Values: event.Values{{Signal: event.GPUXid, Number: 79}}},
		{Type: event.TypeError, Time: at.Add(3 * time.Second), Source: event.SourceSDK, Job: awkward, Class: event.ClassException, Text: "one\n\"two\\"},
	}
	for rank := range 3 {
		events = append(events, event.Event{Type: event.TypeStep, Time: at.Add(4 * time.Second), Job: awkward, Rank: rank, Step: 7, Values: event.Values{{Signal: event.Loss, Number: math.NaN()}}})
	}
	settings := history.Settings{URL: db.url, Bucket: "jobwatch/autogen", Raw: true}
	converter, client := history.NewConverter(awkward, settings, nil), history.NewClient(settings)
	for _, e := range events {
		converter.Add(&e)
	}
	points, _ := converter.Take(at)
	apitest.Must(t, client.Write(t.Context(), points))
	q, err := client.Locate(t.Context(), history.Query{Cluster: awkward, To: at.Add(time.Hour)}, "", awkward)
	apitest.Must(t, err)
	var got ingest.Collected
	_, err = client.Read(t.Context(), q, &got)
	apitest.Must(t, err)
	want, _ := scenes.Lines(append(events[:1:1], events...))
	if lines, _ := scenes.Lines(got.Events); string(lines) != string(want) || len(got.Problems) > 0 {
		t.Errorf("read %v and\n%s", got.Problems, strings.ReplaceAll(string(lines), "é%", ""))
	}
	if _, err := client.Locate(t.Context(), q, "", "' OR job_id != '"); err == nil || !strings.Contains(err.Error(), "has no job") {
		t.Errorf("a quote in a job's id gave %v", err)
	}
}
