package kernellog_test

import (
	"errors"
	"fmt"
	"os"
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

const xid = "NVRM: Xid (PCI:0000:9B:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.\n"

var format = kernellog.Format(func() time.Time { return time.Date(2026, 3, 5, 0, 0, 0, 0, time.UTC) })

func TestEveryFormOfTheLog(t *testing.T) {
	for prefix, want := range map[string]string{
		"":                            "0001-01-01T00:00:00Z ",
		"4,912,5000123,-;":            "0001-01-01T00:00:00Z ",
		"[ 5000.000123] ":             "0001-01-01T00:00:00Z ",
		"[Mon Mar  2 10:00:00 2026] ": "2026-03-02T10:00:00Z ",
		"kern  :err   : 2026-03-02T11:00:00,500000+01:00 ":  "2026-03-02T10:00:00.5Z ",
		"2026-03-02T11:00:00+0100 n01.example.org kernel: ": "2026-03-02T10:00:00Z n01",
		"Mar  2 10:00:00 n01 kernel: [ 5000.000123] ":       "2026-03-02T10:00:00Z n01",
		"Dec 30 10:00:00 n01 kernel: ":                      "2025-12-30T10:00:00Z n01",
	} {
		got := ingesttest.ReadWhole(t, format, prefix+xid)
		ingesttest.WantValues(t, got.Events, "0000:9b:00", "gpu_xid=79 gpu_missing=-")
		if e := got.Events[0]; e.Time.UTC().Format(time.RFC3339Nano)+" "+e.Node != want {
			t.Errorf("%q gave %v on %q, want %s", prefix, e.Time, e.Node, want)
		}
	}
}

func TestAnXidOfAMIGInstanceIsItsCards(t *testing.T) {
	got := ingesttest.ReadWhole(t, format, "NVRM: Xid (PCI:0000:9b:00 GPU-I:03 GPU-CI:01): 94, pid=7, Contained\n")
	ingesttest.WantProblems(t, got.Problems)
	ingesttest.WantValues(t, got.Events, "0000:9b:00", "gpu_xid=94")
}

const assorted = `[ 1.000000] NVRM: GPU at PCI:0000:1b:00: GPU-0a1b
[ 2.000000] NVRM: Xid (0000:1b:00): 48, a double-bit error
[ 3.000000] nvidia-nvswitch2: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 3
[ 4.000000] NVRM: The NVIDIA GPU 0000:2b:00.0
            NVRM: (PCI ID: 10de:2330) installed in this system has
            NVRM: fallen off the bus and is not responding to commands.
[ 5.000000] NVRM: Xid (PCI:0000:1b
Mar  2 10:00:00 n01 u1001[77]: NVRM: Xid (PCI:0000:3b:00): 79, written with logger
`

func TestEveryKindOfFault(t *testing.T) {
	got := ingesttest.ReadWhole(t, format, assorted)
	ingesttest.WantProblems(t, got.Problems, "in:7: an Xid without")
	ingesttest.WantValues(t, got.Events, "0000:1b:00", "gpu_xid=48")
	ingesttest.WantValues(t, got.Events, "nvswitch2", "gpu_sxid=12028")
	ingesttest.WantValues(t, got.Events, "0000:2b:00", "gpu_missing=1")
	if len(got.Events) != 3 || got.Events[0].UUID != "GPU-0a1b" {
		t.Errorf("got %+v", got.Events)
	}
}

func TestALogWithNoXidIsNoError(t *testing.T) {
	if got := ingesttest.ReadWhole(t, format, "[    0.000000] Linux version 6.8\n[    1.200000] usb 1-1: new device\n"); len(got.Events)+len(got.Problems) > 0 {
		t.Errorf("got %+v", got)
	}
}

func TestAStormIsFoldedAndHidesNoOtherFault(t *testing.T) {
	const lines = 30000
	var text strings.Builder
	start := time.Unix(1772445600, 0).UTC()
	for i := range lines {
		stamp := start.Add(time.Duration(i) * 10 * time.Millisecond).Format(time.RFC3339Nano)
		fmt.Fprintf(&text, "%s NVRM: Xid (PCI:0000:1b:00): 95, pid=%d, Uncontained\n", stamp, i%29)
		if i == lines/2 {
			text.WriteString(stamp + " " + xid)
		}
	}
	got := ingesttest.ReadWhole(t, format, text.String())
	storm, count := ingesttest.Of(got.Events, "0000:1b:00"), 0.0
	for _, e := range storm {
		repeats, _ := e.Values.Get(event.GPUXidRepeats)
		count += max(repeats, 1)
	}
	if count != lines || len(storm) > 100 || !storm[0].Time.Equal(start) || storm[len(storm)-1].Time.Sub(start) != (lines-1)*10*time.Millisecond {
		t.Errorf("%d events stand for %v lines", len(storm), count)
	}
	ingesttest.WantValues(t, got.Events, "0000:9b:00", "gpu_xid=79 gpu_xid_repeats=-")
	if !slices.IsSortedFunc(got.Events, func(a, b event.Event) int { return a.Time.Compare(b.Time) }) {
		t.Error("the events are out of order")
	}
}

func TestFollowingSkipsThePastAndNamesTheGPUByItsIndex(t *testing.T) {
	folder := t.TempDir()
	path := filepath.Join(folder, "kern.log")
	ingesttest.WriteTree(t, folder, map[string]string{
		"kern.log": xid, "driver/nvidia/gpus/0000:1b:00.0/information": "", "driver/nvidia/gpus/0000:9b:00.0/information": "GPU UUID: GPU-b\n",
	})
	follower := kernellog.NewFollower(path, gpus.NewInventory(folder), ingest.Host{Proc: folder})
	defer follower.Close()
	after := func(text string, want int) []event.Event {
		t.Helper()
		f, err := os.OpenFile(path, os.O_APPEND|os.O_WRONLY|os.O_CREATE, 0o644)
		if err != nil {
			t.Fatal(err)
		}
		_, err = f.WriteString(text)
		var got ingest.Collected
		if err := errors.Join(err, f.Close(), follower.Poll(t.Context(), time.Unix(1e9, 0), &got)); err != nil || len(got.Events) != want {
			t.Fatalf("got %d events, want %d: %v", len(got.Events), want, err)
		}
		return got.Events
	}
	after("", 0)
	after(xid[:30], 0)
	if e := after(xid[30:], 1)[0]; e.Device != "1" || e.UUID != "GPU-b" || e.Time.Unix() != 1e9 {
		t.Errorf("got %+v", e)
	}
	if err := os.Rename(path, path+".1"); err != nil {
		t.Fatal(err)
	}
	after(xid, 1)
	after(strings.Repeat(xid, 1000), 49)
	ingesttest.WantValues(t, after(strings.Repeat(xid, 1000), 1), "1", "gpu_xid=79 gpu_xid_repeats=1000")
}

func FuzzLog(f *testing.F) {
	ingesttest.FuzzValid(f, []string{assorted, "Mar  2 10:00:00 n01 kernel: " + xid}, format)
}
