// Package progress has the kinds that concern how a job gets on: whether it starts, keeps its pace, stalls or dies.
package progress

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
)

// Stalled is training_stalled: a witness shows the job alive, and it makes no steps.
type Stalled struct {
	detect.Switch `yaml:",inline"`
	run.Patience  `yaml:",inline"`
}

// SetDefaults implements detect.Definition.
func (s *Stalled) SetDefaults() {
	s.Patience = run.Patience{GapFactor: 3, Startup: time.Hour, Eval: 30 * time.Minute, Checkpoint: 30 * time.Minute}
}

// Validate refuses limits that would stall every job.
func (s *Stalled) Validate() error {
	return cmp.Or(detect.Require(s.GapFactor > 1 && s.GapFactor <= 1000, "gap_factor must be over 1, and at most 1000"),
		detect.MoreThan("startup", s.Startup, 0), detect.MoreThan("eval", s.Eval, 0), detect.MoreThan("checkpoint", s.Checkpoint, 0))
}

// Kind implements detect.Definition.
func (s *Stalled) Kind() (kind.Spec, []detect.Maker) {
	return kind.Spec{
		Name: "training_stalled", Severity: event.Critical, Effect: event.Stalled,
		Words: stallWords, Lasting: stallHeadline, Charts: kind.Only(kind.Steps, event.GPUPower, event.Loss),
		Explains: []kind.Link{
			{Effects: kind.Effects(event.Crashed), When: timedOut, Tier: kind.InJob},
			{Effects: kind.Effects(event.IdleGPUs, event.Unwatched), Tier: kind.Aftermath},
			// Throttling does not hang a job, but when the two begin together they are one piece of news.
			{Effects: kind.Effects(event.SlowGPU), When: kind.Together, Tier: kind.Aftermath},
		},
	}, []detect.Maker{detect.On(detect.Runs, func(*stall) {})}
}

// timedOut reports whether a crash is a timeout, which a stall can cause. Any other crash is the cause of the stall.
func timedOut(_, crash *event.Finding) bool {
	class := event.ErrorClass(crash.Variant)
	return class == event.ClassNCCLTimeout || class == event.ClassTimeLimit || class == event.ClassNCCLError ||
		crash.Detected.Sub(crash.Onset) < kind.Recent && strings.Contains(strings.ToLower(crash.Quote), "timed out")
}

// settleTime is how long the other streams get to catch up with a witness, on the service's clock.
const settleTime = time.Second

type stall struct {
	// Witness and Silence are what the finding rests on.
	Witness witness `cbor:"witness,omitzero"`
	Silence silence `cbor:"silence,omitzero"`
	// A verdict is Held while the steps that would undo it may still be on their way in another stream.
	// It was first reached at HeldAt on the job's clock, and at HeldSince on the service's.
	Held      bool          `cbor:"held,omitzero"`
	HeldAt    stats.Instant `cbor:"held_at,omitzero"`
	HeldSince stats.Instant `cbor:"held_since,omitzero"`
	// Ahead is the latest time that the GPUs were seen quiet. It is kept until a backlog of steps has caught up with it.
	Ahead witness `cbor:"ahead,omitzero"`
}

func (st *stall) Suspects() bool { return st.Held }

func (st *stall) Preview(c *detect.Check) {
	switch {
	case c.Step.Newest:
		c.Step.EndsStall = st.takeStep(c)
	case c.GPU != nil && (c.GPU.Use == run.UseWorking || c.GPU.Use == run.UseBusy):
		st.takeBusyGPU(c)
	case c.Event.Type == event.TypeJob && c.Event.Spec.State.Ended() && !c.Run.Ended:
		st.release(c)
	}
}

func (st *stall) Observe(c *detect.Check) {
	switch r := c.Run; {
	case c.Alive && c.From == &r.Log:
		st.takeWitness(c, witness{By: byLog, Since: c.Rank.Watch.Since, At: c.At})
	case c.Alive && !c.Rank.Last.Stepped && r.SDK.Stepped():
		st.takeWitness(c, witness{By: byBystander, Since: c.Rank.Watch.Since, At: c.At})
	case c.Alive:
		st.takeWitness(c, witness{By: bySDK, Since: c.Rank.Watch.Since, At: c.At})
	case c.Event.Processes != nil && c.At != 0:
		if c.IsOpen("") {
			if resumed := st.workResumed(r, detected(c)); resumed != 0 {
				c.End("", resumed)
			}
		}
		st.takeWitness(c, witness{By: byProcesses, Since: r.Processes.Survey.Since, At: c.At})
	case c.GPU != nil && st.Witness.By != byGPUs && st.Silence.Spinning && r.GPUs.LowSince == 0 && c.IsOpen(""):
		c.End("", c.At) // The GPUs that drew too little at start-up have begun to work.
	case c.GPU != nil && r.GPUs.WasUsed && c.PreviousSample > r.GPUs.Busy:
		// The GPUs agree only when a whole round of samples has shown none of them busy.
		st.takeWitness(c, witness{By: byGPUs, Since: c.GPU.Watch.Since, At: c.At})
	case c.Event.Type == event.TypeJob && r.Suspended && r.Paused == c.At && c.IsOpen("") && c.At < detected(c).Add(run.SchedulerLag):
		c.Withdraw("", event.EndingSuspended)
	}
}

func detected(c *detect.Check) stats.Instant { return stats.InstantOf(c.Finding("").Detected) }

