//go:build !linux

package procs

import (
	"os"
	"os/exec"
)

func runReader(*exec.Cmd, int, bool, func(*os.Process)) error {
	return lastingError("stacks are taken only on Linux")
}
