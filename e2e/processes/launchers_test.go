//go:build e2e

package processes

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/ingest/procs"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const hungInLoader = "0 train; 1 __getitem__; 2 train"

func TestTorchrun(t *testing.T) {
	_, port, _ := strings.Cut(lab.FreeAddress(t), ":")
	j := start(t, "torchrun --nproc-per-node 3 --master-addr 127.0.0.1 --master-port "+port+" hang.py 2>&1 | tee log")
	e := j.awaitStacks(t, hungInLoader)
	stuck, waiting := groupOf(e, 1), groupOf(e, 0)
	line := fmt.Sprintf("__getitem__ (hang.py:%d)", lineOf(t, "hang.py", "stuck"))
	if !stuck.Worker || stuck.Own != line || stuck.Frames[0] != line || !strings.Contains(strings.Join(stuck.Frames, " "), "train (hang.py:") {
		t.Errorf("the rank was not followed into its worker: %+v", stuck)
	}
	if !slices.Equal(waiting.Ranks, []int{0, 2}) || !strings.HasPrefix(waiting.Frames[0], "all_reduce (distributed_c10d.py:") || waiting.Motion != event.MotionStill {
		t.Errorf("the others are %+v", waiting)
	}
	if e.Processes.Size != 3 || e.Processes.Problem != "" || *e.Spec.UID != 65534 {
		t.Errorf("got %+v of %+v", e.Processes, e.Spec)
	}
	j.awaitStates(t, "0 sleeping; 1 sleeping; 2 sleeping")

	j.signal(t, 2, syscall.SIGSTOP)
	j.awaitStates(t, "0 sleeping; 1 sleeping; 2 stopped")
	await(t, j.stacks, func(g event.RankGroup) string { return fmt.Sprint(g.State, " ", g.Own != "") }, "0 sleeping true; 1 sleeping true; 2 stopped true")

	e = watch(j.id, "n01", procs.Settings{PySpy: "off"}).stacks(t)
	if g := groupOf(e, 0); len(g.Frames) > 0 || !strings.Contains(g.Wait, "futex") || !strings.Contains(e.Processes.Problem, "py_spy is off") {
		t.Errorf("without py-spy: %+v", e.Processes)
	}
}

func TestSpawn(t *testing.T) { start(t, "python hang.py spawn").awaitStacks(t, hungInLoader) }

func TestLightning(t *testing.T) {
	e := start(t, "python fit.py").awaitStacks(t, "0 training_step; 1 <module>")
	if g := groupOf(e, 1); e.Processes.Size != 2 || !strings.HasPrefix(g.Frames[0], "_engine_run_backward") {
		t.Errorf("got %+v", e.Processes)
	}
}

func TestSlurmStepsOnTwoNodes(t *testing.T) {
	slurm := lab.StartSlurm(t, lab.SlurmOptions{})
	// The batch script's RANK reaches every task, and means nothing.
	id := slurm.Submit(t, lab.User1, "-N2", "-n4", "-O", "--wrap",
		`export RANK=0; srun -m block --ntasks-per-node 2 bash -c 'exec sleep 600'; srun -n2 sleep 600`)
	first, second := watch(id, "gpu01", procs.Settings{}), watch(id, "gpu02", procs.Settings{})
	if e := first.awaitStates(t, "0 sleeping; 1 sleeping"); e.Processes.Size != 4 {
		t.Errorf("the size is %d", e.Processes.Size)
	}
	first.signal(t, 1, syscall.SIGKILL)
	first.awaitStates(t, "0 sleeping; 1 gone")
	second.awaitStates(t, "2 sleeping; 3 sleeping")

	slurm.Run(t, "scancel", id+".0")
	first.awaitStates(t, "0 sleeping")
	second.awaitStates(t, "1 sleeping")
}

func TestMPIRanksThatSpinForAStoppedOne(t *testing.T) {
	j := start(t, "mpirun --oversubscribe --bind-to none --mca btl self,vader -n 3 lmp -in melt.lammps -screen none")
	if e := j.awaitStacks(t, "0 moving; 1 moving; 2 moving"); e.Processes.Size != 3 {
		t.Errorf("the size is %d", e.Processes.Size)
	}
	j.signal(t, 1, syscall.SIGSTOP)
	await(t, j.stacks, func(g event.RankGroup) string {
		return fmt.Sprint(g.State == event.ProcessStopped, g.Frames, " ", g.Motion)
	},
		"0 false [polling (libmpi.so)] circling; 1 true [] ; 2 false [polling (libmpi.so)] circling")
}
