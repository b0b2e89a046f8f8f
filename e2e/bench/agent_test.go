//go:build bench && linux

package bench

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
)

// sysOfNode is the /sys of a node with 8 InfiniBand ports and a Lustre mount.
func sysOfNode(t *testing.T) string {
	files := map[string]string{"kernel/debug/lustre/llite/scratch-ffff8f0c3a1b2000/stats": "getattr 100 samples [usecs] 10 900 40000\n"}
	for i := range 8 {
		adapter := fmt.Sprintf("class/infiniband/mlx5_%d/", i)
		for name, content := range map[string]string{
			"board_id": "B", "fw_ver": "28", "hca_type": "MT4129",
			"ports/1/state": "4: ACTIVE", "ports/1/phys_state": "5: LinkUp", "ports/1/rate": "400 Gb/sec (4X NDR)", "ports/1/link_layer": "InfiniBand",
		} {
			files[adapter+name] = content + "\n"
		}
		for folder, names := range map[string]string{
			"counters": "port_xmit_data port_rcv_data port_xmit_packets port_rcv_packets port_xmit_wait port_xmit_discards symbol_error port_rcv_errors " +
				"link_downed link_error_recovery VL15_dropped excessive_buffer_overrun_errors local_link_integrity_errors multicast_rcv_packets " +
				"multicast_xmit_packets port_rcv_constraint_errors port_rcv_remote_physical_errors port_rcv_switch_relay_errors " +
				"port_xmit_constraint_errors unicast_rcv_packets unicast_xmit_packets",
			"hw_counters": "lifespan local_ack_timeout_err packet_seq_err roce_adp_retrans out_of_sequence np_ecn_marked_roce_packets",
		} {
			for name := range strings.FieldsSeq(names) {
				files[adapter+"ports/1/"+folder+"/"+name] = "10\n"
			}
		}
	}
	root := t.TempDir()
	ingesttest.WriteTree(t, root, files)
	return root
}

// dcgmExporter plays one of 8 GPUs with 20 values each.
func dcgmExporter(w http.ResponseWriter, _ *http.Request) {
	for name := range strings.FieldsSeq("DEV_SM_CLOCK DEV_MEM_CLOCK DEV_GPU_TEMP DEV_MEMORY_TEMP DEV_POWER_USAGE DEV_POWER_MGMT_LIMIT " +
		"DEV_TOTAL_ENERGY_CONSUMPTION DEV_GPU_UTIL DEV_MEM_COPY_UTIL DEV_FB_USED DEV_PCIE_REPLAY_COUNTER DEV_XID_ERRORS DEV_CLOCKS_EVENT_REASONS " +
		"DEV_ECC_SBE_VOL_TOTAL DEV_ECC_DBE_VOL_TOTAL DEV_CORRECTABLE_REMAPPED_ROWS DEV_UNCORRECTABLE_REMAPPED_ROWS DEV_ROW_REMAP_FAILURE " +
		"PROF_SM_ACTIVE PROF_SM_OCCUPANCY") {
		fmt.Fprintf(w, "# HELP DCGM_FI_%s A value.\n# TYPE DCGM_FI_%[1]s gauge\n", name)
		for gpu := range 8 {
			fmt.Fprintf(w, "DCGM_FI_%s{gpu=\"%d\",UUID=\"GPU-5c1f0a9e-77d2-4b61-90aa-00000000000%[2]d\",device=\"nvidia%[2]d\","+
				"modelName=\"NVIDIA H100 80GB HBM3\",Hostname=\"n01\"} 1\n", name, gpu)
		}
	}
}

// agentBesideNodeExporter gives both the same /sys and this host's /proc. Only the agent reads the GPUs, and the jobs' processes.
func agentBesideNodeExporter(t *testing.T) {
	sys, gpus, address := sysOfNode(t), httptest.NewServer(http.HandlerFunc(dcgmExporter)), lab.FreeAddress(t)
	t.Cleanup(gpus.Close)
	s := serve(t, "")
	startJobProcesses(t)
	const settings = "agent: {sys: %q}\nsources: {dcgm: %q, amd_exporter: off, kernel_log: off, processes: {disabled: %t}}"
	agent, without := s.Agent(t, "n01", fmt.Sprintf(settings, sys, gpus.URL, false)), s.Agent(t, "n02", fmt.Sprintf(settings, sys, gpus.URL, true))
	page := "http://" + address + "/metrics"
	exporter := daemon(t, page, "prometheus-node-exporter", "--web.listen-address="+address, "--path.sysfs="+sys,
		// Debian turns these two on, and the upstream project does not.
		"--no-collector.systemd", "--collector.textfile.directory=")
	if !strings.Contains(get(t, page), `node_infiniband_link_downed_total{device="mlx5_7"`) {
		t.Fatal("node_exporter does not see the ports")
	}
	time.Sleep(sim.Interval + sim.Interval/2)
	var scraping sync.WaitGroup
	scraping.Go(func() {
		for range *steady / sim.Interval {
			if response, err := http.Get(page); err != nil || response.Write(io.Discard) != nil {
				t.Error("node_exporter cannot be scraped: ", err)
			}
			time.Sleep(sim.Interval - 100*time.Millisecond)
		}
	})
	samples := -s.samples(t)
	used := measure(t, *steady, agent.Pid, exporter, without.Pid)
	scraping.Wait()
	rounds := float64(*steady / sim.Interval)
	if samples = (samples + s.samples(t)) / 2; samples/rounds < 200 {
		t.Errorf("the agent sent only %.0f values in each interval", samples/rounds)
	}
	for i, name := range []string{"agent", "node_exporter", "processes: off"} {
		say("%-14s %5.1f ms of CPU in each interval, %.0f MiB at the most", name, used[i].cpu.Seconds()*1000/rounds, used[i].peakMiB)
	}
	say("the agent takes %.2f of node_exporter's CPU, and sends %.0f values in each interval", used[0].cores()/used[1].cores(), samples/rounds)
}
