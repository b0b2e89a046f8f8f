package nvidia_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/gpus"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/ingest/nvidia"
)

// fakeSMI stands for an old driver, which fails a query with a field that it does not know. It runs the script in "answer".
const fakeSMI = `#!/bin/sh
case "$1" in
--help-query-gpu) echo '"index" "temperature.gpu" "clocks_throttle_reasons.active"' ;;
--query-gpu=index,uuid,name,pci.bus_id,temperature.gpu,clocks_throttle_reasons.active) . "${0%/*}/answer" ;;
--query-compute-apps=gpu_uuid,pid) echo 'GPU-a, 41'; echo 'GPU-b, [N/A]' ;;
--query-remapped-rows=gpu_uuid,*) cat "${0%/*}/remaps" ;;
-q) cat "${0%/*}/report" ;;
*) echo 'Field is not a valid field to query.'; exit 2 ;;
esac
`

const (
	firstRow  = "echo '0, GPU-a, V100, 00000000:1B:00.0, 60, 0x20'\n"
	secondRow = "echo '1, GPU-b, V100, 00000000:2B:00.0, 50, 0x0'\n"
)

func startSMI(t *testing.T) (smi *nvidia.SMI, inventory *gpus.Inventory, answer func(script string)) {
	folder := t.TempDir()
	ingesttest.WriteTree(t, folder, map[string]string{"smi": fakeSMI, "report": reportXML, "remaps": "GPU-a, 0, 2, Yes, No\nGPU-b, [N/A], [N/A], [N/A], [N/A]\n"})
	inventory = gpus.NewInventory(folder)
	return nvidia.NewSMI(filepath.Join(folder, "smi"), inventory), inventory, func(script string) {
		ingesttest.WriteTree(t, folder, map[string]string{"answer": script})
	}
}

func TestALostGPUIsReportedBesideTheOthers(t *testing.T) {
	smi, _, answer := startSMI(t)
	for _, step := range []struct{ script, second string }{
		{firstRow + secondRow, "gpu_temperature_celsius=50 gpu_missing=-"},
		{"echo 'Unable to determine the device handle for GPU1: 0000:2B:00.0: Unknown Error'\n" + firstRow + "exit 15", "gpu_temperature_celsius=- gpu_missing=1"},
		{firstRow + secondRow, "gpu_temperature_celsius=50 gpu_missing=0"},
	} {
		answer(step.script)
		var got ingest.Collected
		if err := smi.Poll(t.Context(), time.Now(), &got); err != nil {
			t.Fatal(err)
		}
		ingesttest.WantProblems(t, got.Problems)
		ingesttest.WantValues(t, got.Events, "0", "gpu_temperature_celsius=60 gpu_throttle_reasons=32")
		ingesttest.WantValues(t, got.Events, "1", step.second)
	}
}

func TestAnOldDriverStillGivesItsRemapsAndItsCallForAReset(t *testing.T) {
	smi, _, answer := startSMI(t)
	for _, step := range []struct{ script, second string }{
		{firstRow + secondRow, "gpu_requires_reset=- gpu_row_remap_pending=-"},
		{firstRow + "echo '1, GPU-b, V100, 00000000:2B:00.0, [GPU requires reset], [N/A]'; exit 255", "gpu_requires_reset=1 gpu_temperature_celsius=-"},
	} {
		answer(step.script)
		got := ingesttest.Poll(t, smi, time.Now())
		ingesttest.WantValues(t, got.Events, "0", "gpu_row_remap_pending=1 gpu_remapped_rows_uncorrectable_total=2 gpu_row_remap_failed=0")
		ingesttest.WantValues(t, got.Events, "1", step.second)
	}
}

func TestTheDriversVerdictIsRead(t *testing.T) {
	got := ingesttest.ReadWhole(t, nvidia.CSVFormat(), "index, pstate, gpu_recovery_action, retired_pages.pending, remapped_rows.pending\n"+
		"0, P0, None, No, [N/A]\n1, P0, Drain and Reset, Yes, Yes\n2, [GPU requires reset], Reboot, [N/A], [N/A]\n")
	ingesttest.WantValues(t, got.Events, "0", "gpu_recovery_action=0 gpu_row_remap_pending=0 gpu_requires_reset=-")
	ingesttest.WantValues(t, got.Events, "1", "gpu_recovery_action=4 gpu_row_remap_pending=1")
	ingesttest.WantValues(t, got.Events, "2", "gpu_recovery_action=2 gpu_requires_reset=1")
}

func TestAFailingOrHungProgramSaysWhy(t *testing.T) {
	smi, _, answer := startSMI(t)
	answer("echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18")
	ingesttest.WantProblems(t, []error{smi.Poll(t.Context(), time.Now(), &ingest.Collected{})}, "version mismatch")

	answer("exec sleep 60")
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if err := smi.Poll(ctx, time.Now(), &ingest.Collected{}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyAProgramThatNobodyNamedMayBeMissing(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	for path, absent := range map[string]bool{nvidia.Command: true, filepath.Join(t.TempDir(), "smi"): false} {
		err := nvidia.NewSMI(path, gpus.NewInventory(t.TempDir())).Poll(t.Context(), time.Now(), &ingest.Collected{})
		if err == nil || errors.Is(err, ingest.ErrAbsent) != absent {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestProcessesAreListedByMIGInstance(t *testing.T) {
	smi, inventory, _ := startSMI(t)
	for _, want := range []string{"[{41 GPU-a}]", "[{41 0.5} {42 GPU-b}]"} {
		if got, err := smi.Processes(t.Context()); err != nil || fmt.Sprint(got) != want {
			t.Errorf("got %v, %v, want %s", got, err, want)
		}
		inventory.NoteMIG()
	}
}
