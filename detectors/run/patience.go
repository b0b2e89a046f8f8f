package run

import (
	"cmp"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Patience is how long a job may go without a step. A site sets it under training_stalled, and several detectors go by it.
type Patience struct {
	// MinSilence is the shortest silence that counts as a stall, whatever the witness. Unset, it is 15 to 45 s where the
	// processes show a hang, 45 s with the SDK or where the GPUs agree, 5 minutes on a log alone, and 3 minutes on GPUs alone.
	MinSilence time.Duration `yaml:"min_silence"`
	// GapFactor is how many times the job's longest normal gap between steps the silence must also last.
	GapFactor float64 `yaml:"gap_factor"`
	// Startup, Eval and Checkpoint are how long each phase may go without a step.
	Startup    time.Duration `yaml:"startup"`
	Eval       time.Duration `yaml:"eval"`
	Checkpoint time.Duration `yaml:"checkpoint"`
}

// The least silence for each witness, unless the site or the job has chosen one.
const (
	AgreedSilence = 45 * time.Second
	LogSilence    = 5 * time.Minute
	SpinSilence   = 3 * time.Minute
)

// With applies a job's own limits.
func (p Patience) With(own event.Limits) Patience {
	p.MinSilence, p.Startup = cmp.Or(max(own.MinSilence, 0), p.MinSilence), cmp.Or(max(own.Startup, 0), p.Startup)
	p.Eval, p.Checkpoint = cmp.Or(max(own.Eval, 0), p.Eval), cmp.Or(max(own.Checkpoint, 0), p.Checkpoint)
	return p
}

// Tolerance is the longest gap in a witness's reports that never counts as an outage.
func (p *Patience) Tolerance() time.Duration {
	const usual = 20 * time.Second
	return min(cmp.Or(p.MinSilence, usual), usual)
}

// For is a phase's own limit on the time without a step. Training has none, and goes by Silence.
func (p *Patience) For(ph Phase) time.Duration {
	switch ph {
	case PhaseStartup:
		return p.Startup
	case PhaseEval:
		return p.Eval
	case PhaseCheckpoint, PhaseFinishing, PhaseDone:
		return p.Checkpoint
	}
	return 0
}

// Silence is how long training may go without a step, given its normal gap and whether a log is the only witness.
func (p *Patience) Silence(gap time.Duration, logOnly bool) time.Duration {
	least := AgreedSilence
	if logOnly {
		least = LogSilence
	}
	return max(cmp.Or(p.MinSilence, least), time.Duration(min(float64(gap)*p.GapFactor, 1e17)))
}
