package slurm

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func scontrolEntryOf(name, state, reason string) string {
	entry := "NodeName=" + name + " Arch=x86_64 CoresPerSocket=1 \n   OS=Linux 6.1.0 #1 SMP \n   State=" + state + " ThreadsPerCore=1 \n" +
		"   NextState=RESUME\n   BootTime=2026-03-01T08:00:00 SlurmdStartTime=2026-03-01T08:01:00\n"
	if reason != "" {
		entry += "   Reason=" + reason + " [root@2026-03-02T10:05:00]\n"
	}
	return entry + "   Comment=was State=DOWN Reason=fan\n\n"
}

const nhc = "NHC: /scratch is not mounted; State=UP"

var nodeShapes = map[string]string{
	"scontrol":  scontrolEntryOf("n03", "IDLE+DRAIN", nhc),
	"one line":  strings.ReplaceAll(scontrolEntryOf("n03", "IDLE+DRAIN", nhc), "\n  ", ""),
	"v0.0.38":   `{"nodes":[{"name":"n03","state":"idle","state_flags":["DRAIN"],"reason":"` + nhc + `","reason_changed_at":1772445900,"reason_set_by_user":"root"}]}`,
	"v0.0.41":   `{"nodes":[{"name":"n03","state":["IDLE","DRAIN"],"reason":"` + nhc + `","reason_changed_at":{"set":true,"number":1772445900},"reason_set_by_user":"root"}]}`,
	"sinfo 23":  `{"sinfo":[{"node":{"state":["IDLE","DRAIN"]},"nodes":{"total":1,"nodes":["n03"]},"reason":{"description":"` + nhc + `","time":1772445900,"user":"root"}}]}`,
	"sinfo -Rl": "Mon Mar 02 11:00:00 2026\nREASON   USER    TIMESTAMP           STATE  NODELIST\n" + nhc + " root(0) 2026-03-02T10:05:00 drain  n03\n",
}

func TestEveryShapeGivesTheSameNode(t *testing.T) {
	since := time.Date(2026, 3, 2, 10, 5, 0, 0, time.UTC)
	for shape, text := range nodeShapes {
		got := ingesttest.Read(t, text, Formats(Settings{})...)
		ingesttest.Want(t, got, "n03 drained: "+nhc)
		if e := got.Events[0]; !e.Time.Equal(since) || !e.NodeStatus.Since.Equal(since) || e.NodeStatus.By != "root" {
			t.Errorf("%s gives %v and %#v", shape, e.Time, e.NodeStatus)
		}
	}
}

func TestStatesAndFlagsOfNodes(t *testing.T) {
	type status = event.NodeStatus
	for _, c := range []struct {
		states, reason string
		want           status
	}{
		{"MIXED ALLOCATED+ IDLE+RESERVED IDLE+PLANNED mix- mix@ MIXED+REBOOT_REQUESTED IDLE+CLOUD+POWER_DOWN IDLE+NEW_FLAG", "", status{State: "up"}},
		{"MIXED+NOT_RESPONDING ALLOCATED* unk*", "", status{State: "up", Unresponsive: true}},
		{"DOWN+NOT_RESPONDING DOWN* DOWN*+DRAIN", "Not responding", status{State: "down", Reason: "Not responding", Unresponsive: true}},
		{"DOWN DOWN+MAINTENANCE", "bad DIMM", status{State: "down", Reason: "bad DIMM", By: "root"}},
		{"DOWN", "Node unexpectedly rebooted", status{State: "down", Reason: "Node unexpectedly rebooted"}},
		{"MIXED+DRAIN drng IDLE+FAIL IDLE+DRAIN+INVALID_REG IDLE+DRAIN+MAINTENANCE", "fan", status{State: "drained", Reason: "fan", By: "root"}},
		{"IDLE+MAINTENANCE+RESERVED MAINT maint* ALLOCATED$", "", status{State: "maintenance", Reason: "In a maintenance reservation"}},
		{"DOWN+DRAIN+REBOOT_ISSUED boot^ DOWN", "kernel : reboot issued", status{State: "maintenance", Reason: "kernel : reboot issued", By: "root"}},
		{"IDLE+CLOUD+POWERED_DOWN+NOT_RESPONDING idle~ IDLE+POWER IDLE+POWERING_DOWN FUTURE", "", status{State: "maintenance", Reason: "Powered down", Off: true}},
		{"ALLOCATED+CLOUD+POWERING_UP+NOT_RESPONDING alloc#", "", status{State: "maintenance", Reason: "Powering up", Off: true}},
		{"DOWN+CLOUD+POWERED_DOWN down~", "ResumeTimeout reached", status{State: "maintenance", Reason: "ResumeTimeout reached"}},
	} {
		for state := range strings.FieldsSeq(c.states) {
			got := ingesttest.Read(t, scontrolEntryOf("n1", state, c.reason), Formats(Settings{})...)
			if len(got.Events) != 1 || !got.Events[0].NodeStatus.Same(c.want) {
				t.Errorf("%s gives %+v %v, want %+v", state, got.Events, got.Problems, c.want)
			}
		}
	}
}

