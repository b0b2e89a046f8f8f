package progress

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/run"
	"github.com/jobwatch-hpc/jobwatch/internal/diagnosis"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/kind"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

const (
	// exitTime is how long a job that has crashed may take to give up its GPUs.
	exitTime = 3 * time.Minute
	// goodWhile is how long a job must have held GPUs for its failure to be a warning, even if the scheduler has said all that is known.
	goodWhile = 30 * time.Minute
)

func (d *crash) finding(r *run.Run) event.Finding {
	f := event.Finding{Waste: 1, Facts: event.Facts{"state": d.State, "reason": d.Reason, "exit_code": d.ExitCode, "wastes": d.wastesGPUs(r)}}
	failure := diagnosis.Failure{Class: d.Class, ExitCode: d.ExitCode, Step: r.LastStep().Step, PlannedSteps: r.Planned(), Trains: r.Trains()}
	if err := d.Error; err != nil {
		f.Quote, f.Node, f.Device = err.Text, err.Node, err.Device
		maps.Copy(f.Facts, event.Facts{"error": true, "stepped": err.When.Stepped, "step": err.When.Step, "sequel": d.Sequel})
		if err.Ranked {
			f.Rank = new(err.Rank)
		}
		failure.Text, failure.Node, failure.Rank = err.Text, err.Node, f.Rank
		if err.Class != event.ClassFailed || d.Class == "" {
			failure.Class = err.Class
		}
	}
	d.blameAbsent(r, &failure, &f)
	found := d.settings.Diagnoses.Diagnose(failure)
	f.Variant, f.Place, f.Severity = string(failure.Class), found.Place, d.severity(r, &failure, found.Specific)
	maps.Copy(f.Facts, event.Facts{
		"diagnosis": found.Name, "summary": found.Summary, "specific": found.Specific, "advice": found.Advice, "blame": found.Blame,
		kind.Signature: signature(&failure, &found), "held": heldFor(r), "one_process": len(r.SDK.Ranks) == 1 && r.SDK.Ranks[0].Number == 0,
	})
	return f
}

// severity keeps critical for the cluster's faults and for GPUs that are being wasted now. A job's
// own failure is a warning only if that tells its owner more than the scheduler does, or if it cost much.
func (d *crash) severity(r *run.Run, failure *diagnosis.Failure, specific bool) event.Severity {
	class := failure.Class
	quoted := failure.Text != "" && class != event.ClassFailed && class != event.ClassSignal
	switch {
	case ofHardware(class), d.wastesGPUs(r) && !r.Interactive:
		return event.Critical
	case r.Interactive, class == event.ClassTimeLimit:
	case specific, quoted, heldFor(r) >= goodWhile, d.Exited, !r.Scheduled:
		return event.Warning
	}
	return event.Info
}

// heldFor is how long the job has had GPUs.
func heldFor(r *run.Run) time.Duration {
	if !r.HoldsGPUs() || r.Started == 0 {
		return 0
	}
	return cmp.Or(r.EndedAt, r.LastHeard()).Since(r.Started)
}

// wastesGPUs reports whether the job has kept its GPUs since it died, and they have done nothing.
func (d *crash) wastesGPUs(r *run.Run) bool {
	err, gpus := d.Error, &r.GPUs
	return err != nil && !err.traits().final && !r.Ended && !r.Waiting() && err.When.At != 0 &&
		gpus.Seen.Since(max(err.lastSign(), gpus.Worked, r.Log.Polls.Grew)) >= exitTime && (gpus.Spinning(gpus.Seen) || gpus.Seen.Since(gpus.Busy) >= exitTime)
}

func crashBlame(f *event.Finding) event.Blame {
	if ofHardware(event.ErrorClass(f.Variant)) {
		return event.BlameCluster
	}
	return cmp.Or(event.Blame(f.Facts.Text("blame")), f.Blame, event.BlameUnknown)
}

// particulars are what differs between repeats of one error: paths, and numbers with their units.
var particulars = regexp.MustCompile(`\S*/\S*|\d[\w.]*(?: [KMGT]i?B| bytes)?`)

// signature tells one failure from another.
func signature(failure *diagnosis.Failure, found *diagnosis.Diagnosis) string {
	line, _, _ := strings.Cut(failure.Text, "\n")
	if failure.Class == event.ClassFailed || failure.Class == event.ClassTimeLimit {
		line = ""
	}
	return found.Name + " " + found.Place + " " + particulars.ReplaceAllString(line[:min(len(line), 120)], "")
}

// sameFailure groups one user's repeats of a failure. With no error to go by, the jobs must also have one name.
func sameFailure(f *event.Finding, runs []*jobs.Run) []string {
	class := event.ErrorClass(f.Variant)
	if len(runs) == 0 || runs[0].User == "" || runs[0].Interactive || f.Ending != "" || ofHardware(class) || class == event.ClassTimeLimit {
		return nil
	}
	return []string{runs[0].User + " " + f.Facts.Text(kind.Signature) + words.If(f.Quote == "" || class == event.ClassFailed, " %s", runs[0].Name)}
}

// sameLostNode groups the jobs that one node took with it, where the scheduler is never seen to have it down.
func sameLostNode(f *event.Finding, runs []*jobs.Run) []string {
	if event.ErrorClass(f.Variant) != event.ClassNodeFailure || len(runs) == 0 {
		return nil
	}
	return runs[0].NodeNames()
}

func ofHardware(class event.ErrorClass) bool {
	return class == event.ClassNodeFailure || class == event.ClassECC
}

var exceptionName = regexp.MustCompile(`^(?:\w+\.)*([A-Z]\w{0,40}(?:Error|Exception|Iteration))(?:[:\n]|$)`)

func crashWords(f *event.Finding) kind.Words {
	w := kind.Words{Predicate: f.Facts.Text("summary"), Advice: f.Facts.Text("advice")}
	if name := exceptionName.FindStringSubmatch(f.Quote); name != nil && !f.Facts.Is("specific") {
		w.Predicate = "crashed with " + name[1]
	}
	if f.Facts.Is("wastes") {
		w.Predicate += ", and still holds its GPUs"
		w.Advice = "End the job, since its GPUs do nothing. " + w.Advice
	}
	if event.ErrorClass(f.Variant) == event.ClassFailed && f.Quote != "" {
		w.Summary = "No error was recognised, so the last lines of its log are quoted."
	} else if f.Facts.Is("error") && (f.Quote != "" || event.ErrorClass(f.Variant) != event.ClassFailed && !f.Facts.Is("arrivals")) {
		who, sequel := "The job", errorClasses[event.ErrorClass(f.Facts.Text("sequel"))].headline
		if f.Rank != nil && !f.Facts.Is("one_process") && !f.Facts.Is("arrivals") {
			who = words.Capital(words.Rank(*f.Rank, f.Node))
		}
		w.Summary = fmt.Sprintf("%s stopped at this error%s.%s", who,
			words.If(f.Facts.Is("stepped"), " after step %d", f.Facts.Int("step")), words.If(sequel != "", " The job then %s.", sequel))
	}
	state, reason, code := f.Facts.Text("state"), f.Facts.Text("reason"), f.Facts.Int("exit_code")
	w.Summary = words.Sentences(w.Summary, words.If(state != "", "The job's final state is %s%s%s.",
		strings.ToUpper(state), words.If(reason != "", " (%s)", reason), words.If(code != 0, ", with exit code %d", code)),
		words.If(f.Facts.Number("held") >= goodWhile.Seconds(), "It had held its GPUs for %s.", words.Span(f.Facts.Number("held"))))
	return w
}
