//go:build e2e

package actions

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/ingest/slurm"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/internal/app/control"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

// saver is a program that saves on SIGUSR1, and goes on.
const saver = `sh -c 'on=tr; ${on}ap "touch $SLURM_JOB_ID.saved" 10; touch $SLURM_JOB_ID.ready; while :; do sleep 1; done'`

func TestWhatSlurmMakesOfEachCommand(t *testing.T) {
	cluster := lab.StartSlurm(t, lab.SlurmOptions{Nodes: 3})
	controller := control.New(sources.Settings{}, action.Settings{})
	submit := func(script string, args ...string) string {
		return cluster.Submit(t, lab.User1, append(args, "--mem=50", "--wrap", script)...)
	}
	// polled describes a job as the poller does.
	polled := func(id string) action.Job {
		cluster.AwaitState(t, id, "RUNNING")
		listing, err := slurm.New(slurm.Settings{}).List(t.Context())
		apitest.Must(t, err)
		for _, job := range listing.Jobs {
			if job.ID == strings.Split(id, "_")[0] {
				return action.Job{ID: job.ID, Attempt: job.Attempt, User: job.User, UID: job.UID, Started: job.Started}
			}
		}
		t.Fatalf("job %s is not listed", id)
		return action.Job{}
	}
	expect := func(t *testing.T, r action.Request, status event.ActStatus, note string) {
		t.Helper()
		if got := controller.Do(t.Context(), &r); got.Status != status || !strings.Contains(got.Note, note) || note == "" && got.Note != "" {
			t.Errorf("%s gave %+v, want %s and %q", r.Act, got, status, note)
		}
	}
	awaitFile := func(t *testing.T, name string) {
		lab.Await(t, name, func() bool {
			_, err := os.Stat(filepath.Join(cluster.Home(lab.User1), name))
			return err == nil
		})
	}

	t.Run("a signal reaches the program, and the job lives", func(t *testing.T) {
		for _, script := range []string{"srun --cpu-bind=none " + saver + "; echo", "exec " + saver, "trap : USR1; " + saver + "; echo"} {
			job := polled(submit(script))
			awaitFile(t, job.ID+".ready")
			expect(t, action.Request{Act: event.ActSignal, With: "USR1", Job: job}, event.ActDone, "")
			awaitFile(t, job.ID+".saved")
			expect(t, action.Request{Act: event.ActStop, Job: job}, event.ActDone, "")
			cluster.AwaitState(t, job.ID, "CANCELLED")
		}
		job := polled(submit(saver+"; echo", "--no-requeue"))
		expect(t, action.Request{Act: event.ActSignal, With: "USR1", Job: job}, event.ActHeld, "would die")
		expect(t, action.Request{Act: event.ActRequeue, Job: job}, event.ActFailed, "submit it with --requeue")
		cluster.Run(t, "scancel", job.ID)
	})
	t.Run("the task with the array's id is stopped alone", func(t *testing.T) {
		array := submit("sleep 600", "--array=1-2")
		cluster.AwaitState(t, array+"_1", "RUNNING")
		expect(t, action.Request{Act: event.ActStop, Job: polled(array + "_2")}, event.ActDone, "")
		cluster.AwaitState(t, array+"_2", "CANCELLED")
		cluster.AwaitState(t, array+"_1", "RUNNING")
		cluster.Run(t, "scancel", array)
	})
	t.Run("a requeue avoids a node, and never hits the next attempt", func(t *testing.T) {
		job := polled(submit("sleep 600", "--exclude=gpu03"))
		was := cluster.Run(t, "squeue", "--noheader", "--format=%N", "--jobs="+job.ID)
		requeue := action.Request{Act: event.ActRequeue, Job: job, Avoid: []string{was}}
		expect(t, requeue, event.ActDone, "")
		cluster.AwaitState(t, job.ID, "PENDING")
		if !controller.Shows(t.Context(), &requeue) {
			t.Error("the scheduler should show the requeue")
		}
		skipWait(t, cluster, job.ID)
		if now := cluster.Run(t, "squeue", "--noheader", "--format=%N", "--jobs="+job.ID); now == was || now == "gpu03" {
			t.Errorf("it ran on %s, and now on %s", was, now)
		}
		expect(t, requeue, event.ActHeld, "that attempt")
		expect(t, action.Request{Act: event.ActStop, Job: job}, event.ActHeld, "that attempt")

		job = polled(job.ID)
		job.User, job.UID = lab.User2, nil
		expect(t, action.Request{Act: event.ActStop, Job: job}, event.ActHeld, "another user")
		cluster.Run(t, "scancel", job.ID)
	})
	t.Run("a job that failed is requeued", func(t *testing.T) {
		job := polled(submit("until [ -e $SLURM_JOB_ID.fail ]; do sleep 0.2; done; exit 3", "--nodelist=gpu02"))
		apitest.Must(t, os.WriteFile(filepath.Join(cluster.Home(lab.User1), job.ID+".fail"), nil, 0o644))
		cluster.AwaitState(t, job.ID, "FAILED")
		expect(t, action.Request{Act: event.ActRequeue, Job: job, Avoid: []string{"gpu02"}}, event.ActDone, "asks for by name")
		cluster.AwaitState(t, job.ID, "PENDING")
	})
	t.Run("a drain keeps an operator's reason", func(t *testing.T) {
		drain := action.Request{Act: event.ActDrain, Node: "gpu03", Reason: "jobwatch k3v7: GPU 0 has failed"}
		expect(t, drain, event.ActDone, "")
		if !controller.Shows(t.Context(), &drain) {
			t.Error("the scheduler should show the drain")
		}
		cluster.Run(t, "scontrol", "update", "nodename=gpu03", "state=drain", "reason=bad fan")
		expect(t, drain, event.ActHeld, "bad fan")
		expect(t, action.Request{Act: event.ActDrain, Node: "ALL"}, event.ActFailed, "no node ALL")
	})
}

// skipWait starts a requeued job without Slurm's wait of two minutes.
func skipWait(t *testing.T, cluster *lab.Slurm, job string) {
	t.Helper()
	cluster.AwaitState(t, job, "PENDING")
	time.Sleep(3 * time.Second) // slurmd may refuse a launch that comes just after it has revoked the last run.
	cluster.Run(t, "scontrol", "update", "job="+job, "StartTime=now")
	cluster.AwaitState(t, job, "RUNNING")
}
