package gpus_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/gpus"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// fakeSource reports GPU-b as GPU 6, or fails.
type fakeSource struct {
	name string
	err  error
}

func (s *fakeSource) Name() string { return s.name }

func (s *fakeSource) Poll(_ context.Context, _ time.Time, sink ingest.Sink) error {
	sink.Emit(event.Event{Type: event.TypeDevice, Source: s.name, Text: s.name, Device: "6", UUID: "GPU-b", Values: event.Values{{Signal: event.GPUPower, Number: 90}}})
	return s.err
}

func TestAGPUCarriesItsMinorNumberBesideItsIndex(t *testing.T) {
	proc := t.TempDir()
	ingesttest.WriteTree(t, filepath.Join(proc, "driver/nvidia/gpus"), map[string]string{
		"0000:1b:00.0/information": "Model: \t\t NVIDIA A100\nGPU UUID: \t GPU-a\nDevice Minor: \t 4\n",
		"0000:c1:00.0/information": "Model: \t\t NVIDIA A100\nGPU UUID: \t GPU-b\nDevice Minor: \t 0\n",
	})
	inventory, got, now := gpus.NewInventory(proc), ingest.Collected{}, time.Unix(1e9, 0)
	if err := gpus.NewFallback(inventory, gpus.Candidate{Source: &fakeSource{}}).Poll(t.Context(), now, &got); err != nil {
		t.Fatal(err)
	}
	ingesttest.WantValues(t, got.Events, "6", "gpu_minor_number=0 gpu_power_watts=90")

	ingesttest.WriteTree(t, proc, map[string]string{"driver/nvidia/gpus/0000:c1:00.0/information": "Model: Unknown\nGPU UUID: GPU-????????\n"})
	inventory.Refresh(now.Add(time.Hour))
	if cards := fmt.Sprint(inventory.Cards()); cards != "[{0 4 GPU-a 0000:1b:00 NVIDIA A100} {6 0 GPU-b 0000:c1:00 NVIDIA A100}]" {
		t.Errorf("after the GPU was lost, the table is %s", cards)
	}
}

func TestEverySpellingOfAPCIAddressIsOne(t *testing.T) {
	for address, want := range map[string]string{
		"00000000:9B:00.0": "0000:9b:00", "PCI:0000:9b:00": "0000:9b:00", "9b:00.0": "0000:9b:00", "00000009:01:00.0": "0009:01:00", "bdf.0": "",
	} {
		if got := gpus.PCI(address); got != want {
			t.Errorf("%s is %q, want %q", address, got, want)
		}
	}
}

func TestTheNextCandidateTakesOverAndGivesBack(t *testing.T) {
	refused := errors.New("refused")
	exporter, smi := &fakeSource{name: "dcgm"}, &fakeSource{name: "smi"}
	first := gpus.NewFallback(gpus.NewInventory(t.TempDir()), gpus.Candidate{Source: exporter, Guessed: true}, gpus.Candidate{Source: smi})
	for _, step := range []struct {
		second        int64
		exporter, smi error
		want          string
	}{
		{0, refused, ingest.ErrAbsent, ingest.ErrAbsent.Error()},
		{10, nil, nil, "dcgm"},
		{20, refused, nil, "smi"},
		{30, nil, nil, "smi"},
		{70, nil, nil, "dcgm"},
		{80, refused, ingest.ErrAbsent, "dcgm: refused"},
	} {
		exporter.err, smi.err = step.exporter, step.smi
		var got ingest.Collected
		outcome := fmt.Sprint(first.Poll(t.Context(), time.Unix(1e9+step.second, 0), &got))
		if len(got.Events) == 1 && got.Events[0].Source == "" {
			outcome = got.Events[0].Text
		}
		if outcome != step.want {
			t.Errorf("at %d s: %s, want %s", step.second, outcome, step.want)
		}
	}
}

func TestAProcessTellsItsJobByCgroupBeforeEnvironment(t *testing.T) {
	for _, c := range []struct{ cgroup, environment, want string }{
		{"4:devices:/slurm/uid_1001/job_71/step_0\n", "SLURM_JOB_ID=999\x00SLURM_RESTART_COUNT=5\x00", "71/0"},
		{"0::/system.slice/n01_slurmstepd.scope/job_72/step_0/user/task_0\n", "SLURM_JOB_ID=72\x00SLURM_RESTART_COUNT=2\x00", "72/2"},
		{"0::/system.slice/slurmstepd.scope/s8FXJ9K2M/step_0\n", "A=b\x00SLURM_JOB_ID=73\x00", "73/0"},
		{"3:cpuset:/pbs_jobs.service/jobid/74.head\n", "", "74.head/0"},
		{"0::/\n", "PBS_JOBID=75[2].head\x00", "75[2].head/0"},
		{"0::/user.slice\n", "MY_SLURM_JOB_ID=76\x00", ""},
		{"0::/user.slice\n", "SLURM_JOB_ID=7 <b>\x00", ""},
	} {
		listed, proc := 0, t.TempDir()
		holders := gpus.Holders(proc, func(context.Context) ([]gpus.Process, error) {
			listed++
			return []gpus.Process{{PID: 41, GPU: "GPU-b"}, {PID: 41, GPU: "GPU-a"}, {PID: 41, GPU: "GPU-a"}, {PID: 42, GPU: "GPU-c"}}, nil
		})
		ingesttest.WriteTree(t, proc, map[string]string{
			"41/stat":   "41 (python) S" + strings.Repeat(" 1", 49),
			"41/status": "Name:\tpython\nUid:\t1001\t1001\t1001\t1001\n", "41/cgroup": c.cgroup, "41/environ": c.environment,
		})
		var got ingest.Collected
		for second := range int64(3) {
			if err := holders.Poll(t.Context(), time.Unix(1e9+second, 0), &got); err != nil {
				t.Fatal(err)
			}
		}
		claims := ""
		for _, e := range got.Events {
			claims += fmt.Sprint(e.Job, "/", e.Attempt)
			if *e.Spec.UID != 1001 || !slices.Equal(e.GPUs, []string{"GPU-a", "GPU-b"}) {
				t.Errorf("got %+v", e)
			}
		}
		if claims != c.want || listed != 1 {
			t.Errorf("%q gave %q in %d looks, want %q", c.cgroup, claims, listed, c.want)
		}
	}
}
