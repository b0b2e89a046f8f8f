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
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/internal/app/apiclient"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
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
	// Choices are what the flags ask to be done.
	Choices event.Choices
	// Site, if set, is a server that may watch the same job.
	Site *apiclient.Client

	// hintAfter, if set, replaces the constant.
	hintAfter time.Duration
}

// Run returns the exit status of the command's last try, as a shell gives it. An error means that the command did not start.
func Run(ctx context.Context, o Options) (int, error) {
	r := runner{Options: o, signals: catchSignals(), console: &console{to: o.Stderr}, restoreModes: saveModes(o.Stdin, o.Stdout, o.Stderr)}
	defer signal.Stop(r.signals)
	r.Stderr = messages{r.console}
	j := describe(o.Command, o.Settings.Agent, os.LookupEnv)
	sending, cancel := context.WithCancel(ctx)
	defer cancel()
	// A try's last alerts are sent while the next one runs.
	var tries sync.WaitGroup
	for j.tries = j.loadTries(o.reactions()); ; j.restarts++ {
		w := newWatcher(&r.Options, j)
		status, err := r.try(ctx, w)
		tries.Go(func() { w.close(sending) })
		if j.tries = w.tries(); w.actor.endedBy() == event.ActRestart && !w.actor.interrupted.Load() {
			continue
		}
		// A requeue's own signal must not cut off the message that tells of it.
		if !w.requeuing.Load() {
			j.dropTries()
			defer r.onStop(cancel)()
		}
		tries.Wait()
		return status, err
	}
}

// runner is what the command's tries share.
type runner struct {
	Options
	signals      chan os.Signal
	console      *console
	restoreModes func(ending)
}

// try runs the command once, and returns when the engine has said all that it will.
func (r *runner) try(ctx context.Context, w *watcher) (int, error) {
	cmd := exec.Command(r.Command[0], r.Command[1:]...)
	if errors.Is(cmd.Err, exec.ErrDot) {
		cmd.Err = nil // The user's own PATH says so, and their shell would run it.
	}
	cmd.Stdin, cmd.Env = r.Stdin, append(os.Environ(), w.environment()...)
	outputs, err := tap(cmd, r.Stdout, r.console, w.stream)
	if err == nil {
		err = cmd.Start()
	}
	outputs.start()
	if err != nil {
		outputs.finish()
		return statusOfStart(err), fmt.Errorf("cannot run the command: %w", err)
	}
	w.actor.start(cmd.Process)
	w.start(ctx)
	running, ended := context.WithCancel(ctx)
	w.working.Go(func() { w.hintIfNoProgress(running, cmp.Or(r.hintAfter, hintAfter)) })
	end := supervise(cmd, r.signals, outputs, w.actor)
	ended()
	defer r.onStop(w.actor.interrupt)()
	outputs.finish()
	r.restoreModes(end)
	w.finish(end)
	// A job that was cut short must not look complete to what depends on it.
	if end.status == 0 && w.actor.endedBy() != "" {
		return statusSignalled + int(syscall.SIGTERM), nil
	}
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
func supervise(cmd *exec.Cmd, signals <-chan os.Signal, outputs *taps, a *actor) (end ending) {
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	for {
		select {
		case s := <-signals:
			if asksToStop(s) {
				end.stopped = true
				a.interrupt()
			}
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
				if asksToStop(<-signals) {
					end.stopped = true
					a.interrupt()
				}
			}
			a.exit.Store(&end)
			return end
		}
	}
}

// onStop calls stop whenever a signal asks for that, until the function that it returns is called.
func (r *runner) onStop(stop func()) (release func()) {
	released, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for {
			select {
			case s := <-r.signals:
				if asksToStop(s) {
					stop()
				}
			case <-released:
				return
			}
		}
	}()
	return func() {
		close(released)
		<-done
	}
}
