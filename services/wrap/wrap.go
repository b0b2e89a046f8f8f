// Package wrap watches one command with no server and no root. The command's input, output,
// signals and exit status pass through, and no failure of the watching ever stops it.
package wrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/internal/app/apiclient"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
)

// A shell's statuses for a command that could not start, and the base of those for one that a signal ended.
const (
	statusCannotRun = 126
	statusNotFound  = 127
	statusSignalled = 128
)

// flushTimeout is how long the last alerts may hold up the exit.
const flushTimeout = siteLag + 15*time.Second

// Options say what to run, and whom to tell.
type Options struct {
	Command        []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Settings       settings.Settings
	Channels       channel.Set
	Runbooks       *runbooks.Library
	Log            *zap.Logger
	// Finished asks that the owner be told when the command ends.
	Finished bool
	// Site, if set, is a server that may watch the same job.
	Site *apiclient.Client

	// hintAfter, if set, replaces the constant.
	hintAfter time.Duration
}

// Run returns the command's exit status, as a shell gives it. An error means that the command did not start.
func Run(ctx context.Context, o Options) (int, error) {
	signals := catchSignals()
	defer signal.Stop(signals)
	restoreModes := saveModes(o.Stdin, o.Stdout, o.Stderr)
	stderr := &console{to: o.Stderr}
	o.Stderr = messages{stderr}
	w := newWatcher(&o, describe(o.Command, o.Settings.Agent, os.LookupEnv))
	defer w.close()

	cmd := exec.Command(o.Command[0], o.Command[1:]...)
	if errors.Is(cmd.Err, exec.ErrDot) {
		cmd.Err = nil // The user's own PATH says so, and their shell would run it.
	}
	cmd.Stdin, cmd.Env = o.Stdin, append(os.Environ(), w.environment()...)
	outputs, err := tap(cmd, o.Stdout, stderr, w.stream)
	if err == nil {
		err = cmd.Start()
	}
	outputs.start()
	if err != nil {
		outputs.finish()
		return statusOfStart(err), fmt.Errorf("cannot run the command: %w", err)
	}
	w.start(ctx)
	running, ended := context.WithCancel(ctx)
	w.working.Go(func() { w.hintIfNoProgress(running, cmp.Or(o.hintAfter, hintAfter)) })
	end := supervise(cmd, signals, outputs)
	ended()
	outputs.finish()
	restoreModes(end)

	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	go cancelOnStop(ctx, cancel, signals)
	w.finish(ctx, end)
	return end.status, nil
}

func statusOfStart(err error) int {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return statusNotFound
	}
	return statusCannotRun
}

// ending is how the command ended.
type ending struct {
	status int
	// stopped is set when somebody asked it to end, which is no crash.
	stopped bool
}

// supervise passes signals on until the command has ended.
func supervise(cmd *exec.Cmd, signals <-chan os.Signal, outputs *taps) (end ending) {
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	for {
		select {
		case s := <-signals:
			end.stopped = end.stopped || asksToStop(s)
			outputs.prepareFor(s)
			forward(s, cmd.Process)
		case <-exited:
			end.status = cmd.ProcessState.ExitCode()
			if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				end.status = statusSignalled + int(status.Signal())
				end.stopped = end.stopped || asksToStop(status.Signal()) || status.Signal() == syscall.SIGPIPE
			}
			// A signal to the whole process group may end the command before it is seen here.
			for len(signals) > 0 {
				end.stopped = asksToStop(<-signals) || end.stopped
			}
			return end
		}
	}
}

func cancelOnStop(ctx context.Context, cancel func(), signals <-chan os.Signal) {
	for {
		select {
		case s := <-signals:
			if asksToStop(s) {
				cancel()
			}
		case <-ctx.Done():
			return
		}
	}
}
