package wrap

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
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
	fromKeyboard := (s == syscall.SIGINT || s == syscall.SIGQUIT) && slices.ContainsFunc([]any{os.Stdin, os.Stdout, os.Stderr}, inForeground)
	if s != syscall.SIGPIPE && !fromKeyboard {
		_ = to.Signal(s) // It fails only when the command has just ended.
	}
}
