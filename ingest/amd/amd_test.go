package amd_test

import (
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/amd"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
)

const (
	rocmSMI = `WARNING: an old driver
{"card1": {"Temperature (Sensor edge) (C)": "N/A", "Temperature (Sensor junction) (C)": "77.0", "sclk clock speed:": "(2100Mhz)",
 "Current Socket Graphics Package Power (W)": "640.0", "GPU use (%)": "98"}, "system": {"Driver version": "6.8"}}`
	amdSMI = `{"gpu_data": [{"gpu": 1, "usage": {"gfx_activity": {"value": 98, "unit": "%"}},
 "power": {"socket_power": {"value": 640, "unit": "W"}}, "clock": {"gfx_0": {"clk": {"value": 2100, "unit": "MHz"}}},
 "temperature": {"edge": "N/A", "hotspot": {"value": 77, "unit": "C"}},
 "throttle": {"ppt_violation_status": "ACTIVE", "hbm_thermal_violation_status": "ACTIVE", "prochot_violation_status": "NOT ACTIVE"}}]}`
	olderAMDSMI = `[{"gpu": 1, "usage": {"gfx_activity": 98}, "power": {"socket_power": "640 W"}, "clock": {"gfx_0": {"clk": 2100}}, "temperature": {"hotspot": 77}}]`
)

func TestEveryShapeGivesTheSameReadings(t *testing.T) {
	for text, reasons := range map[string]string{rocmSMI: "-", amdSMI: "36", olderAMDSMI: "-"} {
		got := ingesttest.ReadWhole(t, amd.Format(), text+"\n"+text)
		ingesttest.WantValues(t, got.Events, "1", "gpu_temperature_celsius=77 gpu_sm_clock_mhz=2100 gpu_power_watts=640 gpu_utilization_ratio=0.98 gpu_throttle_reasons="+reasons)
		if len(got.Events) != 2 || len(got.Problems) > 0 {
			t.Errorf("got %+v", got)
		}
	}
}

func TestStaticLimits(t *testing.T) {
	got := ingesttest.Read(t, `[{"gpu": 1, "bus": {"max_pcie_width": 16}, "limit": {"socket_power": {"value": 750, "unit": "W"}, "slowdown_edge_temperature": "N/A",
 "slowdown_hotspot_temperature": {"value": 100, "unit": "C"}, "slowdown_vram_temperature": {"value": 95, "unit": "C"}}}]`, amd.Format())
	ingesttest.WantValues(t, got.Events, "1",
		"gpu_max_temperature_celsius=100 gpu_max_memory_temperature_celsius=95 gpu_power_limit_watts=750 gpu_pcie_max_link_width=16 gpu_power_watts=-")
}

func TestBrokenOrEmptyJSONIsNamed(t *testing.T) {
	for text, want := range map[string]string{rocmSMI[:160]: "in:3: the JSON is broken", `{"card0": {"Card SKU": "x"}}`: "no GPU readings"} {
		err := amd.Format().Read(strings.NewReader(text), ingest.File{Name: "in"}, &ingest.Collected{})
		ingesttest.WantProblems(t, []error{err}, want)
	}
}

func FuzzJSON(f *testing.F) {
	ingesttest.FuzzValid(f, []string{rocmSMI, amdSMI, olderAMDSMI}, amd.Format())
}
