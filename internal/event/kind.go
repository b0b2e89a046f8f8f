package event

// Kind names a sort of finding, and its runbook.
type Kind string

// The kinds of finding.
const (
	GPUThrottling    Kind = "gpu_throttling"
	GPUFault         Kind = "gpu_fault"
	GPUIdle          Kind = "gpu_idle"
	RetransmitSpike  Kind = "retransmit_spike"
	LinkDegraded     Kind = "link_degraded"
	FabricCongestion Kind = "fabric_congestion"
	MetadataStall    Kind = "metadata_stall"
	StorageSlow      Kind = "storage_slow"
	StorageFull      Kind = "storage_full"
	NodeHardware     Kind = "node_hardware"
	TrainingStalled  Kind = "training_stalled"
	TrainingCrashed  Kind = "training_crashed"
	StepSlowdown     Kind = "step_slowdown"
	Straggler        Kind = "straggler"
	AllReduceSlow    Kind = "allreduce_slow"
	LossNonFinite    Kind = "loss_nonfinite"
	LossSpike        Kind = "loss_spike"
	LossDivergence   Kind = "loss_divergence"
	GradientAnomaly  Kind = "gradient_anomaly"
	QueueWait        Kind = "queue_wait"
	TelemetryLost    Kind = "telemetry_lost"
)

// Kinds lists every kind.
func Kinds() []Kind {
	return []Kind{
		GPUThrottling, GPUFault, GPUIdle, RetransmitSpike, LinkDegraded, FabricCongestion,
		MetadataStall, StorageSlow, StorageFull, NodeHardware, TrainingStalled, TrainingCrashed,
		StepSlowdown, Straggler, AllReduceSlow, LossNonFinite, LossSpike, LossDivergence,
		GradientAnomaly, QueueWait, TelemetryLost,
	}
}
