package asuser

import (
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"
)

// Start keeps a service's ambient capabilities from the child. With lowPorts it may keep
// the right to bind a port under 1024, by which PBS's programs prove who they are.
func Start(command *exec.Cmd, lowPorts bool) error {
	started := make(chan error)
	go func() {
		// Capabilities belong to the thread that forks. It stays locked, so that it ends here and no other child inherits its loss.
		runtime.LockOSThread()
		had, _ := unix.PrctlRetInt(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_IS_SET, unix.CAP_NET_BIND_SERVICE, 0, 0)
		// A kernel that refuses these has no ambient capabilities.
		_ = unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)
		if had == 1 && lowPorts {
			_ = unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, unix.CAP_NET_BIND_SERVICE, 0, 0)
		}
		started <- command.Start()
	}()
	return <-started
}
