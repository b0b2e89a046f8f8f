//go:build bench && linux

package bench

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/procs"
)

func startJob(t *testing.T, id string, command ...string) (cmd *exec.Cmd, output *strings.Builder) {
	cmd, output = exec.Command(command[0], command[1:]...), &strings.Builder{}
	cmd.Env, cmd.Stdout, cmd.SysProcAttr = append(os.Environ(), "PBS_JOBID="+id), output, &syscall.SysProcAttr{Setpgid: true}
	must(t, cmd.Start())
	t.Cleanup(func() {
		if cmd.ProcessState == nil {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
			_ = cmd.Wait() // It was killed.
		}
	})
	return cmd, output
}

func python() string { return filepath.Join(os.Getenv("JOBWATCH_LAB"), "torch/bin/python") }

// startJobProcesses starts 8 ranks, each with 32 threads and 24 workers. Every worker reads a little each second, so none can be passed over,
// and yet no rank is busy, so the agent looks for what each waits in.
func startJobProcesses(t *testing.T) {
	const rank = `import os, threading, time
if all(os.fork() for _ in range(24)):
    for _ in range(31):
        threading.Thread(target=time.sleep, args=[3600]).start()
with open("/dev/zero", "rb") as data:
    while data.read(1 << 18):
        time.sleep(1)`
	startJob(t, "200.bench", "sh", "-c", `for r in 0 1 2 3 4 5 6 7; do RANK=$r "$0" -c "$1" & done; wait`, python(), rank)
	w := procs.New(procs.Settings{}, ingest.Host{Node: "n01", Proc: "/proc"}, procs.Options{})
	lab.Await(t, "200 processes", func() bool {
		must(t, w.Poll(t.Context(), time.Now(), &ingest.Collected{}))
		return len(w.Processes("200.bench")) > 200
	})
}

// steps prints the CPU time that a fixed amount of work took, and how often the process had to wait, as for a pause or a lock.
// The work maps and frees memory, which takes the lock that a reader of the process takes too.
const steps = `import mmap, resource, time
def waits(): return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
began, waited = time.process_time(), waits()
for _ in range(2500):
    with mmap.mmap(-1, 1 << 16) as block:
        block.write(bytes(1 << 16))
    sum(i * i for i in range(20000))
print(time.process_time() - began, waits() - waited)`

// watchedBesideUnwatched runs three copies of a job at once: one is left alone, one is polled ten times as often as by default,
// and one also has its stacks taken over and over.
func watchedBesideUnwatched(t *testing.T) {
	const rounds = 7
	names := []string{"left alone", "polled each second", "with stacks taken"}
	ratios, waits := make([][]float64, len(names)), make([]int, len(names))
	for round := range rounds {
		seconds := make([]float64, len(names))
		var running sync.WaitGroup
		for turn := range names {
			i := (turn + round) % len(names)
			cmd, output := startJob(t, "", python(), "-c", steps)
			ended := make(chan struct{})
			running.Go(func() {
				defer close(ended)
				var waited int
				if err := cmd.Wait(); err != nil {
					t.Error(err)
				} else if _, err := fmt.Sscan(output.String(), &seconds[i], &waited); err != nil {
					t.Error(err)
				}
				waits[i] += waited
			})
			if i > 0 {
				running.Go(func() { watchUntil(t, ended, cmd.Process.Pid, i == 2) })
			}
		}
		running.Wait()
		for i := range names {
			ratios[i] = append(ratios[i], seconds[i]/seconds[0])
		}
	}
	for i, name := range names {
		mean, squares := 0.0, 0.0
		for _, ratio := range ratios[i] {
			mean, squares = mean+ratio/rounds, squares+ratio*ratio/rounds
		}
		say("%-20s %.3f ± %.3f of the CPU time, and %d waits", name, mean, 2*math.Sqrt(max(squares-mean*mean, 0)/(rounds-1)), waits[i])
	}
}

func watchUntil(t *testing.T, ended chan struct{}, pid int, stacks bool) {
	// The watcher's /proc has this process alone, so that the other copies are not read.
	proc, id := t.TempDir(), strconv.Itoa(pid)
	if err := os.Symlink("/proc/"+id, filepath.Join(proc, id)); err != nil {
		t.Error(err)
	}
	w := procs.New(procs.Settings{Path: proc}, ingest.Host{Node: "n01"}, procs.Options{Command: &procs.Command{Job: id, Parent: pid}})
	var got ingest.Collected
	for frames := !stacks; ; {
		if err := w.Poll(t.Context(), time.Now(), &got); err != nil {
			t.Error(err)
		}
		if stacks {
			groups := w.Stacks(t.Context(), id, nil).Processes.Groups
			frames = frames || len(groups) > 0 && slices.ContainsFunc(groups[0].Frames, func(f string) bool { return strings.HasPrefix(f, "<module>") })
		}
		select {
		case <-ended:
			if len(got.Events) == 0 || !frames {
				t.Error("the job was not watched")
			}
			return
		case <-time.After(time.Second):
		}
	}
}
