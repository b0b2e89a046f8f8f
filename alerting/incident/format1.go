package incident

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// format1Effects are those of the kinds of format 1, whose findings carried none.
var format1Effects = map[event.Kind]event.Effect{
	"training_crashed": event.Crashed, "training_stalled": event.Stalled, "step_slowdown": event.SlowSteps, "straggler": event.SlowRank,
	"allreduce_slow": event.SlowCollective, "storage_slow": event.SlowInput, "gpu_idle": event.IdleGPUs, "gpu_throttling": event.SlowGPU,
	"loss_nonfinite": event.DeadLoss, "loss_divergence": event.RisingLoss, "loss_spike": event.JumpingLoss,
	"gradient_anomaly": event.BadGradients, "queue_wait": event.Waiting, "telemetry_lost": event.Unwatched,
}

// UpgradeFinding gives a finding of format 1 the fields that it lacks. It leaves a later one alone.
func UpgradeFinding(f *event.Finding) {
	if f.Blame != "" {
		return
	}
	f.Effect, f.Blame = format1Effects[f.Kind], event.BlameUnknown
	crash := func(classes ...string) bool { return f.Effect == event.Crashed && slices.Contains(classes, f.Variant) }
	switch {
	case f.Effect == event.Unwatched:
		f.Blame = event.BlameMonitoring
	case f.Effect == event.Waiting:
		f.Blame = event.BlameQueue
	case f.OfCluster(), crash("node_failure", "ecc"):
		f.Blame = event.BlameCluster
	case f.OwnFault, f.Signal == event.Loss, f.Signal == event.GradNorm, crash("cuda_oom", "host_oom", "exception", "time_limit"):
		f.Blame = event.BlameJob
	}
	if subject, predicate, placed := strings.Cut(f.Headline, " on "+f.Node+" "); placed && f.Job == "" {
		f.Subject, f.Predicate = subject, predicate
	}
}

// UnmarshalJSON reads an incident line of any release.
func (i *Incident) UnmarshalJSON(line []byte) error {
	type fields Incident
	err := json.Unmarshal(line, (*fields)(i))
	for n := range i.Findings {
		UpgradeFinding(&i.Findings[n])
	}
	i.Index()
	return err
}
