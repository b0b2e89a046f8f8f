package metrics

import (
	"cmp"
	"math"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	percent  = 0.01
	mebibyte = 1 << 20
)

// dcgmBlank reports whether a value is one of DCGM's "no value" markers: a base number for each type, plus a reason from 0 to 3.
func dcgmBlank(v float64) bool {
	const int32Blank, floatBlank, int64Blank = 0x7ffffff0, 1 << 47, 0x7ffffffffffffff0
	return v >= int32Blank && v <= int32Blank+3 || v >= floatBlank && v <= floatBlank+3 || v >= int64Blank
}

// dcgmCard is the whole GPU. With MIG, its readings are repeated on every instance's series.
func dcgmCard(ls Labels) place {
	uuid := ls.get("UUID", "gpu_uuid", "uuid")
	return place{cmp.Or(ls.get("gpu"), uuid), uuid, ls.get("modelName", "model_name")}
}

// dcgmInstance is the MIG instance, where there is one. The series' UUID is the card's, so it is left off.
func dcgmInstance(ls Labels) place {
	card := dcgmCard(ls)
	if id := ls.get("GPU_I_ID"); id != "" && card.device != "" {
		return place{device: card.device + "." + id, model: strings.TrimSpace(card.model + " " + ls.get("GPU_I_PROFILE"))}
	}
	return card
}

