package nvidia_test

import (
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/ingest/nvidia"
)

const queryCSV = `timestamp, index, uuid, name, utilization.gpu [%], power.draw [W], clocks.current.graphics [MHz], clocks.current.sm [MHz], temperature.gpu, clocks_throttle_reasons.active, remapped_rows.pending
2026/03/02 10:00:00.120, 3, GPU-a, NVIDIA H100, 57 %, 631.95 W, 1000 MHz, 1980 MHz, 71, 0x0000000000000044, Yes
2026/03/02 10:00:00.125, 4, GPU-b, NVIDIA H100, [N/A], [Not Supported], 900 MHz, N/A, 345, 0x0000000000000000, No
yesterday, 5, GPU-c, NVIDIA H100, 1 %, 1 W, 1 MHz, 1 MHz, 30, 0x0, No
2026/03/02 10:00:00.130, 6, GPU-d, NVIDIA H100, lots, [GPU is lost], 1 MHz, 1 MHz, 30, 0x0, No
`

func TestQueryCSVIsReadPastBadValues(t *testing.T) {
	got := ingesttest.ReadWhole(t, nvidia.CSVFormat(), queryCSV)
	ingesttest.WantProblems(t, got.Problems, "in:3: gpu_temperature_celsius", `in:4: the time "yesterday"`, "in:5: utilization.gpu")
	ingesttest.WantValues(t, got.Events, "3", "gpu_utilization_ratio=0.57 gpu_power_watts=631.95 gpu_sm_clock_mhz=1980 gpu_throttle_reasons=68 gpu_row_remap_pending=1")
	ingesttest.WantValues(t, got.Events, "4", "gpu_utilization_ratio=- gpu_power_watts=- gpu_temperature_celsius=- gpu_sm_clock_mhz=900")
	ingesttest.WantValues(t, got.Events, "6", "gpu_missing=1")
	if e := got.Events[0]; e.UUID != "GPU-a" || e.Model != "NVIDIA H100" || e.Time.Format(time.RFC3339Nano) != "2026-03-02T10:00:00.12Z" {
		t.Errorf("got %+v", e)
	}
}

func TestCSVFromASpreadsheet(t *testing.T) {
	got := ingesttest.ReadWhole(t, nvidia.CSVFormat(), "GPU log\r\nINDEX;Power.Draw [W];Memory.Used [MiB];clocks.sm;clocks_event_reasons.hw_thermal_slowdown\r\n\r\n1;250,5;2;1.410;Active\r\n")
	ingesttest.WantProblems(t, got.Problems)
	ingesttest.WantValues(t, got.Events, "1", "gpu_power_watts=250.5 gpu_memory_used_bytes=2097152 gpu_sm_clock_mhz=1410 gpu_throttle_reasons=64")
}

func TestRowsWithoutAnIndexAreNumberedInOrder(t *testing.T) {
	for _, text := range []string{
		"timestamp, temperature.gpu\n2026/03/02 10:00:00.100, 40\n2026/03/02 10:00:00.104, 50\n2026/03/02 10:00:01.100, 41\n2026/03/02 10:00:01.103, 51\n",
		"uuid, temperature.gpu\nGPU-z, 40\nGPU-a, 50\nGPU-z, 41\nGPU-a, 51\n",
	} {
		got := ingesttest.ReadWhole(t, nvidia.CSVFormat(), text)
		ingesttest.WantValues(t, got.Events, "0", "gpu_temperature_celsius=41")
		ingesttest.WantValues(t, got.Events, "1", "gpu_temperature_celsius=51")
	}
}

const reportXML = `<?xml version="1.0" ?>
<nvidia_smi_log><timestamp>Mon Mar  2 10:00:00 2026</timestamp>
<gpu id="00000000:1B:00.0"><uuid>GPU-a</uuid><minor_number>4</minor_number>
 <mig_devices><mig_device><gpu_instance_id>5</gpu_instance_id><fb_memory_usage><used>1 MiB</used></fb_memory_usage></mig_device></mig_devices>
 <fb_memory_usage><used>3 MiB</used></fb_memory_usage>
 <clocks_event_reasons><clocks_event_reason_sw_power_cap>Active</clocks_event_reason_sw_power_cap>
  <clocks_event_reason_hw_thermal_slowdown>Active</clocks_event_reason_hw_thermal_slowdown></clocks_event_reasons>
 <ecc_errors><volatile><sram_correctable>1</sram_correctable><dram_correctable>2</dram_correctable></volatile>
  <aggregate><dram_correctable>90</dram_correctable></aggregate></ecc_errors>
 <module_power_readings><power_draw>900 W</power_draw></module_power_readings><gpu_power_readings><power_draw>300.5 W</power_draw></gpu_power_readings>
 <processes><process_info><gpu_instance_id>5</gpu_instance_id><pid>41</pid><process_name>a&b</process_name></process_info></processes></gpu>
<gpu id="00000000:2B:00.0"><uuid>GPU-b</uuid><minor_number>0</minor_number><temperature><gpu_temp>N/A</gpu_temp></temperature>
 <processes><process_info><gpu_instance_id>N/A</gpu_instance_id><pid>42</pid></process_info></processes></gpu>
</nvidia_smi_log>
`

