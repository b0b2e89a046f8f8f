package event

// The GPU signals.
// New ones go at the end.
const (
	GPUUtilization Signal = iota + 1
	GPUSMActive
	GPUSMOccupancy
	GPUMemoryBandwidth
	GPUMemoryUsed
	GPUTemperature
	GPUMemoryTemperature
	GPUPower
	GPUPowerLimit
	GPUEnergy
	GPUSMClock
	GPUMaxSMClock
	GPUMemoryClock
	GPUThrottleReasons
	GPUThermalViolation
	GPUECCCorrected
	GPUECCUncorrected
	GPURemappedCorrectable
	GPURemappedUncorrectable
	GPURemapPending
	GPURemapFailed
	GPUNVLinkErrors
	GPUNVLinkThroughput
	GPUPCIeThroughput
	GPUPCIeReplays
	GPUPCIeWidth
	GPUPCIeGeneration
	GPUXid
	GPUSXid
	GPUXidRepeats
	GPULastXid
	GPUMissing
	GPUMinor
	GPUMaxTemperature
	GPUSlowdownTemperature
	GPUTargetTemperature
	GPUTemperatureMargin
	GPUMaxMemoryTemperature
	GPUPCIeMaxWidth
	GPURecoveryAction
	GPURequiresReset
	GPUXidEarlier
	GPUDriverLoaded
)

var gpuSignals = []definition{
	{GPUUtilization, "gpu_utilization_ratio", 0, 1, "Share of time with a kernel running"},
	{GPUSMActive, "gpu_sm_active_ratio", 0, 1, "Share of cycles in which an SM has work"},
	{GPUSMOccupancy, "gpu_sm_occupancy_ratio", 0, 1, "Resident warps over the most possible"},
	{GPUMemoryBandwidth, "gpu_memory_bandwidth_ratio", 0, 1, "Share of time with memory traffic"},
	{GPUMemoryUsed, "gpu_memory_used_bytes", 0, 1e13, "Memory in use"},
	{GPUTemperature, "gpu_temperature_celsius", 1, 150, "Core temperature"},
	{GPUMemoryTemperature, "gpu_memory_temperature_celsius", 1, 150, "Memory temperature"},
	{GPUPower, "gpu_power_watts", 0, 5000, "Power draw"},
	{GPUPowerLimit, "gpu_power_limit_watts", 1, 5000, "Enforced power limit"},
	{GPUEnergy, "gpu_energy_joules_total", 0, 1e13, "Energy used"},
	{GPUSMClock, "gpu_sm_clock_mhz", 1, 10000, "SM clock"},
	{GPUMaxSMClock, "gpu_max_sm_clock_mhz", 1, 10000, "Highest SM clock of the model"},
	{GPUMemoryClock, "gpu_memory_clock_mhz", 1, 50000, "Memory clock"},
	{GPUThrottleReasons, "gpu_throttle_reasons", 0, 0xffff, "NVML's bit mask of clock events"},
	{GPUThermalViolation, "gpu_thermal_violation_seconds_total", 0, 1e9, "Time held back by heat"},
	{GPUECCCorrected, "gpu_ecc_corrected_total", 0, 2e9, "Corrected memory errors"},
	{GPUECCUncorrected, "gpu_ecc_uncorrected_total", 0, 2e9, "Uncorrectable memory errors"},
	{GPURemappedCorrectable, "gpu_remapped_rows_correctable_total", 0, 1e6, "Rows remapped for corrected errors"},
	{GPURemappedUncorrectable, "gpu_remapped_rows_uncorrectable_total", 0, 1e6, "Rows remapped for uncorrectable errors"},
	{GPURemapPending, "gpu_row_remap_pending", 0, 1, "1 while a remap waits for a reset"},
	{GPURemapFailed, "gpu_row_remap_failed", 0, 1, "1 after a remap has failed"},
	{GPUNVLinkErrors, "gpu_nvlink_errors_total", 0, 1e13, "NVLink CRC, replay and recovery errors"},
	{GPUNVLinkThroughput, "gpu_nvlink_bytes_per_second", 0, 1e13, "NVLink traffic"},
	{GPUPCIeThroughput, "gpu_pcie_bytes_per_second", 0, 1e12, "PCIe traffic, both ways"},
	{GPUPCIeReplays, "gpu_pcie_replays_total", 0, 2e9, "PCIe replays"},
	{GPUPCIeWidth, "gpu_pcie_link_width", 1, 32, "PCIe lanes in use"},
	{GPUPCIeGeneration, "gpu_pcie_link_generation", 1, 10, "PCIe generation in use"},
	{GPUXid, "gpu_xid", 1, 99999, "An Xid's code, in one event per occurrence"},
	{GPUSXid, "gpu_sxid", 1, 99999, "An NVSwitch SXid's code, in one event per occurrence"},
	{GPUXidRepeats, "gpu_xid_repeats", 1, 1e12, "Occurrences that one Xid event stands for in a storm"},
	{GPULastXid, "gpu_last_xid", 0, 999, "An exporter's gauge of the last Xid, which sticks"},
	{GPUMissing, "gpu_missing", 0, 1, "1 when the driver has lost the GPU"},
	{GPUMinor, "gpu_minor_number", 0, 255, "The N of /dev/nvidiaN"},
	{GPUMaxTemperature, "gpu_max_temperature_celsius", 40, 150, "Highest operating temperature, at which the driver lowers the clock"},
	{GPUSlowdownTemperature, "gpu_slowdown_temperature_celsius", 40, 150, "Temperature at which the hardware cuts the clock"},
	{GPUTargetTemperature, "gpu_target_temperature_celsius", 40, 150, "Temperature that a desktop card gives up its boost to keep"},
	{GPUTemperatureMargin, "gpu_temperature_margin_celsius", -50, 150, "Degrees left under the highest operating temperature (T.Limit)"},
	{GPUMaxMemoryTemperature, "gpu_max_memory_temperature_celsius", 40, 150, "Highest operating temperature of the memory"},
	{GPUPCIeMaxWidth, "gpu_pcie_max_link_width", 1, 32, "Most PCIe lanes that the card can use"},
	{GPURecoveryAction, "gpu_recovery_action", 0, 15, "What the driver asks for: 0 nothing, 1 a reset, 2 a reboot, 3 no peer-to-peer traffic, 4 a drain and then a reset"},
	{GPURequiresReset, "gpu_requires_reset", 0, 1, "1 while nvidia-smi says so in place of readings"},
	{GPUXidEarlier, "gpu_xid_earlier", 1, 1, "Marks a kernel line that was logged before the agent started"},
	{GPUDriverLoaded, "gpu_driver_loaded", 1, 1, "The driver was loaded anew, after a fault of this GPU"},
}

// The bits of GPUThrottleReasons.
const (
	ThrottleIdle              = 0x01
	ThrottleApplicationClocks = 0x02
	ThrottlePowerCap          = 0x04
	ThrottleHardwareSlowdown  = 0x08
	ThrottleSyncBoost         = 0x10
	ThrottleSoftwareThermal   = 0x20
	ThrottleHardwareThermal   = 0x40
	ThrottlePowerBrake        = 0x80
)

// The values of GPURecoveryAction, which are NVML's.
const (
	RecoveryNone = iota
	RecoveryReset
	RecoveryReboot
	RecoveryDrainP2P
	RecoveryDrainAndReset
)
