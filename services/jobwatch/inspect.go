package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/arrivals"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/words"
	"github.com/jobwatch-hpc/jobwatch/replay/recording"
)

func (a *app) inspect() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "inspect FILE...",
		Short: "Show what jobwatch reads from a file",
		Long: `Show what jobwatch reads from any supported file, which it recognises by content,
or from a copy of /sys or /proc. A FILE of - is standard input.

A line that cannot be read is named on standard error, and its neighbours are still read.
The exit status is 1 when a whole file cannot be read.`,
		Example: `  jobwatch inspect slurm-4242.out
  squeue --json | jobwatch inspect - --json
  jobwatch inspect /sys`,
		Args: needs("one or more files", 1, -1),
		RunE: func(_ *cobra.Command, paths []string) error {
			out := bufio.NewWriter(a.stdout)
			var failed error
			for _, path := range paths {
				readable := a.inspectFile(out, path, asJSON)
				if !readable {
					failed = &exitError{status: exitFailed}
				}
				if err := out.Flush(); err != nil {
					return err
				}
			}
			return failed
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print event lines")
	return cmd
}

// inspectFile reports whether the file could be read.
func (a *app) inspectFile(out io.Writer, path string, asJSON bool) bool {
	var found summary
	sink := &fileSink{stderr: a.stderr, emit: found.add}
	if asJSON {
		sink.emit = func(e event.Event) {
			if line, err := e.MarshalLine(); err != nil {
				sink.Problem(fmt.Errorf("%s: %w", path, err))
			} else {
				fmt.Fprintf(out, "%s\n", line)
			}
		}
	}
	format, err := a.readFile(ingest.File{Name: path}, sink)
	sink.close(path)
	if !asJSON && format != "" {
		found.write(out, path, format)
	}
	if err != nil {
		fmt.Fprintln(a.stderr, "jobwatch:", err)
	}
	return err == nil && (sink.events > 0 || sink.problems == 0)
}

// readFile reads a file of any format, or standard input for "-", and returns the format's name.
func (a *app) readFile(file ingest.File, sink ingest.Sink) (string, error) {
	recordings := recording.Format()
	file.Zone = a.zone
	if file.Name == "-" {
		file.Name = "stdin"
		return sources.Read(a.settings.Sources, a.stdin, file, sink, recordings)
	}
	return sources.ReadPath(a.settings.Sources, file, sink, recordings)
}

// shownProblems is how many of a file's problems are printed.
const shownProblems = 100

// fileSink passes a file's events on, and prints its problems.
type fileSink struct {
	stderr           io.Writer
	emit             func(event.Event)
	events, problems int
}

func (s *fileSink) Emit(e event.Event) {
	s.events++
	s.emit(e)
}

func (s *fileSink) Problem(err error) {
	s.problems++
	if s.problems <= shownProblems {
		fmt.Fprintln(s.stderr, "jobwatch:", event.Printable(err.Error()))
	}
}

func (s *fileSink) close(path string) {
	if more := s.problems - shownProblems; more > 0 {
		fmt.Fprintf(s.stderr, "jobwatch: %s: %s more\n", path, words.Count(more, "problem"))
	}
}

// shownSubjects is how many jobs, devices and errors a summary describes.
const shownSubjects = 40

// summary is a file's events, cut down to what a person can read.
type summary struct {
	events      int
	first, last time.Time
	subjects    []*subject
	checkpoint  string
	truncated   bool
}

// subject is one job, device or error.
type subject struct {
	name, detail        string
	firstStep, lastStep int64
	lastStage           event.Stage
	plannedSteps        int64
	events              int
	ranges              map[event.Signal]*valueRange
}

type valueRange struct{ least, most, last float64 }

func (s *summary) add(e event.Event) {
	s.events++
	if !e.Time.IsZero() && (s.first.IsZero() || e.Time.Before(s.first)) {
		s.first = e.Time
	}
	if e.Time.After(s.last) {
		s.last = e.Time
	}
	s.checkpoint = cmp.Or(e.Checkpoint, s.checkpoint)
	name := subjectOf(&e)
	i := slices.IndexFunc(s.subjects, func(known *subject) bool { return known.name == name })
	if i < 0 && len(s.subjects) == shownSubjects {
		s.truncated = true
		return
	}
	if i < 0 {
		i = len(s.subjects)
		s.subjects = append(s.subjects, &subject{name: name, firstStep: e.Step, ranges: map[event.Signal]*valueRange{}})
	}
	s.subjects[i].add(&e)
}

