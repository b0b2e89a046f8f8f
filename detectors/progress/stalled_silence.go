package progress

import (
	"cmp"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
)

// witnessKind is what shows a job alive and not advancing. Its number is stored.
type witnessKind uint8

const (
	bySDK witnessKind = iota + 1
	// byBystander is a rank that leaves the logging of steps to others.
	byBystander
	byLog
	byGPUs
	byProcesses
)

// hiddenSave is how long a stall is put off while a neighbour's writes could be hiding the job's own checkpoint.
const hiddenSave = 2 * time.Minute

// witness is a source that shows the job alive, and has reported without an outage from Since until At.
type witness struct {
	By    witnessKind   `cbor:"by,omitzero"`
	Since stats.Instant `cbor:"since,omitzero"`
	At    stats.Instant `cbor:"at,omitzero"`
}

// silence is a stretch without steps, and how long it may last.
type silence struct {
	// Onset is the last sign of progress, and From when the silence started to count.
	Onset stats.Instant `cbor:"onset,omitzero"`
	From  stats.Instant `cbor:"from,omitzero"`
	Limit time.Duration `cbor:"limit,omitzero"`
	Gap   time.Duration `cbor:"gap,omitzero"`
	Phase run.Phase     `cbor:"phase,omitzero"`
	// Spinning is set when the GPUs are the only evidence.
	Spinning bool `cbor:"spinning,omitzero"`
	// ByProcesses is set when the job's processes are the evidence, with their Sign, and Stepless when it owed no step then.
	ByProcesses bool     `cbor:"by_processes,omitzero"`
	Sign        run.Sign `cbor:"sign,omitzero"`
	Stepless    bool     `cbor:"stepless,omitzero"`
}

func (s *silence) due() stats.Instant { return s.From.Add(s.Limit) }

// onlyStream reports whether the witness is the job's only source of steps, so that no late step can come from another.
func (w witness) onlyStream(r *run.Run) bool {
	return w.By == bySDK && r.Lead() == &r.SDK && len(r.SDK.Ranks) == 1 && r.SDK.Ranks[0].Number == 0 ||
		w.By == byLog && len(r.SDK.Ranks) == 0 && len(r.GPUs.Held) == 0
}

// overdue reports whether the witness has seen a longer silence than the job may keep.
func (w witness) overdue(r *run.Run) (silence, bool) {
	s, credible := w.soonest(r)
	return s, credible && w.At >= s.due() && s.settled(r, w.At) && !r.Waiting()
}

// soonest is the silence that would first be a stall: of the job's steps, or of its processes.
func (w witness) soonest(r *run.Run) (s silence, credible bool) {
	resumed, running := r.RunningSince(w.At)
	// A backlog from well before a cancel is still judged.
	if cancelled := r.Cancelled && w.At >= r.CancelledAt.Add(-run.SchedulerLag); !running || cancelled {
		return silence{}, false
	}
	resumed = max(resumed, r.Unheard)
	if w.By != byProcesses {
		s, credible = w.ofSteps(r, resumed)
	}
	if r.Processes.Fresh(w.At) {
		own, shown := ofProcesses(r, resumed)
		if shown && (!credible || own.due() <= s.due() || !s.quiet(r, w.At) && own.quiet(r, w.At)) {
			return own, true
		}
	}
	return s, credible
}

func (w witness) ofSteps(r *run.Run, resumed stats.Instant) (silence, bool) {
	s := silence{From: max(w.Since, resumed, r.PhaseChanged()), Phase: r.Phase()}
	var credible bool
	switch {
	case r.Finished():
		// The others spin while one rank makes the final save, and a later stage may print as it works.
		s.Phase, s.From = run.PhaseDone, max(s.From, r.Log.Polls.Grew)
		credible = w.By == byGPUs && s.ofGPUs(r, w)
	case !stepsAreOwed(r):
		credible = w.By == byGPUs && s.ofGPUs(r, w)
	case r.Lead().Stepped():
		credible = s.afterSteps(r, w)
	default:
		credible = s.fromStart(r, w)
	}
	if s.Phase.Long() {
		s.Onset, s.Limit = max(s.Onset, r.PhaseChanged()), max(s.Limit, r.Patience.For(s.Phase))
	}
	if r.PerhapsStopped() && r.SDK.Seen < w.At.Add(-run.AgreedSilence/2) {
		s.Limit = max(s.Limit, run.UnpolledWait)
	}
	s.excuse(r)
	return s, credible
}

// stepsAreOwed reports whether missing steps alone show a stall. They do not, and it takes spinning GPUs,
// while someone sits at the job, where steps are uneven, and for a counter with no known end, which may simply be over.
func stepsAreOwed(r *run.Run) bool {
	stage := &r.Lead().Stage
	return !r.Interactive && !stage.Uneven && (stage.Trains() || r.Planned() > 0)
}

