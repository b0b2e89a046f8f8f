//go:build e2e

package scheduler

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// watcher keeps all that a source has said.
type watcher struct {
	ingest.Collected
	source ingest.Source
	now    time.Time
}

func watch(s sources.Settings) *watcher { return &watcher{source: sources.OfScheduler(s)} }

// poll moves the poller's clock past any interval.
func (w *watcher) poll(t *testing.T) error {
	if w.now.IsZero() {
		w.now = time.Now()
	}
	w.now = w.now.Add(2 * time.Minute)
	return w.source.Poll(t.Context(), w.now, w)
}

func (w *watcher) await(t *testing.T, job string, attempt int, state event.State) *event.JobSpec {
	t.Helper()
	var found int
	lab.Await(t, fmt.Sprintf("attempt %d of job %s to be %s", attempt, job, state), func() bool {
		if err := w.poll(t); err != nil || len(w.Problems) > 0 {
			t.Fatal(err, w.Problems)
		}
		found = slices.IndexFunc(w.Events, func(e event.Event) bool {
			return e.Spec != nil && (e.Job == job || slices.Contains(e.Spec.Aliases, job)) && e.Attempt == attempt && e.Spec.State == state
		})
		return found >= 0
	})
	return w.Events[found].Spec
}

func TestSlurm(t *testing.T) {
	slurm := lab.StartSlurm(t, lab.SlurmOptions{Accounting: true, Conf: "MessageTimeout=3"})
	var settings, rest sources.Settings
	rest.Scheduler.Slurm.URL = "unix://" + slurm.RESTSocket
	w := watch(settings)

	t.Run("an empty queue is a good poll, with word of the nodes alone", func(t *testing.T) {
		err := w.poll(t)
		if err != nil || len(w.Events) != 2 || slices.ContainsFunc(w.Events, func(e event.Event) bool { return e.Type != event.TypeNode }) {
			t.Fatal(err, w.Events)
		}
	})

	t.Run("squeue and slurmrestd give the owner and the GPUs", func(t *testing.T) {
		job := slurm.Submit(t, lab.User1, "-A", lab.Account1, "-N2", "--gres=gpu:2", "--wrap", "sleep 600")
		spec := w.await(t, job, 0, event.StateRunning)
		want := map[string][]string{"gpu01": {"0", "1"}, "gpu02": {"0", "1"}}
		if spec.User != lab.User1 || spec.Account != lab.Account1 || spec.GPUCount != 4 || !reflect.DeepEqual(spec.Nodes, want) {
			t.Errorf("got %+v", spec)
		}
		if other := watch(rest).await(t, job, 0, event.StateRunning); !reflect.DeepEqual(other.Nodes, want) || other.Stdout != spec.Stdout {
			t.Errorf("slurmrestd gave %+v", other)
		}
		slurm.Run(t, "scancel", job)
		if w.await(t, job, 0, event.StateCancelled).Ended.IsZero() {
			t.Error("the cancelled job has no end")
		}
	})

	t.Run("log paths name the files that Slurm writes", func(t *testing.T) {
		for suffix, args := range map[string][]string{
			"":   {"-J", "a b", "-o", "%x-%u-%4j-%N-%%-%A-%a-%t-%n-%J-%s.out"},
			"_3": {"--array=3"},
			"_7": {"--array=7", "-o", "task-%A_%3a.out", "-e", "%j.err"},
		} {
			job := slurm.Submit(t, lab.User1, append(args, "--wrap", "exit 3")...)
			spec := w.await(t, job+suffix, 0, event.StateFailed)
			for _, pattern := range []string{spec.Stdout, spec.Stderr} {
				if files, _ := filepath.Glob(pattern); len(files) != 1 || spec.ExitCode != 3 {
					written, _ := os.ReadDir(slurm.Home(lab.User1))
					t.Errorf("%q, exit code %d; the files are %v", pattern, spec.ExitCode, written)
				}
			}
		}
	})

	t.Run("a requeue ends one run and starts another", func(t *testing.T) {
		job := slurm.Submit(t, lab.User2, "--gres=gpu:1", "--wrap", "sleep 600")
		w.await(t, job, 0, event.StateRunning)
		slurm.Run(t, "scontrol", "requeue", job)
		w.await(t, job, 0, event.StateRequeued)
		if spec := w.await(t, job, 1, event.StatePending); spec.Nodes != nil || !spec.Started.IsZero() {
			t.Errorf("the second run inherited %+v", spec)
		}
		// slurmd may refuse a launch that comes just after it has revoked the last run.
		slurm.AwaitState(t, job, "PENDING")
		time.Sleep(3 * time.Second)
		slurm.Run(t, "scontrol", "update", "job="+job, "StartTime=now")
		w.await(t, job, 1, event.StateRunning)
		if slices.ContainsFunc(w.Events, func(e event.Event) bool { return e.Job == job && e.Attempt == 1 && e.Spec.State.Ended() }) {
			t.Error("the second run ended before it began")
		}
	})

	t.Run("a deadline moves with the limit and with a suspension", func(t *testing.T) {
		job := slurm.Submit(t, lab.User1, "--time=10", "--wrap", "sleep 600")
		defer slurm.Run(t, "scancel", job)
		allowed := func() time.Duration {
			slurm.AwaitState(t, job, "RUNNING")
			spec := watch(settings).await(t, job, 0, event.StateRunning)
			if other := watch(rest).await(t, job, 0, event.StateRunning); !other.Deadline.Equal(spec.Deadline) || other.QOS != "normal" || spec.QOS != "normal" {
				t.Errorf("squeue gave %+v, and slurmrestd %+v", spec, other)
			}
			return spec.Deadline.Sub(spec.Started)
		}
		// Slurm adds the time of the prolog to the limit.
		first := allowed()
		slurm.Run(t, "scontrol", "update", "job="+job, "TimeLimit=20")
		raised := allowed()
		slurm.Run(t, "scontrol", "suspend", job)
		time.Sleep(3 * time.Second)
		slurm.Run(t, "scontrol", "resume", job)
		if resumed := allowed(); first.Round(time.Minute) != 10*time.Minute || raised != first+10*time.Minute || resumed < raised+2*time.Second {
			t.Errorf("the job was allowed %s, then %s, then %s", first, raised, resumed)
		}
	})

	t.Run("every form says which jobs are interactive", func(t *testing.T) {
		// A job with no steps shows nothing unless an earlier one's are listed.
		slurm.AwaitState(t, slurm.Submit(t, lab.User1, "--time=7", "-J", "bash", "--wrap", "srun sleep 1"), "COMPLETED")
		slurm.Submit(t, lab.User1, "--time=7", "-J", "sys/dashboard/sys/jupyter", "--wrap", "true")
		slurm.Run(t, "salloc", "--time=7", "-J", "allocated", "sleep", "1")
		want := map[string]bool{"bash": false, "sys/dashboard/sys/jupyter": true, "allocated": true}
		const columns = "JobID,JobName,State,Start,End,NodeList,QOS,Suspended,Timelimit"
		for _, command := range []string{
			"squeue --json", "scontrol show job", "scontrol -o show job", "sacct -a --json", "sacct -aP -o " + columns, "sacct -aXP -o SubmitLine," + columns,
		} {
			lab.Await(t, command+" to give "+fmt.Sprint(want), func() bool {
				var saved ingest.Collected
				words := strings.Fields(command)
				if _, err := sources.Read(settings, strings.NewReader(slurm.Run(t, words[0], words[1:]...)), ingest.File{Name: command}, &saved); err != nil {
					t.Fatal(err)
				}
				got := map[string]bool{}
				for _, e := range saved.Events {
					if s := e.Spec; s != nil && s.QOS == "normal" && s.Deadline.Sub(s.Started) == 7*time.Minute {
						got[s.Name] = s.Interactive
					}
				}
				return reflect.DeepEqual(got, want)
			})
		}
	})

	t.Run("saved output is read", func(t *testing.T) {
		for _, command := range []string{"scontrol -d show job", "scontrol -do show job", "sacct -aDP --format=ALL", "sacct -aD", "sacct -aD --json"} {
			var got ingest.Collected
			words := strings.Fields(command)
			_, err := sources.Read(settings, strings.NewReader(slurm.Run(t, words[0], words[1:]...)), ingest.File{Name: command}, &got)
			if err != nil || len(got.Problems) > 0 || len(got.Events) == 0 {
				t.Errorf("%s: %v %v, %d events", command, err, got.Problems, len(got.Events))
			}
		}
	})

	t.Run("accounts come from the associations", func(t *testing.T) {
		slurm.Run(t, "sacctmgr", "-i", "add", "user", lab.User2, "account="+lab.Account1)
		if accounts, err := sources.AccountsOf(t.Context(), settings, lab.User2); err != nil || !slices.Equal(accounts, []string{lab.Account2, lab.Account1}) {
			t.Errorf("got %v, %v", accounts, err)
		}
	})

	t.Run("a controller that does not answer ends no job", func(t *testing.T) {
		pid, err := os.ReadFile(filepath.Join(slurm.Dir, "run", "slurmctld.lab"))
		if err != nil {
			t.Fatal(err)
		}
		viaREST := watch(rest)
		if err := viaREST.poll(t); err != nil {
			t.Fatal(err)
		}
		slurm.Run(t, "bash", "-c", `kill -STOP "$0"`, strings.Fields(string(pid))[0])
		defer slurm.Run(t, "bash", "-c", `kill -CONT "$0"`, strings.Fields(string(pid))[0])
		for _, w := range []*watcher{w, viaREST} {
			before := len(w.Events)
			if err := w.poll(t); err == nil || len(w.Events) > before {
				t.Errorf("got %v and %d events", err, len(w.Events)-before)
			}
		}
	})
}
