package event

// The node signals. Device is the sensor, memory controller or array, or "host".
// New ones go at the end.
const (
	NodeFanSpeed Signal = iota + 192
	NodeFanOK
	NodeInletTemperature
	NodePowerSupplyOK
	NodePower
	NodeRAMCorrected
	NodeRAMUncorrected
	NodeRAIDDisks
	NodeRAIDActiveDisks
	NodeCPUPressure
	NodeMemoryPressure
	NodeIOPressure
	NodeCPUBusy
	NodeMemoryAvailable
	NodeTemperature
	NodeFanDuty
	NodeBootTime
	NodeOOMKill
)

var nodeSignals = []definition{
	{NodeFanSpeed, "node_fan_rpm", 0, 1e5, "A fan's speed"},
	{NodeFanOK, "node_fan_ok", 0, 1, "0 when a fan has failed"},
	{NodeInletTemperature, "node_inlet_temperature_celsius", -20, 100, "Inlet temperature"},
	{NodePowerSupplyOK, "node_power_supply_ok", 0, 1, "0 when a power supply has failed"},
	{NodePower, "node_power_watts", 0, 1e6, "The node's power draw"},
	{NodeRAMCorrected, "node_ram_corrected_total", 0, countMax, "Corrected RAM errors"},
	{NodeRAMUncorrected, "node_ram_uncorrected_total", 0, countMax, "Uncorrectable RAM errors"},
	{NodeRAIDDisks, "node_raid_disks", 0, 1e4, "Disks that an array should have"},
	{NodeRAIDActiveDisks, "node_raid_active_disks", 0, 1e4, "Disks that work in an array"},
	{NodeCPUPressure, "node_cpu_pressure_seconds_total", 0, countMax, "Time in which some task waited for a CPU"},
	{NodeMemoryPressure, "node_memory_pressure_seconds_total", 0, countMax, "Time in which some task waited for memory"},
	{NodeIOPressure, "node_io_pressure_seconds_total", 0, countMax, "Time in which some task waited for I/O"},
	{NodeCPUBusy, "node_cpu_busy_seconds_total", 0, countMax, "Busy time, averaged over the CPUs"},
	{NodeMemoryAvailable, "node_memory_available_ratio", 0, 1, "Share of RAM available"},
	{NodeTemperature, "node_temperature_celsius", -20, 150, "Any temperature but the inlet's"},
	{NodeFanDuty, "node_fan_speed_ratio", 0, 1, "A fan's speed, as a share of its highest"},
	{NodeBootTime, "node_boot_time_seconds", 1e9, 5e9, "When the node booted, in seconds since 1970"},
	{NodeOOMKill, "node_oom_kill", OOMOfNode, OOMOfJob, "The kernel killed a process: 1 for lack of memory on the node, 2 at its job's own limit"},
}

// The values of NodeOOMKill. The event's Job is the victim's, if that is known.
const (
	OOMOfNode = iota + 1
	OOMOfJob
)
