//go:build !linux

package follow

import (
	"os"
	"os/exec"
	"time"
)

func executable() (string, error) { return os.Executable() }

func birth(*os.File) (time.Time, bool) { return time.Time{}, false }

func startUnprivileged(command *exec.Cmd) error { return command.Start() }

func awaitWrites([]string, time.Duration) []string { return nil }
