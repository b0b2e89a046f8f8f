package procs

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const oneRank = "11 SLURM_JOB_ID=7 python train.py"

func TestAShellWorksIfItIsAwaitedOrStoresData(t *testing.T) {
	const loop, stores = oneRank + "\n\t12 sh\n\t\t13 sleep 1", "wchar: 4096000\nsyscw: 1000\nwrite_bytes: 4096000\n"
	for name, c := range map[string]struct{ tree, wchan, started, io, cores, bytes string }{
		"subprocess.run":       {loop, "do_wait", "12", "", "0.3", "0"},
		"check_output":         {loop, "anon_pipe_read", "", "", "0.3", "0"},
		"a shell in a shell":   {oneRank + "\n\t12 sh\n\t\t13 bash\n\t\t\t14 sleep 1", "do_wait", "", "", "0.3", "0"},
		"the job's own script": {"12 SLURM_JOB_ID=7 bash\n\t13 sleep 1", "", "", "", "0.3", "0"},
		"a copy on the side":   {loop, "futex_wait", "", stores, "0.3", "384000"},
		"a monitor":            {loop, "futex_wait", "", "rchar: 9000000\nsyscr: 10\n", "0", "0"},
		"an earlier monitor":   {loop + "\n\t14 curl", "do_wait", "12 14", "", "0", "0"},
		"a thread's monitor":   {loop, "do_wait", "9", "", "0", "0"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, c.tree)
			if main := n.byPID[11]; main != nil {
				main.wchan = c.wchan
				ingesttest.WriteTree(t, n.proc, map[string]string{"11/task/11/children": c.started})
			}
			n.poll()
			n.byPID[12].reaped, n.byPID[12].io = 300, c.io
			events := n.poll()
			wantValue(t, events, event.ProcessCores, c.cores)
			wantValue(t, events, event.ProcessIO, c.bytes)
		})
	}
}

func TestLightWorkOfTheMainThreadIsBusy(t *testing.T) {
	for name, c := range map[string]struct {
		pid, wakes int
		ran        time.Duration
		want       string
	}{
		"batches between waits": {11, 200, 150 * time.Millisecond, "[0] sleeping busy"},
		"a poll every 10 ms":    {11, 1000, 150 * time.Millisecond, "[0] sleeping"},
		"another thread":        {11, 0, 0, "[0] sleeping"},
		"a helper on the side":  {12, 200, 150 * time.Millisecond, "[0] sleeping"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, oneRank+"\n\t12 python monitor.py")
			file := fmt.Sprint(c.pid, "/schedstat")
			ingesttest.WriteTree(t, n.proc, map[string]string{file: "1 0 0\n"})
			n.poll()
			n.byPID[c.pid].cpu = 15
			ingesttest.WriteTree(t, n.proc, map[string]string{file: fmt.Sprintln(1+int64(c.ran), 0, c.wakes)})
			n.wantStates(c.want)
		})
	}
}

func TestASideThreadsPagesCountOnlyIfStorageSawThem(t *testing.T) {
	const pages = "rchar: 4096000\nsyscr: 1000\n"
	for name, c := range map[string]struct{ all, main, want string }{
		"smaps":               {pages, "", "0"},
		"ps":                  {"rchar: 3000000\nsyscr: 3000\nwchar: 409600\nsyscw: 100\n", "", "0"},
		"a download":          {"wchar: 4096000\nsyscw: 1000\nwrite_bytes: 4096000\n", "", "384000"},
		"a save, uncached":    {"wchar: 1004096\nsyscw: 1\n", "", "100000"},
		"a read from storage": {pages + "read_bytes: 4096000\n", "", "409600"},
		"the main thread":     {pages, pages, "384000"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, oneRank)
			ingesttest.WriteTree(t, n.proc, map[string]string{"11/task/11/io": "rchar: 0\n"})
			n.poll()
			n.byPID[11].io = c.all
			ingesttest.WriteTree(t, n.proc, map[string]string{"11/task/11/io": "rchar: 0\n" + c.main})
			wantValue(t, n.poll(), event.ProcessIO, c.want)
		})
	}
}

func TestALookCountsTheRanksOwnTraffic(t *testing.T) {
	stream := connection{bytes: 1_025_600, segments: 100}
	for name, c := range map[string]struct {
		before, after map[uint32]connection
		want          float64
	}{
		"a stream, once":    {map[uint32]connection{5: {500, 1}}, map[uint32]connection{5: {stream.bytes + 500, 101}}, 100_000},
		"a new connection":  {map[uint32]connection{}, map[uint32]connection{5: stream}, 100_000},
		"polls of a store":  {map[uint32]connection{}, map[uint32]connection{5: {9_000_000, 90_000}}, 0},
		"others' sockets":   {map[uint32]connection{}, map[uint32]connection{6: stream, 7: stream}, 0},
		"no earlier answer": {nil, map[uint32]connection{5: stream}, 0},
	} {
		n := newNode(t, oneRank+"\n\t12 fork\n\t13 wandb-core")
		n.write()
		for pid, inode := range map[string]string{"11": "5", "12": "5", "13": "6"} {
			must(t, os.Mkdir(filepath.Join(n.proc, pid, "fd"), 0o700))
			must(t, os.Symlink("socket:["+inode+"]", filepath.Join(n.proc, pid, "fd/3")))
		}
		var last *scan
		var jobs map[jobKey]*job
		for _, answer := range []map[uint32]connection{c.before, c.after} {
			var err error
			n.table.connections, n.now = func() map[uint32]connection { return answer }, n.now.Add(10*time.Second)
			last, jobs, err = n.look(t.Context(), n.now, whole, last, jobs, func(jobKey) bool { return true })
			must(t, err)
		}
		if got, _ := sorted(jobs)[0].totals.Get(event.ProcessIO); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
