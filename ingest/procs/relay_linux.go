package procs

import (
	"encoding/binary"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxRelayedBytes bounds one read. py-spy's largest is the interpreter's zeroed data, of a few MiB.
const maxRelayedBytes = 64 << 20

// runRelayed runs py-spy so that this process makes its reads for it. Yama lets `jobwatch run` read the command that it started,
// but not a py-spy that it starts beside it. A seccomp filter hands over py-spy's calls of process_vm_readv (since Linux 5.0).
// Nobody gains a right by it: py-spy gets only the target's memory, which this process could read anyway.
// The caller's thread keeps the filter, and must be thrown away.
func runRelayed(cmd *exec.Cmd, target int, started func(*os.Process)) error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_PROCESS_VM_READV, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return errRefused
	}
	calls := os.NewFile(listener, "seccomp")
	ended, end, err := os.Pipe()
	if err != nil {
		return errors.Join(err, calls.Close())
	}
	defer end.Close()
	if err := cmd.Start(); err != nil {
		return errors.Join(err, calls.Close(), ended.Close())
	}
	started(cmd.Process)
	go func() {
		defer calls.Close()
		defer ended.Close()
		relay(listener, ended.Fd(), cmd.Process.Pid, target)
	}()
	return cmd.Wait()
}

// notification and response are struct seccomp_notif and struct seccomp_notif_resp.
type (
	notification struct {
		id   uint64
		_    [6]uint32
		args [6]uint64
	}
	response struct {
		id    uint64
		value int64
		errno int32
		_     uint32
	}
)

// relay answers calls until the pipe ended is closed.
func relay(listener, ended uintptr, reader, target int) {
	var memory *os.File
	defer func() { memory.Close() }()
	for {
		ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}, {Fd: int32(ended), Events: unix.POLLIN}}
		if _, err := unix.Poll(ready, -1); errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil || ready[0].Revents&unix.POLLIN == 0 {
			return
		}
		var call notification
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&call))); errno != 0 {
			continue // the caller was interrupted
		}
		if memory == nil {
			// The file is tied to the memory that the child has when it is opened, so that waits until the child has shown itself.
			memory, _ = os.OpenFile("/proc/"+strconv.Itoa(reader)+"/mem", os.O_RDWR, 0) // Without it, every read is refused.
		}
		n, errno := readFor(memory, target, call.args)
		answer := response{id: call.id, value: int64(n), errno: -int32(errno)}
		_, _, _ = unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&answer))) // It fails if the caller has gone.
	}
}

// readFor does process_vm_readv(pid, local, 1, remote, 1, 0) on the reader's behalf.
func readFor(reader *os.File, target int, args [6]uint64) (int, unix.Errno) {
	var local, remote [16]byte
	_, localErr := reader.ReadAt(local[:], int64(args[1]))
	_, remoteErr := reader.ReadAt(remote[:], int64(args[3]))
	if int(int32(args[0])) != target || args[2] != 1 || args[4] != 1 || localErr != nil || remoteErr != nil {
		return 0, unix.EPERM
	}
	word := binary.NativeEndian.Uint64
	size := min(word(local[8:]), word(remote[8:]))
	if size == 0 {
		return 0, 0
	} else if size > maxRelayedBytes {
		return 0, unix.ENOMEM
	}
	content := make([]byte, size)
	into := []unix.Iovec{{Base: &content[0]}}
	into[0].SetLen(len(content))
	n, err := unix.ProcessVMReadv(target, into, []unix.RemoteIovec{{Base: uintptr(word(remote[:])), Len: len(content)}}, 0)
	if errno, failed := errors.AsType[unix.Errno](err); failed {
		return 0, errno
	}
	if _, err := reader.WriteAt(content[:n], int64(word(local[:]))); err != nil {
		return 0, unix.EFAULT
	}
	return n, 0
}
