package wrap

import (
	"io/fs"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// withDescriptor calls use with the descriptor of a stream that is an open file. File.Fd would turn its deadlines off.
func withDescriptor(stream any, use func(fd int)) {
	if f, ok := stream.(*os.File); ok {
		if raw, err := f.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { use(int(fd)) })
		}
	}
}

// modesOf is nil for a stream that is not a terminal.
func modesOf(stream any) (modes *unix.Termios) {
	withDescriptor(stream, func(fd int) {
		if got, err := unix.IoctlGetTermios(fd, getTermios); err == nil {
			modes = got
		}
	})
	return modes
}

// setModes fails only on a terminal that has hung up, where modes no longer matter.
func setModes(terminal any, modes unix.Termios) {
	withDescriptor(terminal, func(fd int) { _ = unix.IoctlSetTermios(fd, setTermios, &modes) })
}

func sizeOf(terminal any) (size *unix.Winsize) {
	withDescriptor(terminal, func(fd int) {
		if got, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ); err == nil {
			size = got
		}
	})
	return size
}

// inForeground reports whether this process group, which the command shares, is in the foreground of a terminal.
// Only then does it get the keys' signals, and only then may it set the modes.
func inForeground(terminal any) (held bool) {
	withDescriptor(terminal, func(fd int) {
		group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
		held = err == nil && group == syscall.Getpgrp()
	})
	return held
}

// saveModes returns what puts the terminal's modes back. A shell does that for a command
// that a signal ends, but all it sees of this one is an exit status.
func saveModes(streams ...any) (restore func(ending)) {
	i := slices.IndexFunc(streams, inForeground)
	if i < 0 {
		return func(ending) {}
	}
	terminal, saved := streams[i], modesOf(streams[i])
	return func(end ending) {
		// In a pipeline the modes may be those of a pager, which is still running.
		if saved != nil && inForeground(terminal) && (end.status > statusSignalled || !slices.ContainsFunc(streams, isPipe)) {
			setModes(terminal, *saved)
		}
	}
}

func isPipe(stream any) bool {
	info := stat(stream)
	return info != nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0
}

// stat is nil for a stream that is not an open file.
func stat(stream any) (info fs.FileInfo) {
	if f, ok := stream.(*os.File); ok {
		info, _ = f.Stat()
	}
	return info
}
