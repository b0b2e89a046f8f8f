package kernellog_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/gpus"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/ingest/kernellog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const (
	xid95  = "NVRM: Xid (PCI:0000:9b:00): 95, pid=7062, Uncontained: FBHUB\n"
	loaded = "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  550.54.15\n"
)

var booted = time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)

// brief lists each event as its seconds since boot, its device and its signals.
func brief(events []event.Event) (lines []string) {
	for _, e := range events {
		line := fmt.Sprint(e.Time.Sub(booted).Seconds(), " ", e.Device)
		for _, v := range e.Values {
			line += " " + v.Signal.String()
		}
		lines = append(lines, line)
	}
	return lines
}

func TestTheFirstPollGivesEachXidSinceBootOnce(t *testing.T) {
	for name, c := range map[string]struct {
		log  string
		want []string
	}{
		"the kernel's records": {
			"4,1,5000000,-;" + loaded + strings.Repeat("4,2,60000000,-;"+xid95, 99) + "4,3,90000000,-;" + xid95,
			[]string{"90 0 gpu_xid gpu_xid_earlier"},
		},
		"a driver loaded since": {
			"4,2,60000000,-;" + xid95 + "4,3,70000000,-;" + loaded,
			[]string{"60 0 gpu_xid gpu_xid_earlier", "70 0 gpu_xid_earlier gpu_driver_loaded"},
		},
		"syslog":          {"2026-03-02T10:02:00Z n01 kernel: " + xid95, []string{"120 0 gpu_xid gpu_xid_earlier"}},
		"an earlier boot": {log: "2026-03-02T09:59:00Z n01 kernel: " + xid95},
		"an unknown boot": {log: "[   60.000000] " + xid95},
		"a user's line":   {log: "2026-03-02T10:02:00Z n01 ann[7]: " + xid95},
	} {
		folder := ingesttest.Folder(t, map[string]string{
			"log": c.log, "stat": fmt.Sprintf("ctxt 9\nbtime %d\n", booted.Unix()), "driver/nvidia/gpus/0000:9b:00.0/information": "",
		})
		follower := kernellog.NewFollower(filepath.Join(folder, "log"), gpus.NewInventory(folder), ingest.Host{Proc: folder})
		first, second := ingesttest.Poll(t, follower, booted.Add(time.Hour)), ingesttest.Poll(t, follower, booted.Add(2*time.Hour))
		if got := brief(first.Events); !slices.Equal(got, c.want) || len(second.Events) > 0 {
			t.Errorf("%s: got %q and then %d more, want %q", name, got, len(second.Events), c.want)
		}
		follower.Close()
	}
}

func TestOnlyARestartAfterAFaultIsReported(t *testing.T) {
	var log strings.Builder
	const boot = "Linux version 6.1.0-18-amd64\n"
	for second, line := range []string{"n01 " + boot, "n01 " + loaded, "n01 " + xid95, "n02 " + loaded, "n01 " + loaded, "n01 " + loaded, "n01 " + boot} {
		fmt.Fprintf(&log, "2026-03-02T10:00:0%dZ %s kernel: %s", second, line[:3], line[4:])
	}
	want := []string{"2 0000:9b:00 gpu_xid", "4 0000:9b:00 gpu_driver_loaded", "6 host node_boot_time_seconds"}
	if got := brief(ingesttest.ReadWhole(t, format, log.String()).Events); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
