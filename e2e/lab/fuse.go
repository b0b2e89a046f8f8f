package lab

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// FUSE is a real, empty mount that can stop answering. The kernel may cache its answers for an hour.
type FUSE struct {
	// Dir is the mount point.
	Dir string
	// Lookups counts the names that the kernel has asked for.
	Lookups atomic.Int64

	mu sync.Mutex
	// resumed is open while the mount hangs.
	resumed chan struct{}
}

// MountFUSE mounts a file system of 1,000 blocks of 4 KiB, a quarter of them free, until the test ends.
func MountFUSE(t testing.TB) *FUSE {
	t.Helper()
	f := &FUSE{Dir: t.TempDir()}
	hour := time.Hour
	server, err := fs.Mount(f.Dir, &fuseRoot{mount: f}, &fs.Options{
		EntryTimeout: &hour, AttrTimeout: &hour, NegativeTimeout: &hour,
		MountOptions: fuse.MountOptions{DirectMount: true, Name: "lab"},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		f.Resume()
		Await(t, "the mount to be free", func() bool { return server.Unmount() == nil })
	})
	return f
}

// Hang leaves every request unanswered until Resume.
func (f *FUSE) Hang() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.resumed == nil {
		f.resumed = make(chan struct{})
	}
}

// Resume answers the requests that are waiting, and those to come.
func (f *FUSE) Resume() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.resumed != nil {
		close(f.resumed)
		f.resumed = nil
	}
}

// wait ignores interrupts, so that its caller cannot even be killed.
func (f *FUSE) wait() {
	f.mu.Lock()
	resumed := f.resumed
	f.mu.Unlock()
	if resumed != nil {
		<-resumed
	}
}

type fuseRoot struct {
	fs.Inode
	mount *FUSE
}

func (r *fuseRoot) Lookup(context.Context, string, *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	r.mount.Lookups.Add(1)
	r.mount.wait()
	return nil, syscall.ENOENT
}

func (r *fuseRoot) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	r.mount.wait()
	*out = fuse.StatfsOut{Blocks: 1000, Bfree: 300, Bavail: 250, Bsize: 65536, Frsize: 4096, Files: 100, Ffree: 10, NameLen: 255}
	return 0
}
