package progress

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/detectors/stats"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/stacks"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// The evidence that can single out a stall's culprit, other than a rank's silence.
const (
	culpritLags    = "lags"
	culpritStacks  = "stacks"
	culpritIdleGPU = "idle_gpu"
)

func (st *stall) finding(r *run.Run) event.Finding {
	s, at, gpus := &st.Silence, st.Witness.At, &r.GPUs
	length := at.Since(s.Onset)
	by := st.Witness.By
	if s.ByProcesses {
		by = byProcesses
	}
	f := event.Finding{
		Waste: 1, Signal: event.StepSeconds, Value: length.Seconds(), Usual: s.Gap.Seconds(),
		Facts: event.Facts{"length": length, "witness": by, "phase": s.Phase, "limit": s.Limit},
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
	// A job that merely sleeps while it owes no step may mean to.
	f.Facts["rests"], f.Facts["stepless"] = s.Stepless && s.Sign == run.SignAsleep, s.Stepless
	if !r.HoldsGPUs() && (r.Lead().Stepped() || s.ByProcesses) && !r.Trains() || f.Facts.Is("rests") {
		f.Severity = event.Warning
	}
	if node, share := r.Processes.Memory(); share >= 0.9 {
		f.Facts["full_node"], f.Facts["memory_share"] = node, min(share, 1)
	}
	blame(&f, r, at)
	r.AddHostLoad(f.Facts, at)
	return f
}

// blame names the rank or the GPU that the evidence singles out, if any, and quotes a stack.
func blame(f *event.Finding, r *run.Run, at stats.Instant) {
	sdk := &r.SDK
	f.Stacks, f.Facts["no_stacks"] = r.Stacks(at)
	verdict, silent := stacks.Judge(f.Stacks), sdk.SilentRanks()
	if odd := &verdict.Odd; len(odd.Ranks) > 0 && (len(silent) == 0 || odd.State != "") {
		f.Facts["culprit"], f.Quote, f.Place = culpritStacks, strings.Join(odd.Frames, "\n"), stacks.Line(odd)
		if len(odd.Ranks) == 1 {
			f.Rank, f.Device = new(odd.Ranks[0]), sdk.DeviceOf(odd.Ranks[0])
		}
		if len(odd.Nodes) == 1 {
			f.Node = odd.Nodes[0]
		}
		return
	}
	if len(silent) > 0 {
		run.BlameSilent(f, silent)
		f.Quote = sdk.StackOf(silent[0])
		return
	}
	if rank := sdk.Laggard(); rank != nil {
		rank.Blame(f)
		f.Quote, f.Facts["culprit"], f.Facts["culprit_step"] = sdk.StackOf(rank), culpritLags, rank.Last.Step
		return
	}
	if g := r.GPUs.OddOneOut(at); g != nil {
		f.Node, f.Device, f.Facts["culprit"] = g.Node, g.Device, culpritIdleGPU
	}
	if len(f.Stacks) == 1 {
		f.Quote, f.Place = strings.Join(f.Stacks[0].Frames, "\n"), stacks.Line(&f.Stacks[0])
	}
	// A stack that has no frames to group, as a Go program's, is quoted whole.
	if i := slices.IndexFunc(sdk.Ranks, func(r *run.Rank) bool { return r.Doing == stacks.Unknown && sdk.StackOf(r) != "" }); i >= 0 {
		f.Quote, f.Facts["quotes_other"], f.Facts["quoted_rank"] = sdk.StackOf(sdk.Ranks[i]), true, sdk.Ranks[i].Number
	}
}

// whereWords is what the stacks show, unless other evidence has named a rank.
func whereWords(f *event.Finding) string {
	if f.Facts.Text("culprit") == culpritLags || f.Facts.Int("silent_ranks") > 0 {
		return ""
	}
	return stacks.Judge(f.Stacks).Clause
}

// stallHeadline is in the past tense once the stall is over.
func stallHeadline(f *event.Finding, lasted time.Duration) string {
	if f.Facts == nil {
		return "" // An earlier release found it, and kept only the words.
	}
	open, closed := "has made no step", "made no step"
	phase, where := run.Phase(f.Facts.Int("phase")), whereWords(f)
	if f.Facts.Is("rests") {
		open, closed = "holds its GPUs and has done nothing", "held its GPUs and did nothing"
	} else if where != "" && !f.Closed {
		return "has hung" + words.If(phase.Long(), " in %s", phase.Words()) + ": " + where
	} else if where != "" || f.Facts.Is("stepless") {
		open, closed = "has hung", "hung"
	} else if phase.Long() {
		open, closed = "has been in "+phase.Words(), "was in "+phase.Words()
	} else if f.Signal == event.GPUPower {
		open, closed = "has probably hung: its GPUs have been spinning", "probably hung: its GPUs spun"
	}
	culprit := run.SilentWords(f)
	if f.Facts.Text("culprit") == culpritLags {
		culprit = words.Rank(*f.Rank, f.Node) + " stopped first"
	} else if culprit == "" && where != "" && f.Rank != nil {
		culprit = words.Rank(*f.Rank, f.Node) + " held it up"
	}
	return kind.Tense(f, open, closed) + " for " + words.Duration(lasted) + words.If(culprit != "", "; %s", culprit)
}

func stallWords(f *event.Finding) kind.Words {
	var lastStep, usual string
	if f.OnsetStep != nil {
		lastStep = fmt.Sprintf("The last step %s %d.", kind.Tense(f, "was", "before it was"), *f.OnsetStep)
		usual = words.If(f.Signal != event.GPUPower && f.Usual > 0, "Its longest normal gap between steps is %s.", words.Span(f.Usual))
	}
	phase, length := run.Phase(f.Facts.Int("phase")), words.Span(f.Facts.Number("length"))
	if f.Facts.Is("stepless") {
		usual = words.If(phase.Long(), "It is in %s.", phase.Words())
	} else if phase.Long() {
		usual = fmt.Sprintf("The limit for %s is %s.", phase.Words(), words.Span(f.Facts.Number("limit")))
	}
	const beating = kind.AtDetection + "its heartbeats went on."
	alive := map[witnessKind]string{
		bySDK: beating, byBystander: beating, byLog: kind.AtDetection + "its log was still being read, and showed no new step.",
		byProcesses: fmt.Sprintf(kind.AtDetection+"its processes had done no work for %s.", length),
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
			words.If(f.Facts.Is("quotes_other"), "The stack is rank %d's.", f.Facts.Int("quoted_rank")), run.HostLoadWords(f.Facts),
			words.If(f.Facts.Text("full_node") != "", "On %s it uses %.0f%% of its memory limit.", f.Facts.Text("full_node"), 100*f.Facts.Number("memory_share")),
			words.If(f.Facts.Text("no_stacks") != "", "Its stacks could not be taken: %s.", strings.TrimSuffix(f.Facts.Text("no_stacks"), "."))),
		Advice: stallAdvice(f),
	}
}

