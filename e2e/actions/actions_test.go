//go:build e2e

package actions

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

type site struct {
	*lab.Jobwatch
	slurm *lab.Slurm
	mail  *lab.Mailpit
}

func install(t *testing.T, nodes int, settings string) site {
	s := site{slurm: lab.StartSlurm(t, lab.SlurmOptions{Nodes: nodes}), mail: lab.StartMailpit(t)}
	s.Jobwatch = lab.Install(t, fmt.Sprintf("email: {smtp: %q, from: jobwatch@example.org, domain: example.org}\n"+
		"operators: {email: oncall@example.org}\nwatch_host: false\n%s", s.mail.SMTP, settings))
	return s
}

// acts lists the outcomes on all incidents, each once.
func (s site) acts(t *testing.T) (records []event.ActRecord) {
	for _, inc := range s.Incidents(t) {
		for _, record := range inc.Actions {
			if !slices.ContainsFunc(records, func(r event.ActRecord) bool { return r.ID == record.ID }) {
				records = append(records, record)
			}
		}
	}
	return records
}

func (s site) show(t *testing.T, job, field string) string {
	return s.slurm.Run(t, "squeue", "--noheader", "--states=all", "--Format="+field+":100", "--jobs="+job)
}

// steps returns the first and the last line that an attempt of train.py recorded.
func (s site) steps(t *testing.T, job string, attempt int) (first int, firstAt, lastAt time.Time) {
	text, err := os.ReadFile(filepath.Join(s.slurm.Home(lab.User1), job, "steps"+strconv.Itoa(attempt)))
	apitest.Must(t, err)
	fields := strings.Fields(string(text))
	at := func(field string) time.Time {
		seconds, err := strconv.ParseFloat(field, 64)
		apitest.Must(t, err)
		return time.UnixMilli(int64(1000 * seconds))
	}
	first, _ = strconv.Atoi(fields[0])
	return first, at(fields[1]), at(fields[len(fields)-1])
}

// Every limit and every interval is the default.
func TestAHungJobThatAskedIsRequeuedAndFinishes(t *testing.T) {
	s := install(t, 2, "")
	s.Serve(t)
	for _, node := range []string{"gpu01", "gpu02"} {
		s.Agent(t, node, `sources: {dcgm: "off", amd_exporter: "off", nvidia_smi: "off", kernel_log: "off"}`)
	}
	script, err := os.ReadFile("testdata/train.py")
	apitest.Must(t, err)
	t.Setenv("OMP_NUM_THREADS", "1")
	train := fmt.Sprintf("mkdir -p $SLURM_JOB_ID && cd $SLURM_JOB_ID && srun --cpu-bind=none %s %s",
		filepath.Join(os.Getenv("JOBWATCH_LAB"), "torch/bin/python"), s.Write(t, "train.py", string(script)))
	submit := func(args ...string) string {
		return s.slurm.Submit(t, lab.User1, append(args, "-N2", "--gres=gpu:1", "--mem=500", "--time=60", "--wrap", train)...)
	}
	asked, unasked := submit("--comment=jobwatch:on.training_stalled=requeue"), submit()

	lab.Await(t, "the requeue", func() bool { return s.show(t, asked, "RestartCnt") == "1" })
	s.slurm.AwaitState(t, asked, "PENDING")
	freed := time.Now()
	skipWait(t, s.slurm, asked)
	restarted := time.Now()
	s.slurm.AwaitState(t, asked, "COMPLETED")
	_, _, hung := s.steps(t, asked, 0)
	first, resumed, _ := s.steps(t, asked, 1)
	if first != 41 {
		t.Errorf("it went on from step %d", first)
	}
	t.Logf("%v from the hang until the job waited in the queue, and %v from its start to the first new step",
		freed.Sub(hung).Round(time.Second), resumed.Sub(restarted).Round(time.Second))

	// A job's ending is told within this time, if it is told at all.
	time.Sleep(25 * time.Second)
	about := func(job string) []lab.Mail {
		return slices.DeleteFunc(s.mail.Mails(t), func(m lab.Mail) bool { return !strings.Contains(m.Subject, job) })
	}
	mails := about(asked)
	if len(mails) != 1 {
		t.Fatalf("want one mail, got %v", mails)
	}
	t.Log(mails[0].Subject, "\n", mails[0].Text)
	for _, part := range []string{"rank 1 on gpu02", "load_batch", "requeued", "last.pt"} {
		if !strings.Contains(mails[0].Subject+mails[0].Text, part) {
			t.Errorf("the mail lacks %q", part)
		}
	}
	if acts := s.acts(t); len(acts) != 1 || acts[0].Job != asked || acts[0].Status != event.ActDone {
		t.Errorf("the actions are %+v", acts)
	}
	lab.Await(t, "the other job's mail", func() bool { return len(about(unasked)) > 0 })
	if state, restarts := s.show(t, unasked, "State"), s.show(t, unasked, "RestartCnt"); state != "RUNNING" || restarts != "0" {
		t.Errorf("the job that did not ask is %s, after %s restarts", state, restarts)
	}
}

