//go:build e2e

// Package researchers follows the researcher's guide as an ordinary user.
package researchers

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
)

const training = `for step in range(1, 81):
    print("step", step, "loss", 3 - step / 100 if step < 50 else float("nan"))
`

// outcomes are what the block with each command must print.
var outcomes = map[string]string{
	"jobwatch route": lab.User1 + "@example.org", "jobwatch run ": "NaN", "jobwatch subscribe": "loss_spike",
	"jobwatch incidents": "NaN", "jobwatch replay": "NaN", "import jobwatch": "NaN",
}

func TestEveryBlockOfTheGuide(t *testing.T) {
	guide, err := os.ReadFile("../../docs/researchers.md")
	if err != nil {
		t.Fatal(err)
	}
	slurm := lab.StartSlurm(t, lab.SlurmOptions{})
	j := lab.Install(t, "email: {domain: example.org}\nsources: {scheduler: {interval: 1s}, dcgm: off, amd_exporter: off}")
	j.Serve(t, "--socket", j.Socket("server"))
	home := slurm.Home(lab.User1)
	if err := os.CopyFS(filepath.Join(j.Dir, "python", "jobwatch"), os.DirFS("../../sdk/python/jobwatch")); err != nil {
		t.Fatal(err)
	}
	shell := func(script string) string {
		cmd := exec.Command("setpriv", "--reuid", lab.User1, "--regid", lab.User1, "--init-groups", "bash", "-eo", "pipefail", "-c",
			"touch .job; JOB=$(cat .job)\n"+script+"\necho $JOB > .job")
		cmd.Dir = home
		cmd.Env = []string{
			"HOME=" + home, "USER=" + lab.User1, "PATH=" + j.Dir + ":" + os.Getenv("PATH"), "SLURM_CONF=" + os.Getenv("SLURM_CONF"),
			"JOBWATCH_SOCKET=" + j.Socket("server"), "JOBWATCH_CONFIG=" + j.Config, "PYTHONPATH=" + filepath.Join(j.Dir, "python"),
		}
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s\n%v\n%s", script, err, out)
		}
		t.Logf("%s\n%s", script, out)
		return string(out)
	}
	shell("cp " + j.Write(t, "train.py", training) + " " + j.Write(t, "train.sbatch", "#!/bin/sh\npython3 train.py\nsleep 300\n") + " .")

	for _, block := range regexp.MustCompile("(?s)```(sh|python)\n(.*?)```").FindAllStringSubmatch(string(guide), -1) {
		script := block[2]
		switch {
		case block[1] == "python":
			const model = "losses = iter([2.5] * 50 + [float('nan')] * 50)\ntrain_one_step = lambda: next(losses)\n"
			script = "jobwatch run -- python3 " + j.Write(t, "sdk.py", model+script)
		case strings.Contains(script, "jobwatch jobs"):
			lab.Await(t, "the job", func() bool { return strings.Contains(j.Run(t, "jobs"), "running") })
		case strings.Contains(script, "jobwatch incidents"):
			lab.Await(t, "the job's incident", func() bool { return strings.Contains(shell("jobwatch incidents --job $JOB"), "NaN") })
		}
		out := shell(script)
		for command, want := range outcomes {
			if strings.Contains(block[2], command) && !strings.Contains(out, want) {
				t.Errorf("%s did not print %q", command, want)
			}
		}
	}
}

func TestARealTensorBoardFileIsFollowed(t *testing.T) {
	slurm := lab.StartSlurm(t, lab.SlurmOptions{})
	j := lab.Install(t, "sources: {scheduler: {interval: 1s}, dcgm: off, amd_exporter: off}")
	j.Serve(t)
	script := j.Write(t, "quiet.py", `import time
from tensorboard.summary import Writer
writer = Writer("runs")
for step in range(1, 3000):
    writer.add_scalar("train/loss", 2.5 if step < 30 else float("nan"), step)
    writer.flush()
    time.sleep(0.1)
`)
	slurm.Submit(t, lab.User1, "--comment", "jobwatch:metrics="+slurm.Home(lab.User1)+"/runs/events.out.tfevents.*",
		"--wrap", filepath.Join(os.Getenv("JOBWATCH_LAB"), "torch/bin/python")+" "+script)
	lab.Await(t, "the NaN loss", func() bool { return strings.Contains(j.Run(t, "incidents", "--json"), `"kind":"loss_nonfinite"`) })
}
