package procs

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// TestMain lets the test binary stand in for py-spy: it prints five bytes of another process's memory.
func TestMain(m *testing.M) {
	var pid int
	var address uintptr
	if _, err := fmt.Sscan(os.Getenv("READ_MEMORY"), &pid, &address); err != nil {
		os.Exit(m.Run())
	}
	content := make([]byte, 5)
	into := []unix.Iovec{{Base: &content[0]}}
	into[0].SetLen(len(content))
	n, err := unix.ProcessVMReadv(pid, into, []unix.RemoteIovec{{Base: address, Len: len(content)}}, 0)
	fmt.Printf("%s %v", content[:max(n, 0)], err)
}

func TestTheRelayReadsItsTargetAndNothingElse(t *testing.T) {
	const text = "hello"
	here := uintptr(unsafe.Pointer(unsafe.StringData(text)))
	for _, c := range []struct {
		target  int
		address uintptr
		want    string
	}{{os.Getpid(), here, "hello <nil>"}, {os.Getpid(), 8, " bad address"}, {os.Getppid(), here, " operation not permitted"}} {
		var output strings.Builder
		cmd := exec.Command(os.Args[0])
		cmd.Env, cmd.Stdout = []string{fmt.Sprint("READ_MEMORY=", os.Getpid(), c.address)}, &output
		done := make(chan error)
		go func() {
			runtime.LockOSThread()
			_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
			done <- runRelayed(cmd, c.target, func(*os.Process) {})
		}()
		if err := <-done; err != nil || output.String() != c.want {
			t.Errorf("got %q and %v, want %q", output.String(), err, c.want)
		}
	}
}