func subjectOf(e *event.Event) string {
	job := "job " + e.Job
	if e.Attempt > 0 {
		job += fmt.Sprintf(" (attempt %d)", e.Attempt)
	}
	if e.Stage.Number > 1 {
		job += fmt.Sprintf(", stage %d", e.Stage.Number)
	}
	switch e.Type {
	case event.TypeJob:
		return job
	case event.TypeNode:
		return "node " + e.Node
	case event.TypeDevice:
		return strings.TrimSuffix(fmt.Sprintf("%s %s on %s", e.Family(), cmp.Or(e.Device, e.UUID), e.Node), " on ")
	case event.TypeError:
		return fmt.Sprintf("%s error of %s", e.Class, job)
	case event.TypeProcesses, event.TypeStacks:
		return fmt.Sprintf("%s of %s on %s", e.Type, job, e.Node)
	case event.TypeCollective:
		return fmt.Sprintf("rank %d of %s", e.Rank, job)
	case event.TypeStep, event.TypeHeartbeat, event.TypeHolding:
		return string(e.Type) + "s of " + job
	}
	return string(e.Type) + " events"
}

func (s *subject) add(e *event.Event) {
	s.events++
	switch {
	case e.Type == event.TypeJob && e.Spec != nil:
		s.detail = fmt.Sprintf("%s, user %s, account %s, %s", e.Spec.State,
			cmp.Or(e.Spec.User, "unknown"), cmp.Or(e.Spec.Account, "unknown"), words.Count(len(e.Spec.Nodes), "node"))
	case e.NodeStatus != nil:
		s.detail = e.NodeStatus.String()
	case e.Type == event.TypeStep:
		s.lastStep, s.plannedSteps, s.lastStage = e.Step, e.PlannedSteps, e.Stage
	case e.Type == event.TypeHeartbeat && e.Phase != "":
		s.detail = fmt.Sprintf("%s, the last in phase %s", words.Count(s.events, "event"), e.Phase)
	case e.Collective != nil:
		// A wait says more than a collective that has finished.
		if s.detail == "" || e.Collective.Waiting && !strings.HasPrefix(s.detail, "waits") {
			s.detail = arrivals.Describe(e.Collective)
		}
	case e.Type == event.TypeError:
		s.detail = cmp.Or(s.detail, fmt.Sprintf("%.200s", e.Text), "no text")
	default:
		s.detail = strings.TrimSuffix(words.Count(s.events, "event")+", "+e.Model, ", ")
	}
	for _, v := range e.Values {
		r := s.ranges[v.Signal]
		if r == nil {
			r = &valueRange{least: math.Inf(1), most: math.Inf(-1)}
			s.ranges[v.Signal] = r
		}
		r.last = v.Number
		if !math.IsNaN(v.Number) {
			r.least, r.most = min(r.least, v.Number), max(r.most, v.Number)
		}
	}
}

// steps describes a stage's steps, which have no detail.
func (s *subject) steps() string {
	text := fmt.Sprintf("%d read, from %d to %d", s.events, s.firstStep, s.lastStep)
	if s.plannedSteps > 0 {
		text += fmt.Sprintf(" of %d", s.plannedSteps)
	}
	stage := s.lastStage
	if stage.Work != "" {
		text += "; " + string(stage.Work)
	}
	if stage.Uneven {
		text += ", not judged for pace"
	}
	if stage.Loss != "" {
		text += fmt.Sprintf("; the loss is %q", stage.Loss)
	}
	if stage.Loss != "" && stage.LossRises {
		text += ", which may rise"
	}
	return text
}

func (s *summary) write(out io.Writer, path, format string) {
	fmt.Fprintf(out, "%s: %s, %s", path, format, words.Count(s.events, "event"))
	if s.last.After(s.first) {
		fmt.Fprintf(out, ", from %s to %s", stamp(s.first), stamp(s.last))
	}
	fmt.Fprintln(out)
	for _, subject := range s.subjects {
		fmt.Fprintf(out, "  %s\n", event.Printable(subject.name+": "+cmp.Or(subject.detail, subject.steps())))
		var rows [][]string
		for _, signal := range slices.Sorted(maps.Keys(subject.ranges)) {
			r := subject.ranges[signal]
			reading := fmt.Sprintf("%.6g", r.last)
			if r.least < r.most {
				reading += fmt.Sprintf(" (last; from %.6g to %.6g)", r.least, r.most)
			}
			rows = append(rows, []string{"    " + signal.String(), reading})
		}
		_ = writeTable(out, rows) // The caller's flush reports a failed write.
	}
	if s.checkpoint != "" {
		fmt.Fprintln(out, "  last checkpoint:", event.Printable(s.checkpoint))
	}
	if s.events == 0 && format == trainlog.FormatName {
		fmt.Fprintln(out, "  no step, loss or error was found (sources.logs.patterns can describe its lines)")
	}
	if s.truncated {
		fmt.Fprintln(out, "  and more: --json prints every event")
	}
}
