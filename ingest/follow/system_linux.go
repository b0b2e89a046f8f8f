package follow

import (
	"os"
	"syscall"
	"time"
	"unsafe"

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

// dropCapabilities gives up what a child inherits from a service that has ambient capabilities in place of root.
func dropCapabilities() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil || sets[0].Permitted|sets[1].Permitted == 0 {
		return err
	}
	sets = [2]unix.CapUserData{}
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets[0])), 0); errno != 0 {
		return errno
	}
	return nil
}
