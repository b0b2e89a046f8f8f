package detectors

import (
	"fmt"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// witnessKind is what shows a job alive and not advancing.
type witnessKind uint8

const (
	bySDK witnessKind = iota + 1
	// byBystander is a rank that leaves the logging of steps to others.
	byBystander
	byLog
	byGPUs
)

// The least silence for each witness, unless the site or the job has chosen one.
const (
	agreedSilence = 45 * time.Second
	logSilence    = 5 * time.Minute
	spinSilence   = 3 * time.Minute
)

// hiddenSave is how long another job's writes can put off a stall.
const hiddenSave = 2 * time.Minute

// witness has watched the job from Since until At.
type witness struct {
	By        witnessKind
	Since, At instant
}

// stall is the state of training_stalled.
type stall struct {
	Alarm alarm
	// Witness and Silence are what the finding rests on.
	Witness witness
	Silence silence
	// A verdict is Held while the steps that would undo it may still be on their way in another stream.
	// It was first reached at HeldAt on the job's clock, and at HeldSince on the service's.
	Held              bool
	HeldAt, HeldSince instant
	// Progressed is when a new step last arrived, on the service's clock.
	Progressed instant
	// Ahead is the GPUs' latest word that they are quiet, which steps in a backlog have yet to reach.
	Ahead witness
}

// silence is a stretch without steps, and how long it may last.
type silence struct {
	// Onset is the last sign of progress, and From when the silence started to count.
	Onset, From instant
	Limit, Gap  time.Duration
	Phase       jobPhase
	// Spinning is set when the GPUs are the only evidence.
	Spinning bool
}

func (s *silence) due() instant { return s.From.add(s.Limit) }

func (p *pass) silenceLimit(by witnessKind, gap time.Duration) time.Duration {
	least := agreedSilence
	if by == byLog {
		least = logSilence
	}
	return max(ownOr(p.minSilence(), least), time.Duration(min(float64(gap)*p.Job.TrainingStalled.GapFactor, 1e17)))
}

// overdue reports whether the witness has seen a longer silence than the job may keep.
func (j *Job) overdue(p *pass, w witness) (silence, bool) {
	resumed, running := j.Run.runningSince(w.At)
	// A backlog from well before a cancel is still judged.
	cancelled := j.Crash.Cancelled && w.At >= j.Crash.CancelledAt.add(-schedulerLag)
	if !running || j.finished() || cancelled {
		return silence{}, false
	}
	s := silence{From: max(w.Since, resumed, j.phaseChanged()), Phase: j.phase()}
	var credible bool
	if j.stepper().stepped() {
		credible = j.silenceAfterSteps(p, w, &s)
	} else {
		credible = j.silenceFromStart(p, w, &s)
	}
	if s.Phase.long() {
		s.Onset, s.Limit = max(s.Onset, j.phaseChanged()), max(s.Limit, p.phaseLimit(s.Phase))
	}
	if j.perhapsStopped() && j.SDK.Seen < w.At.add(-agreedSilence/2) {
		s.Limit = max(s.Limit, unpolledWait)
	}
	return s, credible && w.At >= s.due()
}

// silenceFromStart takes an empty log as no evidence, since the job may hold its output back or make no steps.
func (j *Job) silenceFromStart(p *pass, w witness, s *silence) bool {
	if j.SDK.Beats && !s.Phase.long() {
		s.Phase = phaseStartup
	}
	if w.By == byGPUs {
		if !j.SDK.Beats && s.Phase == phaseStartup {
			s.Phase = phaseUnknown
		}
		return j.silenceOfGPUs(p, w, s)
	}
	s.Onset = j.SDK.First
	return w.By == bySDK && j.GPUs.Worked < w.At.add(-spinSilence)
}

func (j *Job) silenceOfGPUs(p *pass, w witness, s *silence) bool {
	s.Onset, s.From, s.Spinning = j.GPUs.SpinSince, max(s.From, j.GPUs.SpinSince), true
	s.Limit = max(s.Limit, ownOr(p.minSilence(), spinSilence))
	return j.GPUs.spinning(w.At)
}

func (j *Job) silenceAfterSteps(p *pass, w witness, s *silence) bool {
	lead := j.stepper()
	gap, known := j.normalGap(p, lead)
	last := lead.Pace.Last.At
	if last == 0 {
		return false
	}
	by := w.By
	if lead == &j.Log && by != byGPUs {
		by = byLog
	} else if by == byLog {
		// A log speaks for a silent SDK only if it carries the steps too.
		logGap, logKnown := j.normalGap(p, &j.Log)
		if !logKnown {
			return false
		}
		gap, last = max(gap, logGap), max(last, j.Log.Pace.Last.At)
	}
	s.Onset, s.From, s.Gap, s.Limit = lead.Pace.Last.At, max(s.From, last), gap, p.silenceLimit(by, gap)
	switch {
	case s.Phase.long():
	case j.nearlyFinished() || lead.Pace.couldEndBy(w.Since):
		s.Phase = phaseFinishing
	case !known:
		s.Phase = phaseStartup
	case p.minSilence() == 0 && j.GPUs.Saved > s.From && (!j.GPUs.spinning(w.At) || j.GPUs.Rested > last):
		// A burst of writes is a checkpoint that was not announced, unless every rank waits in a collective.
		patience := p.phaseLimit(phaseCheckpoint)
		if a := &j.GPUs; a.Saving < last.add(-time.Minute) || a.WasUsed && a.Saving > max(last, a.Busy).add(time.Minute) {
			// It did not begin when the job paused, so it is a neighbour's, which may yet hide a short one of the job's own.
			patience = min(patience, hiddenSave)
		}
		s.From = min(j.GPUs.Saved, s.From.add(patience))
	}

	switch by {
	case byGPUs:
		if lead.Pace.buffered() && s.Limit > spinSilence && !s.Phase.long() && j.GPUs.spinning(w.At) {
			// The next burst of output may be an hour away, so the GPUs tell sooner.
			s.Limit = 0
			return j.silenceOfGPUs(p, w, s)
		}
		if j.GPUs.Busy > s.From.add(gap+15*time.Second) {
			// The GPUs went on after the last step. If its reporter is gone too, the steps may only be missing.
			if s.From = j.GPUs.Busy; lead.Seen < w.At.add(-time.Minute) {
				return j.silenceOfGPUs(p, w, s)
			}
		}
		return j.SDK.InPhase[phaseDone] == 0 && j.GPUs.Busy < w.At
	case byLog, byBystander:
		if p.minSilence() == 0 && j.GPUs.Worked > s.From.add(s.Limit/2) {
			// GPUs at work mean an evaluation that was not announced, or steps that are held back.
			s.Limit = max(s.Limit, p.phaseLimit(phaseEval))
		}
	}
	return true
}

// settleTime is how long the other streams get to catch up with a witness, on the service's clock.
const settleTime = time.Second

// testify takes a fresh witness.
func (j *Job) testify(p *pass, w witness) {
	st := &j.Stall
	if st.Alarm.open() {
		return
	}
	if w.By == byGPUs && w.At > st.Ahead.At {
		st.Ahead = w
	}
	if _, overdue := j.overdue(p, w); !overdue {
		return
	}
	if !st.Held {
		st.Held, st.HeldAt, st.HeldSince, st.Witness = true, w.At, p.now, w
	} else if w.At > st.Witness.At {
		st.Witness = w
	}
	lead := j.stepper()
	sole := w.By == bySDK && lead == &j.SDK && len(lead.Ranks) == 1 && lead.Ranks[0].Number == 0 ||
		w.By == byLog && len(j.SDK.Ranks) == 0 && len(j.GPUs.Held) == 0
	if sole || j.caughtUp(p) {
		j.releaseStall(p)
	}
}

// caughtUp reports whether steps have stopped arriving, and so are not merely behind the witness.
func (j *Job) caughtUp(p *pass) bool {
	st := &j.Stall
	return p.now.since(st.HeldSince) >= settleTime || st.Progressed != 0 && p.now.since(st.Progressed) >= p.hiccup()
}

// releaseStall opens the verdict that was held, if it still stands.
func (j *Job) releaseStall(p *pass) {
	st := &j.Stall
	if !st.Held {
		return
	}
	st.Held = false
	w := st.Witness
	if j.Run.Ended {
		w.At = min(w.At, j.Run.EndedAt)
	}
	s, overdue := j.overdue(p, w)
	if !overdue {
		return
	}
	st.Silence, st.Witness.At = s, max(st.HeldAt, s.due())
	last := j.stepper().Pace.Last
	st.Alarm.raise(p, j.describeStall(), last.at(s.Onset), last.at(st.Witness.At))
}

func (j *Job) tickStall(p *pass) {
	if j.Stall.Held && j.caughtUp(p) {
		j.releaseStall(p)
	} else if j.Stall.Alarm.open() {
		// Which rank is silent, and its stack, may show only later.
		if f := j.describeStall(); f.Node != "" || f.Rank != nil || !j.Stall.Alarm.Ranked && j.Stall.Alarm.Finding.Node == "" {
			j.Stall.Alarm.update(p, f)
		}
	}
}

// endStall takes a new step, and reports whether a stall came before it.
func (j *Job) endStall(p *pass, from *reporter, next moment) bool {
	st := &j.Stall
	if lead := j.stepper(); from != lead && from == &j.Log && next.Step <= lead.Pace.Last.Step {
		return false // the log is only catching up with the SDK
	}
	st.Progressed = p.now
	if !st.Held && !st.Alarm.open() && next.At != 0 && st.Ahead.At.since(next.At) >= agreedSilence {
		st.Held, st.Witness, st.HeldAt = true, st.Ahead, 0
	}
	if st.Held && next.At < st.HeldAt {
		st.HeldSince, st.HeldAt = p.now, 0
		return false
	}
	if ahead := st.Witness; st.Held {
		st.Witness.At = min(ahead.At, next.At)
		j.releaseStall(p)
		// The witness may be far ahead of this step, and have seen the next silence too.
		st.Held, st.Witness, st.HeldAt, st.HeldSince = ahead.At > next.At, ahead, 0, p.now
	}
	if !st.Alarm.open() || next.At == 0 {
		return false
	}
	if next.At < st.Alarm.Detected.At {
		// A rank that reports the job's last step a moment late has resumed nothing.
		if from.Pace.Last.Stepped && next.Step == from.Pace.Last.Step {
			return false
		}
		st.Alarm.withdraw(p, "Steps from that time have since arrived.")
		return false
	}
	// Steps in a log that follow an error or a cancel may be old ones, flushed as the process exits.
	if from != &j.Log || j.Crash.Error == nil && !j.Crash.Cancelled {
		st.Alarm.close(p, next.At)
	}
	return true
}

// gpusResumed ends a stall that no step will end, because the job's steps are not known.
func (j *Job) gpusResumed(p *pass, at instant) {
	st, lead := &j.Stall, j.stepper()
	unheard := !lead.stepped() || st.Silence.Spinning || lead.Seen < at.add(-agreedSilence)
	if st.Witness.By != byGPUs || !unheard {
		return
	}
	if st.Held && at > st.Witness.At && (!lead.stepped() || j.caughtUp(p)) {
		j.releaseStall(p)
	}
	if st.Alarm.open() && at > st.Alarm.Detected.At {
		st.Alarm.close(p, at)
	}
}

var phaseWords = map[jobPhase]string{
	phaseStartup: "start-up", phaseEval: "evaluation", phaseCheckpoint: "a checkpoint", phaseFinishing: "its last step",
}

func (j *Job) describeStall() event.Finding {
	s, w := &j.Stall.Silence, j.Stall.Witness
	last, length := j.stepper().Pace.Last, w.At.since(s.Onset)
	f := event.Finding{
		Kind: event.TrainingStalled, Severity: event.Critical, Waste: 1,
		Headline: "has made no step for " + inWords(length),
		Signal:   event.StepSeconds, Value: length.Seconds(), Usual: s.Gap.Seconds(),
	}
	var lastStep, usual string
	if last.Stepped {
		lastStep = fmt.Sprintf("The last step was %d.", last.Step)
		usual = fmt.Sprintf("Its longest normal gap between steps is %s.", inWords(s.Gap))
	}
	if s.Phase.long() {
		f.Headline = fmt.Sprintf("has been in %s for %s", phaseWords[s.Phase], inWords(length))
		usual = fmt.Sprintf("The limit for %s is %s.", phaseWords[s.Phase], inWords(s.Limit))
	} else if s.Spinning {
		f.Headline = fmt.Sprintf("has probably hung: its GPUs have been spinning for %s", inWords(length))
		f.Signal, usual = event.GPUPower, ""
		f.Value, f.Usual = j.GPUs.SpinPower, j.GPUs.SpinUsual
	}
	alive := map[witnessKind]string{
		bySDK: "Its heartbeats go on.", byBystander: "Its heartbeats go on.", byLog: "Its log is still being read, and shows no new step.",
	}[w.By]
	f.Summary = sentences(lastStep, usual, alive, j.GPUs.describe(w.At), j.blameStall(&f), j.hostEvidence(w.At))
	return f
}
