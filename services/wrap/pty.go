package wrap

import (
	"errors"
	"os"
	"sync"
	"syscall"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// pseudoTerminal stands in for the user's terminal as an output of the command.
// The command keeps its input, its controlling terminal and its process group, so that
// the kernel and the shell go on handling keys, Ctrl-C, Ctrl-Z, fg and hang-ups.
type pseudoTerminal struct {
	master    *os.File
	slavePath string
	terminal  any

	mu sync.Mutex
	// initial is the modes that it began with, and copied those that the user's terminal was last given.
	initial, copied unix.Termios
}

// openPseudoTerminal returns nil when to is not a terminal, or the system has none to give.
func openPseudoTerminal(to any) (p *pseudoTerminal, slave *os.File) {
	modes := modesOf(to)
	if modes == nil {
		return nil, nil
	}
	blocking, slave, err := pty.Open()
	if err != nil {
		return nil, nil
	}
	defer blocking.Close()
	master, err := withDeadlines(blocking)
	if err != nil {
		slave.Close()
		return nil, nil
	}
	modes.Oflag &^= unix.OPOST // The user's terminal adds the carriage returns.
	setModes(slave, *modes)
	p = &pseudoTerminal{master: master, slavePath: slave.Name(), terminal: to}
	if set := modesOf(master); set != nil {
		p.initial, p.copied = *set, *set
	}
	p.copySize()
	return p, slave
}

// withDeadlines duplicates a file as one whose reads can time out.
func withDeadlines(f *os.File) (*os.File, error) {
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), f.Name()), nil
}

// sync keeps the two terminals alike. It does nothing on a nil one.
func (p *pseudoTerminal) sync() {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	resized := p.copySize()
	if resized && inForeground(p.terminal) {
		// The kernel's own signal reached the command's processes while they still had the old size.
		_ = syscall.Kill(0, syscall.SIGWINCH)
	}
	p.copyModes()
}

// resume has the command's modes copied again, since the shell put its own back when the job stopped.
func (p *pseudoTerminal) resume() {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.copied = p.initial
}

func (p *pseudoTerminal) copySize() (changed bool) {
	want, has := sizeOf(p.terminal), sizeOf(p.master)
	if want == nil || has == nil || *want == *has {
		return false
	}
	withDescriptor(p.master, func(fd int) { changed = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, want) == nil })
	return changed
}

// copyModes serves programs, such as those of curses, that set the keyboard's modes through their output.
func (p *pseudoTerminal) copyModes() {
	want := modesOf(p.master)
	if want == nil || *want == p.copied || !inForeground(p.terminal) {
		return
	}
	if has := modesOf(p.terminal); has != nil {
		p.copied = *want
		want.Oflag |= has.Oflag & unix.OPOST
		setModes(p.terminal, *want)
	}
}

// passKeys serves programs, such as less, that read keys from their output. Unless one
// is waiting for them, keys stay where the command's input or the shell will find them.
func (p *pseudoTerminal) passKeys() {
	typed := 0
	withDescriptor(p.terminal, func(fd int) { typed, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0) })
	if typed <= 0 || !inForeground(p.terminal) {
		return
	}
	// On Linux a read of no bytes would block only if another read is already waiting.
	if _, err := readNow(p.slavePath, nil); !errors.Is(err, unix.EAGAIN) {
		return
	}
	keys := make([]byte, 256)
	if n, err := readNow("/dev/tty", keys); err == nil {
		_, _ = p.master.Write(keys[:n]) // It fails only when the command has just ended.
	}
}

// readNow reads from a terminal without waiting, and without changing a descriptor that the command shares.
func readNow(path string, buffer []byte) (int, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	return unix.Read(fd, buffer)
}
