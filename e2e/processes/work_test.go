//go:build e2e

package processes

import (
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestADeadMountIsNamed(t *testing.T) {
	dead, other := lab.MountFUSE(t), lab.MountFUSE(t)
	dead.Hang()
	// The mounts are root's alone.
	j := startAs(t, 0, `RANK=0 python -c 'import time; time.sleep(600)' &
		RANK=1 python -c 'open("`+dead.Dir+`/a")' &
		RANK=2 python -c 'import os, threading; os.chdir("`+dead.Dir+`/.."); threading.Thread(target=os.stat, args=["001/b"]).start()' &
		RANK=3 python -c 'import subprocess; subprocess.run(["stat", "-f", "`+other.Dir+`", "`+dead.Dir+`"])' &
		wait`)
	blocked := " blocked " + dead.Dir
	j.awaitStates(t, "0 sleeping; 1"+blocked+"; 2"+blocked+"; 3"+blocked)
	if g := groupOf(j.stacks(t), 1); g.State != event.ProcessBlocked || g.Mount != dead.Dir || len(g.Frames) == 0 {
		t.Errorf("its stack is %+v", g)
	}
	dead.Resume()
	j.awaitStates(t, "0 sleeping; 1 gone; 2 gone; 3 gone")
}

func TestWorkCountsAndChatterDoesNot(t *testing.T) {
	for name, c := range map[string]struct {
		script    string
		cpu, data bool
	}{
		"short-lived children": {`while :; do python -c 'sum(range(10**6))'; done`, true, true},
		"a slow copy":          {`python -c 'import time` + "\n" + `while True: open("copy", "wb").write(bytes(1 << 18)); time.sleep(0.2)'`, false, true},
		"heartbeats and polls": {`python -c 'import time` + "\n" +
			`while True: open("beat", "w").write("alive"); open("/proc/loadavg").read(); print("waiting", flush=True); time.sleep(0.05)' | tee log`, false, false},
		"a busy monitor": {`cp /bin/dd nvidia-smi; while :; do ./nvidia-smi if=/dev/zero of=/dev/null bs=1M count=3000; sleep 0.1; done & sleep 600`, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			j := start(t, c.script)
			lab.Await(t, "the job's totals to fit", func() bool {
				j.poll(t)
				time.Sleep(2 * time.Second)
				e := j.poll(t)
				cores, measured := e.Values.Get(event.ProcessCores)
				bytes, _ := e.Values.Get(event.ProcessIO)
				t.Logf("%.2f cores, %.0f bytes a second", cores, bytes)
				return measured && cores >= 0.05 == c.cpu && bytes > 0 == c.data
			})
		})
	}
}
