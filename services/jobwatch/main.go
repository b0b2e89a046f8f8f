// Command jobwatch watches a shared GPU cluster, and tells a job's owner when it is being hurt.
// Each of its commands has a file.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/jobwatch-hpc/jobwatch/ingest/follow"
)

// The exit statuses.
const (
	exitFailed = 1
	exitUsage  = 2
)

func main() {
	follow.RunIfChild()
	os.Exit(execute(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// execute runs one command line, and returns its exit status.
func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	stdout, stderr = &terminal{raw: stdout}, &terminal{raw: stderr}
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr}
	root := a.root()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	exit, explicit := errors.AsType[*exitError](err)
	switch {
	case explicit && exit.cause == nil:
		return exit.status
	case explicit:
		fmt.Fprintln(stderr, "jobwatch:", err)
		return exit.status
	case !a.started:
		fmt.Fprintf(stderr, "jobwatch: %v\nRun '%s --help' for usage.\n", err, cmd.CommandPath())
		return exitUsage
	}
	fmt.Fprintln(stderr, "jobwatch:", err)
	return exitFailed
}

// exitError ends a command with a status. Its cause is nil when the error has already been printed.
type exitError struct {
	status int
	cause  error
}

func (e *exitError) Error() string { return fmt.Sprint(e.cause) }

func usagef(format string, args ...any) error {
	return &exitError{exitUsage, fmt.Errorf(format, args...)}
}

// needs checks the number of arguments, and names them when it is wrong. A negative most is no limit.
func needs(what string, least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			return fmt.Errorf("%s takes %s", cmd.Name(), what)
		}
		return nil
	}
}
