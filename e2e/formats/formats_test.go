//go:build e2e

// Package formats opens what earlier releases stored.
package formats

import (
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var makeVersion = flag.Int("make-version", 0, "make the fixtures of the release with this number, using JOBWATCH_BINARY, or else with this build")

// settings keep a fixture's incidents however old it grows.
const settings = `
keep: 36500d
watch_host: false
sources: {scheduler: off}
email: {domain: example.org}
`

const hotGPU = "GPU 1 on n01 is thermally throttled"

// hungJob is what job 77 reports between two seconds: steps, or heartbeats alone.
func hungJob(from, to int, steps bool) (events []event.Event) {
	for second := from; second < to; second++ {
		e := event.Event{Type: event.TypeHeartbeat, Time: time.Date(2026, 3, 2, 12, 0, second, 0, time.UTC), Job: "77", Phase: event.PhaseTrain}
		if steps {
			e.Type, e.Step, e.Phase = event.TypeStep, int64(second), ""
		}
		events = append(events, e)
	}
	return events
}

func find(incidents []incident.Incident, kind event.Kind) (found incident.Incident) {
	if at := slices.IndexFunc(incidents, func(i incident.Incident) bool { return i.Cause.Kind == kind }); at >= 0 {
		return incidents[at]
	}
	return found
}

func tar(t *testing.T, args ...string) {
	t.Helper()
	if out, err := exec.Command("tar", args...).CombinedOutput(); err != nil {
		t.Fatalf("tar: %v: %s", err, out)
	}
}

func makeFixtures(t *testing.T, version int) {
	j := lab.Install(t, settings)
	server := j.Serve(t)
	running := event.Event{Type: event.TypeJob, Time: hungJob(0, 1, false)[0].Time, Job: "77", Spec: &event.JobSpec{State: event.StateRunning, User: "u1002", Account: "speech"}}
	j.Run(t, "send", "../../examples/hot-gpu.jsonl", j.Save(t, "hung.jsonl", slices.Concat([]event.Event{running}, hungJob(0, 60, true), hungJob(60, 150, false))))
	lab.Await(t, "both incidents to be sent", func() bool {
		incidents := j.Incidents(t)
		return len(find(incidents, "gpu_throttling").Recipients) > 0 && len(find(incidents, "training_stalled").Recipients) > 0
	})
	j.Run(t, "subscribe", "77", "--email", "subscriber@example.org")
	j.Run(t, "ack", find(j.Incidents(t), "training_stalled").ID)
	lab.Await(t, "the acknowledgement", func() bool { return find(j.Incidents(t), "training_stalled").Acknowledged != nil })
	j.Run(t, "export", find(j.Incidents(t), "gpu_throttling").ID, "-o", fmt.Sprintf("testdata/recording-%d.jwr", version))
	time.Sleep(10 * time.Second) // for the recordings to be stored
	server.Stop(syscall.SIGTERM)
	tar(t, "-czf", fmt.Sprintf("testdata/data-%d.tar.gz", version), "--owner=0", "--group=0", "-C", j.Dir, "data")
}

func fixtures(t *testing.T, pattern string) []string {
	found, err := filepath.Glob(filepath.Join("testdata", pattern))
	if len(found) == 0 {
		t.Fatalf("no fixture matches %s: %v", pattern, err)
	}
	return found
}

func TestEveryStoredDataDirectoryOpensWhole(t *testing.T) {
	t.Parallel()
	if *makeVersion > 0 {
		makeFixtures(t, *makeVersion)
	}
	for _, fixture := range fixtures(t, "data-*.tar.gz") {
		j := lab.Install(t, settings)
		tar(t, "-xzf", fixture, "-C", j.Dir)
		server := j.Serve(t)
		hot, hung := find(j.Incidents(t), "gpu_throttling"), find(j.Incidents(t), "training_stalled")
		if !strings.Contains(hot.Title, hotGPU) || hung.State != incident.StateOpen || hung.Acknowledged == nil {
			t.Fatalf("%s holds %+v", fixture, j.Incidents(t))
		}
		if routes := j.Run(t, "route", "77"); !strings.Contains(routes, "subscriber@example.org") {
			t.Errorf("%s has lost its subscriber:\n%s", fixture, routes)
		}
		if replayed := j.Run(t, "replay", hot.ID); !strings.Contains(replayed, hotGPU) {
			t.Errorf("the recording in %s replays as:\n%s", fixture, replayed)
		}

		// Only an engine that has its old state can see this stall end.
		j.Run(t, "send", j.Save(t, "resumed.jsonl", hungJob(150, 300, true)))
		lab.Await(t, "the stored stall to end", func() bool { return find(j.Incidents(t), "training_stalled").State == incident.StateResolved })
		if after := find(j.Incidents(t), "training_stalled"); after.ID != hung.ID || after.Outcome != incident.OutcomeRecovered || strings.Contains(server.Output(), "rebuil") {
			t.Errorf("with %s the stall became %+v", fixture, after)
		}
	}
}

func TestEveryStoredRecordingReplays(t *testing.T) {
	j := lab.Install(t, settings)
	for _, fixture := range fixtures(t, "recording-*.jwr") {
		hot := find(lab.ParseIncidents(t, j.Run(t, "replay", fixture, "--json")), "gpu_throttling")
		if !strings.Contains(hot.Title, hotGPU) || len(hot.Jobs) != 1 || hot.Jobs[0].User != "u1001" {
			t.Errorf("%s replays as %+v", fixture, hot)
		}
	}
}