func (st *stall) takeWitness(c *detect.Check, w witness) {
	// A job that has crashed takes a while to exit.
	if c.Shows(event.Crashed) && w.At.Since(c.Run.LastStep().At) < exitTime {
		return
	}
	askForStacks(c, w)
	if c.IsOpen("") {
		return
	}
	if w.By == byGPUs && w.At > st.Ahead.At {
		st.Ahead = w
	}
	if _, overdue := w.overdue(c.Run); !overdue {
		return
	}
	if !st.Held {
		st.Held, st.HeldAt, st.HeldSince, st.Witness = true, w.At, c.Now, w
	} else if w.At > st.Witness.At {
		st.Witness = w
	}
	if w.onlyStream(c.Run) || st.caughtUp(c) {
		st.release(c)
	}
}

func askForStacks(c *detect.Check, w witness) {
	r := c.Run
	if _, running := r.RunningSince(w.At); !running || !r.Processes.Fresh(w.At) || w.At.Since(max(r.LastStep().At, r.Processes.Asked)) < time.Second {
		return
	}
	open := c.IsOpen("")
	// A prompt that only stacks have shown is looked at again, to see it end.
	wanted := inDoubt(r, w.At, open || r.Processes.Survey.Prompts)
	if !wanted && !open {
		s, credible := w.soonest(r)
		wanted = credible && s.awaitsStacks(r, w.At) && !r.Waiting()
	}
	if wanted {
		r.Processes.AskForStacks(w.At)
	}
}

// caughtUp reports whether steps have stopped arriving, and so are not merely behind the witness.
func (st *stall) caughtUp(c *detect.Check) bool {
	r := c.Run
	return c.Now.Since(st.HeldSince) >= settleTime || r.Progressed != 0 && c.Now.Since(r.Progressed) >= r.Patience.Tolerance()
}

// release stops waiting for late steps, and opens the finding if the job's silence is still too long.
func (st *stall) release(c *detect.Check) {
	if !st.Held {
		return
	}
	st.Held = false
	w, last := st.Witness, c.Run.LastStep()
	if c.Run.Ended {
		w.At = min(w.At, c.Run.EndedAt)
	}
	if s, overdue := w.overdue(c.Run); overdue {
		st.Silence, st.Witness.At = s, max(st.HeldAt, s.due())
		c.Open("", st.finding(c.Run), last.WithTime(s.Onset), last.WithTime(st.Witness.At))
	}
}

// End opens only a stall that was already waiting for late steps. The end of the input is itself no evidence of one.
func (st *stall) End(c *detect.Check) { st.release(c) }

func (st *stall) Tick(c *detect.Check) {
	if st.Held && st.caughtUp(c) {
		st.release(c)
	} else if open := c.Finding(""); open != nil {
		// The guilty rank, and its stack, may show only later.
		if f := st.finding(c.Run); knowledge(&f) > knowledge(open) || knowledge(&f) == knowledge(open) && len(f.Stacks) == 0 {
			c.Change("", f)
		}
	}
}

// knowledge says how much a finding tells of where the job hangs. What people were told is replaced only by more.
func knowledge(f *event.Finding) (n int) {
	framed := slices.ContainsFunc(f.Stacks, func(g event.RankGroup) bool { return len(g.Frames) > 0 })
	for weight, known := range [...]bool{len(f.Stacks) > 0, framed, f.Node != "" || f.Rank != nil} {
		if known {
			n += 1 << weight
		}
	}
	return n
}

// takeStep reports whether a stall came before a new step.
func (st *stall) takeStep(c *detect.Check) bool {
	next := &c.Step
	if !st.Held && !c.IsOpen("") && next.At != 0 && st.Ahead.At.Since(next.At) >= run.AgreedSilence {
		st.Held, st.Witness, st.HeldAt = true, st.Ahead, 0
	}
	if st.Held && next.At < st.HeldAt {
		st.HeldSince, st.HeldAt = c.Now, 0
		return false
	}
	if ahead := st.Witness; st.Held {
		st.Witness.At = min(ahead.At, next.At)
		st.release(c)
		// The witness may be far ahead of this step, and have seen the next silence too.
		st.Held, st.Witness, st.HeldAt, st.HeldSince = ahead.At > next.At, ahead, 0, c.Now
	}
	if !c.IsOpen("") || next.At == 0 {
		return false
	}
	if next.At < detected(c) {
		// A rank that reports the job's last step a moment late has resumed nothing.
		if next.NewStage || !next.Repeats(c.From.Pace.Last) {
			c.Withdraw("", event.EndingLateSteps)
		}
		return false
	}
	// Steps in a log that follow an error or a cancel may be old ones, flushed as the process exits.
	if next.FromSDK || !c.Suspects(event.Crashed) && !c.Run.Cancelled {
		c.End("", next.At)
	}
	return true
}

// takeBusyGPU ends a stall that no step will end, because the job's steps are not known.
func (st *stall) takeBusyGPU(c *detect.Check) {
	if st.Silence.ByProcesses && st.Silence.Sign < run.SignDeadlocked && c.GPU.Use == run.UseWorking && c.Run.GPUs.LowSince == 0 && c.IsOpen("") && c.At > detected(c) {
		c.End("", c.At)
	}
	if st.Witness.By != byGPUs || st.Silence.ByProcesses {
		return
	}
	lead := c.Run.Lead()
	if lead.Stepped() && !st.Silence.Spinning && lead.Seen >= c.At.Add(-run.AgreedSilence) {
		return
	}
	if st.Held && c.At > st.Witness.At && (!lead.Stepped() || st.caughtUp(c)) {
		st.release(c)
	}
	if c.IsOpen("") && c.At > detected(c) {
		c.End("", c.At)
	}
}
