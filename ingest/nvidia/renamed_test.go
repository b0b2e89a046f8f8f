package nvidia_test

import (
	"testing"

	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/ingest/nvidia"
)

// renamedCSVs all hold one sample of GPU 2.
var renamedCSVs = []string{
	"timestamp,gpu_id,gpu_util_pct,mem_used_mib,mem_total_mib,temp_c,power_w,sm_clock_mhz,mem_clock_mhz\n2026-03-02_10:00:00,2,57,2048,81920,71,250.5,1410,1593\n",
	"Date;Time;GPU;GPU Utilization (%);Memory Usage (GB);Temperature (°C);Power Draw (W);GPU Clock (GHz)\n2026-03-02;10:00:00;GPU 2;57;2;71;250,5;1,41\n",
	"Time,GPU Index,GPU %,Memory Used (Mi B),gpu_c,Watts,gpu_mhz\n2 Mar 2026 10:00:00,2.0,57.0,2048.0,71.0,250.5,1410.0\n",
	"epoch,device,gr_clock,clock_sm,util_ratio,VRAM [MB],core temp,pwr_mW,cpu_temp,cpu_util\n1772445600,cuda:2,900,1410,0.57,2048,71,250500,40,3\n",
}

func TestRenamedHeaders(t *testing.T) {
	for _, text := range renamedCSVs {
		got := ingesttest.Read(t, text, nvidia.CSVFormat())
		ingesttest.WantProblems(t, got.Problems)
		ingesttest.WantValues(t, got.Events, "2",
			"gpu_utilization_ratio=0.57 gpu_memory_used_bytes=2147483648 gpu_temperature_celsius=71 gpu_power_watts=250.5 gpu_sm_clock_mhz=1410")
		if got.Events[0].Time.Unix() != 1772445600 {
			t.Errorf("%s: the time is %v", text, got.Events[0].Time)
		}
	}
}

func TestAmbiguousColumnsAreNamed(t *testing.T) {
	got := ingesttest.Read(t, "index,temp_c,clock,memory,power_pct,gpu1_temp,gpu load\n0,71,1410,40,80,60,0.98\n0,72,1410,40,80,60,1\n", nvidia.CSVFormat())
	ingesttest.WantProblems(t, got.Problems, `"clock" is left out, as it could be clocks.sm or clocks.mem`, `"memory" is left out, as it could be memory.used or`,
		`"power_pct" is left out, as it is not in a unit of power.draw`, `"gpu1_temp" is left out, as it is one GPU's`, "in:2: gpu load: 0.98 could be a percentage or a ratio")
	ingesttest.WantValues(t, got.Events, "0", "gpu_temperature_celsius=72 gpu_sm_clock_mhz=- gpu_memory_used_bytes=- gpu_power_watts=- gpu_utilization_ratio=-")
}

func TestOtherTablesAreNotAGPUs(t *testing.T) {
	for _, header := range []string{"step,train_loss,gpu_mem_mb,gpu_util_pct,temp_c", "time,temperature,power,voltage,speed_rpm", "time,cpu_util,cpu_temp,ram_used_mb,load1"} {
		if nvidia.CSVFormat().Recognise([]byte(header + "\n1,2,3,4,5\n")) {
			t.Errorf("%s was taken for nvidia-smi's", header)
		}
	}
}

func FuzzRenamedCSV(f *testing.F) { ingesttest.FuzzValid(f, renamedCSVs, nvidia.CSVFormat()) }
