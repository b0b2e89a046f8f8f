//go:build bench && linux

package bench

import (
	"context"
	"io"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
)

const mib = 1 << 20

// usage is what a process spent over some time.
type usage struct {
	cpu, wall time.Duration
	// meanMiB and peakMiB are of its resident memory.
	meanMiB, peakMiB float64
}

func (u usage) cores() float64 { return u.cpu.Seconds() / u.wall.Seconds() }

// cpuOf reads a process's CPU clock, which is finer than the ticks in /proc.
func cpuOf(t testing.TB, pid int) time.Duration {
	const schedulerClock = 2
	var now unix.Timespec
	must(t, unix.ClockGettime(int32(^pid<<3|schedulerClock), &now))
	return time.Duration(now.Nano())
}

// residentMiB is zero for a process that has ended.
func residentMiB(pid int) (now, peak float64) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, 0
	}
	status, _ := process.NewStatus()
	return float64(status.VmRSS) / mib, float64(status.VmHWM) / mib
}

// measure watches running processes for a time.
func measure(t testing.TB, length time.Duration, pids ...int) []usage {
	used, began, looks := make([]usage, len(pids)), time.Now(), int(length/time.Second)
	for i, pid := range pids {
		used[i].cpu = -cpuOf(t, pid)
	}
	for look := 1; look <= looks; look++ {
		time.Sleep(time.Until(began.Add(time.Duration(look) * time.Second)))
		for i, pid := range pids {
			now, _ := residentMiB(pid)
			used[i].meanMiB += now / float64(looks)
			used[i].peakMiB = max(used[i].peakMiB, now)
		}
	}
	for i, pid := range pids {
		used[i].cpu, used[i].wall = used[i].cpu+cpuOf(t, pid), time.Since(began)
	}
	return used
}

// measureCommand runs a command to its end. The peak is read from /proc, because the one that
// the kernel reports at the end can be this process's own.
func measureCommand(t testing.TB, cmd *exec.Cmd) (used usage, err error) {
	began, done := time.Now(), make(chan error, 1)
	must(t, cmd.Start())
	go func() { done <- cmd.Wait() }()
	for {
		select {
		case err = <-done:
			used.cpu, used.wall = cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime(), time.Since(began)
			return used, err
		case <-time.After(5 * time.Millisecond):
			_, peak := residentMiB(cmd.Process.Pid)
			used.peakMiB = max(used.peakMiB, peak)
		}
	}
}

// daemon runs an outside program until the test ends, and returns its process id once it answers.
func daemon(t testing.TB, readyURL, program string, args ...string) int {
	ctx, stop := context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, program, args...)
	t.Cleanup(func() {
		stop()
		_ = cmd.Wait() // It was killed.
	})
	must(t, cmd.Start())
	lab.Await(t, program, func() bool {
		response, err := http.Get(readyURL)
		return err == nil && response.Body.Close() == nil && response.StatusCode < http.StatusMultipleChoices
	})
	return cmd.Process.Pid
}

func get(t testing.TB, url string) string {
	response, err := http.Get(url)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return string(body)
}

// metric adds up the series of a server's own metrics that start with the prefix.
func metric(t testing.TB, server, prefix string) (sum float64) {
	for line := range strings.Lines(get(t, server+"/metrics")) {
		if strings.HasPrefix(line, prefix) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			must(t, err)
			sum += value
		}
	}
	return sum
}