const reportText = `==============NVSMI LOG==============
Timestamp                : Mon Mar  2 10:00:00 2026
GPU 00000000:1B:00.0
    MIG Device
        GPU Instance ID  : 5
        Shared FB Memory Usage
            Used         : 1 MiB
    GPU UUID             : GPU-a
    Minor Number         : 4
    Clocks Throttle Reasons
        SW Power Cap     : Active
        HW Slowdown      : Not Active
            HW Thermal Slowdown : Active
    FB Memory Usage
        Used             : 3 MiB
    ECC Errors
        Volatile
            SRAM Correctable : 1
            DRAM Correctable : 2
    Power Readings
        Power Draw       : 300.50 W

GPU 00000000:2B:00.0
    Minor Number         : 0
`

func TestTheReportReadsAlikeAsXMLAndAsText(t *testing.T) {
	for text, format := range map[string]ingest.Format{reportXML: nvidia.XMLFormat(), reportText: nvidia.TextFormat()} {
		got := ingesttest.ReadWhole(t, format, text+text)
		ingesttest.WantProblems(t, got.Problems)
		ingesttest.WantValues(t, got.Events, "0", "gpu_minor_number=4 gpu_memory_used_bytes=3145728 gpu_throttle_reasons=68 gpu_ecc_corrected_total=3 gpu_power_watts=300.5")
		ingesttest.WantValues(t, got.Events, "0.5", "gpu_memory_used_bytes=1048576")
		ingesttest.WantValues(t, got.Events, "1", "gpu_minor_number=0 gpu_temperature_celsius=- gpu_throttle_reasons=-")
		if e := got.Events[0]; len(got.Events) != 6 || e.UUID != "GPU-a" || e.Time.Unix() != 1772445600 {
			t.Errorf("%s: got %+v", format.Name, got.Events)
		}
	}
}

func TestBrokenXMLKeepsTheWholeGPUs(t *testing.T) {
	cut := reportXML[:strings.Index(reportXML, "<temperature>")]
	for text, want := range map[string]string{cut: "in:12:", cut + strings.Repeat("<a>", 100): "nested over the limit"} {
		var got ingest.Collected
		err := nvidia.XMLFormat().Read(strings.NewReader(text), ingest.File{Name: "in"}, &got)
		ingesttest.WantProblems(t, []error{err}, want)
		ingesttest.WantValues(t, got.Events, "0", "gpu_minor_number=4")
	}
}

const dmon = `#Date       Time        gpu   pwr gtemp mtemp    sm  rxpci txpci
#YYYYMMDD   HH:MM:SS    Idx     W     C     C     %   MB/s  MB/s
 20260302   10:00:00      2   250    66     -    99      3     4
 20260302   10:00:01      2   2
`

func TestDmonIsReadPastAShortRow(t *testing.T) {
	got := ingesttest.ReadWhole(t, nvidia.DmonFormat(), dmon)
	ingesttest.WantProblems(t, got.Problems, "in:4: 4 values under 9 columns")
	ingesttest.WantValues(t, got.Events, "2", "gpu_power_watts=250 gpu_memory_temperature_celsius=- gpu_utilization_ratio=0.99 gpu_pcie_bytes_per_second=7e6")
	if got.Events[0].Time.Unix() != 1772445600 {
		t.Errorf("the time is %v", got.Events[0].Time)
	}
}

func FuzzSavedOutput(f *testing.F) {
	ingesttest.FuzzValid(f, []string{queryCSV, reportXML, reportText, dmon}, nvidia.CSVFormat(), nvidia.XMLFormat(), nvidia.TextFormat(), nvidia.DmonFormat())
}
