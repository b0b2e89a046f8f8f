//go:build !linux

package asuser

import "os/exec"

// Start starts the command. Only Linux has ambient capabilities to keep from it.
func Start(command *exec.Cmd, _ bool) error { return command.Start() }