func addDCGM(t table) {
	dcgm := &exporter{source: "dcgm", jobLabel: "hpc_job", blank: dcgmBlank}
	for _, row := range []struct {
		names  string
		signal event.Signal
		scale  float64
		rank   int
		place  func(Labels) place
	}{
		{"DEV_GPU_UTIL", event.GPUUtilization, percent, 0, dcgmInstance},
		{"PROF_GR_ENGINE_ACTIVE PROF_GR_ENGINE_UTIL_RATIO", event.GPUUtilization, 1, 2, dcgmInstance},
		{"PROF_SM_ACTIVE PROF_SM_UTIL_RATIO", event.GPUSMActive, 1, 0, dcgmInstance},
		{"PROF_SM_OCCUPANCY PROF_SM_OCCUPANCY_RATIO", event.GPUSMOccupancy, 1, 0, dcgmInstance},
		{"PROF_DRAM_ACTIVE PROF_DRAM_UTIL_RATIO", event.GPUMemoryBandwidth, 1, 0, dcgmInstance},
		{"DEV_MEM_COPY_UTIL", event.GPUMemoryBandwidth, percent, 1, dcgmInstance},
		{"DEV_FB_USED", event.GPUMemoryUsed, mebibyte, 0, dcgmInstance},
		{"DEV_FB_USED_BYTES", event.GPUMemoryUsed, 1, 1, dcgmInstance},
		{"DEV_GPU_TEMP DEV_GPU_TEMP_CELSIUS", event.GPUTemperature, 1, 0, dcgmCard},
		{"DEV_MEMORY_TEMP DEV_MEMORY_TEMP_CELSIUS", event.GPUMemoryTemperature, 1, 0, dcgmCard},
		{"DEV_GPU_MAX_OP_TEMP DEV_GPU_MAX_OP_TEMP_CELSIUS", event.GPUMaxTemperature, 1, 0, dcgmCard},
		{"DEV_SLOWDOWN_TEMP DEV_GPU_TEMP_SLOWDOWN_CELSIUS", event.GPUSlowdownTemperature, 1, 0, dcgmCard},
		{"DEV_GPU_TEMP_LIMIT DEV_GPU_TEMP_MARGIN_CELSIUS", event.GPUTemperatureMargin, 1, 0, dcgmCard},
		{"DEV_MEM_MAX_OP_TEMP DEV_MEMORY_MAX_OP_TEMP_CELSIUS", event.GPUMaxMemoryTemperature, 1, 0, dcgmCard},
		{"DEV_POWER_USAGE DEV_BOARD_POWER_WATTS", event.GPUPower, 1, 0, dcgmCard},
		{"DEV_POWER_USAGE_INSTANT DEV_BOARD_POWER_RAW_WATTS", event.GPUPower, 1, 1, dcgmCard},
		{"DEV_ENFORCED_POWER_LIMIT DEV_BOARD_POWER_LIMIT_ENFORCED_WATTS", event.GPUPowerLimit, 1, 0, dcgmCard},
		{"DEV_POWER_MGMT_LIMIT DEV_BOARD_POWER_LIMIT_REQUESTED_WATTS", event.GPUPowerLimit, 1, 1, dcgmCard},
		{"DEV_TOTAL_ENERGY_CONSUMPTION", event.GPUEnergy, 1e-3, 0, dcgmCard},
		{"DEV_GPU_ENERGY_JOULES_TOTAL", event.GPUEnergy, 1, 1, dcgmCard},
		{"DEV_SM_CLOCK", event.GPUSMClock, 1, 0, dcgmCard},
		{"DEV_SM_CLOCK_HERTZ", event.GPUSMClock, 1e-6, 1, dcgmCard},
		{"DEV_MAX_SM_CLOCK", event.GPUMaxSMClock, 1, 0, dcgmCard},
		{"DEV_MEM_CLOCK", event.GPUMemoryClock, 1, 0, dcgmCard},
		{"DEV_SM_MAX_CLOCK_HERTZ", event.GPUMaxSMClock, 1e-6, 1, dcgmCard},
		{"DEV_MEMORY_CLOCK_HERTZ", event.GPUMemoryClock, 1e-6, 1, dcgmCard},
		{"DEV_CLOCK_THROTTLE_REASONS DEV_CLOCKS_EVENT_REASONS", event.GPUThrottleReasons, 1, 0, dcgmCard},
		{"DEV_THERMAL_VIOLATION", event.GPUThermalViolation, 1e-9, 0, dcgmCard},
		{"DEV_GPU_THERMAL_THROTTLE_SECONDS_TOTAL", event.GPUThermalViolation, 1, 1, dcgmCard},
		{"DEV_ECC_SBE_VOL_TOTAL", event.GPUECCCorrected, 1, 0, dcgmCard},
		{"DEV_ECC_SBE_AGG_TOTAL", event.GPUECCCorrected, 1, 1, dcgmCard},
		{"DEV_ECC_DBE_VOL_TOTAL", event.GPUECCUncorrected, 1, 0, dcgmCard},
		{"DEV_ECC_DBE_AGG_TOTAL", event.GPUECCUncorrected, 1, 1, dcgmCard},
		{"DEV_CORRECTABLE_REMAPPED_ROWS DEV_ROW_REMAP_CORRECTABLE_TOTAL", event.GPURemappedCorrectable, 1, 0, dcgmCard},
		{"DEV_UNCORRECTABLE_REMAPPED_ROWS DEV_ROW_REMAP_UNCORRECTABLE_TOTAL", event.GPURemappedUncorrectable, 1, 0, dcgmCard},
		{"DEV_ROW_REMAP_PENDING", event.GPURemapPending, 1, 0, dcgmCard},
		{"DEV_RETIRED_PENDING DEV_PAGE_RETIRED_PENDING", event.GPURemapPending, 1, 1, dcgmCard},
		{"DEV_GET_GPU_RECOVERY_ACTION DEV_GPU_RECOVERY_ACTION", event.GPURecoveryAction, 1, 0, dcgmCard},
		{"DEV_ROW_REMAP_FAILURE DEV_ROW_REMAP_FAILED", event.GPURemapFailed, 1, 0, dcgmCard},
		{"DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL DEV_NVLINK_CRC_FLIT_ERROR_TOTAL", event.GPUNVLinkErrors, 1, 0, dcgmCard},
		{"DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL DEV_NVLINK_CRC_DATA_ERROR_TOTAL", event.GPUNVLinkErrors, 1, 0, dcgmCard},
		{"DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL DEV_NVLINK_REPLAY_ERROR_TOTAL", event.GPUNVLinkErrors, 1, 0, dcgmCard},
		{"DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL DEV_NVLINK_RECOVERY_ERROR_TOTAL", event.GPUNVLinkErrors, 1, 0, dcgmCard},
		// NVLink 5 has counters of its own. Its symbol errors are left out, since a healthy link corrects many.
		{"DEV_NVLINK_COUNT_RX_ERRORS DEV_NVLINK_RX_ERROR_TOTAL", event.GPUNVLinkErrors, 1, 0, dcgmCard},
		{"DEV_NVLINK_COUNT_RX_MALFORMED_PACKET_ERRORS DEV_NVLINK_RX_PACKET_MALFORMED_TOTAL", event.GPUNVLinkErrors, 1, 0, dcgmCard},
		{"DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS DEV_NVLINK_INTEGRITY_ERROR_TOTAL", event.GPUNVLinkErrors, 1, 0, dcgmCard},
		{"DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS DEV_NVLINK_RECOVERY_EVENT_TOTAL", event.GPUNVLinkErrors, 1, 0, dcgmCard},
		{"PROF_NVLINK_TX_BYTES", event.GPUNVLinkThroughput, 1, 0, dcgmCard},
		{"PROF_NVLINK_RX_BYTES", event.GPUNVLinkThroughput, 1, 0, dcgmCard},
		{"DEV_NVLINK_BANDWIDTH_TOTAL DEV_NVLINK_THROUGHPUT_TOTAL", event.GPUNVLinkThroughput, 1e6, 1, dcgmCard},
		{"PROF_PCIE_TX_BYTES", event.GPUPCIeThroughput, 1, 0, dcgmCard},
		{"PROF_PCIE_RX_BYTES", event.GPUPCIeThroughput, 1, 0, dcgmCard},
		{"DEV_PCIE_REPLAY_COUNTER DEV_PCIE_REPLAY_TOTAL", event.GPUPCIeReplays, 1, 0, dcgmCard},
		{"DEV_PCIE_LINK_WIDTH", event.GPUPCIeWidth, 1, 0, dcgmCard},
		{"DEV_PCIE_MAX_LINK_WIDTH", event.GPUPCIeMaxWidth, 1, 0, dcgmCard},
		{"DEV_PCIE_LINK_GEN", event.GPUPCIeGeneration, 1, 0, dcgmCard},
		// The gauge keeps its code after the GPU recovers, so it maps to the last Xid and not to a new one.
		{"DEV_XID_ERRORS DEV_XID_ERROR", event.GPULastXid, 1, 0, dcgmCard},
		{"DEV_MINOR_NUMBER DEV_GPU_MINOR_NUMBER", event.GPUMinor, 1, 0, dcgmCard},
	} {
		t.add("DCGM_FI_", row.names, rule{
			exporter: dcgm, signal: row.signal, scale: row.scale, rank: row.rank, place: row.place, only: notOfOneLink,
		})
	}
	for first, classic := range map[string]string{ // the names of dcgm-exporter 1
		"gpu_utilization": "GPU_UTIL", "mem_copy_utilization": "MEM_COPY_UTIL", "fb_used": "FB_USED", "gpu_temp": "GPU_TEMP",
		"memory_temp": "MEMORY_TEMP", "power_usage": "POWER_USAGE", "total_energy_consumption": "TOTAL_ENERGY_CONSUMPTION",
		"sm_clock": "SM_CLOCK", "memory_clock": "MEM_CLOCK", "xid_errors": "XID_ERRORS", "pcie_replay_counter": "PCIE_REPLAY_COUNTER",
		"ecc_sbe_volatile_total": "ECC_SBE_VOL_TOTAL", "ecc_dbe_volatile_total": "ECC_DBE_VOL_TOTAL",
	} {
		t["dcgm_"+first] = t["DCGM_FI_DEV_"+classic]
	}
	t.add("DCGM_FI_", "DEV_GPU_UTIL_RATIO", rule{
		exporter: dcgm, signal: event.GPUUtilization, convert: percentOrRatio, rank: 1, place: dcgmInstance, only: notOfOneLink,
	})
}

