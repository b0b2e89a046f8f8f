package procs

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const twoRanks = batchJob + `
				12 torchrun
					13 RANK=0 LOCAL_RANK=0 python train.py
					14 RANK=1 LOCAL_RANK=1 python train.py
						15 fork
						16 wandb-core`

func TestStates(t *testing.T) {
	n := newNode(t, twoRanks)
	first, second, worker, logger := n.byPID[13], n.byPID[14], n.byPID[15], n.byPID[16]
	first.wchan, second.wchan = "futex_wait_queue.constprop.0", "0"
	n.wantStates("[0] sleeping futex_wait_queue", "[1] sleeping")

	first.cpu, worker.cpu, logger.state = 20, 900, 'T'
	n.wantStates("[0] sleeping futex_wait_queue", "[1] sleeping busy")

	// A slow file system is not a dead one.
	worker.state, worker.wchan = 'D', "rpc_wait_bit_killable"
	ingesttest.WriteTree(t, n.proc, map[string]string{
		"15/mountinfo": "1 0 0:1 / / rw - ext4 /dev/a rw\n2 1 0:2 / /data rw - nfs4 a:/ rw\n", "self/mountinfo": "2 1 0:2 / /scratch rw - nfs4 a:/ rw\n",
	})
	for worker.switches = range 2 {
		n.wantStates("[0] sleeping futex_wait_queue", "[1] sleeping")
	}
	worker.switches = 1
	n.wantStates("[1] blocked rpc_wait_bit_killable /scratch", "[0] sleeping futex_wait_queue")

	// With two mounts of the type, only the call can tell which.
	ingesttest.WriteTree(t, n.proc, map[string]string{"15/mountinfo": "2 1 0:2 / /data rw - nfs4 a:/ rw\n3 1 0:3 / /home rw - nfs4 b:/ rw\n"})
	n.wantStates("[1] blocked rpc_wait_bit_killable", "[0] sleeping futex_wait_queue")
	ingesttest.WriteTree(t, n.proc, map[string]string{"15/task/15/syscall": "0 0x3 0x7f00 0x10 0x0 0x0 0x0 0x7ffc 0x7f10\n", "15/fd/0": ""})
	must(t, os.Symlink("/home/a/shard.tar", filepath.Join(n.proc, "15/fd/3")))
	n.wantStates("[1] blocked rpc_wait_bit_killable /home", "[0] sleeping futex_wait_queue")

	// A rank that gets on is not held up by its helper, and one that strace follows is not stopped.
	second.cpu, second.state, first.state, first.wchan = 1000, 'R', 't', ""
	n.wantStates("[0] sleeping", "[1] running busy")
	second.cpu++
	n.wantStates("[0] stopped", "[1] running busy")
	first.state, second.state, worker.state = 'T', 'S', 'T'
	n.wantStates("[0 1] stopped")
}

func wantValue(t *testing.T, events []event.Event, s event.Signal, want string) {
	t.Helper()
	got := "none"
	if value, ok := events[0].Values.Get(s); ok {
		got = fmt.Sprintf("%.10g", value)
	}
	if got != want {
		t.Errorf("%v is %s, want %s", s, got, want)
	}
}

func TestCPUCountsOnceAndOnlyForWork(t *testing.T) {
	n := newNode(t, twoRanks+`
				17 python prepare.py
				18 fork
					19 sleep 1`)
	n.byPID[15].cpu = 5000
	wantValue(t, n.poll(), event.ProcessCores, "none")

	n.byPID[12].cpu, n.byPID[16].cpu, n.byPID[18].reaped = 300, 300, 300
	wantValue(t, n.poll(), event.ProcessCores, "0")

	n.byPID[17].reaped = 500
	wantValue(t, n.poll(), event.ProcessCores, "0.5")

	// The worker's whole life is added to its parent's count when it ends, and a new one has used all of its own.
	n.end(15)
	n.start(14, "20 fork")
	n.byPID[14].reaped, n.byPID[20].cpu = 5100, 200
	wantValue(t, n.poll(), event.ProcessCores, "0.3")
}

