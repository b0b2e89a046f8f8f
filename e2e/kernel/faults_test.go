//go:build kernel

package kernel

import (
	"slices"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const owner, operators = "alice@example.org", "oncall@example.org"

// awaitIncident waits for one incident that has gone to a recipient, and has all the findings given as "kind/variant device".
func (s *site) awaitIncident(t *testing.T, recipient string, findings ...string) (found incident.Incident, all []incident.Incident) {
	t.Helper()
	await(t, "one incident with "+strings.Join(findings, ", ")+" for "+recipient, func() (string, bool) {
		all = s.incidents(t)
		return describe(all), slices.ContainsFunc(all, func(i incident.Incident) bool {
			found = i
			return wentTo(i, recipient) && !slices.ContainsFunc(findings, func(label string) bool { return findingOf(i, label) == nil })
		})
	})
	t.Log(describe([]incident.Incident{found}))
	return found, all
}

func wentTo(i incident.Incident, address string) bool {
	return slices.ContainsFunc(i.Recipients, func(told incident.Told) bool { return told.To == address })
}

func findingOf(i incident.Incident, label string) *event.Finding {
	for _, f := range i.Findings {
		if strings.TrimSpace(string(f.Kind)+"/"+f.Variant+" "+f.Device) == label {
			return &f
		}
	}
	return nil
}

func aJobMeetsItsMemoryLimit(t *testing.T, s *site) {
	job := s.submit(t, `--mem 50 --wrap 'python3 -c "data = chr(1) * 300_000_000"'`)
	found, _ := s.awaitIncident(t, owner, "out_of_memory/limit_"+job+" memory", "training_crashed/host_oom")
	cause := found.Findings[0]
	if cause.Blame != event.BlameJob || !strings.Contains(cause.Quote, "Killed process") || found.Infrastructure || wentTo(found, operators) {
		t.Errorf("the kill must be the cause, and the job's own affair: %+v", found)
	}
}

func theFilerIsSlow(t *testing.T, s *site) {
	s.node.sh(t, `tc qdisc add dev eth0 root netem delay 600ms
		systemd-run --unit files bash -c 'while :; do mkdir -p /scratch/d; rmdir /scratch/d; done'`)
	found, _ := s.awaitIncident(t, operators, "metadata_stall/ /scratch")
	if found.Cause.Kind != "metadata_stall" {
		t.Errorf("the cause is %v", found.Cause)
	}
	s.node.sh(t, "tc qdisc delete dev eth0 root; systemctl stop files")
}

func packetsAreLost(t *testing.T, s *site) {
	// Each queue pair has one small message in flight, so that a lost packet is one retry.
	const rdma = "systemd-run --unit rdma ib_send_bw -d rxe0 -x 1 -F --events -s 256 -t 1 -Q 1 -q 8 -n 100000000"
	s.filer.sh(t, rdma+"; systemd-run --unit tcp iperf3 --server")
	s.filer.await(t, "ss -Hltn | grep :18515; ss -Hltn | grep :5201")
	s.node.sh(t, rdma+" filer; systemd-run --unit tcp iperf3 --client filer --parallel 30 --bitrate 50K --length 1000 --time 0 --interval 0")
	s.node.await(t, `(($(</sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts) > 100 && $(ss -Htn dport 5201 | wc -l) > 30))`)
	s.node.sh(t, "tc qdisc add dev eth0 root netem loss 20%")
	found, _ := s.awaitIncident(t, operators, "retransmit_spike/ rxe0/1", "retransmit_spike/ tcp")
	if found.Cause.Device != "rxe0/1" {
		t.Errorf("the cause is %v", found.Cause)
	}
	s.node.sh(t, "tc qdisc delete dev eth0 root; systemctl stop rdma tcp")
}

func theCableIsPulled(t *testing.T, s *site) {
	// The faults before this one would otherwise take minutes to end.
	s.node.sh(t, ". /payload/start.sh")
	s.node.setCable(t, false)
	// The kernel gives NFS three minutes before it says so.
	const lost = "metadata_stall/server_lost /scratch"
	found, all := s.awaitIncident(t, operators,
		"link_degraded/down eth0", "link_degraded/down rxe0/1", "metadata_stall/ /scratch", "metadata_stall/ /home", lost)
	others := slices.DeleteFunc(all, func(i incident.Incident) bool {
		// The jobs of earlier scenes are found again, since Slurm still lists them.
		return i.ID == found.ID || i.Cause.Job != ""
	})
	if found.Cause.Kind != "link_degraded" || len(others) > 0 {
		t.Errorf("want one incident, with the link as its cause, got %v and:\n%s", found.Cause, describe(others))
	}
	s.node.setCable(t, true)
	await(t, "the kernel's word that the filer is back", func() (string, bool) {
		all := s.incidents(t)
		return describe(all), slices.ContainsFunc(all, func(i incident.Incident) bool { f := findingOf(i, lost); return f != nil && f.Closed })
	})
}

// theHomesCannotBeMounted shows that the read-only mounts of the server's unit do not wait for an automount.
func theHomesCannotBeMounted(t *testing.T, s *site) {
	s.node.sh(t, `umount --lazy /home
		systemd-mount --automount=yes --type nfs --options retry=0 filer:/srv/gone /home
		systemctl restart jobwatch`)
	s.node.await(t, "curl -sf http://127.0.0.1:8420/readyz")
	if output, mounted := s.node.try(t, "ls /home/"); mounted {
		t.Errorf("the automount was meant to fail: %s", output)
	}
}
