package progress

import (
	"cmp"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
)

// signs says how long each sign of a hang must last with no work: while steps are owed, and otherwise
// as a share of the phase's own limit.
var signs = [...]struct {
	stepping time.Duration
	share    time.Duration
}{
	run.SignAsleep:     {run.AgreedSilence, 6},
	run.SignAwaited:    {30 * time.Second, 20},
	run.SignBlocked:    {run.AgreedSilence, 20},
	run.SignDeadlocked: {20 * time.Second, 60},
	run.SignStopped:    {15 * time.Second, 80},
}

const (
	// stacksFresh is how old stacks may be at a verdict, and stacksWait how long it is put off for newer ones.
	stacksFresh, stacksWait = 15 * time.Second, 10 * time.Second
	// stacksLead is how long before a verdict is due they are asked for.
	stacksLead = 6 * time.Second
)

// excuse lets a silence last while the job's processes work, or rest as they have before.
func (s *silence) excuse(r *run.Run) {
	p := &r.Processes
	s.From = max(s.From, p.Worked.From)
	if p.Computed.From > s.From && p.Survey.Sign != run.SignStopped {
		// A CPU that is busy in one place for as long as an evaluation may last is probably going round in circles.
		s.Limit = max(s.Limit, min(p.Computed.At.Since(s.From)+s.Limit, r.Patience.Eval))
	}
	if p.Survey.Sign < run.SignBlocked {
		s.Limit = max(s.Limit, 2*p.Rest)
	}
	if p.Seen != 0 && prints(r) && r.Patience.MinSilence == 0 && r.Log.Polls.Grew > s.From.Add(s.Limit/2) {
		s.Limit = max(s.Limit, run.LogSilence)
	}
}

// prints reports whether new output is a sign of life. Ranks that wait for another to join say so now and then.
func prints(r *run.Run) bool {
	return r.Processes.Survey.Sign < run.SignBlocked && !r.Processes.Survey.Joins
}

// ofProcesses measures how long the job's processes have shown a hang, which needs neither steps nor GPUs.
func ofProcesses(r *run.Run, since stats.Instant) (s silence, credible bool) {
	p := &r.Processes
	sign := p.Survey.Sign
	s = silence{Onset: r.Life(), Phase: r.Phase(), Sign: sign, ByProcesses: true}
	if sign == run.SignStopped {
		// The others spin while they wait for it, on their CPUs and their GPUs.
		s.Onset = max(r.LastStep().At, p.Worked.From)
	}
	gap, paced := r.NormalGap(r.Lead())
	// A counter with no known end may simply be over, but that would leave no rank stopped or waiting for another.
	owed := paced && (stepsAreOwed(r) || !r.Interactive && (sign == run.SignStopped || p.Survey.Waits))
	switch {
	case r.Finished() || r.Lead().Stepped() && !p.Survey.Programs:
		s.Phase = run.PhaseDone
	case s.Phase.Long():
	case r.NearlyFinished():
		s.Phase = run.PhaseFinishing
	case p.Survey.Trains && !r.Lead().Stepped() && !r.Interactive:
		owed = true // It trains, and prints no steps.
	case !r.Lead().Stepped() && !r.GPUs.WasUsed || r.Trains() && !paced:
		s.Phase = run.PhaseStartup
	}
	if owed && !s.Phase.Long() {
		s.Gap, s.Limit = gap, cmp.Or(r.Patience.MinSilence, signs[sign].stepping)
	} else {
		s.Limit, s.Stepless = limitWithoutSteps(r, s.Phase, sign), true
	}
	// A benchmark of the network is always in collectives, and only its output shows that it gets on.
	if s.Onset = max(s.Onset, r.PhaseChanged()); prints(r) || s.Stepless && !p.Survey.Joins {
		s.Onset = max(s.Onset, r.Log.Polls.Grew)
	}
	if sign < run.SignBlocked {
		s.Limit = max(s.Limit, time.Duration(float64(p.Rest)*r.Patience.GapFactor))
	} else if sign == run.SignStopped {
		s.Onset = max(s.Onset, p.Survey.Signed.Add(-p.Every))
	}
	if p.Survey.Frozen {
		// The scheduler's word of a suspension takes a while.
		s.Limit = max(s.Limit, cmp.Or(r.Patience.MinSilence, run.AgreedSilence))
	}
	s.Onset = max(s.Onset, p.Survey.Since)
	s.From = max(s.Onset, since)
	return s, (!p.Survey.Frozen || !r.Unpolled) && (sign == run.SignStopped || p.Survey.Whole && (!s.Stepless || restIsAHang(r, s.Phase)))
}