func stallAdvice(f *event.Finding) string {
	verdict := stacks.Judge(f.Stacks)
	switch {
	case f.Facts.Is("rests"):
		return "If it has nothing left to do, end it, so that others can use its GPUs."
	case verdict.Trouble == stacks.Stopped:
		return "Something sent it a stop signal, or a debugger holds it. Let it go on with kill -CONT, or end the job and submit it again."
	case verdict.Trouble == stacks.Blocked:
		return "It goes on by itself once the file system answers. If that takes long, tell the operators."
	case verdict.Trouble == stacks.Mismatch:
		return "Every rank must make the same collective calls in the same order. Look for a branch that only some take, or uneven batches. Then submit it again."
	case verdict.Trouble == stacks.Exited:
		return "Find in the log why that rank ended early or never started, and check that all ranks get as many batches. Then submit it again."
	}
	return words.If(f.Quote != "", "Look at the stack and at the end of the log. If the job is stuck there, end it and submit it again.")
}

func culpritWords(f *event.Finding) string {
	switch f.Facts.Text("culprit") {
	case culpritLags:
		return fmt.Sprintf("%s stopped first, at step %d.", words.Capital(words.Rank(*f.Rank, f.Node)), f.Facts.Int("culprit_step"))
	case culpritIdleGPU:
		return fmt.Sprintf("Only GPU %s on %s is idle, so the others probably wait for it.", f.Device, f.Node)
	}
	if where := whereWords(f); where != "" && (f.Closed || f.Facts.Is("rests")) {
		return "At the time: " + where + "."
	}
	silent := run.SilentWords(f)
	return words.If(silent != "", "%s while the other ranks still answer.", words.Capital(silent))
}
