package detectors

import (
	"cmp"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// lifecycle is what the scheduler has said of a run.
type lifecycle struct {
	Started instant
	// The last suspension lasted from Paused until Resumed.
	Paused, Resumed instant
	Suspended       bool
	// Woken is when word of the resumption arrived, on the service's clock.
	Woken   instant
	Ended   bool
	EndedAt instant
	// Unpolled is set while the scheduler cannot be reached.
	Unpolled bool
}

// unpolledWait is how long a job that looks ended or suspended waits for the scheduler to come back and say.
const unpolledWait = 30 * time.Minute

// perhapsStopped reports whether the job's GPUs are idle as after an end or a suspension, of which no word can come.
func (j *Job) perhapsStopped() bool {
	a := &j.GPUs
	return j.Run.Unpolled && a.Rested > max(a.Busy, a.Spun)
}

func (l *lifecycle) over(at instant) bool { return l.Ended && (at == 0 || at > l.EndedAt) }

// runningSince says since when the job had run unsuspended at a time, which may be in a backlog.
func (l *lifecycle) runningSince(at instant) (since instant, running bool) {
	switch {
	case l.over(at):
		return 0, false
	case at < l.Paused:
		return 0, true
	}
	return l.Resumed, !l.Suspended && at >= l.Resumed
}

// schedulerLag is how long after the fact a scheduler's word may be stamped.
const schedulerLag = 30 * time.Second

func (j *Job) observeState(p *pass, e *event.Event, at instant) {
	l, state := &j.Run, e.Spec.State
	started := instantOf(e.Spec.Started)
	if l.Ended && state == event.StateRunning && cmp.Or(started, at) > l.EndedAt {
		*j = Job{Limits: j.Limits}
	}
	switch {
	case state.Ended():
		if !l.Ended {
			j.releaseStall(p)
			j.Model.conclude(p)
			l.Ended, l.EndedAt = true, cmp.Or(instantOf(e.Spec.Ended), at)
		}
		j.judgeEnd(p, e.Spec)
	case l.Ended:
	case state == event.StateSuspended && !l.Suspended && at >= l.Resumed:
		l.Suspended, l.Paused = true, at
		if a := &j.Stall.Alarm; a.open() && at < a.Detected.At.add(schedulerLag) {
			a.withdraw(p, "The scheduler had suspended the job.")
		}
	case state == event.StateRunning && l.Suspended && at >= l.Paused:
		l.Suspended, l.Resumed, l.Woken = false, at, p.now
	case state == event.StateRunning:
		l.Started = cmp.Or(started, l.Started, at)
	}
}

// jobPhase is an event.Phase, or what jobwatch makes of those of all ranks.
type jobPhase uint8

const (
	phaseUnknown jobPhase = iota
	phaseTrain
	phaseStartup
	phaseEval
	phaseCheckpoint
	// phaseFinishing is a job in which some ranks are done, or whose next step would be its last.
	phaseFinishing
	phaseDone
)

var phaseNames = [...]event.Phase{
	phaseTrain: event.PhaseTrain, phaseStartup: event.PhaseStartup, phaseEval: event.PhaseEval,
	phaseCheckpoint: event.PhaseCheckpoint, phaseFinishing: event.PhaseTrain, phaseDone: event.PhaseDone,
}

func (ph jobPhase) name() event.Phase { return phaseNames[ph] }

// long reports whether the phase makes no steps by nature.
func (ph jobPhase) long() bool { return ph > phaseTrain }

func phaseNamed(name event.Phase) jobPhase {
	for ph, known := range phaseNames {
		if known == name {
			return jobPhase(ph)
		}
	}
	return phaseUnknown
}

func (j *Job) enterPhase(from *reporter, r *rankState, name event.Phase, at instant) {
	ph := phaseNamed(name)
	if ph == phaseStartup && !r.Last.Stepped && (!from.OneVoice || !from.stepped()) {
		// A rank that leaves the logging to rank 0 says "startup" for ever.
		from.SaidStartup, ph = true, phaseUnknown
	}
	if ph == r.Phase || ph != phaseDone && at != 0 && at < max(r.Last.At, r.PhaseAt) {
		return
	}
	if pace := &j.stepper().Pace; ph.long() && !j.phase().long() && !j.Stall.Alarm.open() && pace.Last.At != 0 {
		pace.learn(at.since(max(pace.Last.At, j.phaseChanged(), r.Watch.Since, j.Run.Resumed)), at)
	}
	if ph.long() || r.Phase.long() {
		from.PhaseChanged = max(from.PhaseChanged, at)
	}
	from.setPhase(r, ph, at)
}

func (j *Job) phaseChanged() instant { return max(j.SDK.PhaseChanged, j.Log.PhaseChanged) }

// phase is the most patient that any rank is in, since the others wait for it.
func (j *Job) phase() jobPhase {
	lead := j.stepper()
	ph := max(j.SDK.phase(&lead.Pace), j.Log.phase(&lead.Pace))
	switch {
	case ph.long():
		return ph
	case lead.stepped():
		return phaseTrain
	case j.SDK.SaidStartup || j.Log.SaidStartup:
		return phaseStartup
	}
	return ph
}

// finished reports whether the job has done all the steps that it meant to.
func (j *Job) finished() bool {
	last := j.stepper().Pace.Last
	return j.phase() == phaseDone || j.planned() > 0 && last.Stepped && last.Step >= j.planned() && last.Step <= j.planned()+1
}

// nearlyFinished allows for steps that count from zero, and for a last step that is not logged.
func (j *Job) nearlyFinished() bool {
	pace := &j.stepper().Pace
	left := j.planned() - pace.Last.Step
	return j.planned() > 0 && left > 0 && left <= max(pace.Stride, 1)
}

func (j *Job) planned() int64 { return cmp.Or(j.stepper().Pace.Planned, j.Log.Pace.Planned) }
