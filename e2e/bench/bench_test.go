//go:build bench && linux

// Package bench measures real jobwatch processes under simulated load, beside what sites run today.
// This process is the load generator. A part fails if load is lost or a fault is missed, and never for being slow.
package bench

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

var (
	steady     = flag.Duration("steady", 2*time.Minute, "how long each server is measured")
	largeNodes = flag.Int("large", 12800, "the nodes of the large cluster")
	monthDays  = flag.Int("days", 30, "how much of the simulated month is played")
)

// usualNodes is the size of cluster that all others are held against.
const usualNodes = 1024

func TestBench(t *testing.T) {
	var usual reference
	for _, part := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"prometheus", usual.againstPrometheus},
		{"large", usual.againstLargeCluster},
		{"ranks", usual.againstRanks},
		{"busy", busyCluster},
		{"latency", latency},
		{"live-storm", liveStorm},
		{"floods", floods},
		{"open-incidents", openIncidents},
		{"stored-incidents", storedIncidents},
		{"replay", replayAndLogs},
		{"agent", agentBesideNodeExporter},
		{"job", watchedBesideUnwatched},
		{"month", month},
		{"summary", summary},
		{"trouble", trouble},
		{"processes", processes},
		{"readers", readers},
	} {
		t.Run(part.name, func(t *testing.T) {
			part.run(t)
			load, _ := os.ReadFile("/proc/loadavg")
			say("load average %.5s", strings.Fields(string(load) + " unknown")[0])
		})
	}
}

func say(format string, args ...any) { fmt.Printf("    "+format+"\n", args...) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
