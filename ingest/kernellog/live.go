package kernellog

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/gpus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Device is the kernel's own log.
const Device = "/dev/kmsg"

// maxPollBytes keeps a storm from holding a poll for ever. The rest waits for the next.
const maxPollBytes = 16 << 20

// Follower is the source of the faults that are logged after its first poll. Of the older ones it gives only the Xids since boot.
type Follower struct {
	path      string
	proc      string
	inventory *gpus.Inventory

	file    *os.File
	started bool
	buffer  []byte
	// held is how much of buffer is a line that has not ended yet.
	held   int
	parser parser
	storms aggregator
	others troubles
}

// NewFollower follows Device, or a file such as /var/log/kern.log.
func NewFollower(path string, inventory *gpus.Inventory, host ingest.Host) *Follower {
	file := ingest.File{Name: path}
	others := troubles{file: file, devices: func(e *event.Event) []string { return devicesOf(host, e) }}
	return &Follower{path: path, proc: host.Proc, inventory: inventory, storms: aggregator{file: file}, others: others}
}

// Name is "kernel-log".
func (*Follower) Name() string { return sourceName }

// Poll reads what has been logged since the last.
func (f *Follower) Poll(_ context.Context, now time.Time, sink ingest.Sink) error {
	// The driver's files can hang just when a GPU fails, so they are read here only until the GPUs are known.
	if len(f.inventory.Cards()) == 0 {
		f.inventory.Refresh(now)
	}
	if f.file == nil {
		if err := f.open(); err != nil && f.path == Device {
			return fmt.Errorf("%w: %w", ingest.ErrAbsent, err)
		} else if err != nil {
			return err
		}
	}
	if !f.started {
		f.started = true
		f.readEarlier(now, sink)
	}
	defer f.storms.flush(sink)
	defer f.others.release(now, sink)
	if err := f.drain(now, sink); err != nil || !f.rotated() {
		return err
	}
	if err := errors.Join(f.Close(), f.open()); err != nil {
		return err
	}
	return f.drain(now, sink)
}

func (f *Follower) open() error {
	file, err := os.OpenFile(f.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	f.file, f.buffer, f.held = file, make([]byte, 32<<10), 0
	return nil
}

// rotated reports whether the path is now another file, or the same one cut short.
func (f *Follower) rotated() bool {
	named, err := os.Stat(f.path)
	if err != nil || !named.Mode().IsRegular() {
		return false
	}
	opened, err := f.file.Stat()
	offset, _ := f.file.Seek(0, io.SeekCurrent)
	return err == nil && (!os.SameFile(named, opened) || named.Size() < offset)
}

func (f *Follower) drain(now time.Time, sink ingest.Sink) error {
	return f.eachLine(func(line []byte) { f.readLine(line, now, sink) })
}

func (f *Follower) eachLine(read func(line []byte)) error {
	for total := 0; total < maxPollBytes; {
		n, err := f.readReady(f.buffer[f.held:])
		switch {
		case errors.Is(err, syscall.EPIPE), errors.Is(err, syscall.EINTR):
			// EPIPE says that the kernel has overwritten records. The next read goes on from the oldest.
			continue
		case errors.Is(err, syscall.EAGAIN), err == nil && n == 0:
			return nil
		case err != nil:
			return fmt.Errorf("%s: %w", f.path, err)
		}
		total += n
		content := f.buffer[:f.held+n]
		end := bytes.LastIndexByte(content, '\n') + 1
		for line := range bytes.Lines(content[:end]) {
			read(line)
		}
		// Keep the unfinished line, unless it is too long to be the driver's: /dev/kmsg refuses a read with less room than a record.
		f.held = copy(f.buffer, content[end:])
		if f.held > len(f.buffer)/2 {
			f.held = 0
		}
	}
	return nil
}

// readReady reads without waiting, which os.File's own Read would do on /dev/kmsg.
func (f *Follower) readReady(into []byte) (n int, err error) {
	raw, err := f.file.SyscallConn()
	if err != nil {
		return 0, err
	}
	failure := raw.Control(func(descriptor uintptr) { n, err = syscall.Read(int(descriptor), into) })
	return n, cmp.Or(failure, err)
}

func (f *Follower) readLine(line []byte, now time.Time, sink ingest.Sink) {
	f.others.read(line, 0, func([]byte) time.Time { return now }, sink)
	prefix, text := driverText(line)
	events, err := f.gpuEvents(prefix, text, now)
	if err != nil {
		sink.Problem(f.storms.file.Errorf(0, "%w", err))
	}
	for _, e := range events {
		f.storms.add(e, 0, sink)
	}
}

// gpuEvents reads a line as driverText has cut it, and names each GPU by its index.
func (f *Follower) gpuEvents(prefix, text []byte, at time.Time) ([]event.Event, error) {
	if _, fromKernel := origin(prefix); text == nil || !fromKernel {
		return nil, nil
	}
	events, err := f.parser.read("", text, func() time.Time { return at })
	for i, e := range events {
		if card, ok := f.inventory.Find(e.Device); ok {
			events[i].Device, events[i].UUID, events[i].Model = card.Index, cmp.Or(card.UUID, e.UUID), card.Model
		}
	}
	return events, err
}

// Close closes the log.
func (f *Follower) Close() error {
	if f.file == nil {
		return nil
	}
	err := f.file.Close()
	f.file = nil
	return err
}
