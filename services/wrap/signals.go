package wrap

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// catchSignals leaves alone those that are ignored, as under nohup, so that the command ignores them too.
func catchSignals() chan os.Signal {
	signals := make(chan os.Signal, 32)
	for _, s := range []os.Signal{
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2,
		syscall.SIGALRM, syscall.SIGABRT, syscall.SIGXCPU, syscall.SIGCONT, syscall.SIGWINCH, syscall.SIGPIPE,
	} {
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	return signals
}

func asksToStop(s os.Signal) bool {
	return s == syscall.SIGHUP || s == syscall.SIGINT || s == syscall.SIGQUIT || s == syscall.SIGTERM
}

// forward passes a signal on, unless the command has had its own: a second Ctrl-C would cut a checkpoint short.
func forward(s os.Signal, to *os.Process) {
	fromKeyboard := (s == syscall.SIGINT || s == syscall.SIGQUIT) && inForeground()
	if s != syscall.SIGPIPE && !fromKeyboard {
		_ = to.Signal(s) // It fails only when the command has just ended.
	}
}

// inForeground reports whether a terminal sends its keys' signals to this process group, which the command shares.
func inForeground() bool {
	for fd := range 3 {
		if group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP); err == nil {
			return group == syscall.Getpgrp()
		}
	}
	return false
}