func (s site) fallOff(t *testing.T, nodes ...string) {
	var events []event.Event
	for _, node := range nodes {
		events = append(events, event.Event{Type: event.TypeDevice, Time: time.Now(), Node: node, Device: "0", Source: "gpu", Values: event.Values{{Signal: event.GPUXid, Number: 79}}})
	}
	s.Run(t, "send", s.Save(t, "xid.jsonl", events))
}

func (s site) awaitNodes(t *testing.T) {
	lab.Await(t, "the first list of nodes", func() bool { return s.Command("nodes", "gpu01").Run() == nil })
}

const drains = "actions: {drain: {kinds: [gpu_fault], per_hour: 10}}\n"

func TestANodeIsDrainedOnceThoughTheServerIsKilledInTheMiddle(t *testing.T) {
	// This scontrol drains for real, and then keeps the server waiting.
	bin := t.TempDir()
	genuine, err := exec.LookPath("scontrol")
	apitest.Must(t, err)
	calls := filepath.Join(bin, "calls")
	apitest.Must(t, os.Symlink(filepath.Join(filepath.Dir(genuine), "squeue"), filepath.Join(bin, "squeue")))
	apitest.Must(t, os.WriteFile(filepath.Join(bin, "scontrol"), fmt.Appendf(nil,
		"#!/bin/sh\n[ $1 = update ] || exec %[1]s \"$@\"\n%[1]s \"$@\"\necho $2 >>%[2]s\nsleep 10\n", genuine, calls), 0o755))
	s := install(t, 4, drains+"sources: {slurm: {squeue: "+bin+"/squeue}, scheduler: {interval: 1s}}")
	server := s.Serve(t)
	neighbour := s.slurm.Submit(t, lab.User2, "-w", "gpu02", "--gres=gpu:1", "--wrap", "sleep 600")
	s.awaitNodes(t)
	s.fallOff(t, "gpu02")
	called := func() string {
		text, _ := os.ReadFile(calls)
		return string(text)
	}
	lab.Await(t, "the drain", func() bool { return called() != "" })
	server.Stop(syscall.SIGKILL)

	s.Serve(t)
	lab.Await(t, "the outcome", func() bool { return len(s.acts(t)) > 0 })
	if acts, id := s.acts(t), s.Incidents(t)[0].ID; len(acts) != 1 || acts[0].Status != event.ActDone ||
		!strings.Contains(s.slurm.Run(t, "sinfo", "--noheader", "--nodes=gpu02", "--format=%E"), id) {
		t.Errorf("the actions are %+v, and Slurm shows %s", acts, s.slurm.Run(t, "sinfo", "-R"))
	}
	lab.Await(t, "the operators' mail", func() bool {
		return strings.Contains(fmt.Sprint(s.mail.MailsTo(t, "oncall@example.org")), "gpu02 was drained")
	})

	// The fault still stands when an operator puts the node back.
	s.slurm.Run(t, "scontrol", "update", "nodename=gpu02", "state=resume")
	time.Sleep(40 * time.Second)
	if out := s.slurm.Run(t, "sinfo", "--noheader", "--list-reasons"); called() != "NodeName=gpu02\n" || out != "" || s.show(t, neighbour, "State") != "RUNNING" {
		t.Errorf("the drains were %q, Slurm shows %q, and the node's job is %s", called(), out, s.show(t, neighbour, "State"))
	}
}

func TestAFaultOnEveryNodeDrainsNone(t *testing.T) {
	s := install(t, 3, drains)
	s.Serve(t)
	s.awaitNodes(t)
	for _, node := range []string{"gpu01", "gpu02", "gpu03"} {
		s.fallOff(t, node)
		time.Sleep(3 * time.Second)
	}
	lab.Await(t, "three decisions", func() bool { return len(s.acts(t)) == 3 })
	for _, act := range s.acts(t) {
		if act.Status != event.ActHeld || !strings.Contains(act.Why, "at once") {
			t.Errorf("one is %+v", act)
		}
	}
	if out := s.slurm.Run(t, "sinfo", "--noheader", "--list-reasons"); out != "" {
		t.Errorf("Slurm shows %s", out)
	}

	for user, want := range map[string]string{"root": "ok      action drain", lab.User1: "FAILED  action drain"} {
		said, _ := exec.Command("setpriv", "--reuid", user, "--regid", user, "--init-groups", s.Binary, "doctor", "--config", s.Config).Output() // Other checks may fail.
		if !strings.Contains(string(said), want) {
			t.Errorf("doctor tells %s:\n%s", user, said)
		}
	}
}
