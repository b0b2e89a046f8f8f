package detectors

import (
	"fmt"
	"path"
	"time"
)

// DeviceSettings hold the thresholds of the Node and Cluster detectors, under the names of their kinds.
type DeviceSettings struct {
	GPUThrottling    ThrottlingSettings    `yaml:"gpu_throttling"`
	GPUFault         GPUFaultSettings      `yaml:"gpu_fault"`
	RetransmitSpike  RetransmitSettings    `yaml:"retransmit_spike"`
	LinkDegraded     LinkSettings          `yaml:"link_degraded"`
	FabricCongestion CongestionSettings    `yaml:"fabric_congestion"`
	MetadataStall    MetadataSettings      `yaml:"metadata_stall"`
	StorageSlow      StorageSlowSettings   `yaml:"storage_slow"`
	StorageFull      StorageFullSettings   `yaml:"storage_full"`
	NodeHardware     NodeHardwareSettings  `yaml:"node_hardware"`
	QueueWait        QueueWaitSettings     `yaml:"queue_wait"`
	TelemetryLost    TelemetryLostSettings `yaml:"telemetry_lost"`
}

func defaultDeviceSettings() DeviceSettings {
	return DeviceSettings{
		GPUThrottling:    ThrottlingSettings{MinDrop: 0.1, HotCelsius: 82, Sustain: 30 * time.Second},
		GPUFault:         GPUFaultSettings{NVLinkErrorsPerSecond: 1},
		RetransmitSpike:  RetransmitSettings{Factor: 5, MinRatio: 0.002, MaxRatio: 0.1, MinPerSecond: 5, Sustain: 30 * time.Second},
		LinkDegraded:     LinkSettings{ErrorsPerSecond: 0.5},
		FabricCongestion: CongestionSettings{MinShare: 0.2, WaitTick: 4 * time.Nanosecond, Sustain: 40 * time.Second},
		MetadataStall: MetadataSettings{
			Factor: 10, MinLatency: 100 * time.Millisecond, MaxLatency: 500 * time.Millisecond,
			ProbeTimeout: 30 * time.Second, Sustain: 30 * time.Second,
		},
		StorageSlow:   StorageSlowSettings{Factor: 5, MinLatency: 50 * time.Millisecond, MaxLatency: 2 * time.Second, Sustain: time.Minute},
		StorageFull:   StorageFullSettings{MinFree: 0.02, Horizon: time.Hour},
		NodeHardware:  NodeHardwareSettings{InletCelsius: 35, RAMErrorsPerMinute: 5},
		QueueWait:     QueueWaitSettings{Factor: 5, MinWait: time.Hour, MaxWait: 24 * time.Hour},
		TelemetryLost: TelemetryLostSettings{MinSilence: 45 * time.Second, MaxClockOffset: 30 * time.Second},
	}
}

func moreThan[T float64 | time.Duration](key string, v, least T) error {
	if v > least {
		return nil
	}
	return fmt.Errorf("%s must be more than %v, not %v", key, least, v)
}

func notNegative(key string, v time.Duration) error {
	if v >= 0 {
		return nil
	}
	return fmt.Errorf("%s cannot be negative", key)
}

func aShare(key string, v float64) error {
	if v > 0 && v <= 1 {
		return nil
	}
	return fmt.Errorf("%s is a share from 0 to 1, such as 0.1 for 10%%, not %v", key, v)
}

func aNodePattern(pattern string) error {
	if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
		return fmt.Errorf(`nodes must be a pattern such as "gpu*", not %q`, pattern)
	}
	return nil
}

func matchesNode(pattern, node string) bool {
	matched, _ := path.Match(pattern, node)
	return matched
}
