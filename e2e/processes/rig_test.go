//go:build e2e

// Package processes points the collector of processes and stacks at real launchers, ranks and mounts.
package processes

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/procs"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

// job is one job, as one node's agent sees it.
type job struct {
	id string
	*procs.Watcher
}

func watch(id, node string, s procs.Settings) job {
	return job{id, procs.New(s, ingest.Host{Node: node, Proc: "/proc", Sys: "/sys"}, procs.Options{})}
}

// inputs copies testdata to a folder that every user can read and write, and sets what the scripts need.
func inputs(t *testing.T) (dir string, env []string) {
	t.Helper()
	dir, err := os.MkdirTemp("", "processes")
	apitest.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	apitest.Must(t, os.CopyFS(dir, os.DirFS("testdata")))
	apitest.Must(t, os.Chmod(dir, 0o777))
	return dir, []string{
		"PATH=" + filepath.Join(os.Getenv("JOBWATCH_LAB"), "torch/bin") + ":/usr/bin:/bin", "HOME=" + dir, "USER=nobody",
		"OMP_NUM_THREADS=1", "GLOO_SOCKET_IFNAME=lo",
	}
}

var started atomic.Int32

// start runs a script as another user, under a job id that only its environment tells.
func start(t *testing.T, script string) job { return startAs(t, 65534, script) }

func startAs(t *testing.T, uid uint32, script string) job {
	t.Helper()
	j := watch(fmt.Sprintf("%d%03d.lab", os.Getpid(), started.Add(1)), "n01", procs.Settings{})
	cmd := exec.Command("/bin/bash", "-c", script+"\nexit")
	cmd.Dir, cmd.Env = inputs(t)
	cmd.Env = append(cmd.Env, "PBS_JOBID="+j.id)
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	apitest.Must(t, err)
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	apitest.Must(t, cmd.Start())
	t.Cleanup(func() {
		// Launchers give their ranks process groups of their own.
		_ = j.Poll(t.Context(), time.Now(), &ingest.Collected{})
		for _, p := range j.Processes(j.id) {
			_ = syscall.Kill(p.PID, syscall.SIGKILL)
		}
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
		if text, _ := os.ReadFile(output.Name()); t.Failed() {
			t.Logf("the job printed: %s", text)
		}
	})
	return j
}

// poll returns the job's event, or one with no groups.
func (j job) poll(t *testing.T) event.Event {
	t.Helper()
	var got ingest.Collected
	apitest.Must(t, j.Poll(t.Context(), time.Now(), &got))
	if i := slices.IndexFunc(got.Events, func(e event.Event) bool { return e.Job == j.id }); i >= 0 {
		apitest.Must(t, got.Events[i].Validate())
		return got.Events[i]
	}
	return event.Event{Processes: &event.Processes{}}
}

// await repeats a look until its groups, put into words, are as wanted.
func await(t *testing.T, look func(*testing.T) event.Event, words func(event.RankGroup) string, want string) (e event.Event) {
	t.Helper()
	var got string
	defer func() {
		if got != want {
			t.Logf("last saw %q: %+v", got, e.Processes)
		}
	}()
	lab.Await(t, want, func() bool {
		e = look(t)
		var lines []string
		for _, g := range e.Processes.Groups {
			for _, rank := range g.Ranks {
				lines = append(lines, fmt.Sprint(rank, " ", words(g)))
			}
		}
		slices.Sort(lines)
		got = strings.Join(lines, "; ")
		return got == want
	})
	return e
}

func (j job) awaitStates(t *testing.T, want string) event.Event {
	t.Helper()
	return await(t, j.poll, func(g event.RankGroup) string {
		if g.Busy && g.State != event.ProcessStopped {
			return "busy"
		}
		return strings.TrimSpace(string(g.State) + " " + g.Mount)
	}, want)
}

// awaitStacks goes by each rank's own function, and by whether it moves.
func (j job) awaitStacks(t *testing.T, want string) event.Event {
	t.Helper()
	return await(t, j.stacks, func(g event.RankGroup) string {
		name, _, _ := strings.Cut(g.Own, " ")
		if g.Motion == event.MotionMoving {
			return "moving"
		}
		return name
	}, want)
}

func (j job) stacks(t *testing.T) event.Event {
	t.Helper()
	j.poll(t)
	e := j.Stacks(t.Context(), j.id, nil)
	apitest.Must(t, e.Validate())
	return e
}

func (j job) signal(t *testing.T, rank int, s syscall.Signal) {
	t.Helper()
	all := j.Processes(j.id)
	apitest.Must(t, syscall.Kill(all[slices.IndexFunc(all, func(p procs.Process) bool { return p.Rank != nil && *p.Rank == rank })].PID, s))
}

func groupOf(e event.Event, rank int) event.RankGroup {
	return e.Processes.Groups[slices.IndexFunc(e.Processes.Groups, func(g event.RankGroup) bool { return slices.Contains(g.Ranks, rank) })]
}

// lineOf is the number of the line that ends in a comment.
func lineOf(t *testing.T, file, comment string) int {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", file))
	apitest.Must(t, err)
	before, _, _ := strings.Cut(string(text), "# "+comment)
	return strings.Count(before, "\n") + 1
}