// percentOrRatio converts a metric that is a percentage in DCGM 4.6 and a ratio in 4.7.
// A lone 1 is read as a ratio, since a busy GPU is far more common than one that is 1% used.
func percentOrRatio(value, previous float64) float64 {
	if value > 1 || previous > 1 {
		return value / 100
	}
	return value
}

func notOfOneLink(ls Labels) bool { return ls.get("nvlink") == "" }

// amdCard is the whole GPU, whose readings are on its first partition.
func amdCard(ls Labels) place {
	if partition := ls.get("gpu_partition_id"); partition != "" && partition != "0" && partition != "NA" {
		return place{}
	}
	uuid := ls.get("gpu_uuid")
	return place{cmp.Or(ls.get("gpu_id"), uuid, ls.get("serial_number")), uuid, ls.get("card_model")}
}

// amdBlank reports whether a value is all ones, which AMD's firmware gives for a sensor that the model lacks.
func amdBlank(v float64) bool {
	return v == math.MaxUint16 || v == math.MaxUint32 || v >= math.MaxUint64
}

// throttledPercent is the share of time under a limit from which an AMD GPU counts as held back by it.
const throttledPercent = 10

func addAMD(t table) {
	amd := &exporter{source: "amd", jobLabel: "job_id", blank: amdBlank}
	add := func(name string, r rule) {
		r.exporter, r.place = amd, amdCard
		t.add("", name+" amd_"+name, r)
	}
	add("gpu_gfx_activity", rule{signal: event.GPUUtilization, scale: percent})
	add("gpu_usage", rule{signal: event.GPUUtilization, scale: percent, rank: 1})
	add("gpu_prof_sm_active", rule{signal: event.GPUSMActive, scale: percent})
	add("gpu_prof_occupancy_percent", rule{signal: event.GPUSMOccupancy, scale: percent})
	add("gpu_umc_activity", rule{signal: event.GPUMemoryBandwidth, scale: percent})
	add("gpu_used_vram", rule{signal: event.GPUMemoryUsed, scale: mebibyte})
	add("gpu_edge_temperature", rule{signal: event.GPUTemperature, convert: nonzero})
	add("gpu_junction_temperature", rule{signal: event.GPUTemperature, rank: 1})
	add("gpu_memory_temperature", rule{signal: event.GPUMemoryTemperature})
	add("gpu_power_usage", rule{signal: event.GPUPower, convert: nonzero})
	add("gpu_package_power", rule{signal: event.GPUPower, convert: nonzero, rank: 1})
	add("gpu_average_package_power", rule{signal: event.GPUPower, convert: nonzero, rank: 2})
	add("gpu_energy_consumed", rule{signal: event.GPUEnergy, scale: 1e-6})
	add("gpu_ecc_correct_total", rule{signal: event.GPUECCCorrected})
	add("gpu_ecc_uncorrect_total", rule{signal: event.GPUECCUncorrected})
	add("pcie_replay_count", rule{signal: event.GPUPCIeReplays})
	// Each compute die has a clock, and the idle ones sleep.
	dies := []string{"clock_index"}
	system := labelIn("clock_type", "system", "GPU_CLOCK_TYPE_SYSTEM")
	add("gpu_clock", rule{signal: event.GPUSMClock, join: joinLargest, by: dies, only: system})
	add("gpu_max_clock", rule{signal: event.GPUMaxSMClock, join: joinLargest, by: dies, only: system})
	add("gpu_clock", rule{signal: event.GPUMemoryClock, join: joinLargest, by: dies, only: labelIn("clock_type", "memory", "GPU_CLOCK_TYPE_MEMORY")})

	for limit, bit := range map[string]float64{
		"ppt": event.ThrottlePowerCap, "processor_hot": event.ThrottleHardwareThermal, "socket_thermal": event.ThrottleSoftwareThermal,
		"hbm_thermal": event.ThrottleSoftwareThermal, "vr_thermal": event.ThrottleSoftwareThermal,
	} {
		name := "gpu_violation_" + limit + "_residency_"
		add(name+"percentage", rule{signal: event.GPUThrottleReasons, join: joinBits, convert: func(share, _ float64) float64 {
			return bit * ingest.Flag(share >= throttledPercent)
		}})
		add(name+"accumulated", rule{signal: event.GPUThrottleReasons, join: joinBits, rank: 1, convert: func(total, previous float64) float64 {
			if total >= previous {
				return bit * ingest.Flag(total > previous)
			}
			return math.NaN()
		}})
	}
}

// nonzero is for readings that the exporter sets to 0 on the models that use another metric.
func nonzero(value, _ float64) float64 {
	if value == 0 {
		return math.NaN()
	}
	return value
}
