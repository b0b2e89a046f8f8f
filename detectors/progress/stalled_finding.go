package progress

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// The evidence that can single out a stall's culprit, other than a rank's silence.
const (
	culpritLags    = "lags"
	culpritAwaited = "awaited"
	culpritIdleGPU = "idle_gpu"
)

func (st *stall) finding(r *run.Run) event.Finding {
	s, at, gpus := &st.Silence, st.Witness.At, &r.GPUs
	length := at.Since(s.Onset)
	f := event.Finding{
		Waste: 1, Signal: event.StepSeconds, Value: length.Seconds(), Usual: s.Gap.Seconds(),
		Facts: event.Facts{"length": length, "witness": st.Witness.By, "phase": s.Phase, "limit": s.Limit},
	}
	if s.Spinning && !s.Phase.Long() {
		f.Signal, f.Value, f.Usual = event.GPUPower, gpus.SpinPower, gpus.SpinUsual
	}
	switch {
	case gpus.LowSince != 0:
		f.Facts["gpus"] = "low"
	case !gpus.WasUsed || at.Since(gpus.Seen) > time.Minute || gpus.Busy > at.Add(-10*time.Second):
	case gpus.Spinning(at):
		f.Facts["gpus"], f.Facts["watts"], f.Facts["working_watts"] = "spinning", math.Round(gpus.SpinPower), math.Round(gpus.SpinUsual)
	default:
		f.Facts["gpus"] = "idle"
	}
	if !r.HoldsGPUs() && r.Lead().Stepped() && !r.Trains() {
		f.Severity = event.Warning
	}
	blame(&f, r, at)
	r.AddHostLoad(f.Facts, at)
	return f
}

// blame names the rank or the GPU that the evidence singles out, if any, and quotes a stack.
func blame(f *event.Finding, r *run.Run, at stats.Instant) {
	sdk := &r.SDK
	if silent := sdk.SilentRanks(); len(silent) > 0 {
		run.BlameSilent(f, silent)
		f.Quote = silent[0].Stack
		return
	}
	rank, evidence := sdk.Laggard(), culpritLags
	if rank == nil {
		rank, evidence = sdk.Awaited(), culpritAwaited
	}
	if rank != nil {
		rank.Blame(f)
		f.Quote, f.Facts["culprit"], f.Facts["culprit_step"] = rank.Stack, evidence, rank.Last.Step
		return
	}
	if g := r.GPUs.OddOneOut(at); g != nil {
		f.Node, f.Device, f.Facts["culprit"] = g.Node, g.Device, culpritIdleGPU
	}
	if i := slices.IndexFunc(sdk.Ranks, func(r *run.Rank) bool { return r.Stack != "" }); i >= 0 {
		f.Quote, f.Facts["quotes_other"], f.Facts["quoted_rank"] = sdk.Ranks[i].Stack, true, sdk.Ranks[i].Number
	}
}

// stallHeadline is in the past tense once the stall is over.
func stallHeadline(f *event.Finding, lasted time.Duration) string {
	open, closed := "has made no step", "made no step"
	if phase := run.Phase(f.Facts.Int("phase")); phase.Long() {
		open, closed = "has been in "+phase.Words(), "was in "+phase.Words()
	} else if f.Signal == event.GPUPower {
		open, closed = "has probably hung: its GPUs have been spinning", "probably hung: its GPUs spun"
	}
	if f.Closed {
		open = closed
	}
	culprit := run.SilentWords(f)
	if f.Facts.Text("culprit") == culpritLags {
		culprit = words.Rank(*f.Rank, f.Node) + " stopped first"
	}
	return open + " for " + words.Duration(lasted) + words.If(culprit != "", "; %s", culprit)
}

func stallWords(f *event.Finding) kind.Words {
	var lastStep, usual string
	if f.OnsetStep != nil {
		lastStep = fmt.Sprintf("The last step was %d.", *f.OnsetStep)
		usual = words.If(f.Signal != event.GPUPower, "Its longest normal gap between steps is %s.", words.Span(f.Usual))
	}
	if phase := run.Phase(f.Facts.Int("phase")); phase.Long() {
		usual = fmt.Sprintf("The limit for %s is %s.", phase.Words(), words.Span(f.Facts.Number("limit")))
	}
	alive := map[witnessKind]string{
		bySDK: "Its heartbeats go on.", byBystander: "Its heartbeats go on.", byLog: "Its log is still being read, and shows no new step.",
	}[witnessKind(f.Facts.Int("witness"))]
	gpus := map[string]string{
		"idle": "Its GPUs are idle.",
		"low":  "Its GPUs are fully used at under a third of their power limit, as when they wait for a rank that has not joined.",
		"spinning": fmt.Sprintf("Its GPUs are fully used at %.0f W, against a working %.0f W, as when they wait in a collective.",
			f.Facts.Number("watts"), f.Facts.Number("working_watts")),
	}[f.Facts.Text("gpus")]
	return kind.Words{
		Predicate: stallHeadline(f, time.Duration(f.Facts.Number("length")*float64(time.Second))),
		Summary: words.Sentences(lastStep, usual, alive, gpus, culpritWords(f),
			words.If(f.Facts.Is("quotes_other"), "The stack is rank %d's.", f.Facts.Int("quoted_rank")), run.HostLoadWords(f.Facts)),
		Advice: words.If(f.Quote != "", "Look at the stack and at the end of the log. If the job is stuck there, end it and submit it again."),
	}
}

func culpritWords(f *event.Finding) string {
	switch f.Facts.Text("culprit") {
	case culpritLags:
		return fmt.Sprintf("%s stopped first, at step %d.", words.Capital(words.Rank(*f.Rank, f.Node)), f.Facts.Int("culprit_step"))
	case culpritAwaited:
		return words.Capital(words.Rank(*f.Rank, f.Node)) + " stopped first: it is the only rank that is not waiting in a collective."
	case culpritIdleGPU:
		return fmt.Sprintf("Only GPU %s on %s is idle, so the others probably wait for it.", f.Device, f.Node)
	}
	silent := run.SilentWords(f)
	return words.If(silent != "", "%s while the other ranks still answer.", words.Capital(silent))
}
