//go:build e2e

package service

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// node plays a machine's tools in their own formats: dcgm-exporter, InfiniBand's sysfs and Lustre's stats.
type node struct {
	name string
	// The faults that are on.
	throttling, retransmitting, stalling atomic.Bool

	packets, retransmits, operations, microseconds int64
}

func (n *node) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	for gpu := range 2 {
		clock, celsius, reasons := 1980, 64, 0x4
		if gpu == 1 && n.throttling.Load() {
			clock, celsius, reasons = 1110, 90, 0x40
		}
		for name, value := range map[string]int{
			"SM_CLOCK": clock, "GPU_TEMP": celsius, "CLOCKS_EVENT_REASONS": reasons, "GPU_UTIL": 99, "POWER_USAGE": 600 + time.Now().Second(),
		} {
			fmt.Fprintf(w, "DCGM_FI_DEV_%s{gpu=\"%d\",UUID=\"GPU-%s-%d\",modelName=\"NVIDIA H100\",Hostname=\"%s\"} %d\n", name, gpu, n.name, gpu, n.name, value)
		}
	}
}

func (n *node) advance(t *testing.T, s *site) {
	n.packets, n.retransmits = n.packets+200_000, n.retransmits+1
	n.operations, n.microseconds = n.operations+100, n.microseconds+100*400
	if n.retransmitting.Load() {
		n.retransmits += 10_000
	}
	if n.stalling.Load() {
		n.microseconds += 100 * 900_000
	}
	const port = "class/infiniband/mlx5_0/ports/1/"
	for file, content := range map[string]any{
		port + "state": "4: ACTIVE", port + "rate": "400 Gb/sec (4X NDR)",
		port + "counters/port_xmit_packets": n.packets, port + "counters/port_xmit_data": n.packets * 1000,
		port + "hw_counters/packet_seq_err": n.retransmits, port + "hw_counters/local_ack_timeout_err": 0,
		"kernel/debug/lustre/llite/scratch-ffff8f0c3a1b2000/stats": fmt.Sprintf(
			"snapshot_time %d.0 secs.nsecs\ngetattr %d samples [usecs] 10 900000 %d", time.Now().Unix(), n.operations, n.microseconds),
	} {
		s.Write(t, n.name+"-sys/"+file, fmt.Sprintln(content))
	}
}

func (n *node) startAgent(t *testing.T, s *site) *lab.Process {
	exporter := httptest.NewServer(n)
	t.Cleanup(exporter.Close)
	n.advance(t, s)
	s.Write(t, n.name+"-proc/self/mounts", "")
	return s.Agent(t, n.name, fmt.Sprintf(`
agent: {interval: 1s, sys: %[1]s/%[2]s-sys, proc: %[1]s/%[2]s-proc}
sources: {dcgm: %[3]q, amd_exporter: "off", nvidia_smi: "off", kernel_log: "off"}`, s.Dir, n.name, exporter.URL))
}

func TestDeviceFaultsSeenByAgentsReachTheRightOwners(t *testing.T) {
	t.Parallel()
	s := startSite(t, "sources: {scheduler: {disabled: true}}")
	var jobs []event.Event
	for user, held := range map[string][2]string{"hot": {"n01", "1"}, "neighbour": {"n01", "0"}, "lossy": {"n02", "0"}, "waiting": {"n03", "0"}} {
		jobs = append(jobs, event.Event{Type: event.TypeJob, Time: time.Now(), Job: user + "-job", Spec: &event.JobSpec{
			State: event.StateRunning, User: user, Account: user, Nodes: map[string][]string{held[0]: {held[1]}},
		}})
	}
	s.Run(t, "send", s.Save(t, "jobs.jsonl", jobs))

	nodes := []*node{{name: "n01"}, {name: "n02"}, {name: "n03"}}
	var agents []*lab.Process
	for _, n := range nodes {
		agents = append(agents, n.startAgent(t, s))
	}
	playUntil := func(what string, done func() bool) {
		lab.Await(t, what, func() bool {
			for _, n := range nodes {
				n.advance(t, s)
			}
			time.Sleep(300 * time.Millisecond)
			return done()
		})
	}
	healthyUntil := time.Now().Add(15 * time.Second)
	playUntil("a healthy start", func() bool { return time.Now().After(healthyUntil) })
	nodes[0].throttling.Store(true)
	nodes[1].retransmitting.Store(true)
	nodes[2].stalling.Store(true)

	want := map[string]string{"hot": "GPU 1 on n01", "lossy": "mlx5_0/1", "waiting": "scratch"}
	playUntil("a mail for each fault", func() bool { return len(s.mail.Mails(t)) >= 2*len(want) })
	for user, words := range want {
		if got := s.subjects(t, user); len(got) != 1 || !strings.Contains(got[0], words) || !strings.Contains(got[0], user+"-job") {
			t.Errorf("%s got %q, want one mail about %s", user, got, words)
		}
	}

	// An agent that is stopped is no news. One that dies is, for the operators alone.
	agents[1].Stop(syscall.SIGTERM)
	agents[0].Stop(syscall.SIGKILL)
	playUntil("word of the dead agent", func() bool { return len(s.subjects(t, "oncall")) > len(want) })
	silent := slices.DeleteFunc(s.subjects(t, "oncall")[len(want):], func(subject string) bool { return !strings.Contains(subject, "n01") })
	if len(silent) != 1 || len(s.mail.Mails(t)) != 2*len(want)+1 || len(s.subjects(t, "neighbour")) > 0 {
		t.Errorf("the operators got %q, and the neighbour %q", s.subjects(t, "oncall"), s.subjects(t, "neighbour"))
	}
}
