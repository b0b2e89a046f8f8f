package follow

import (
	"encoding/binary"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// executable reaches this binary even in a folder that the user cannot enter, or after an upgrade has replaced it.
func executable() (string, error) { return "/proc/self/exe", nil }

// birth is when the file was made, where the file system knows.
func birth(file *os.File) (time.Time, bool) {
	var stat unix.Statx_t
	err := unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &stat)
	return time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)), err == nil && stat.Mask&unix.STATX_BTIME != 0 && stat.Btime.Sec > 0
}

// awaitWrites returns the files that this host writes first, or none once the time is up.
func awaitWrites(paths []string, patience time.Duration) (written []string) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	watched := map[int32]string{}
	for _, path := range paths {
		if id, err := unix.InotifyAddWatch(fd, path, unix.IN_MODIFY|unix.IN_ONESHOT); err == nil {
			watched[int32(id)] = path
		}
	}
	if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(patience.Milliseconds())); ready <= 0 {
		return nil
	}
	// A file's event has no name, and so is of one size.
	events := make([]unix.InotifyEvent, 2*len(paths))
	raw := make([]byte, len(events)*unix.SizeofInotifyEvent)
	_, _ = unix.Read(fd, raw) // What is not read stays zero.
	_, _ = binary.Decode(raw, binary.NativeEndian, events)
	for _, e := range events {
		if e.Mask&unix.IN_MODIFY != 0 {
			written = append(written, watched[e.Wd])
		}
	}
	// The kernel counts a write only after it has reported it.
	time.Sleep(200 * time.Millisecond)
	return written
}
