package procs

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const (
	// maxFileBytes bounds what is read of a file whose size a user controls, such as an environment.
	maxFileBytes = 1 << 20
	// ticksPerSecond is USER_HZ, the unit of times in /proc on every architecture.
	ticksPerSecond = 100
	// kernelThread is PF_KTHREAD.
	kernelThread = 0x00200000
)

// procFS is where /proc is.
type procFS string

func (root procFS) path(pid int, name string) string {
	return string(root) + "/" + strconv.Itoa(pid) + "/" + name
}

// read is empty for a file that is missing or refused.
func (root procFS) read(pid int, name string) string { return readFile(root.path(pid, name)) }

// readFile makes a third of the system calls of os.ReadFile, which counts at hundreds of files a poll.
func readFile(path string) string {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer syscall.Close(fd)
	content := make([]byte, 0, 1024)
	for len(content) < maxFileBytes {
		content = slices.Grow(content, max(len(content)/2, 1))
		n, err := syscall.Read(fd, content[len(content):cap(content)])
		if n <= 0 && !errors.Is(err, syscall.EINTR) {
			break
		}
		// The kernel cuts a read short only at the file's end, or after about a page of lines.
		if content = content[:len(content)+max(n, 0)]; n > 0 && len(content) < 1024 {
			break
		}
	}
	return string(content)
}

// numbered lists the processes in /proc, or the threads in a process's task folder.
func numbered(folder string) (ids []int, err error) {
	f, err := os.Open(folder)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(0)
	for _, name := range names {
		if id, err := strconv.Atoi(name); err == nil && id > 0 {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids, err
}

// stat is /proc/PID/stat. Its state is the main thread's, and is zero when the file could not be read.
type stat struct {
	comm          string
	state         byte
	ppid, threads int
	kernel        bool
	// cpu is the process's own, and reapedCPU that of the children that it has waited for, in ticks.
	cpu, reapedCPU int64
	started, rss   int64
	// image is where the environment lies. An exec changes it, and a fork does not.
	image [2]int64
}

func parseStat(text string) stat {
	open, closing := strings.IndexByte(text, '('), strings.LastIndexByte(text, ')')
	if open < 0 || closing < open {
		return stat{}
	}
	// The fields are numbered as in proc(5).
	var fields [53]string
	count := 3
	for field := range strings.FieldsSeq(text[closing+1:]) {
		if count < len(fields) {
			fields[count] = field
			count++
		}
	}
	if count <= 24 {
		return stat{}
	}
	at := func(i int) int64 { return number(fields[i]) }
	return stat{
		comm: text[open+1 : closing], state: fields[3][0], ppid: int(at(4)), threads: int(at(20)), kernel: at(9)&kernelThread != 0,
		cpu: at(14) + at(15), reapedCPU: at(16) + at(17), started: at(22), rss: at(24) * int64(os.Getpagesize()), image: [2]int64{at(50), at(51)},
	}
}

// exited is false for a process whose main thread has ended while others go on.
func (s stat) exited() bool {
	return s.state == 0 || (s.state == 'Z' || s.state == 'X') && s.threads <= 1
}

// number is zero for anything but a count.
func number(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0
	}
	return max(n, 0)
}

// field returns the rest of the line that begins with the key.
func field(text, key string) string {
	for line := range strings.Lines(text) {
		if rest, ok := strings.CutPrefix(line, key); ok {
			return strings.TrimSpace(rest)
		}
	}
	return ""
}

// owner is a process's credentials.
type owner struct {
	uid, gid int
	groups   []uint32
	// setID is set when the process has rights that its user does not.
	setID bool
}

func parseOwner(status string) (o owner, ok bool) {
	uids, gids := slices.Compact(strings.Fields(field(status, "Uid:"))), slices.Compact(strings.Fields(field(status, "Gid:")))
	if len(uids) == 0 {
		return o, false
	}
	o = owner{uid: int(number(uids[0])), gid: int(number(append(gids, "65534")[0])), setID: len(uids) > 1 || len(gids) > 1}
	for group := range strings.FieldsSeq(field(status, "Groups:")) {
		o.groups = append(o.groups, uint32(number(group)))
	}
	return o, true
}
