//go:build !linux

package procs

import (
	"os"
	"os/exec"
	"time"
)

const errNotLinux lastingError = "stacks are taken only on Linux"

func runReader(*exec.Cmd, int, bool, func(*os.Process)) error { return errNotLinux }

func cpuClock(int) time.Duration { return 0 }

func mayTrace() bool { return false }

func sampleAddresses(int) (stop func() []uint64, err error) { return nil, errNotLinux }

func tcpConnections() map[uint32]connection { return nil }
