//go:build bench && linux

package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
)

// busyCluster has a server poll a long queue and follow every running job's log, at two sizes.
func busyCluster(t *testing.T) {
	for _, running := range []int{500, 5000} {
		t.Run(fmt.Sprint(running), func(t *testing.T) {
			cluster := lab.StartBusyCluster(t, running, 10*running)
			j := lab.Install(t, cluster.Settings(10*time.Second)+"log: {level: warn}\n")
			pid, began := j.Serve(t).Pid, time.Now()
			for metric(t, j.URL, "jobwatch_logs_followed") < float64(running) || strings.Count(j.Run(t, "jobs", "--all"), "\n") < 11*running {
				if time.Sleep(time.Duration(running) * time.Millisecond); time.Since(began) > 10*time.Minute {
					t.Fatal("the server has not caught up with the queue")
				}
			}
			say("%d running and %d waiting: taken in after %.0f s and %.1f CPU-s", running, 10*running, time.Since(began).Seconds(), cpuOf(t, pid).Seconds())
			time.Sleep(warmUp)

			polls, bytes := cluster.Polls()
			readersBefore, _, _ := logReaders(t, pid)
			used := measure(t, *steady, pid)[0]
			readersCPU, readersMiB, readers := logReaders(t, pid)
			pollsAfter, bytesAfter := cluster.Polls()
			say("the server: %.3f cores, %.0f MiB (peak %.0f), with %d polls of %.0f MB in %.0f s", used.cores(), used.meanMiB, used.peakMiB,
				pollsAfter-polls, float64(bytesAfter-bytes)/float64(pollsAfter-polls)/1e6, used.wall.Seconds())
			say("%d users' log readers: %.3f cores, %.0f MiB", readers, (readersCPU-readersBefore).Seconds()/used.wall.Seconds(), readersMiB)
			cluster.Check(t, j)
		})
	}
}

// logReaders adds up a server's children, and the memory that they do not share.
func logReaders(t *testing.T, server int) (cpu time.Duration, ownMiB float64, count int) {
	all, err := procfs.AllProcs()
	must(t, err)
	for _, process := range all {
		stat, _ := process.Stat()
		if command, _ := process.CmdLine(); stat.PPID == server && len(command) > 0 && command[0] == "jobwatch-log-reader" {
			status, _ := process.NewStatus()
			cpu, ownMiB, count = cpu+cpuOf(t, process.PID), ownMiB+float64(status.RssAnon)/mib, count+1
		}
	}
	return cpu, ownMiB, count
}
