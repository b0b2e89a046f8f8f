// Package nvidia reads nvidia-smi: live, and its saved query CSV, XML, -q text and dmon output.
package nvidia

import (
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const sourceName = "nvidia-smi"

// field is one reading, under each name that nvidia-smi's outputs and versions give it. The fields of one signal are summed.
type field struct {
	signal event.Signal
	// unit is what a bare number is in.
	unit string
	// query lists the names for --query-gpu, best first.
	query string
	// others are dmon's columns, the paths in XML and -q text, and the columns of common NVML scripts.
	others string
	// bit is the throttle reason for which the field says Active or Not Active.
	bit float64
}

var fields = append([]field{
	{event.GPUUtilization, "%", "utilization.gpu", "sm utilization/gpu_util utilization/gpu util_gpu_percent gpu_util gpu_utilization", 0},
	{event.GPUMemoryBandwidth, "%", "utilization.memory", "mem utilization/memory_util utilization/memory util_mem_percent", 0},
	{event.GPUMemoryUsed, "MiB", "memory.used", "fb fb_memory_usage/used shared_fb_memory_usage/used mem_used_mb", 0},
	{event.GPUTemperature, "C", "temperature.gpu", "gtemp temp temperature/gpu_temp temperature/gpu_current_temp temperature_c", 0},
	{event.GPUMemoryTemperature, "C", "temperature.memory", "mtemp temperature/memory_temp temperature/memory_current_temp", 0},
	{event.GPUPower, "W", "power.draw power.draw.average power.draw.instant", "pwr power_draw_w " +
		under("gpu_power_readings power_readings", "power_draw average_power_draw instant_power_draw instantaneous_power_draw"), 0},
	{event.GPUPowerLimit, "W", "enforced.power.limit power.limit",
		under("gpu_power_readings power_readings", "current_power_limit gpu_ceiling_power_limit/current_power_limit enforced_power_limit power_limit"), 0},
	{event.GPUEnergy, "mJ", "", "total_energy_mj", 0},
	{event.GPUSMClock, "MHz", "clocks.current.sm clocks.sm clocks.current.graphics clocks.gr", "pclk clocks/sm_clock clocks/sm clock_sm_mhz", 0},
	{event.GPUMaxSMClock, "MHz", "clocks.max.sm clocks.max.graphics clocks.max.gr", "max_clocks/sm_clock max_clocks/sm clock_max_sm", 0},
	{event.GPUMemoryClock, "MHz", "clocks.current.memory clocks.mem", "mclk clocks/mem_clock clocks/memory clock_mem_mhz", 0},
	{event.GPUThrottleReasons, "", "clocks_event_reasons.active clocks_throttle_reasons.active", "", 0},
	{event.GPUThermalViolation, "us", "clocks_event_reasons_counters.sw_thermal_slowdown",
		under("clocks_event_reasons_counters", "clocks_event_reasons_counters_sw_therm_slowdown sw_thermal_slowdown"), 0},
	{event.GPUECCCorrected, "", "ecc.errors.corrected.volatile.total",
		"ecc_volatile_corrected " + under("ecc_errors/volatile", "single_bit/total dram_correctable"), 0},
	{event.GPUECCCorrected, "", "", "ecc_errors/volatile/sram_correctable", 0},
	{event.GPUECCUncorrected, "", "ecc.errors.uncorrected.volatile.total",
		"ecc_volatile_uncorrected " + under("ecc_errors/volatile", "double_bit/total dram_uncorrectable"), 0},
	{event.GPUECCUncorrected, "", "", under("ecc_errors/volatile", "sram_uncorrectable sram_uncorrectable_parity"), 0},
	{event.GPUECCUncorrected, "", "", "ecc_errors/volatile/sram_uncorrectable_secded", 0},
	{event.GPURemappedCorrectable, "", "remapped_rows.correctable", under("remapped_rows", "remapped_row_corr correctable_error"), 0},
	{event.GPURemappedUncorrectable, "", "remapped_rows.uncorrectable", under("remapped_rows", "remapped_row_unc uncorrectable_error"), 0},
	{event.GPURemapPending, "", "remapped_rows.pending", "remapped_rows/remapped_row_pending", 0},
	{event.GPURemapFailed, "", "remapped_rows.failure", under("remapped_rows", "remapped_row_failure remapping_failure_occurred"), 0},
	{event.GPUPCIeThroughput, "MB/s", "", "rxpci pci/rx_util pci/rx_throughput", 0},
	{event.GPUPCIeThroughput, "MB/s", "", "txpci pci/tx_util pci/tx_throughput", 0},
	{event.GPUPCIeReplays, "", "", "pci/replay_counter pci/replays_since_reset", 0},
	{event.GPUPCIeWidth, "", "pcie.link.width.current", "pci/pci_gpu_link_info/link_widths/current_link_width pci/gpu_link_info/link_width/current", 0},
	{event.GPUPCIeGeneration, "", "pcie.link.gen.gpucurrent pcie.link.gen.current",
		"pci/pci_gpu_link_info/pcie_gen/current_link_gen pci/gpu_link_info/pcie_generation/current", 0},
	{event.GPUMinor, "", "", "minor_number", 0},
}, throttleFields()...)

func throttleFields() []field {
	var all []field
	for names, bit := range map[string]float64{
		"gpu_idle idle": event.ThrottleIdle, "applications_clocks_setting": event.ThrottleApplicationClocks,
		"sw_power_cap": event.ThrottlePowerCap, "hw_slowdown": event.ThrottleHardwareSlowdown,
		"sync_boost": event.ThrottleSyncBoost, "sw_thermal_slowdown": event.ThrottleSoftwareThermal,
		"hw_thermal_slowdown": event.ThrottleHardwareThermal, "hw_power_brake_slowdown": event.ThrottlePowerBrake,
	} {
		const parents = "clocks_event_reasons clocks_throttle_reasons " +
			"clocks_event_reasons/clocks_event_reason clocks_throttle_reasons/clocks_throttle_reason"
		all = append(all, field{signal: event.GPUThrottleReasons, others: under(parents, names), bit: bit})
	}
	return all
}

// under puts each of the names under each of the parents.
func under(parents, names string) string {
	var paths []string
	for name := range strings.FieldsSeq(names) {
		for parent := range strings.FieldsSeq(parents) {
			paths = append(paths, parent+"/"+name)
		}
	}
	return strings.Join(paths, " ")
}

// alias is one of a field's names. Where an output has several, the lowest rank wins.
type alias struct {
	*field
	rank int
}

// aliases finds a field by the readings.Key of any of its names.
var aliases = func() map[string]alias {
	all := map[string]alias{}
	for i := range fields {
		for rank, name := range strings.Fields(fields[i].query + " " + fields[i].others) {
			all[readings.Key(name)] = alias{&fields[i], rank}
		}
	}
	return all
}()
