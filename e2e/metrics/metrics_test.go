//go:build e2e

// Package metrics watches real Lightning, which prints no progress, by the files that it writes.
package metrics

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func install(t *testing.T, scheduler string) (j *lab.Jobwatch, settings, fit string) {
	settings = strings.NewReplacer("scheduler: off", "scheduler: "+scheduler, "proc: /nonexistent, ", "", "200ms", "1s").Replace(apitest.Quiet) + "watch_host: false\n"
	j = lab.Install(t, settings)
	script, err := os.ReadFile("testdata/fit.py")
	apitest.Must(t, err)
	t.Setenv("OMP_NUM_THREADS", "1")
	return j, settings, filepath.Join(os.Getenv("JOBWATCH_LAB"), "torch/bin/python") + " " + j.Write(t, "fit.py", string(script))
}

func TestUnderSlurmEachJobHasItsOwnFile(t *testing.T) {
	slurm := lab.StartSlurm(t, lab.SlurmOptions{})
	j, settings, fit := install(t, "{interval: 1s}")
	j.Serve(t)
	j.Agent(t, "gpu01", settings)
	submit := func(user, script string) string {
		return slurm.Submit(t, user, "--nodelist=gpu01", "--gres=gpu:1", "--wrap", script)
	}
	// Each user has two jobs in one folder.
	broken, healthy := submit(lab.User1, fit+" nan"), submit(lab.User1, fit)
	table := submit(lab.User2, fit+" csv nan")
	idle := submit(lab.User2, "exec sleep 600")
	stepOf := func(job string) string {
		row := regexp.MustCompile(`(?m)^` + job + ` +0 +running +\S+ +(?:\S+ +)?wrap +(\S+)`).FindStringSubmatch(j.Run(t, "jobs"))
		if row == nil {
			return ""
		}
		return row[1]
	}
	hasNaN := func(job string) bool {
		return slices.ContainsFunc(j.Incidents(t), func(i incident.Incident) bool { return i.Cause.Kind == "loss_nonfinite" && i.Cause.Job == job })
	}
	lab.Await(t, "the NaN in TensorBoard's file", func() bool { return hasNaN(broken) })
	lab.Await(t, "the NaN in the CSV", func() bool { return hasNaN(table) })
	lab.Await(t, "the healthy job's steps", func() bool { return strings.ContainsAny(stepOf(healthy), "123456789") })
	if found := j.Incidents(t); len(found) != 2 || stepOf(idle) != "-" {
		t.Errorf("the idle job is at step %q, and the incidents are %+v", stepOf(idle), found)
	}
	if log := j.Run(t, "inspect", "--json", filepath.Join(slurm.Home(lab.User1), "slurm-"+healthy+".out")); strings.Contains(log, `"type":"step"`) {
		t.Errorf("the log has steps, so it is no test of the files: %s", log)
	}
}

func TestUnderRun(t *testing.T) {
	j, _, fit := install(t, "off")
	outputs := map[string]string{}
	for _, logger := range []string{"tensorboard", "csv"} {
		output, err := os.Create(filepath.Join(t.TempDir(), "out"))
		apitest.Must(t, err)
		defer output.Close()
		run := exec.Command(j.Binary, append([]string{"run", "--config", j.Config, "--"}, strings.Fields(fit+" nan "+logger)...)...)
		run.Dir, run.Stdout, run.Stderr, run.SysProcAttr = t.TempDir(), output, output, &syscall.SysProcAttr{Setpgid: true}
		apitest.Must(t, run.Start())
		t.Cleanup(func() { _, _ = syscall.Kill(-run.Process.Pid, syscall.SIGKILL), run.Wait() })
		outputs[logger] = output.Name()
	}
	for logger, path := range outputs {
		lab.Await(t, "the NaN with "+logger, func() bool {
			printed, _ := os.ReadFile(path)
			return strings.Contains(string(printed), "jobwatch runbook loss_nonfinite")
		})
	}
}