// fromStart measures the silence of a job that has not stepped yet. An empty log is no evidence: output may be buffered, or have no steps.
func (s *silence) fromStart(r *run.Run, w witness) (credible bool) {
	if r.SDK.Beats && !s.Phase.Long() {
		s.Phase = run.PhaseStartup
	}
	if w.By == byGPUs {
		if !r.SDK.Beats && s.Phase == run.PhaseStartup {
			s.Phase = run.PhaseUnknown
		}
		return s.ofGPUs(r, w)
	}
	if a := &r.GPUs; a.LowSince != 0 && w.At.Since(a.Seen) < time.Minute && a.Count() > 1 {
		// GPUs that wait for a rank that never joined have no working power to be compared with, so their limit stands in.
		s.Phase, s.Onset, s.From, s.Spinning = run.PhaseStartup, a.LowSince, max(s.From, a.LowSince, r.Log.Polls.Grew), true
		return true
	}
	s.Onset = r.SDK.First
	return w.By == bySDK && r.GPUs.Worked < w.At.Add(-run.SpinSilence)
}

func (s *silence) ofGPUs(r *run.Run, w witness) (credible bool) {
	s.Onset, s.From, s.Spinning = r.GPUs.SpinSince, max(s.From, r.GPUs.SpinSince), true
	s.Limit = max(s.Limit, cmp.Or(r.Patience.MinSilence, run.SpinSilence))
	return r.GPUs.Spinning(w.At)
}

func (s *silence) afterSteps(r *run.Run, w witness) (credible bool) {
	lead := r.Lead()
	gap, known := r.NormalGap(lead)
	last, by := lead.Pace.Last.At, w.By
	if last == 0 {
		return false
	}
	if lead == &r.Log && by != byGPUs {
		by = byLog
	} else if by == byLog {
		// When the SDK is silent, the log is evidence only if it shows the steps too.
		logGap, logKnown := r.NormalGap(&r.Log)
		if !logKnown {
			return false
		}
		gap, last = max(gap, logGap), max(last, r.Log.Pace.Last.At)
	}
	s.Onset, s.From, s.Gap, s.Limit = lead.Pace.Last.At, max(s.From, last), gap, r.Patience.Silence(gap, by == byLog)
	switch {
	case s.Phase.Long():
	case r.NearlyFinished() || lead.Pace.CouldEndBy(w.Since):
		s.Phase = run.PhaseFinishing
	case !known:
		s.Phase = run.PhaseStartup
	case r.Patience.MinSilence == 0 && r.GPUs.Saved > s.From && (!r.GPUs.Spinning(w.At) || r.GPUs.Rested > last):
		// A burst of writes is a checkpoint that was not announced, unless every rank waits in a collective.
		s.allowForSave(r, last)
	}
	if r.Patience.MinSilence == 0 && r.SDK.Moved > max(last, w.At.Add(-s.Limit)) {
		// Stacks that move show an evaluation, or other work, that was not announced.
		s.Limit = max(s.Limit, r.Patience.Eval)
	}
	if by == byGPUs {
		return s.agreedByGPUs(r, w)
	}
	if by == bySDK || r.Patience.MinSilence != 0 || r.GPUs.Worked <= s.From.Add(s.Limit/2) {
		return true
	}
	// GPUs at work mean an evaluation that was not announced, steps that are held back, or a stage that prints none.
	if by == byLog && r.GPUs.Powered > s.From.Add(s.Limit/2) {
		s.From = r.GPUs.Powered
	} else {
		s.Limit = max(s.Limit, r.Patience.Eval)
	}
	return true
}

func (s *silence) allowForSave(r *run.Run, lastStep stats.Instant) {
	a, patience := &r.GPUs, r.Patience.Checkpoint
	if a.Saving < lastStep.Add(-time.Minute) || a.WasUsed && a.Saving > max(lastStep, a.Busy).Add(time.Minute) {
		// Writes that did not begin when the job paused are a neighbour's. They could still hide a short save of the job's own.
		patience = min(patience, hiddenSave)
	}
	s.From = min(a.Saved, s.From.Add(patience))
}

func (s *silence) agreedByGPUs(r *run.Run, w witness) (credible bool) {
	lead := r.Lead()
	if lead.Pace.Buffered() && s.Limit > run.SpinSilence && !s.Phase.Long() && r.GPUs.Spinning(w.At) {
		// The next burst of output may be an hour away, so the GPUs tell sooner.
		s.Limit = 0
		return s.ofGPUs(r, w)
	}
	if r.GPUs.Busy > s.From.Add(s.Gap+15*time.Second) {
		// The GPUs went on after the last step. If its reporter is gone too, the steps may only be missing.
		s.From = r.GPUs.Busy
		if lead.Seen < w.At.Add(-time.Minute) {
			return s.ofGPUs(r, w)
		}
	}
	return r.SDK.InPhase[run.PhaseDone] == 0 && r.GPUs.Busy < w.At
}
