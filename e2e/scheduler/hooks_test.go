//go:build e2e

package scheduler

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/hooks"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

func holdings(t *testing.T, spool string) []event.Event {
	t.Helper()
	var got ingest.Collected
	source := hooks.Source{Settings: hooks.Settings{Path: spool}, Host: ingest.Host{Node: "gpu01"}}
	if err := source.Poll(t.Context(), time.Now(), &got); err != nil || len(got.Problems) > 0 {
		t.Fatal(err, got.Problems)
	}
	return got.Events
}

// No part of jobwatch runs while the hooks do.
func TestSlurmHooks(t *testing.T) {
	slurm := lab.StartSlurm(t, lab.SlurmOptions{})
	script, err := filepath.Abs("../../deploy/hooks/slurm-hook.sh")
	if err != nil {
		t.Fatal(err)
	}
	runJobWith := func(t *testing.T, spool string) string {
		for _, folder := range []string{"prolog.d", "epilog.d"} {
			wrapper := fmt.Sprintf("#!/bin/sh\nexec %q %q\n", script, spool)
			if err := os.WriteFile(filepath.Join(slurm.Dir, "hooks", folder, "jobwatch"), []byte(wrapper), 0o755); err != nil {
				t.Fatal(err)
			}
		}
		job := slurm.Submit(t, lab.User1, "-A", lab.Account1, "-w", "gpu01", "--gres=gpu:2", "--wrap", "sleep 0.2")
		slurm.AwaitState(t, job, "COMPLETED")
		if drained := slurm.Run(t, "sinfo", "--noheader", "--list-reasons"); drained != "" {
			t.Errorf("the hook drained a node: %s", drained)
		}
		return job
	}

	t.Run("a job shorter than a poll has an owner", func(t *testing.T) {
		spool := filepath.Join(slurm.Dir, "records")
		job := runJobWith(t, spool)
		events := holdings(t, spool)
		if len(events) != 2 || events[1].Spec.Ended.IsZero() {
			t.Fatalf("got %+v", events)
		}
		var timeline jobs.Timeline
		timeline.Index()
		for i := range events {
			timeline.Hold(&events[i])
		}
		during := events[0].Time.Add(100 * time.Millisecond)
		held := timeline.Holders(nil, "gpu01", "1", during, during)
		if len(held) != 1 || held[0].Job != job || held[0].User != lab.User1 || held[0].Account != lab.Account1 {
			t.Errorf("GPU 1 was held by %+v", held)
		}
	})
	t.Run("a spool that cannot be written harms nothing", func(t *testing.T) {
		runJobWith(t, filepath.Join(slurm.Dir, "etc", "slurm.conf", "spool"))
	})
	t.Run("a spool that hangs harms nothing", func(t *testing.T) {
		mount := lab.MountFUSE(t)
		mount.Hang()
		runJobWith(t, filepath.Join(mount.Dir, "spool"))
	})
}

// pbsModule stands in for the module that PBS gives to its hooks, in which accept raises SystemExit.
const pbsModule = `
import os, sys, types
EXECJOB_LAUNCH, EXECJOB_END = 1, 2
def accept():
    print("accepted")
    sys.exit(0)
def event():
    job = types.SimpleNamespace(id="272[0].pbs", run_count=2, euser="u1", project="_pbs_project_default", Account_Name="vision")
    kind = int(os.environ["EVENT"])
    return types.SimpleNamespace(type=kind, job=job if kind else None, accept=accept, env={"CUDA_VISIBLE_DEVICES": "GPU-aa\\,GPU-bb"})
`

func TestPBSHookAcceptsEveryEvent(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "pbs.py"), []byte(pbsModule), 0o644); err != nil {
		t.Fatal(err)
	}
	spool := filepath.Join(dir, "spool")
	for _, run := range [][2]string{{"1", spool}, {"1", spool}, {"2", spool}, {"0", spool}, {"1", filepath.Join(dir, "pbs.py", "spool")}} {
		cmd := exec.Command("python3", "../../deploy/hooks/pbs-hook.py")
		cmd.Env = append(os.Environ(), "PYTHONPATH="+dir, "EVENT="+run[0], "JOBWATCH_HOOK_SPOOL="+run[1])
		if output, err := cmd.CombinedOutput(); err != nil || strings.TrimSpace(string(output)) != "accepted" {
			t.Errorf("%v: %v %s", run, err, output)
		}
	}
	events := holdings(t, spool)
	if len(events) != 2 || events[1].Attempt != 1 || events[1].Spec.Account != "vision" || !slices.Equal(events[1].GPUs, []string{"GPU-aa", "GPU-bb"}) {
		t.Errorf("got %+v", events)
	}
}
