package metrics_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/ingest/metrics"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const dcgmPage = `# TYPE DCGM_FI_DEV_GPU_TEMP gauge
DCGM_FI_DEV_GPU_TEMP{gpu="0",UUID="GPU-a",modelName="H100",Hostname="n01.example.org"} 61
DCGM_FI_DEV_GPU_UTIL{gpu="0",UUID="GPU-a",modelName="H100",Hostname="n01.example.org"} 57
DCGM_FI_PROF_GR_ENGINE_ACTIVE{gpu="0",UUID="GPU-a",Hostname="n01.example.org"} 0.4
DCGM_FI_DEV_THERMAL_VIOLATION{gpu="0",UUID="GPU-a",Hostname="n01.example.org"} 2500000000
DCGM_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL{gpu="0",UUID="GPU-a",Hostname="n01.example.org"} 3
DCGM_FI_DEV_NVLINK_REPLAY_ERROR_TOTAL{gpu="0",UUID="GPU-a",Hostname="n01.example.org"} 3
DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_TOTAL{gpu="0",UUID="GPU-a",Hostname="n01.example.org"} 1
DCGM_FI_DEV_GPU_TEMP_CELSIUS{gpu="1",UUID="GPU-b",hostname="n01"} 62
DCGM_FI_DEV_GPU_UTIL_RATIO{gpu="1",UUID="GPU-b",hostname="n01"} 2
DCGM_FI_DEV_GPU_UTIL_RATIO{gpu="2",hostname="n01"} 0.75
dcgm_gpu_temp{gpu="2",hostname="n01"} 41
DCGM_FI_DEV_GPU_UTIL_RATIO{gpu="3",hostname="n01"} 1
DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL{gpu="3",hostname="n01"} 500
DCGM_FI_DEV_GPU_THERMAL_THROTTLE_SECONDS_TOTAL{gpu="3",hostname="n01"} 1.5
DCGM_FI_DEV_SM_CLOCK_HERTZ{gpu="1",UUID="GPU-b",hostname="n01"} 1.98e9
DCGM_FI_DEV_CLOCKS_EVENT_REASONS{gpu="1",UUID="GPU-b",hostname="n01"} 96
`

func TestDCGMNamesAndUnitsOfEveryVersion(t *testing.T) {
	got := ingesttest.ReadWhole(t, metrics.Format(), dcgmPage)
	ingesttest.WantProblems(t, got.Problems)
	ingesttest.WantValues(t, got.Events, "0", "gpu_temperature_celsius=61 gpu_utilization_ratio=0.57 "+
		"gpu_thermal_violation_seconds_total=2.5 gpu_nvlink_errors_total=4 gpu_throttle_reasons=-")
	ingesttest.WantValues(t, got.Events, "1", "gpu_temperature_celsius=62 gpu_utilization_ratio=0.02 gpu_sm_clock_mhz=1980 gpu_throttle_reasons=96")
	ingesttest.WantValues(t, got.Events, "2", "gpu_utilization_ratio=0.75 gpu_temperature_celsius=41")
	ingesttest.WantValues(t, got.Events, "3", "gpu_utilization_ratio=1 gpu_energy_joules_total=500 gpu_thermal_violation_seconds_total=1.5")
	if e := ingesttest.Of(got.Events, "0")[0]; e.Node != "n01" || e.UUID != "GPU-a" || e.Model != "H100" || !e.Time.IsZero() {
		t.Errorf("got %+v", e)
	}
}

const migPage = `DCGM_FI_DEV_POWER_USAGE{gpu="2",UUID="GPU-c",GPU_I_ID="1",Hostname="n01",hpc_job="71"} 300
DCGM_FI_DEV_POWER_USAGE{gpu="2",UUID="GPU-c",GPU_I_ID="5",Hostname="n01",hpc_job="72"} 300
DCGM_FI_PROF_GR_ENGINE_ACTIVE{gpu="2",UUID="GPU-c",GPU_I_ID="1",Hostname="n01",hpc_job="71"} 0.9
DCGM_FI_PROF_GR_ENGINE_ACTIVE{gpu="2",UUID="GPU-c",GPU_I_ID="5",Hostname="n01",hpc_job="72"} 0
DCGM_FI_PROF_PCIE_TX_BYTES{gpu="3",UUID="GPU-d",Hostname="n01",hpc_job="71"} 100
DCGM_FI_PROF_PCIE_TX_BYTES{gpu="3",UUID="GPU-d",Hostname="n01",hpc_job="73"} 100
`

func TestMIGInstancesKeepTheirOwnReadingsAndJobs(t *testing.T) {
	got := ingesttest.ReadWhole(t, metrics.Format(), migPage)
	ingesttest.WantValues(t, got.Events, "2", "gpu_power_watts=300 gpu_utilization_ratio=-")
	ingesttest.WantValues(t, got.Events, "2.1", "gpu_power_watts=- gpu_utilization_ratio=0.9")
	ingesttest.WantValues(t, got.Events, "2.5", "gpu_power_watts=- gpu_utilization_ratio=0")
	ingesttest.WantValues(t, got.Events, "3", "gpu_pcie_bytes_per_second=100")
	held := map[string][]string{}
	for _, e := range got.Events {
		if e.Type == event.TypeHolding {
			held[e.Job] = e.GPUs
		}
	}
	if text := fmt.Sprint(held); text != "map[71:[2.1 3] 72:[2.5] 73:[3]]" || len(got.Events) != 7 {
		t.Errorf("holdings are %s, in %d events", text, len(got.Events))
	}
}

func TestBlanksAreLeftOutAndImpossibleValuesTallied(t *testing.T) {
	for value, tallied := range map[string]bool{
		"345": true, "82505": true, "644245923": true, "+Inf": false,
		"9223372036854775792": false, "140737488355328": false, "2147483634": false, "NaN": false, "0": false,
	} {
		got := ingesttest.ReadWhole(t, metrics.Format(), "DCGM_FI_DEV_SM_CLOCK{gpu=\"0\"} 1400\nDCGM_FI_DEV_GPU_TEMP{gpu=\"0\"} "+value)
		ingesttest.WantValues(t, got.Events, "0", "gpu_temperature_celsius=- gpu_sm_clock_mhz=1400")
		if tallied {
			ingesttest.WantProblems(t, got.Problems, "in:2: gpu_temperature_celsius")
		} else {
			ingesttest.WantProblems(t, got.Problems)
		}
	}
}

func TestTheXidGaugeIsNoOccurrence(t *testing.T) {
	got := ingesttest.ReadWhole(t, metrics.Format(), `DCGM_FI_DEV_XID_ERRORS{gpu="0",err_code="31",err_msg="a \"page\" fault, {x}"} 31`)
	ingesttest.WantValues(t, got.Events, "0", "gpu_last_xid=31 gpu_xid=-")
}

func TestAMDThrottlingTakesNVMLsBits(t *testing.T) {
	page := func(power, heat int) string {
		return fmt.Sprintf(`amd_gpu_edge_temperature{gpu_id="4",gpu_partition_id="0",hostname="m1"} 0
