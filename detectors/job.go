package detectors

import "github.com/jobwatch-hpc/jobwatch/internal/event"

// JobSettings hold the thresholds of the Job detectors.
type JobSettings struct{}

func defaultJobSettings() JobSettings { return JobSettings{} }

// Job judges one run. The engine fills in the Job and Attempt of its findings, and ends
// those still open when the run ends.
type Job struct{ Events int64 }

// Observe takes the run's job, step, heartbeat and error events, its ActionLimit commands, and the device
// events of the GPUs that it holds and of its nodes' other devices. It returns false for a step or
// heartbeat that it dropped for being older than the last of its series.
func (j *Job) Observe(_ *Settings, _ *event.Event, _ Report) bool { j.Events++; return true }

// Tick judges what has stopped arriving.
func (j *Job) Tick(_ *Settings, _ event.Tick, _ Report) {}

// Progress is how far a run has come, and how jobwatch knows.
type Progress struct {
	// LastStep is nil until a step has been seen.
	LastStep *int64      `json:"last_step,omitempty"`
	Phase    event.Phase `json:"phase,omitempty"`
	// SDK, Log and GPUs say which witnesses have been heard from.
	SDK  bool `json:"sdk,omitempty"`
	Log  bool `json:"log,omitempty"`
	GPUs bool `json:"gpus,omitempty"`
}

// Progress describes the run for messages and pages.
func (j *Job) Progress() Progress { return Progress{} }

// End judges an error that nothing will follow.
func (j *Job) End(_ *Settings, _ Report) {}
