package procs

import (
	"os"
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"
)

// runReader runs py-spy to its end, in a goroutine of its own. Raised, it may read the target even where Yama allows only ancestors to.
func runReader(cmd *exec.Cmd, target int, raised bool, started func(*os.Process)) error {
	// What is set here belongs to the thread, which is never unlocked and so ends with the goroutine.
	runtime.LockOSThread()
	_ = unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0) // A kernel that refuses this has none.
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if raised && !mayTrace() {
		return runRelayed(cmd, target, started)
	} else if raised {
		cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_SYS_PTRACE}
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	started(cmd.Process)
	return cmd.Wait()
}

// mayTrace reports whether this process has CAP_SYS_PTRACE.
func mayTrace() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Permitted&(1<<unix.CAP_SYS_PTRACE) != 0
}
