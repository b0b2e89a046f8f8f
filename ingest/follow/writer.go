package follow

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// bystanders are programs that write all the time, and never a metrics file.
var bystanders = strings.Fields(`jobwatch jobwatch-log-re exe tee tail cat sleep watch top htop less tmux screen ssh sshd sshd-session
	srun node code nvidia-smi nvtop nvitop tensorboard`)

// activity is what tells whether a process could have written a file.
type activity struct{ writes, cwd string }

// watch returns the files that the job's processes are seen to write. No process names itself in a CSV, or holds it long
// enough to be caught. But the kernel reports only the writes of this node, and counts those of each process. So a file
// is the job's if it is written here while the job writes something, and no other process of its user that works nearby does.
func (q request) watch() (f findings) {
	s := q.Search
	before := s.activities(q.UID)
	var paths []string
	for _, file := range s.Watch {
		paths = append(paths, file.Path)
	}
	written := awaitWrites(paths, min(s.For, time.Minute))
	if len(written) == 0 {
		return f
	}
	after := s.activities(q.UID)
	for pid, a := range before {
		if _, lives := after[pid]; !lives {
			after[pid] = activity{cwd: a.cwd} // Its last act may have been the write.
		}
	}
	var own, rivals []string
	for pid, a := range after {
		p := s.Proc.process(pid)
		name, _, _ := strings.Cut(p.field("status", "Name"), ":")
		switch folders := p.folders(nil); {
		case a.writes == before[pid].writes && a.writes != "" || a.writes == "0" || pid == os.Getpid():
		case s.includes(pid):
			own = append(append(own, folders...), a.cwd)
		case !slices.Contains(bystanders, name):
			rivals = append(append(rivals, folders...), a.cwd)
		}
	}
	for _, file := range s.Watch {
		path := s.Proc.plain(file.Path)
		// A rival may write anywhere in its own folders, or in those of the job's that it works in.
		near := func(theirs string) bool {
			return within(path, theirs) || slices.ContainsFunc(own, func(ours string) bool { return within(path, ours) && within(theirs, ours) })
		}
		if slices.Contains(written, file.Path) && len(own) > 0 && !slices.ContainsFunc(rivals, near) {
			f.Own = append(f.Own, file)
		}
	}
	return f
}

func (s *search) activities(uid int) map[int]activity {
	all := map[int]activity{}
	for _, pid := range s.Proc.ofUser(uid) {
		if p := s.Proc.process(pid); isUsers(p.link("cwd")) || s.includes(pid) {
			all[pid] = activity{p.field("io", "syscw"), p.link("cwd")}
		}
	}
	return all
}

// includes reports whether a process is one of the job's, or has been started by one since they were listed.
func (s *search) includes(pid int) bool {
	for range maxDepth {
		if pid <= 1 || slices.Contains(s.PIDs, pid) {
			return pid > 1
		}
		pid, _ = strconv.Atoi(s.Proc.process(pid).field("status", "PPid"))
	}
	return false
}

// othersHold reports whether a process outside the job has the file open for writing too.
func (s *search) othersHold(file fs.FileInfo, uid int) bool {
	return slices.ContainsFunc(s.Proc.ofUser(uid), func(pid int) bool {
		p := s.Proc.process(pid)
		return slices.ContainsFunc(p.written(), func(path string) bool {
			if filepath.Base(path) != file.Name() || s.includes(pid) || slices.Contains(bystanders, p.field("status", "Name")) {
				return false
			}
			theirs, err := os.Stat(p.dir + "/root" + path)
			return err == nil && os.SameFile(theirs, file)
		})
	})
}

// plain is a path as the processes know it.
func (proc procFS) plain(path string) string {
	if _, inside, found := strings.Cut(path, "/root/"); found && within(path, string(proc)) {
		return "/" + inside
	}
	return path
}

func within(path, folder string) bool {
	return isUsers(folder) && strings.HasPrefix(path+"/", folder+"/")
}
