package follow

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// The most that a search reads of a job's processes.
const maxProcesses, maxDescriptors, maxFolders = 256, 1024, 16

var logVariable = regexp.MustCompile(`(LOGS?|OUT|OUTPUTS?|RUNS?|RESULTS?|SAVE|TENSORBOARD|SLURM_TMP)_?DIR$`)

// procFS is where /proc is.
type procFS string

// process is one of the job's user's.
type process struct {
	// dir is its folder in /proc.
	dir string
	// root goes before a path as the process knows it. It is empty unless the process has mounts of its own, as in a container.
	root string
}

func (proc procFS) process(pid int) process {
	return process{dir: filepath.Join(string(proc), strconv.Itoa(pid))}
}

// processes reaches each set of mounts through the first process that has it, which is the likeliest to last.
func (proc procFS) processes(pids []int) (all []process) {
	own, _ := os.Readlink("/proc/self/ns/mnt")
	roots := map[string]string{own: ""}
	for _, pid := range pids[:min(len(pids), maxProcesses)] {
		p := proc.process(pid)
		mounts := p.link("ns/mnt")
		if _, known := roots[mounts]; !known {
			roots[mounts] = p.dir + "/root"
		}
		p.root = roots[mounts]
		all = append(all, p)
	}
	return all
}

// ofUser lists a user's processes.
func (proc procFS) ofUser(uid int) (pids []int) {
	entries, _ := os.ReadDir(string(proc))
	for _, e := range entries {
		if pid, err := strconv.Atoi(e.Name()); err == nil {
			if info, err := e.Info(); err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == uid {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// link and read are empty for a process that has ended.
func (p process) link(name string) string {
	target, _ := os.Readlink(filepath.Join(p.dir, name))
	return target
}

func (p process) read(name string) string {
	file, err := os.Open(filepath.Join(p.dir, name))
	if err != nil {
		return ""
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, 256<<10))
	return string(content)
}

// field is the value of a key in a file such as status.
func (p process) field(name, key string) string {
	_, rest, _ := strings.Cut("\n"+p.read(name), "\n"+key+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// written lists the paths that the process has open for writing. It touches none of them.
func (p process) written() (paths []string) {
	dir, err := os.Open(p.dir + "/fd")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(maxDescriptors)
	for _, name := range names {
		if path := p.link("fd/" + name); isUsers(path) {
			// The link has the permissions with which its file was opened.
			if info, err := os.Lstat(p.dir + "/fd/" + name); err == nil && info.Mode()&0o200 != 0 {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// folders lists where the process may keep its logs: where it runs, what its arguments and its
// variables such as OUTPUT_DIR name, and beside the files that it writes. Some are no folders.
func (p process) folders(written []string) (folders []string) {
	cwd := p.link("cwd")
	add := func(path string) {
		if !filepath.IsAbs(path) {
			path = filepath.Join(cwd, path)
		}
		if path = filepath.Clean(path); isUsers(path) && len(folders) < maxFolders && !slices.Contains(folders, path) {
			folders = append(folders, path)
		}
	}
	add(cwd)
	for _, argument := range strings.Split(p.read("cmdline"), "\x00")[1:] {
		if value := argument[strings.IndexByte(argument, '=')+1:]; strings.Contains(value, "/") && !strings.ContainsAny(value, ":\n") {
			add(value)
		}
	}
	for _, path := range written {
		add(filepath.Dir(path))
	}
	for variable := range strings.SplitSeq(p.read("environ"), "\x00") {
		if name, value, _ := strings.Cut(variable, "="); logVariable.MatchString(name) && filepath.IsAbs(value) {
			add(value)
		}
	}
	return folders
}

// isUsers reports whether a path is absolute, and not the system's.
func isUsers(path string) bool {
	top, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	system := top == "" || top == "proc" || top == "sys" || top == "dev" && !strings.HasPrefix(path, "/dev/shm/") || strings.HasPrefix(top, "memfd:")
	return filepath.IsAbs(path) && !system && !strings.HasSuffix(path, " (deleted)")
}
