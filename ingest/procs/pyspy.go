package procs

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/tool"
)

const (
	// py-spy is given up after dumpStall without running, as on a dead mount, or after dumpLimit on a crowded node.
	dumpStall    = 3 * time.Second
	dumpLimit    = 30 * time.Second
	maxDumpBytes = 4 << 20
)

// lastingError is a failure that another take would only repeat.
type lastingError string

func (e lastingError) Error() string { return string(e) }

func lasting(err error) bool {
	_, is := errors.AsType[lastingError](err)
	return is
}

const (
	errMissing lastingError = "py-spy is not installed on this node, so only the kernel's view is shown: install it (pip install py-spy), or set sources.processes.py_spy"
	errOff     lastingError = "sources.processes.py_spy is off, so only the kernel's view is shown"
	errLocked  lastingError = "py-spy gave no answer, as when the rank's program lies on a dead mount, so only the kernel's view is shown"
	errOthers  lastingError = "the rank runs with other rights than its job's owner, so only the kernel's view is shown"
	errRefused lastingError = "py-spy may not read the rank, so only the kernel's view is shown. With kernel.yama.ptrace_scope at 1, jobwatch run can read only what descends from it (put it after srun), and at 2 only the agent can read"
)

// reader runs py-spy for one look.
type reader struct {
	proc  procFS
	guard *guard
	slots chan struct{}
	// uid is the job's owner.
	uid     int
	path    string
	missing error
	// refused is set once the owner's own rights have proved too few.
	refused atomic.Bool
}

func (w *Watcher) newReader(uid int) *reader {
	r := &reader{proc: w.table.proc, guard: &w.table.guard, slots: w.stacks.slots, uid: uid}
	r.path, r.missing = w.settings.findPySpy()
	return r
}

func (s Settings) findPySpy() (string, error) {
	if slices.Contains([]string{"off", "false", "no"}, strings.ToLower(s.PySpy)) {
		return "", errOff
	}
	path, err := tool.Find(s.PySpy, "py-spy", "/usr/local/bin")
	if errors.Is(err, ingest.ErrAbsent) {
		return "", errMissing
	}
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err == nil && os.Geteuid() == 0 {
		err = onlyRootWrites(path)
	}
	if err != nil {
		return "", lastingError("cannot use py-spy: " + err.Error())
	}
	return path, nil
}

// onlyRootWrites keeps root from running, for every user, a program that one of them can replace.
func onlyRootWrites(path string) error {
	for ; ; path = filepath.Dir(path) {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		file, mode := info.Sys().(*syscall.Stat_t), info.Mode()
		shared := mode&0o002 != 0 || mode&0o020 != 0 && file.Gid != 0
		if file.Uid != 0 || shared && (!mode.IsDir() || mode&os.ModeSticky == 0) {
			return fmt.Errorf("others than root can change %s: install it where they cannot", path)
		}
		if path == filepath.Dir(path) {
			return nil
		}
	}
}

// dump takes one stack as the job's owner, and with more rights only if those are refused.
func (r *reader) dump(p *process) (stack, error) {
	if r.missing != nil {
		return nil, r.missing
	}
	who, ok := parseOwner(r.proc.read(p.pid, "status"))
	if !ok {
		return nil, errors.New("the rank has ended")
	}
	if who.uid != r.uid || who.setID {
		return nil, errOthers
	}
	raised := r.refused.Load()
	output, err := r.run(p.pid, who, raised)
	if errors.Is(err, errRefused) && !raised {
		r.refused.Store(true)
		output, err = r.run(p.pid, who, true)
	}
	if err != nil {
		return nil, err
	}
	return parseDump(output, p.pid)
}

func (r *reader) run(pid int, who owner, raised bool) ([]byte, error) {
	stdout, stderr := &bounded{room: maxDumpBytes}, &bounded{room: 1 << 10}
	// The user can read the child's environment, so it gets none of ours.
	cmd := &exec.Cmd{
		Path: r.path, Args: []string{"py-spy", "dump", "--nonblocking", "--json", "--pid", strconv.Itoa(pid)},
		Env: []string{"LC_ALL=C"}, Dir: "/", Stdout: stdout, Stderr: stderr, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if who.uid != os.Geteuid() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(who.uid), Gid: uint32(who.gid), Groups: who.groups}
	}
	// Its start and its end may both hang on a dead mount. The guard keeps a second one from joining it there.
	key, done := guarded{pid, "py-spy"}, make(chan error, 1)
	if !r.guard.do(key, func() {}) {
		return nil, errLocked
	}
	var started atomic.Pointer[os.Process]
	go func() { done <- runReader(cmd, pid, raised, started.Store) }()
	check := time.NewTicker(dumpStall)
	defer check.Stop()
	for began, used := time.Now(), time.Duration(0); time.Since(began) < dumpLimit; {
		select {
		case err := <-done:
			return stdout.Bytes(), explain(err, stderr.String())
		case <-check.C:
		}
		earlier := used
		if reader := started.Load(); reader != nil {
			used = cpuClock(reader.Pid)
		}
		if used == earlier && len(done) == 0 {
			break
		}
	}
	go kill(started.Load(), cmd.SysProcAttr.Credential)
	go r.guard.do(key, func() { <-done })
	return nil, errLocked
}

// explain puts py-spy's failure into words.
func explain(err error, stderr string) error {
	complaint, _, _ := strings.Cut(strings.TrimPrefix(stderr, "Error: "), "\n")
	switch lower := strings.ToLower(stderr); {
	case err == nil || lasting(err):
		return err
	case errors.Is(err, syscall.EPERM) || strings.Contains(lower, "permission denied") || strings.Contains(lower, "not permitted"):
		return errRefused
	case complaint != "":
		return errors.New("py-spy: " + complaint)
	}
	return fmt.Errorf("py-spy: %w", err)
}

// kill ends a reader. The agent has no CAP_KILL, so that it can never end a job, and asks as the reader's own user.
func kill(reader *os.Process, who *syscall.Credential) {
	if reader != nil && errors.Is(reader.Kill(), syscall.EPERM) {
		cmd := exec.Command("/bin/sh", "-c", `kill -KILL "$0"`, strconv.Itoa(reader.Pid))
		cmd.Env, cmd.Dir, cmd.SysProcAttr = []string{}, "/", &syscall.SysProcAttr{Credential: who}
		_ = cmd.Run() // If it fails, the guard still keeps such readers from piling up.
	}
}

// bounded keeps the start of what is written to it.
type bounded struct {
	kept bytes.Buffer
	room int
}

func (b *bounded) Write(p []byte) (int, error) {
	b.kept.Write(p[:min(len(p), b.room-b.kept.Len())])
	return len(p), nil
}

func (b *bounded) Bytes() []byte  { return b.kept.Bytes() }
func (b *bounded) String() string { return b.kept.String() }