func TestSinfoListsANodeOnceHoweverManyPartitionsItIsIn(t *testing.T) {
	const table = "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST\ngpu*  up  infinite  2  down* n[1-2]\n" +
		"all  up  infinite  1  down* n2\nempty  up  infinite  0  n/a \nall  up  infinite  1  sleepy n3\nall up\n"
	ingesttest.Want(t, ingesttest.Read(t, table, Formats(Settings{})...), "!in:6: the line has 2 columns", "n1 down", "n2 down", `!in:5: node "n3": "sleepy" is not`)
}

func TestABadNodeHidesNoOtherAndACutListIsAnError(t *testing.T) {
	const list = "{\"nodes\":[\n{\"name\":\"n1\",\"state\":7},\n{\"name\":\"n2\",\"state\":\"idle\"}]}"
	ingesttest.Want(t, ingesttest.Read(t, list, Formats(Settings{})...), `!in:2: node "n1"`, "n2 up")
	for cut := range len(list) {
		if _, err := readNodesJSON(strings.NewReader(list[:cut]), ingest.File{}, nil); err == nil {
			t.Errorf("%q is taken for a whole list", list[:cut])
		}
	}
}

func TestAPollerReportsNodesWhenTheyChange(t *testing.T) {
	dir := t.TempDir()
	poller, now := scheduler.NewPoller(scheduler.Queues{New(Settings{Squeue: filepath.Join(dir, "squeue")})}, time.Hour), time.Now()
	poll := func(hours time.Duration, job, scontrol string, want ...string) {
		t.Helper()
		ingesttest.WriteTree(t, dir, map[string]string{
			"squeue":   "#!/bin/sh\necho '" + document(`"job_id":1,"nodes":"n1","job_state":"`+job+`"`) + "'",
			"scontrol": "#!/bin/sh\n" + scontrol,
		})
		now = now.Add(hours * time.Hour)
		ingesttest.Want(t, ingesttest.Poll(t, poller, now), want...)
	}
	list := func(entries ...string) string { return "echo '" + strings.Join(entries, "") + "'" }
	busy, idle, down := scontrolEntryOf("n1", "MIXED", ""), scontrolEntryOf("n2", "IDLE", ""), scontrolEntryOf("n1", "DOWN", "fire")
	poll(0, "RUNNING", list(busy, idle), "1#0 running n1=", "n1 up", "n2 up")
	poll(3, "RUNNING", list(busy, strings.Replace(idle, "IDLE", "ALLOCATED", 1)))
	poll(3, "RUNNING", "echo Unable to contact slurm controller >&2; exit 1", "!the nodes' states are unknown")
	poll(3, "RUNNING", list(busy, strings.Replace(idle, "03-01T08:00", "03-02T08:00", 1)), "n2 up")
	poll(1, "RUNNING", list(down)) // Nodes are not asked for at every poll, unless a job has lost one.
	poll(1, "NODE_FAIL", list(down), "1#0 node_fail n1=", "n1 down: fire", "n2 maintenance: No longer in the scheduler's list")
}

func TestRESTAsksForNodesInTheVersionThatListedTheJobs(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer, served := map[string]string{"/slurm/v0.0.41/jobs": `{"jobs":[]}`, "/slurm/v0.0.41/nodes": nodeShapes["v0.0.41"]}[r.URL.Path]
		if !served {
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprint(w, answer)
	}))
	defer server.Close()
	poller := scheduler.NewPoller(scheduler.Queues{New(Settings{URL: server.URL})}, 0)
	ingesttest.Want(t, ingesttest.Poll(t, poller, time.Now()), "n03 drained: "+nhc)
}

func FuzzNodes(f *testing.F) {
	var seeds []string
	for _, text := range nodeShapes {
		seeds = append(seeds, text)
	}
	ingesttest.Fuzz(f, Formats(Settings{}), seeds...)
}

func BenchmarkNodesOfTheLargestCluster(b *testing.B) {
	var list strings.Builder
	for n := range 12_800 {
		list.WriteString(scontrolEntryOf(fmt.Sprint("n", n), "MIXED", "") + strings.Repeat("   CfgTRES=cpu=8,mem=8000M,billing=8,gres/gpu=4\n", 13))
	}
	for b.Loop() {
		if nodes, err := readScontrolNodes(strings.NewReader(list.String()), ingest.File{}, nil); len(nodes) != 12_800 {
			b.Fatal(len(nodes), err)
		}
	}
}
