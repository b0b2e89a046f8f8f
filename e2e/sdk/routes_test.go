//go:build e2e

package sdk_test

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/sdk"
)

// The job's own limit holds, and its stack is quoted.
func (s *site) testToken(t *testing.T) {
	const address = "token@example.org"
	j := s.submit(t, 1, s.withToken(t)+s.python("plain.py", "hang", address)+"; sleep 600")
	stall := s.awaitMail(t, address, j.id, "training_stalled")
	if stall.Detected.Sub(stall.Onset) > 30*time.Second || !strings.Contains(stall.Quote, "plain.py:") {
		t.Errorf("got %+v", stall)
	}
	j.awaitOutput(t, "heard of training_stalled and listed True")
}

// The image is empty but for the host's programs, so the socket is there only because it is bound in.
func (s *site) testApptainer(t *testing.T) {
	const address = "container@example.org"
	image := filepath.Join(s.Dir, "image")
	for _, folder := range []string{"proc", "sys", "dev", "tmp", "var/tmp", "usr", "run/jobwatch", "mnt", os.Getenv("JOBWATCH_LAB")} {
		must(t, os.MkdirAll(filepath.Join(image, folder), 0o755))
	}
	for _, link := range []string{"bin", "lib", "lib64"} {
		must(t, os.Symlink("usr/"+link, filepath.Join(image, link)))
	}
	s.Write(t, "image/etc/passwd", "")
	s.Write(t, "image/etc/group", "")
	s.Write(t, "image/run/jobwatch/agent.sock", "")
	j := s.submit(t, 1, fmt.Sprintf(
		"%s exec --contain --no-home --pwd / -B /usr,$JOBWATCH_LAB,%s/python:/mnt,%s:/run/jobwatch/agent.sock %s %s /mnt/plain.py nan %s; sleep 600",
		labPath("hpc/bin/apptainer"), s.Dir, s.Socket("$SLURMD_NODENAME"), image, labPath("torch/bin/python"), address))
	s.awaitMail(t, address, j.id, "loss_nonfinite")
	j.awaitOutput(t, "heard of loss_nonfinite and listed True")
}

func (s *site) testRun(t *testing.T) {
	const address = "run@example.org"
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	args := append([]string{"run", "--config", s.Config, "--"}, strings.Fields(s.python("plain.py", "nan", address))...)
	cmd := exec.CommandContext(ctx, s.Binary, args...)
	cmd.WaitDelay = time.Second
	output, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(output), "heard of loss_nonfinite and listed True") {
		t.Fatalf("%v:\n%s", err, output)
	}
	if mails := s.mail.MailsTo(t, address); len(mails) == 0 || !strings.Contains(mails[0].Text, "loss_nonfinite") {
		t.Errorf("mails %+v, after:\n%s", mails, output)
	}
}

// The job's output is thrown away and its script exits 0, so only the SDK can tell.
func (s *site) testCrash(t *testing.T) {
	const address = "crash@example.org"
	j := s.submit(t, 1, s.atSocket()+"sleep 15; "+s.python("plain.py", "crash", address)+" 2>/dev/null; true")
	if f := s.awaitMail(t, address, j.id, "training_crashed", "the batch does not fit"); f.Variant != string(event.ClassHostOOM) {
		t.Errorf("got %+v", f)
	}
}

func (s *site) testStranger(t *testing.T) {
	const address = "owner@example.org"
	j := s.submit(t, 1, s.atSocket()+"echo $SLURMD_NODENAME >$DIR/node; "+s.python("plain.py", "hang", address)+"; sleep 600")
	s.awaitMail(t, address, j.id, "training_stalled")
	output := s.slurm.Run(t, "setpriv", append([]string{
		"--reuid", lab.User2, "--regid", lab.User2, "--init-groups",
		"env", "JOBWATCH_JOB=" + j.id, "JOBWATCH_SOCKET=" + s.Socket(strings.TrimSpace(j.read("node"))),
	}, strings.Fields(s.python("stranger.py"))...)...)
	if output != "all dropped: True seen: 0" {
		t.Errorf("the stranger says %q", output)
	}
	if routes := s.Run(t, "route", j.id); strings.Contains(routes, "stranger") || !strings.Contains(routes, address) {
		t.Errorf("the job's recipients are:\n%s", routes)
	}
}

// PBS tells a job neither its attempt nor the id by which the server knows it.
func (s *site) testGo(t *testing.T) {
	const address, id = "go@example.org", "77.pbs"
	s.Run(t, "send", s.Save(t, "rerun.jsonl", []event.Event{{
		Type: event.TypeJob, Time: time.Now(), Job: id, Attempt: 1,
		Spec: &event.JobSpec{State: event.StateRunning, Started: time.Now(), User: "gopher", Account: "go", Aliases: []string{"77"}},
	}}))
	token := strings.TrimSpace(s.Run(t, "token", "create", "--user", "gopher", "--account", "go"))
	run := sdk.Start(sdk.Options{Job: "77", Server: s.URL, Token: token, OnError: func(err error) { t.Log(err) }})
	defer func() { must(t, run.Finish(context.Background())) }()
	run.Subscribe(sdk.Subscription{Email: address})
	for step := range int64(10) {
		run.Log(step, sdk.Loss(2))
	}
	for step := range int64(10) {
		run.Log(10+step, sdk.Loss(math.NaN()))
	}
	defer run.Phase(sdk.Eval)()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for incident, err := range run.StreamIncidents(ctx) {
		must(t, err)
		if incident.GetCause().GetKind() != "loss_nonfinite" || incident.Jobs[0].Attempt != 1 {
			t.Errorf("got %v", incident)
		}
		break
	}
	s.awaitMail(t, address, id, "loss_nonfinite")
}