func TestOnlyDataCountsAsIO(t *testing.T) {
	for io, want := range map[string]string{
		"rchar: 200000\nsyscr: 2000\nwchar: 9000\nsyscw: 200\nwrite_bytes: 819200\n": "0",
		"wchar: 50000\nsyscw: 1\n":                         "0",
		"rchar: 1002560\nsyscr: 10\nread_bytes: 1000000\n": "100000",
		"read_bytes: 5000000\n":                            "500000",
		"wchar: 3000256\nsyscw: 1\nwrite_bytes: 3002368\n": "300000",
	} {
		n := newNode(t, twoRanks)
		wantValue(t, n.poll(), event.ProcessIO, "none")
		n.byPID[15].io, n.byPID[16].io = io, "wchar: 99999999\n"
		wantValue(t, n.poll(), event.ProcessIO, want)
	}
}

func TestMemoryIsTheCgroupsWithoutItsCache(t *testing.T) {
	const v1, v2 = "/slurm/uid_1001/job_7", "/system.slice/slurmstepd.scope/job_7"
	for _, c := range []struct {
		start       string
		files       map[string]string
		held, limit string
	}{
		{"cgroup=0::" + v2 + "/step_0", map[string]string{v2 + "/memory.stat": "anon 700\nfile 9000\nshmem 50\n", v2 + "/memory.max": "1000\n"}, "750", "1000"},
		{"cgroup=0::" + v2 + "/step_0", map[string]string{v2 + "/memory.stat": "anon 700\n", v2 + "/memory.max": "max\n"}, "700", "none"},
		{"cgroup=4:memory:" + v1, map[string]string{"memory" + v1 + "/memory.stat": "hierarchical_memory_limit 1000\ntotal_rss 600\ntotal_rss_huge 9\n"}, "600", "1000"},
		{"SLURM_JOB_ID=7 SLURM_MEM_PER_NODE=2", nil, fmt.Sprint(100 * os.Getpagesize()), "2097152"},
	} {
		n := newNode(t, "11 "+c.start+" python train.py\n\t12 fork")
		ingesttest.WriteTree(t, filepath.Join(n.host.Sys, "fs/cgroup"), c.files)
		wantValue(t, n.poll(), event.ProcessMemory, c.held)
		wantValue(t, n.poll(), event.ProcessMemoryLimit, c.limit)
	}
}

// A pipe that nobody writes to stands for a file of a process that holds its locks.
func TestAStuckProcessHoldsUpNoOther(t *testing.T) {
	n := newNode(t, twoRanks)
	n.write()
	stuck := filepath.Join(n.proc, "13/environ")
	must(t, os.Remove(stuck))
	must(t, syscall.Mkfifo(stuck, 0o600))
	for range 3 {
		if groups := n.read()[0].Processes.Groups; len(groups) != 1 || fmt.Sprint(groups[0].Ranks) != "[1]" {
			t.Fatalf("got %+v", groups)
		}
	}
	n.table.guard.mu.Lock()
	if reading := n.table.guard.reading; len(reading) != 1 {
		t.Errorf("the reads that wait are %v", reading)
	}
	n.table.guard.mu.Unlock()
	must(t, os.WriteFile(stuck, nil, 0))
}

func TestTheClockSparesReadsAndHidesNoHalt(t *testing.T) {
	n := newNode(t, twoRanks)
	clocks := map[int]time.Duration{}
	n.table.clock = func(pid int) time.Duration { return clocks[pid] + time.Second }
	worker := n.byPID[15]
	for range 3 {
		clocks[15] += 5 * time.Second
		n.poll()
	}
	// While the worker runs, its stat is not read, and its time is the clock's.
	worker.state = 'T'
	clocks[15] += 5 * time.Second
	wantValue(t, n.poll(), event.ProcessCores, "0.5")
	if n.last.byPID[15].fresh || n.last.byPID[13].fresh {
		t.Error("a running worker, or a rank that has not run, was read")
	}
	n.wantStates("[1] stopped", "[0] sleeping")

	worker.state, worker.wchan = 'S', "request_wait_answer"
	clocks[15] += time.Millisecond
	clocks[14] += 5 * time.Second
	n.wantStates("[0] sleeping", "[1] sleeping busy")
	n.wantStates("[0 1] sleeping")
	n.wantStates("[1] blocked request_wait_answer", "[0] sleeping")
	n.wantStates("[1] blocked request_wait_answer", "[0] sleeping")
}
