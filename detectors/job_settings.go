package detectors

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// JobSettings hold the thresholds of the Job detectors, by kind.
type JobSettings struct {
	TrainingStalled StallSettings    `yaml:"training_stalled"`
	TrainingCrashed CrashSettings    `yaml:"training_crashed"`
	GPUIdle         IdleSettings     `yaml:"gpu_idle"`
	StepSlowdown    GrowthSettings   `yaml:"step_slowdown"`
	Straggler       GrowthSettings   `yaml:"straggler"`
	AllReduceSlow   FactorSettings   `yaml:"allreduce_slow"`
	LossNonFinite   InARowSettings   `yaml:"loss_nonfinite"`
	LossSpike       GrowthSettings   `yaml:"loss_spike"`
	LossDivergence  GrowthSettings   `yaml:"loss_divergence"`
	GradientAnomaly GradientSettings `yaml:"gradient_anomaly"`
}

func defaultJobSettings() JobSettings {
	return JobSettings{
		TrainingStalled: StallSettings{GapFactor: 3, Startup: time.Hour, Eval: 30 * time.Minute, Checkpoint: 30 * time.Minute},
		TrainingCrashed: CrashSettings{Wait: 8 * time.Second},
		GPUIdle:         IdleSettings{After: 30 * time.Minute},
		StepSlowdown:    GrowthSettings{Growth: 0.15},
		Straggler:       GrowthSettings{Growth: 0.2},
		AllReduceSlow:   FactorSettings{Factor: 2},
		LossNonFinite:   InARowSettings{Steps: 3},
		LossSpike:       GrowthSettings{Growth: 0.2},
		LossDivergence:  GrowthSettings{Growth: 0.1},
		GradientAnomaly: GradientSettings{Factor: 10, Steps: 10},
	}
}

// StallSettings are those of training_stalled.
type StallSettings struct {
	// Disabled turns the kind off.
	Disabled bool `yaml:"disabled"`
	// MinSilence is the shortest silence that counts as a stall, whatever the witness. Unset, it is
	// 45 s with the SDK or where the GPUs agree, 5 minutes on a log alone, and 3 minutes on GPUs alone.
	MinSilence time.Duration `yaml:"min_silence"`
	// GapFactor is how many times the job's longest normal gap between steps the silence must also last.
	GapFactor float64 `yaml:"gap_factor"`
	// Startup, Eval and Checkpoint are how long each phase may go without a step.
	Startup    time.Duration `yaml:"startup"`
	Eval       time.Duration `yaml:"eval"`
	Checkpoint time.Duration `yaml:"checkpoint"`
}

// Validate refuses limits that would stall every job.
func (s StallSettings) Validate() error {
	return cmp.Or(
		demand(s.MinSilence >= 0, "min_silence cannot be negative"),
		demand(s.GapFactor > 1 && s.GapFactor <= 1000, "gap_factor must be over 1, and at most 1000"),
		demand(s.Startup > 0, "startup must be a positive time, such as 60m"),
		demand(s.Eval > 0, "eval must be a positive time, such as 30m"),
		demand(s.Checkpoint > 0, "checkpoint must be a positive time, such as 30m"),
	)
}

// CrashSettings are those of training_crashed.
type CrashSettings struct {
	// Disabled turns the kind off.
	Disabled bool `yaml:"disabled"`
	// Wait is the least time that an error waits for a step, which would show that the job caught it.
	Wait time.Duration `yaml:"wait"`
}

// Validate refuses a wait that is no wait.
func (s CrashSettings) Validate() error {
	return demand(s.Wait > 0, "wait must be a positive time, such as 8s")
}

// IdleSettings are those of gpu_idle.
type IdleSettings struct {
	// Disabled turns the kind off.
	Disabled bool `yaml:"disabled"`
	// After is how long an allocated GPU may stay unused.
	After time.Duration `yaml:"after"`
}

// Validate refuses a limit that every job would pass.
func (s IdleSettings) Validate() error {
	return demand(s.After > 0, "after must be a positive time, such as 30m")
}

