package procs

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
)

// CheckStacks says with what stacks are taken on this host or, as an error, why they are not.
func (w *Watcher) CheckStacks(ctx context.Context) (string, error) {
	path, err := w.settings.findPySpy()
	if err != nil {
		return "", err
	}
	version, _, err := tool.Command{Path: path, Args: []string{"--version"}}.Output(ctx)
	if err != nil {
		return "", fmt.Errorf("cannot run %s: %w", path, err)
	}
	found := strings.TrimSpace(string(version)) + " at " + path
	switch strings.TrimSpace(readFile(w.host.Proc + "/sys/kernel/yama/ptrace_scope")) {
	case "1":
		found += "; with kernel.yama.ptrace_scope at 1, only the agent can read tasks that srun starts for jobwatch run"
	case "2":
		if !mayTrace() {
			return "", errors.New("py-spy is not allowed: with kernel.yama.ptrace_scope at 2 only the agent can take stacks, and jobwatch run cannot")
		}
	case "3":
		return "", errors.New("py-spy is not allowed: with kernel.yama.ptrace_scope at 3 nobody can take stacks. Set it to 2 or less, and reboot")
	}
	return found, nil
}
