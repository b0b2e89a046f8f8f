package main

import (
	"bufio"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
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
				if !a.inspectFile(out, path, asJSON) {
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
		fmt.Fprintf(s.stderr, "jobwatch: %s: %s more\n", path, incident.Count(more, "problem"))
	}
}
