//go:build e2e

// Package programs watches real programs that know nothing of jobwatch, live and in a replay.
package programs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

type program struct {
	name, script string
	// stages is what must be read from the output: each stage's work, last step and planned steps.
	stages string
}

// Debian's Open MPI refuses to start alone when it sees Slurm's variables.
const lammps = "env -i PATH=/usr/bin HOME=. lmp -in $INPUTS/melt.lammps -var dt "

// The slowest is last, so that the others are checked while it runs.
var healthy = []program{
	{"lammps", lammps + "0.005", "compute 10/0, compute 4000/0, compute 8000/0"},
	{"gromacs", "sh $INPUTS/water.sh", "compute 50/0, compute 4000/4000"},
	{"lightning", "$PYTHON $INPUTS/fit.py", "train 60/60"},
	{"lightning with tqdm", "$PYTHON $INPUTS/fit.py tqdm", "train 60/0"},
	{"hugging face", "$PYTHON $INPUTS/hugging_face.py && $PYTHON $INPUTS/hugging_face.py resume", "train 57/57"},
}

// Every program is started before any is checked, because they mostly wait.
func TestPrograms(t *testing.T) {
	slurm := lab.StartSlurm(t, lab.SlurmOptions{})
	j := lab.Install(t, regexp.MustCompile(`scheduler:.*`).ReplaceAllString(apitest.Quiet, "scheduler: {interval: 1s}")+"watch_host: false\n")
	j.Serve(t)
	inputs := filepath.Join(j.Dir, "inputs")
	apitest.Must(t, os.CopyFS(inputs, os.DirFS("testdata")))
	for name, value := range map[string]string{
		"INPUTS": inputs, "PYTHON": filepath.Join(os.Getenv("JOBWATCH_LAB"), "torch/bin/python"), "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1",
	} {
		t.Setenv(name, value)
	}
	wrapped, jobs := map[string]*run{}, map[string]string{}
	for _, p := range healthy {
		wrapped[p.name] = startRun(t, j, p.script)
		jobs[p.name] = slurm.Submit(t, lab.User1, "--gres=gpu:1", "--wrap", `cd "$(mktemp -dp .)" && `+p.script)
	}
	unstable := startRun(t, j, lammps+"0.5")

	t.Run("lammps that loses its atoms is reported", func(t *testing.T) {
		alerts, err := unstable.finish(t)
		if err == nil || !strings.Contains(alerts, "Lost atoms") || !regexp.MustCompile(`(?i)step:? 4,?000`).MatchString(alerts) {
			t.Errorf("the command ended with %v, and the alerts are %q", err, alerts)
		}
		if found := j.Run(t, "replay", unstable.log); !strings.Contains(found, "training_crashed") || !strings.Contains(found, "Lost atoms") {
			t.Errorf("the replay says %s", found)
		}
	})
	for _, p := range healthy {
		t.Run(p.name+" under run", func(t *testing.T) {
			if alerts, err := wrapped[p.name].finish(t); err != nil || alerts != "" {
				t.Errorf("the command ended with %v, and the alerts are %q", err, alerts)
			}
			p.check(t, j, wrapped[p.name].log)
		})
		t.Run(p.name+" under slurm", func(t *testing.T) {
			id := jobs[p.name]
			slurm.AwaitState(t, id, "COMPLETED")
			p.check(t, j, filepath.Join(slurm.Home(lab.User1), "slurm-"+id+".out"))
			// The recording holds what the server read as it followed the log.
			recording := filepath.Join(j.Dir, id+".jwr")
			for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(time.Second) {
				j.Run(t, "export", "--job", id, "-o", recording)
				if stagesOf(t, j, recording) == p.stages {
					break
				}
			}
			p.check(t, j, recording)
		})
	}
	time.Sleep(8 * time.Second) // for whatever the last job's end might raise
	if found := j.Incidents(t); len(found) > 0 {
		t.Errorf("the server raised %+v", found)
	}
}

// check requires that a file has the program's steps, and that its replay raises nothing.
func (p program) check(t *testing.T, j *lab.Jobwatch, file string) {
	t.Helper()
	if got := stagesOf(t, j, file); got != p.stages {
		t.Errorf("%s has the stages %q, want %q", filepath.Base(file), got, p.stages)
	}
	if found := j.Run(t, "replay", "--json", file); found != "" {
		t.Errorf("the replay of %s raised %s", filepath.Base(file), found)
	}
}

func stagesOf(t *testing.T, j *lab.Jobwatch, file string) string {
	var stages []string
	number := -1
	for line := range strings.Lines(j.Run(t, "inspect", "--json", file)) {
		e, err := event.ParseLine([]byte(line))
		apitest.Must(t, err)
		if e.Type != event.TypeStep {
			continue
		}
		if e.Stage.Number == number {
			stages = stages[:len(stages)-1]
		}
		number, stages = e.Stage.Number, append(stages, fmt.Sprintf("%s %d/%d", e.Stage.Work, e.Step, e.PlannedSteps))
	}
	return strings.Join(stages, ", ")
}

// run is a script under jobwatch run.
type run struct {
	cmd *exec.Cmd
	log string
}

func startRun(t *testing.T, j *lab.Jobwatch, script string) *run {
	dir := t.TempDir()
	r := &run{log: filepath.Join(dir, "job.out")}
	log, err := os.Create(r.log)
	apitest.Must(t, err)
	defer log.Close()
	r.cmd = exec.CommandContext(t.Context(), j.Binary, "run", "--config", j.Config, "--", "sh", "-c", script)
	r.cmd.Dir, r.cmd.Stdout, r.cmd.Stderr = dir, log, log
	r.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	r.cmd.Cancel = func() error { return syscall.Kill(-r.cmd.Process.Pid, syscall.SIGKILL) }
	apitest.Must(t, r.cmd.Start())
	return r
}

// finish waits for the command, and returns its output from jobwatch's first word on, and its failure.
// The log is cut there, so that a replay reads only what the program wrote.
func (r *run) finish(t *testing.T) (alerts string, failure error) {
	failure = r.cmd.Wait()
	output, err := os.ReadFile(r.log)
	apitest.Must(t, err)
	own, alerts, _ := strings.Cut(string(output), "jobwatch: ")
	apitest.Must(t, os.Truncate(r.log, int64(len(own))))
	return alerts, failure
}
