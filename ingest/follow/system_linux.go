package follow

import (
	"os"
	"os/exec"
	"runtime"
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

// startUnprivileged keeps a service's ambient capabilities from the child. They belong to the thread that forks.
func startUnprivileged(command *exec.Cmd) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// A kernel that refuses this has no ambient capabilities.
	_ = unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)
	return command.Start()
}
