package wrap

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/mattn/go-shellwords"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// execTimeout is less than the engine waits for an outcome.
const execTimeout = 4 * time.Minute

// SplitCommand cuts an exec's command into words at spaces outside quotes. It expands nothing.
func SplitCommand(command string) ([]string, error) {
	parser := shellwords.Parser{}
	words, err := parser.Parse(command)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%.80q has a quote or a bracket that is not closed", command)
	case parser.Position >= 0:
		return nil, fmt.Errorf("%.80q is run with no shell, so it cannot hold ; & | < or >: put those in a script", command)
	case len(words) == 0 || words[0] == "":
		return nil, errors.New("exec names no program")
	}
	return words, nil
}

// execute runs the owner's command. What is known of the fault is in its environment, and never among its arguments.
func (w *watcher) execute(ctx context.Context, r *action.Request, pid int) error {
	words, err := SplitCommand(r.With)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, execTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), w.facts(r, pid)...), w.options.Stderr, w.options.Stderr
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, stragglerWait
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	switch err = cmd.Run(); {
	case errors.Is(err, exec.ErrWaitDelay):
		return nil // It succeeded, and left something running.
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("the command was cut short: %w", ctx.Err())
	}
	return err
}

func (w *watcher) facts(r *action.Request, pid int) (variables []string) {
	add := func(name, value string) {
		variables = append(variables, "JOBWATCH_"+name+"="+strings.ReplaceAll(value, "\x00", ""))
	}
	inc := w.engine.incident(r.Incident)
	var f event.Finding
	for _, found := range inc.Findings {
		if found.Kind == r.Kind && f.Kind == "" {
			f = found
		}
	}
	var rank, step, checkpoint string
	if f.Rank != nil {
		rank = strconv.Itoa(*f.Rank)
	}
	if len(inc.Jobs) > 0 {
		if checkpoint = inc.Jobs[0].Checkpoint; inc.Jobs[0].LastStep != nil {
			step = fmt.Sprint(*inc.Jobs[0].LastStep)
		}
	}
	add("JOB", w.job.id)
	add("PID", strconv.Itoa(pid))
	add("KIND", string(r.Kind))
	add("INCIDENT", r.Incident)
	add("TITLE", inc.Title)
	add("SUMMARY", f.Summary)
	add("QUOTE", f.Quote)
	add("NODE", f.Node)
	add("RANK", rank)
	add("STEP", step)
	add("CHECKPOINT", checkpoint)
	return variables
}