amd_gpu_junction_temperature{gpu_id="4",gpu_partition_id="0",hostname="m1"} 88
amd_gpu_gfx_activity{gpu_id="4",gpu_partition_id="1",hostname="m1"} 0
amd_gpu_clock{gpu_id="4",clock_type="system",clock_index="0",hostname="m1"} 130
amd_gpu_clock{gpu_id="4",clock_type="system",clock_index="1",hostname="m1"} 2100
amd_gpu_violation_ppt_residency_accumulated{gpu_id="4",hostname="m1"} %d
amd_gpu_violation_hbm_thermal_residency_accumulated{gpu_id="4",hostname="m1"} %d
`, power, heat)
	}
	got := ingesttest.ReadWhole(t, metrics.Format(), page(50, 9)+page(60, 9)+page(70, 30)+page(70, 30))
	for i, reasons := range []string{"-", "4", "36", "0"} {
		ingesttest.WantValues(t, got.Events[i:i+1], "4", "gpu_temperature_celsius=88 gpu_sm_clock_mhz=2100 gpu_utilization_ratio=- gpu_throttle_reasons="+reasons)
	}
}

const nodePage = `node_uname_info{nodename="n07.example.org"} 1
node_infiniband_state_id{device="mlx5_0",port="1"} 4
node_infiniband_rate_bytes_per_second{device="mlx5_0",port="1"} 5e+10
node_infiniband_port_data_transmitted_bytes_total{device="mlx5_0",port="1"} 4000
node_infiniband_port_transmit_wait_total{device="mlx5_0",port="1"} 4.294967295e+09
node_infiniband_local_ack_timeout_errors_total{device="mlx5_0",port="1"} 5
node_infiniband_packet_sequence_errors_total{device="mlx5_0",port="1"} 7
node_infiniband_out_of_sequence_packets_received_total{device="mlx5_0",port="1"} 900
node_netstat_Tcp_RetransSegs 12
node_network_up{device="ens1f0"} 1
node_network_up{device="veth12ab"} 0
node_network_speed_bytes{device="ens1f0"} -125000
node_ethtool_received_prio3_pause_duration{device="ens1f0"} 2500000
node_ethtool_received_prio4_pause_duration{device="ens1f0"} 500000
node_filesystem_size_bytes{device="nas:/home",fstype="nfs4",mountpoint="/home"} 1000
node_filesystem_size_bytes{device="10.0.0.1@o2ib:/scratch",fstype="lustre",mountpoint="/mnt/s"} 9000
node_filesystem_size_bytes{device="/dev/loop0",fstype="squashfs",mountpoint="/snap/a"} 10
node_mountstats_nfs_operations_requests_total{export="nas:/home",operation="GETATTR"} 30
node_mountstats_nfs_operations_requests_total{export="nas:/home",operation="LOOKUP"} 12
node_mountstats_nfs_operations_requests_total{export="nas:/home",operation="READ"} 500
node_edac_correctable_errors_total{controller="1"} 3
node_md_disks{device="md0",state="active"} 1
node_md_disks{device="md0",state="failed"} 1
node_md_disks_required{device="md0"} 2
node_memory_MemAvailable_bytes 25
node_memory_MemTotal_bytes 100
node_cpu_seconds_total{cpu="0",mode="idle"} 500
node_cpu_seconds_total{cpu="0",mode="user"} 30
node_cpu_seconds_total{cpu="1",mode="idle"} 500
node_cpu_seconds_total{cpu="1",mode="system"} 10
`

func TestNodeExporterGivesTheAgentsDevices(t *testing.T) {
	got := ingesttest.ReadWhole(t, metrics.Format(), nodePage)
	ingesttest.WantProblems(t, got.Problems)
	want := map[string]string{
		"mlx5_0/1": "net_link_up=1 net_link_rate_gbps=400 net_transmit_bytes_total=4000 net_retransmits_total=12 " +
			"net_transmit_wait_ticks_total=- net_counters_saturated=1",
		"tcp":     "net_retransmits_total=12",
		"ens1f0":  "net_link_up=1 net_link_rate_gbps=- net_pause_seconds_total=2.5",
		"/home":   "fs_size_bytes=1000 fs_local=0 fs_metadata_ops_total=42 fs_read_ops_total=500",
		"scratch": "fs_size_bytes=9000",
		"mc1":     "node_ram_corrected_total=3",
		"md0":     "node_raid_disks=2 node_raid_active_disks=1",
		"host":    "node_memory_available_ratio=0.25 node_cpu_busy_seconds_total=20",
	}
	for _, e := range got.Events {
		if values, ok := want[e.Device]; !ok || e.Node != "n07" {
			t.Errorf("unwanted: %+v", e)
		} else {
			ingesttest.WantValues(t, got.Events, e.Device, values)
		}
	}
	if len(got.Events) != len(want) {
		t.Errorf("%d events", len(got.Events))
	}
}

func TestBadLinesAreNamedAndTheirNeighboursRead(t *testing.T) {
	got := ingesttest.ReadWhole(t, metrics.Format(), "DCGM_FI_DEV_GPU_TEMP{gpu=\"0} 50\r\nDCGM_FI_DEV_GPU_TEMP{gpu=\"1\"} hot\r\n"+
		"<html>\r\nDCGM_FI_DEV_GPU_TEMP{gpu=\"2\",} 52 1772445660000\r\nDCGM_FI_DEV_GPU_TEMP{gpu=\"2\"} 51 1772445600.5\r\n")
	ingesttest.WantProblems(t, got.Problems, "in:1: DCGM_FI_DEV_GPU_TEMP: the labels", `in:2: DCGM_FI_DEV_GPU_TEMP: the value "hot"`, "in:3:")
	ingesttest.WantValues(t, got.Events, "2", "gpu_temperature_celsius=52")
	if first := got.Events[0].Time; !first.Equal(time.UnixMilli(1772445600500)) {
		t.Errorf("the first event is at %v", first)
	}
}

func TestOtherTextIsNotMistakenForOurs(t *testing.T) {
	if metrics.Format().Recognise([]byte("step 1 loss 2.5\ngpu_usage 93\n")) {
		t.Error("a training log was recognised")
	}
	err := metrics.Format().Read(strings.NewReader("# TYPE up gauge\nup 1\n"), ingest.File{Name: "in"}, &ingest.Collected{})
	ingesttest.WantProblems(t, []error{err}, "no series here")
}

func TestEveryShippedCounterIsRead(t *testing.T) {
	// With each file go the names that some release of its exporter does not know, and would stop at.
	// Sites point version 3 at dcgm-counters.csv, so an upgrade must keep that file fit for it.
	for file, unknown := range map[string]string{
		"dcgm-counters-4.csv": `CLOCK_THROTTLE_REASONS|RECOVERY_ACTION`, "dcgm-counters.csv": `CLOCKS_EVENT_REASONS|RECOVERY_ACTION|NVLINK_COUNT_`,
	} {
		content, err := os.ReadFile("../../deploy/" + file)
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(string(content)) {
			cells := strings.Split(strings.TrimPrefix(line, "# "), ",")
			if strings.HasPrefix(cells[0], "DCGM") && (len(cells) != 3 || !slices.Contains(metrics.Names(), cells[0])) {
				t.Errorf("%s: not a counter that is read: %s", file, line)
			}
			if regexp.MustCompile(`^DCGM\w*(` + unknown + `)`).MatchString(line) {
				t.Errorf("%s: not known to every release: %s", file, line)
			}
		}
	}
}

func FuzzText(f *testing.F) {
	ingesttest.FuzzValid(f, []string{dcgmPage, migPage, nodePage}, metrics.Format())
}
