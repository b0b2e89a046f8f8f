package procs

import (
	"context"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest/mounts"
)

// fileSystemWaits are the kernel functions in which each type of file system waits for its server. Some can be interrupted.
var fileSystemWaits = []struct {
	fsType  string
	channel *regexp.Regexp
}{
	{"fuse", regexp.MustCompile(`^(request_wait_answer$|_*fuse_(get_req|lock_inode|simple|request|wait|set_nowrite|direct))`)},
	{"nfs", regexp.MustCompile(`^_*(rpc_wait|rpc_execute|nfs4?_)`)},
	{"lustre", regexp.MustCompile(`^(ptlrpc_|ldlm_|osc_|mdc_|cl_sync_io|obd_get_)`)},
	{"gpfs", regexp.MustCompile(`^(cxi|gpfs_)`)},
	{"beegfs", regexp.MustCompile(`^(IBVSocket_|Socket_|StandardSocket_|Fhgfs)`)},
	{"ceph", regexp.MustCompile(`^_*ceph_`)},
}

func typeOfWait(channel string) string {
	for _, w := range fileSystemWaits {
		if w.channel.MatchString(channel) {
			return w.fsType
		}
	}
	return ""
}

// mountOf names the mount point that a blocked thread waits for, as this process sees it. It never touches the mount.
func (t *Table) mountOf(ctx context.Context, p *process, w sleep) string {
	proc, fsType := t.proc, typeOfWait(w.channel)
	return each(ctx, &t.guard, "mount", []int{p.pid}, func(pid int) string {
		theirs, _ := mounts.Read(proc.path(pid, "mountinfo")) // With no table, there is no answer.
		ofType := func(m mounts.Mount) bool {
			return strings.HasPrefix(m.Type, fsType) && m.Type != "fusectl" && m.Type != "nfsd"
		}
		var found mounts.Mount
		if name := proc.awaitedPath(pid, w.thread); name != "" {
			found = theirs.Holding(theirs.Resolve(name))
		}
		if fsType == "" && !found.Network() && !found.Disk() && !strings.HasPrefix(found.Type, "fuse") {
			return "" // a driver, or a lock
		}
		if !ofType(found) {
			// A page fault names no file, but the job may have only one mount of that type.
			same := slices.CompactFunc(slices.DeleteFunc(theirs, func(m mounts.Mount) bool { return !ofType(m) }), func(a, b mounts.Mount) bool { return a.ID == b.ID })
			if len(same) != 1 {
				return ""
			}
			found = same[0]
		}
		// In a container the mount has another name.
		ours, _ := mounts.Read(string(proc) + "/self/mountinfo")
		if i := slices.IndexFunc(ours, func(m mounts.Mount) bool { return m.ID == found.ID }); i >= 0 && !slices.Contains(ours, found) {
			return ours[i].Point
		}
		return found.Point
	})[p.pid]
}

// awaitedPath is the file that a thread's system call is about. The calls' numbers differ by architecture,
// but each begins with a descriptor, a path, or the working directory's constant and then a path.
func (root procFS) awaitedPath(pid, thread int) string {
	const workingDirectory, maxDescriptor = -100, 1 << 20
	words := strings.Fields(root.read(pid, threadFolder(thread)+"syscall"))
	if len(words) < 7 {
		return ""
	}
	first, _ := strconv.ParseUint(words[1], 0, 64)
	second, _ := strconv.ParseUint(words[2], 0, 64)
	var name string
	switch {
	case int32(first) == workingDirectory:
		name = root.readString(pid, second)
	case first < maxDescriptor:
		if name, _ = os.Readlink(root.path(pid, "fd/"+strconv.FormatUint(first, 10))); !path.IsAbs(name) {
			return ""
		}
	default:
		name = root.readString(pid, first)
	}
	if name == "" {
		return ""
	}
	if !path.IsAbs(name) {
		directory, err := os.Readlink(root.path(pid, "cwd"))
		if err != nil {
			return ""
		}
		name = path.Join(directory, name)
	}
	return path.Clean(name)
}

func (root procFS) readString(pid int, address uint64) string {
	memory, err := os.Open(root.path(pid, "mem"))
	if err != nil {
		return ""
	}
	defer memory.Close()
	content := make([]byte, 1024)
	n, _ := memory.ReadAt(content, int64(address)) // It may end at the edge of a mapping.
	text, _, _ := strings.Cut(string(content[:n]), "\x00")
	return text
}