func limitWithoutSteps(r *run.Run, phase run.Phase, sign run.Sign) time.Duration {
	whole := cmp.Or(r.Patience.For(phase), r.Patience.Startup)
	announced := r.Chosen.For(phase) > 0 || r.SDK.InPhase[run.PhaseEval]+r.SDK.InPhase[run.PhaseCheckpoint] > 0
	if announced && sign < run.SignDeadlocked {
		return whole
	}
	limit := max(whole/signs[sign].share, min(whole, run.AgreedSilence))
	if sign == run.SignAsleep {
		return limit
	}
	return min(whole, cmp.Or(r.Patience.MinSilence, limit))
}

// restIsAHang reports whether a job that owes no step is in trouble when it does nothing. Many sleep by design:
// servers, notebooks, workflow managers, and the tasks of a farm that end one by one.
func restIsAHang(r *run.Run, phase run.Phase) bool {
	survey := &r.Processes.Survey
	switch {
	case survey.Serves || r.Interactive && survey.Sign < run.SignBlocked:
		return false
	case survey.Sign >= run.SignBlocked || survey.Waits:
		return true
	case survey.Sign == run.SignAwaited:
		return r.HoldsGPUs() || r.Lead().Stepped()
	}
	return r.HoldsGPUs() && phase.Long()
}

// settled reports whether the processes have been seen doing nothing up to a verdict, with stacks that are fresh if any come.
func (s *silence) settled(r *run.Run, at stats.Instant) bool {
	p := &r.Processes
	looked := p.Survey.Stacked > max(s.From, at.Add(-stacksFresh)) || at >= s.due().Add(stacksWait) && (p.Asked > s.From || at.Since(s.due()) >= 3*stacksWait)
	return !p.Fresh(at) || s.quiet(r, at) && looked
}

func (s *silence) quiet(r *run.Run, at stats.Instant) bool {
	p := &r.Processes
	circles := p.Survey.Sign == run.SignStopped || !s.ByProcesses && at.Since(s.From) >= r.Patience.Eval
	return p.Survey.At > max(p.Worked.At, s.From) && (circles || p.Survey.At > p.Computed.At)
}

// awaitsStacks reports whether a verdict on the silence is near, and has no stacks to go by.
func (s *silence) awaitsStacks(r *run.Run, at stats.Instant) bool {
	from := s.due().Add(-min(stacksLead, s.Limit/2))
	return at >= from && s.quiet(r, at) && r.Processes.Asked < max(s.From, from.Add(-stacksLead/2))
}

// inDoubt reports whether it is time to look at a job that makes no steps. Only stacks tell ranks that wait for each other from ranks that work or rest.
func inDoubt(r *run.Run, at stats.Instant, stalled bool) bool {
	p := &r.Processes
	least := min(cmp.Or(r.Patience.MinSilence/2, stacksWait), stacksWait)
	switch quiet := p.Survey.At > max(p.Worked.At, p.Computed.At); {
	case at.Since(p.Asked) < least, !p.Survey.Programs && !stalled:
		return false
	case quiet && p.Asked < r.Life() && at.Since(r.Life()) >= max(least, p.Rest):
		return p.Survey.Ranks > 1 || at.Since(p.Asked) >= p.Backoff
	case p.Survey.Ranks < 2 && !stalled:
		return false
	}
	return at.Since(max(r.LastStep().At, p.Worked.At, p.Asked, p.Survey.Since)) >= max(least, p.Backoff, 2*r.Lead().Pace.Typical)
}

// workResumed is since when a stalled job's processes have been at work again, or zero until that has lasted a while.
func (st *stall) workResumed(r *run.Run, detected stats.Instant) stats.Instant {
	p := &r.Processes
	spells := []run.Spell{p.Worked}
	if st.Silence.ByProcesses && p.Survey.Sign < run.SignDeadlocked {
		spells = append(spells, p.Computed)
	}
	for _, spell := range spells {
		if since := max(spell.Since, detected); spell.At > since && spell.At.Since(since) >= 3*p.Every/2 {
			return since
		}
	}
	return 0
}