// GrowthSettings are those of a kind that fires when a value has grown by a share of its usual level.
type GrowthSettings struct {
	// Disabled turns the kind off.
	Disabled bool `yaml:"disabled"`
	// Growth is the least rise that counts: 0.15 is 15%.
	Growth float64 `yaml:"growth"`
}

// Validate refuses a growth that is none.
func (s GrowthSettings) Validate() error {
	return demand(s.Growth > 0, "growth must be over 0, such as 0.15 for 15%")
}

// FactorSettings are those of a kind that fires at a multiple of the usual level.
type FactorSettings struct {
	// Disabled turns the kind off.
	Disabled bool `yaml:"disabled"`
	// Factor is the least multiple that counts.
	Factor float64 `yaml:"factor"`
}

// Validate refuses a factor that the usual level would meet.
func (s FactorSettings) Validate() error {
	return demand(s.Factor >= 1.1, "factor must be at least 1.1")
}

// InARowSettings are those of a kind that needs no baseline.
type InARowSettings struct {
	// Disabled turns the kind off.
	Disabled bool `yaml:"disabled"`
	// Steps is how many bad logged steps in a row it takes.
	Steps int `yaml:"steps"`
}

// Validate refuses a run of no steps.
func (s InARowSettings) Validate() error { return demand(s.Steps > 0, "steps must be at least 1") }

// GradientSettings are those of gradient_anomaly.
type GradientSettings struct {
	// Disabled turns the kind off.
	Disabled bool `yaml:"disabled"`
	// Factor is the multiple of the usual norm that counts as exploding.
	Factor float64 `yaml:"factor"`
	// Steps is how many bad logged steps in a row it takes.
	Steps int `yaml:"steps"`
}

// Validate refuses limits that a healthy run would meet.
func (s GradientSettings) Validate() error {
	return cmp.Or(FactorSettings{Factor: s.Factor}.Validate(), InARowSettings{Steps: s.Steps}.Validate())
}

func demand(met bool, otherwise string) error {
	if met {
		return nil
	}
	return errors.New(otherwise)
}

// judges reports whether both the site and the job want the kind.
func (p *pass) judges(kind event.Kind) bool {
	s := &p.Job
	return !slices.Contains(p.limits.Ignore, kind) && !map[event.Kind]bool{
		event.TrainingStalled: s.TrainingStalled.Disabled,
		event.TrainingCrashed: s.TrainingCrashed.Disabled,
		event.GPUIdle:         s.GPUIdle.Disabled,
		event.StepSlowdown:    s.StepSlowdown.Disabled,
		event.Straggler:       s.Straggler.Disabled,
		event.AllReduceSlow:   s.AllReduceSlow.Disabled,
		event.LossNonFinite:   s.LossNonFinite.Disabled,
		event.LossSpike:       s.LossSpike.Disabled,
		event.LossDivergence:  s.LossDivergence.Disabled,
		event.GradientAnomaly: s.GradientAnomaly.Disabled,
		event.TelemetryLost:   p.Device.TelemetryLost.Disabled,
	}[kind]
}

// ownOr is the job's own limit where it has set one, and otherwise the site's.
func ownOr[T time.Duration | float64](own, site T) T {
	if own > 0 {
		return own
	}
	return site
}

// minSilence is zero unless the site or the job has chosen one for every witness.
func (p *pass) minSilence() time.Duration {
	return ownOr(p.limits.MinSilence, p.Job.TrainingStalled.MinSilence)
}

// hiccup is the longest gap in a witness that never counts as an outage.
func (p *pass) hiccup() time.Duration {
	const usual = 20 * time.Second
	return min(ownOr(p.minSilence(), usual), usual)
}

// phaseLimit is how long the phase may go without a step, beyond what training may.
func (p *pass) phaseLimit(ph jobPhase) time.Duration {
	s := &p.Job.TrainingStalled
	switch ph {
	case phaseStartup:
		return ownOr(p.limits.Startup, s.Startup)
	case phaseEval:
		return ownOr(p.limits.Eval, s.Eval)
	case phaseCheckpoint, phaseFinishing:
		return ownOr(p.limits.Checkpoint, s.Checkpoint)
	}
	return 0
}
