// Package detectors lists the kinds. Package detect has the contract, and each family's package has its kinds.
package detectors

import (
	"reflect"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/fabric"
	"github.com/jobwatch-hpc/jobwatch/detectors/gpu"
	"github.com/jobwatch-hpc/jobwatch/detectors/model"
	"github.com/jobwatch-hpc/jobwatch/detectors/node"
	"github.com/jobwatch-hpc/jobwatch/detectors/progress"
	"github.com/jobwatch-hpc/jobwatch/detectors/rule"
	"github.com/jobwatch-hpc/jobwatch/detectors/storage"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// Settings are the keys under "detectors", and the list of kinds. Detectors see an event in this order.
// Where two kinds could explain one symptom, the earlier does.
type Settings struct {
	GPUFault         gpu.Fault          `yaml:"gpu_fault"`
	GPUThrottling    gpu.Throttling     `yaml:"gpu_throttling"`
	GPUIdle          gpu.Idle           `yaml:"gpu_idle"`
	OutOfMemory      node.OutOfMemory   `yaml:"out_of_memory"`
	LinkDegraded     fabric.Link        `yaml:"link_degraded"`
	RetransmitSpike  fabric.Retransmits `yaml:"retransmit_spike"`
	FabricCongestion fabric.Congestion  `yaml:"fabric_congestion"`
	MetadataStall    storage.Metadata   `yaml:"metadata_stall"`
	StorageSlow      storage.Slow       `yaml:"storage_slow"`
	StorageFull      storage.Full       `yaml:"storage_full"`
	NodeHardware     node.Hardware      `yaml:"node_hardware"`
	NodeDown         node.Down          `yaml:"node_down"`
	NodeSuspect      node.Suspect       `yaml:"node_suspect"`
	StepSlowdown     progress.Slowdown  `yaml:"step_slowdown"`
	LossNonFinite    model.NonFinite    `yaml:"loss_nonfinite"`
	LossSpike        model.Spike        `yaml:"loss_spike"`
	LossDivergence   model.Divergence   `yaml:"loss_divergence"`
	GradientAnomaly  model.Gradient     `yaml:"gradient_anomaly"`
	Straggler        progress.Straggler `yaml:"straggler"`
	AllReduceSlow    progress.AllReduce `yaml:"allreduce_slow"`
	TrainingCrashed  progress.Crashed   `yaml:"training_crashed"`
	TrainingStalled  progress.Stalled   `yaml:"training_stalled"`
	TimeLimitRisk    progress.TimeLimit `yaml:"time_limit_risk"`
	QueueWait        progress.QueueWait `yaml:"queue_wait"`
	TelemetryLost    node.TelemetryLost `yaml:"telemetry_lost"`
	SiteAlert        rule.SiteAlert     `yaml:"site_alert"`
	JobRule          rule.JobRule       `yaml:"job_rule"`

	// Extra are the kinds that a site adds.
	Extra []detect.Definition `yaml:"-"`
}

// DefaultSettings returns the thresholds that hold where a site sets none.
func DefaultSettings() (s Settings) {
	for _, d := range s.definitions() {
		d.SetDefaults()
	}
	return s
}

// Set returns the kinds with these settings.
func (s Settings) Set() *detect.Set {
	return detect.NewSet(s.definitions(), s.TrainingStalled.Patience)
}

// Catalog describes the kinds.
func (s Settings) Catalog() kind.Catalog { return s.Set().Catalog }

func (s *Settings) definitions() (all []detect.Definition) {
	for _, field := range reflect.ValueOf(s).Elem().Fields() {
		if d, ok := field.Addr().Interface().(detect.Definition); ok {
			all = append(all, d)
		}
	}
	return append(all, s.Extra...)
}
