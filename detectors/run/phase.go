package run

import (
	"cmp"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Phase is an event.Phase, or what jobwatch makes of those of all ranks. Its number is stored.
type Phase uint8

// The phases. Where ranks are in different ones, the later in this list is the job's.
const (
	PhaseUnknown Phase = iota
	PhaseTrain
	PhaseStartup
	PhaseEval
	PhaseCheckpoint
	// PhaseFinishing is a job in which some ranks are done, or whose next step would be its last.
	PhaseFinishing
	PhaseDone
)

var phases = [...]struct {
	name  event.Phase
	words string
}{
	PhaseTrain: {name: event.PhaseTrain}, PhaseStartup: {event.PhaseStartup, "start-up"}, PhaseEval: {event.PhaseEval, "evaluation"},
	PhaseCheckpoint: {event.PhaseCheckpoint, "a checkpoint"}, PhaseFinishing: {event.PhaseTrain, "its last step"}, PhaseDone: {event.PhaseDone, "shutdown"},
}

// Name is the phase as events give it.
func (ph Phase) Name() event.Phase { return phases[ph].name }

// Words names a long phase for a message, to follow the word "in".
func (ph Phase) Words() string { return phases[ph].words }

// Long reports whether the phase makes no steps by nature.
func (ph Phase) Long() bool { return ph > PhaseTrain }

func phaseNamed(name event.Phase) Phase {
	for ph := range phases {
		if phases[ph].name == name {
			return Phase(ph)
		}
	}
	return PhaseUnknown
}

func (r *Run) enterPhase(from *Reporter, rank *Rank, name event.Phase, at stats.Instant, stalled bool) {
	ph := phaseNamed(name)
	if ph == PhaseStartup && !rank.Last.Stepped && (!from.OneVoice || !from.Stepped()) {
		// A rank that leaves the logging to rank 0 says "startup" for ever.
		from.SaidStartup, ph = true, PhaseUnknown
	}
	if ph == rank.Phase || ph != PhaseDone && at != 0 && at < max(rank.Last.At, rank.PhaseAt) {
		return
	}
	if pace := &r.Lead().Pace; ph.Long() && !r.Phase().Long() && !stalled && pace.Last.At != 0 {
		pace.learn(at.Since(max(pace.Last.At, r.PhaseChanged(), rank.Watch.Since, r.Resumed)), at)
	}
	if ph.Long() || rank.Phase.Long() {
		from.PhaseChanged = max(from.PhaseChanged, at)
	}
	from.setPhase(rank, ph, at)
}

func (r *Reporter) setPhase(rank *Rank, ph Phase, at stats.Instant) {
	if rank.Phase == ph {
		return
	}
	if rank.Phase != PhaseUnknown {
		r.InPhase[rank.Phase]--
	}
	if ph != PhaseUnknown {
		r.InPhase[ph]++
		r.Entered[ph] = max(r.Entered[ph], at)
	}
	rank.Phase, rank.PhaseAt = ph, at
}

// phase is Run.Phase for one reporter. It leaves out a phase that a rank never reported leaving, if the job has stepped since.
func (r *Reporter) phase(steps *Pace) Phase {
	if done := r.InPhase[PhaseDone]; done > 0 && (r.OneVoice || done == len(r.Ranks)) {
		return PhaseDone
	}
	stale := steps.Last.At.Add(-2*steps.Typical - 5*time.Second)
	for ph := PhaseDone; ph > PhaseUnknown; ph-- {
		if r.InPhase[ph] > 0 && (r.Entered[ph] >= stale || r.Entered[ph] == 0) {
			return min(ph, PhaseFinishing)
		}
	}
	return PhaseUnknown
}

// PhaseChanged is when a rank last entered or left a long phase.
func (r *Run) PhaseChanged() stats.Instant { return max(r.SDK.PhaseChanged, r.Log.PhaseChanged) }

// Phase is the job's phase: of its ranks' phases, the one that may go longest without a step, since the other ranks wait.
func (r *Run) Phase() Phase {
	lead := r.Lead()
	ph := max(r.SDK.phase(&lead.Pace), r.Log.phase(&lead.Pace))
	switch {
	case ph.Long():
		return ph
	case lead.Stepped():
		return PhaseTrain
	case r.SDK.SaidStartup || r.Log.SaidStartup:
		return PhaseStartup
	}
	return ph
}

// Finished reports whether the job has done all the steps that it meant to.
func (r *Run) Finished() bool {
	last, planned := r.LastStep(), r.Planned()
	return r.Phase() == PhaseDone || planned > 0 && last.Stepped && last.Step >= planned && last.Step <= planned+1
}

// NearlyFinished allows for steps that count from zero, and for a last step that is not logged.
func (r *Run) NearlyFinished() bool {
	left := r.Planned() - r.LastStep().Step
	return r.Planned() > 0 && left > 0 && left <= max(r.Lead().Pace.Stride, 1)
}

// Planned is the last step of the present stage, or zero if that is unknown.
func (r *Run) Planned() int64 { return cmp.Or(r.Lead().Pace.Planned, r.Log.Pace.Planned) }
