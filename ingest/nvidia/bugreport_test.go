package nvidia_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/ingest/nvidia"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const bugReport = `____________________________________________

Start of NVIDIA bug report log file.  Please include this file, along

Date: Tue Jan  2 09:55:03 PM EST 2024
uname: Linux n07.example.org 6.2.0-35-generic #35 SMP x86_64 GNU/Linux
____________________________________________

*** /var/log/nvidia-installer.log
[  9.000000] NVRM: Xid (PCI:0000:1b:00): 62, quoted from some other day
____________________________________________

Scanning kernel log files for NVIDIA kernel messages:

  /var/log/kern.log:
Dec 30 08:00:00 old-name kernel: [ 40.000000] NVRM: Xid (PCI:0000:2b:00): 31, pid=7, Ch 02
Jan  2 20:00:00 n07 kernel: [ 50.000000] NVRM: Xid (PCI:0000:2b:00): 13, pid=9, Graphics Exception
Jan  2 20:00:05 n07 kernel: [ 55.000000] NVRM: Xid (PCI:0000:2b:00): 13, pid=9, Graphics Exception

  journalctl -b -0:
Dec 31 12:00:00 n07 kernel: NVRM: loading NVIDIA UNIX x86_64 Kernel Module  535.113.01
Jan 02 20:00:01 n07 kernel: NVRM: Xid (PCI:0000:2b:00): 13, pid=9, Graphics Exception
Jan 02 20:00:05 n07 kernel: NVRM: Xid (PCI:0000:2b:00): 13, pid=9, Graphics Exception
Jan 02 20:00:06 n07 kernel: NVRM: Xid without an address
____________________________________________

dmesg:

[   55.000000] NVRM: Xid (PCI:0000:2b:00): 13, pid=9, Graphics Exception
[   99.000000] NVRM: Xid (PCI:0000:1b:00): 79, pid=9, GPU has fallen off the bus.
____________________________________________

*** /proc/driver/nvidia/./gpus/0000:2b:00.0/information
*** /proc/driver/nvidia/./gpus/0000:1b:00.0/information
____________________________________________

/usr/bin/nvidia-smi --query

Unable to determine the device handle for GPU0000:1B:00.0: Unknown Error

==============NVSMI LOG==============
Timestamp                : Tue Jan  2 21:55:10 2024
GPU 00000000:2B:00.0
    PCI
        GPU Link Info
            Link Width
                Max      : 16x
    Temperature
        GPU Current Temp          : 80 C
        GPU T.Limit Temp          : -1 C
        GPU Slowdown T.Limit Temp : -2 C
        GPU Slowdown Temp         : 89 C
        GPU Max Operating Temp    : 85 C
        GPU Target Temperature    : 83 C
        Memory Max Operating Temp : 95 C

/usr/bin/nvidia-smi --query --unit

==============NVSMI LOG==============
Timestamp                : Tue Jan  2 21:59:59 2024
`

func xidsOf(events []event.Event) (xids []string) {
	for _, e := range events {
		if code, ok := e.Values.Get(event.GPUXid); ok {
			xids = append(xids, fmt.Sprint(e.Time.Format(time.DateTime), " ", e.Node, " ", e.Device, " ", code))
		}
	}
	return xids
}

func TestBugReportGivesEachXidOnce(t *testing.T) {
	for _, text := range []string{bugReport, strings.ReplaceAll(bugReport, "\n", "\r\n")} {
		got := ingesttest.Read(t, text, nvidia.BugReportFormat())
		ingesttest.WantProblems(t, got.Problems, ":24: an Xid without its address")
		want := []string{"2023-12-30 08:00:00 n07 1 31", "2024-01-02 20:00:00 n07 1 13", "2024-01-02 20:00:05 n07 1 13", "2024-01-02 21:55:10 n07 0 79"}
		if xids := xidsOf(got.Events); !slices.Equal(xids, want) {
			t.Errorf("got %q", xids)
		}
		ingesttest.WantValues(t, got.Events, "host", "node_boot_time_seconds=1704024000")
		ingesttest.WantValues(t, got.Events, "0", "gpu_missing=1")
		ingesttest.WantValues(t, got.Events, "1", "gpu_temperature_celsius=80 gpu_temperature_margin_celsius=-1 gpu_slowdown_temperature_celsius=89 "+
			"gpu_max_temperature_celsius=85 gpu_target_temperature_celsius=83 gpu_max_memory_temperature_celsius=95 gpu_pcie_max_link_width=16")
	}
}

func TestBugReportThatIsCutShort(t *testing.T) {
	before := func(mark string) string { return bugReport[:strings.Index(bugReport, mark)] }
	got := ingesttest.Read(t, before("*** /proc"), nvidia.BugReportFormat())
	if xids := xidsOf(got.Events); len(xids) != 4 || xids[3] != "2024-01-02 21:55:03 n07 0000:1b:00 79" {
		t.Errorf("got %q", xids)
	}
	err := nvidia.BugReportFormat().Read(strings.NewReader(before("Scanning")), ingest.File{Name: "in"}, got)
	ingesttest.WantProblems(t, []error{err}, "holds no GPU fault")
}

func FuzzBugReport(f *testing.F) {
	ingesttest.FuzzValid(f, []string{bugReport}, nvidia.BugReportFormat())
}
