// Package lab starts real outside programs for end-to-end tests. It needs root.
package lab

import (
	"bytes"
	"cmp"
	_ "embed"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

//go:embed slurm-lab.sh
var slurmScript []byte

// The lab's users, each with an account.
const (
	User1, Account1 = "labuser1", "vision"
	User2, Account2 = "labuser2", "speech"
	User3, Account3 = "labuser3", "robotics"
)

// SlurmOptions vary the lab.
type SlurmOptions struct {
	// Accounting adds slurmdbd, which sacct and sacctmgr need. It takes about 12 s more to start.
	Accounting bool
	// Nodes is how many there are, by default two.
	Nodes int
	// Conf is added to slurm.conf.
	Conf string
}

// Slurm is a running cluster whose nodes, gpu01, gpu02 and so on, have four fake GPUs each.
type Slurm struct {
	// Dir can be entered by every user. Executables in Dir/hooks/prolog.d and epilog.d run as those hooks.
	Dir string
	// RESTSocket is where slurmrestd listens.
	RESTSocket string
	env        []string
}

// StartSlurm starts a cluster, sets SLURM_CONF for the test and its children, and stops it when the test ends.
func StartSlurm(t testing.TB, options SlurmOptions) *Slurm {
	t.Helper()
	// The path must be short, because it holds sockets.
	dir, err := os.MkdirTemp("/tmp", "lab")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	if err := os.Chmod(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, "slurm-lab.sh"), slurmScript, 0o644); err != nil {
		t.Fatal(err)
	}
	accounting := "0"
	if options.Accounting {
		accounting = "1"
	}
	s := &Slurm{Dir: dir, RESTSocket: filepath.Join(dir, "rest", "sock")}
	// Labs on one host share their users and their nodes' names, so only its job's id tells a process from another lab's.
	port := strconv.Itoa(freeBlock())
	s.env = []string{"LAB_PORT=" + port, "LAB_ACCT=" + accounting, "LAB_CONF=FirstJobId=" + port + "\n" + options.Conf, "LAB_NODES=" + strconv.Itoa(cmp.Or(options.Nodes, 2))}
	t.Setenv("SLURM_CONF", filepath.Join(dir, "etc", "slurm.conf"))
	t.Cleanup(func() { s.Stop(t) })
	s.Start(t)
	return s
}

// freeBlock picks 300 ports below the kernel's ephemeral range, where no other lab's controller listens.
func freeBlock() int {
	for {
		port := 10000 + 300*rand.IntN(70)
		if listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil {
			listener.Close()
			return port
		}
	}
}

// Start starts whichever daemons are not running.
func (s *Slurm) Start(t testing.TB) { t.Helper(); s.script(t, "start") }

// KillNode kills a node's slurmd, so that the controller finds it dead after SlurmdTimeout. Start brings it back.
func (s *Slurm) KillNode(t testing.TB, node string) {
	t.Helper()
	record, err := os.ReadFile(filepath.Join(s.Dir, "run", "slurmd-"+node+".lab"))
	must(t, err)
	var pid int
	_, err = fmt.Sscan(string(record), &pid)
	must(t, err)
	must(t, syscall.Kill(pid, syscall.SIGKILL))
}

// Stop cancels the jobs and ends the daemons.
func (s *Slurm) Stop(t testing.TB) { t.Helper(); s.script(t, "stop") }

func (s *Slurm) script(t testing.TB, verb string) {
	t.Helper()
	cmd := exec.Command("bash", filepath.Join(s.Dir, "slurm-lab.sh"), verb, s.Dir)
	cmd.Env = append(os.Environ(), s.env...)
	output(t, cmd)
}

// Home is a folder that the user owns. Jobs are submitted from it.
func (s *Slurm) Home(user string) string { return filepath.Join(s.Dir, "home", user) }

// Run runs a command, such as scancel, as root, and returns its trimmed output.
func (s *Slurm) Run(t testing.TB, command string, args ...string) string {
	t.Helper()
	return output(t, exec.Command(command, args...))
}

// Submit runs sbatch as the user, and returns the job's id.
func (s *Slurm) Submit(t testing.TB, user string, args ...string) string {
	t.Helper()
	cmd := exec.Command("setpriv", append([]string{"--reuid", user, "--regid", user, "--init-groups", "sbatch", "--parsable"}, args...)...)
	cmd.Dir = s.Home(user)
	cmd.Env = append(os.Environ(), "HOME="+cmd.Dir, "USER="+user, "LOGNAME="+user)
	return output(t, cmd)
}

// AwaitState waits until squeue shows the job in a state such as RUNNING.
func (s *Slurm) AwaitState(t testing.TB, job, state string) {
	t.Helper()
	Await(t, "job "+job+" to be "+state, func() bool {
		return s.Run(t, "squeue", "--noheader", "--states=all", "--format=%T", "--jobs="+job) == state
	})
}

// Await fails the test unless done reports true within four minutes.
func Await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(4 * time.Minute); !done(); time.Sleep(250 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func output(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(stdout))
}
