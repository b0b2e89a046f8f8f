// Package tool runs the outside programs that sources read, and paces the costly ones.
package tool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/asuser"
)

// Find locates a program. One that the settings name must exist. Otherwise name is looked for
// in PATH and then in the folders, and ingest.ErrAbsent is returned if it is in none.
func Find(configured, name string, folders ...string) (string, error) {
	if configured != "" {
		return exec.LookPath(configured)
	}
	for _, folder := range append([]string{""}, folders...) {
		if path, err := exec.LookPath(filepath.Join(folder, name)); err == nil {
			return path, nil
		}
	}
	return "", ingest.ErrAbsent
}

// Beside locates a program in the folder of another, or returns ingest.ErrAbsent.
func Beside(other, name string) (string, error) {
	path, err := exec.LookPath(filepath.Join(filepath.Dir(other), name))
	if err != nil {
		return "", fmt.Errorf("%w: there is no %s beside %s", ingest.ErrAbsent, name, other)
	}
	return path, nil
}

// Command is one run of a program, in the C locale and with no shell.
type Command struct {
	Path  string
	Args  []string
	Stdin string
	// Unset drops the variables with this prefix, which would change what the program prints.
	Unset string
	// Set adds variables, as NAME=value.
	Set []string
	// Timeout is one minute by default.
	Timeout time.Duration
	// As is the user to run it as. That user can read its environment, so it gets only what finds a scheduler.
	As *syscall.Credential
}

// findsScheduler matches the variables that a program run as another user keeps.
var findsScheduler = regexp.MustCompile(`^(PATH|LD_LIBRARY_PATH|TZ|SLURM_CONF|SLURM_CONF_SERVER|PBS_CONF_FILE|PBS_SERVER|PBS_DEFAULT)=`)

// Stream hands the program's output to read, and returns the start of its standard error.
// The program's own failure is reported in preference to read's.
func (c Command) Stream(ctx context.Context, read func(io.Reader) error) (stderr string, err error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.Timeout, time.Minute))
	defer cancel()
	cmd := exec.CommandContext(ctx, c.Path, c.Args...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool {
		return c.Unset != "" && strings.HasPrefix(v, c.Unset) || c.As != nil && !findsScheduler.MatchString(v)
	}), "LC_ALL=C")
	cmd.Env = append(cmd.Env, c.Set...)
	output, input := io.Pipe()
	var errorOutput head
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(c.Stdin), input, &errorOutput
	// On a busy host, the end of a long answer may still be unread a second after its program has ended.
	cmd.WaitDelay = max(time.Second, c.Timeout/20)

	readErr := make(chan error, 1)
	go func() {
		readErr <- read(output)
		_, _ = io.Copy(io.Discard, output)
	}()
	err = c.run(cmd)
	input.Close()
	failure, name := <-readErr, filepath.Base(c.Path)
	stderr = strings.Join(strings.Fields(string(errorOutput)), " ")
	switch {
	case err != nil && ctx.Err() != nil:
		failure = fmt.Errorf("%s gave no answer: %w", name, ctx.Err())
	case err != nil:
		failure = fmt.Errorf("%s: %w", name, err)
	}
	if failure != nil && stderr != "" {
		failure = fmt.Errorf("%w: %s", failure, stderr)
	}
	return stderr, failure
}

func (c Command) run(cmd *exec.Cmd) error {
	if c.As == nil || int(c.As.Uid) == os.Geteuid() {
		return cmd.Run()
	}
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: c.As, Setsid: true}
	if err := asuser.Start(cmd, true); errors.Is(err, syscall.EPERM) {
		return errors.New("jobwatch may not take another user's ids: its unit needs CAP_SETUID and CAP_SETGID")
	} else if err != nil {
		return err
	}
	return cmd.Wait()
}

// Output returns all that the program prints, even when it fails.
func (c Command) Output(ctx context.Context) (stdout []byte, stderr string, err error) {
	stderr, err = c.Stream(ctx, func(r io.Reader) (err error) {
		stdout, err = ingest.Document(r, ingest.File{Name: filepath.Base(c.Path)})
		return err
	})
	return stdout, stderr, err
}

// head keeps the start of what is written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), 512-len(*h))]...)
	return len(p), nil
}

// Pace lets a source ask its tool less often than it is polled.
type Pace struct {
	last time.Time
	err  error
}

// Do calls ask if the interval has passed. Otherwise it returns the last result again, so that a failing source stays failed.
func (p *Pace) Do(now time.Time, interval time.Duration, ask func() error) error {
	// Allow 10% of jitter, or a poll that comes a little early would wait a whole interval more.
	if since := now.Sub(p.last); since < 0 || since >= interval-interval/10 {
		p.last, p.err = now, ask()
	}
	return p.err
}

// EveryPoll is the interval of a source that is cheap to read.
const EveryPoll = 0

// Source makes a live source of a function, which it calls at most once in an interval.
func Source(name string, interval time.Duration, read func(context.Context, ingest.Sink) error) ingest.Source {
	return &source{name: name, interval: interval, read: read}
}

type source struct {
	name     string
	interval time.Duration
	read     func(context.Context, ingest.Sink) error
	pace     Pace
}

func (s *source) Name() string { return s.name }

func (s *source) Poll(ctx context.Context, now time.Time, sink ingest.Sink) error {
	return s.pace.Do(now, s.interval, func() error { return s.read(ctx, sink) })
}
