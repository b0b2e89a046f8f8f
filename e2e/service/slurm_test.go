//go:build e2e

// Package service tests the whole service as a site runs it, from a real job to its owner's inbox.
package service

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/slacktest"
)

// site is one server with Mailpit and a stand-in for Slack.
type site struct {
	*lab.Jobwatch
	server *lab.Process
	mail   *lab.Mailpit
	slack  *slacktest.Server
}

func startSite(t *testing.T, more string) *site {
	s := &site{mail: lab.StartMailpit(t), slack: slacktest.New(t)}
	s.Jobwatch = lab.Install(t, fmt.Sprintf(`
email: {smtp: %q, from: jobwatch@example.org, domain: example.org}
slack: {token_file: %q, api_url: %q}
operators: {email: oncall@example.org}
accounts:
  vision: {slack: "#vision-alerts"}
  speech: {slack: "#speech-alerts"}
watch_host: false
%s`, s.mail.SMTP, s.slack.TokenFile, s.slack.URL, more))
	s.server = s.Serve(t)
	return s
}

func (s *site) subjects(t *testing.T, user string) (subjects []string) {
	for _, mail := range s.mail.MailsTo(t, user+"@example.org") {
		subjects = append(subjects, mail.Subject)
	}
	return subjects
}

func (s *site) about(t *testing.T, job string) []incident.Incident {
	return slices.DeleteFunc(s.Incidents(t), func(i incident.Incident) bool {
		return i.Severity == event.Info || !slices.ContainsFunc(i.Jobs, func(j incident.Job) bool { return j.Job == job })
	})
}

const quickStalls = `
sources: {scheduler: {interval: 1s}}
detectors: {training_stalled: {min_silence: 10s}}
`

// submitTraining starts an unchanged two-rank PyTorch job, and returns it with rank 1's pid once it has a rhythm.
func submitTraining(t *testing.T, slurm *lab.Slurm, s *site, environment string) (job string, rank1 int) {
	script, err := os.ReadFile("testdata/train.py")
	if err != nil {
		t.Fatal(err)
	}
	python := filepath.Join(os.Getenv("JOBWATCH_LAB"), "torch/bin/python")
	job = slurm.Submit(t, lab.User1, "-A", lab.Account1, "-N2", "-n2", "--gres=gpu:1", "--wrap",
		fmt.Sprintf("%s srun %s %s", environment, python, s.Write(t, "train.py", string(script))))
	lab.Await(t, "the job to train", func() bool {
		log, _ := os.ReadFile(filepath.Join(slurm.Home(lab.User1), "slurm-"+job+".out"))
		if found := regexp.MustCompile(`rank 1 is process (\d+)`).FindSubmatch(log); found != nil {
			rank1, _ = strconv.Atoi(string(found[1]))
		}
		return strings.Contains(string(log), "step 60 ")
	})
	return job, rank1
}

func stop(t *testing.T, pid int) {
	if err := syscall.Kill(pid, syscall.SIGSTOP); pid == 0 || err != nil {
		t.Fatalf("stopping process %d: %v", pid, err)
	}
}

func TestAStoppedRankReachesItsOwnerAndAccountAndNobodyElse(t *testing.T) {
	slurm := lab.StartSlurm(t, lab.SlurmOptions{})
	s := startSite(t, quickStalls)
	slurm.Submit(t, lab.User2, "-A", lab.Account2, "-N2", "--gres=gpu:1", "--wrap", `for n in $(seq 9999); do echo "step $n loss 2.5"; sleep 0.5; done`)
	job, rank1 := submitTraining(t, slurm, s, "")
	stop(t, rank1)

	lab.Await(t, "the owner's mail and the account's post", func() bool {
		return len(s.subjects(t, lab.User1)) > 0 && len(s.slack.MessagesTo("#vision-alerts")) > 0
	})
	time.Sleep(12 * time.Second) // for whatever else might be sent
	mails := s.mail.Mails(t)
	if len(mails) != 1 || len(s.slack.Messages()) != 1 {
		t.Fatalf("got %d mails and the posts %+v, want one of each", len(mails), s.slack.Messages())
	}
	if subject := mails[0].Subject; !strings.Contains(subject, "Job "+job+" has made no step") || !strings.Contains(subject, "since") {
		t.Errorf("the subject is %q", subject)
	}
	if link := s.URL + "/runbooks/training_stalled"; !strings.Contains(mails[0].Text, link) {
		t.Errorf("the mail does not link to %s:\n%s", link, mails[0].Text)
	}

	slurm.Run(t, "scancel", job)
	lab.Await(t, "word of the job's end", func() bool { return len(s.subjects(t, lab.User1)) > 1 })
	if subjects := s.subjects(t, lab.User1); len(subjects) != 2 || !strings.Contains(strings.ToLower(subjects[1]), "ended") {
		t.Errorf("the owner got %q", subjects)
	}
	if got := len(s.subjects(t, lab.User2)) + len(s.slack.MessagesTo("#speech-alerts")) + len(s.subjects(t, "oncall")); got > 0 {
		t.Errorf("the neighbour and the operators got %d messages", got)
	}
}

func TestACrashIsOneMailAndATimeLimitNone(t *testing.T) {
	slurm := lab.StartSlurm(t, lab.SlurmOptions{})
	s := startSite(t, "sources: {scheduler: {interval: 1s}, dcgm: off, amd_exporter: off}")
	s.Agent(t, "gpu01", "sources: {dcgm: off, amd_exporter: off}")
	submit := func(script string) string {
		return slurm.Submit(t, lab.User1, "-A", lab.Account1, "-w", "gpu01", "--mem=100", "--time=5", "--wrap", script)
	}
	steps := func(count int) string {
		return fmt.Sprintf(`for n in $(seq %d); do echo "step $n loss 2.5"; sleep 0.3; done; `, count)
	}
	train := "sh " + s.Write(t, "train.sh", steps(9999))
	// The two crashes differ, because one user's repeats of a failure are one mail.
	crash := "sh " + s.Write(t, "crash.sh", steps(20)+`echo "torch.OutOfMemoryError: CUDA out of memory."; exit 1`)
	fill := "sh " + s.Write(t, "fill.sh", steps(20)+`echo "OSError: [Errno 122] Disk quota exceeded"; exit 1`)
	run := fmt.Sprintf("JOBWATCH_SOCKET=%s %s run --config %s -- ", s.Socket("gpu01"), s.Binary, s.Config)
	const limit, memory, quota, crashes = "reached its time limit", "ran out of GPU memory", "ran out of disk quota", 2
	want := map[string]string{
		submit(train): limit, submit("srun " + train): limit, submit("exec env " + run + "srun " + train): limit,
		submit("trap '' TERM; " + train): limit, // It steps on until it is killed.
		submit(run + crash):              memory,
		// The site sees neither this one's output nor its exit status.
		submit(run + fill + " >/dev/null 2>&1; true"): quota,
	}
	for job, news := range want {
		if news == limit {
			slurm.AwaitState(t, job, "RUNNING")
			slurm.Run(t, "scontrol", "update", "JobId="+job, "EndTime=now+10")
		}
	}
	lab.Await(t, "the jobs' ends and their mails", func() bool {
		return slurm.Run(t, "squeue", "--noheader") == "" && len(s.subjects(t, lab.User1)) >= crashes
	})
	time.Sleep(12 * time.Second) // for whatever else might be sent
	for job, news := range want {
		got := slices.DeleteFunc(s.subjects(t, lab.User1), func(subject string) bool { return !strings.Contains(subject, "Job "+job+" ") })
		if news != limit && (len(got) != 1 || !strings.Contains(got[0], news)) || news == limit && len(got) > 0 {
			t.Errorf("of job %s, which %s, the owner got %q", job, news, got)
		}
	}
	if got := s.subjects(t, lab.User1); len(got) != crashes {
		t.Errorf("the owner got %q", got)
	}
}

// These are the jobs that a rule on a silent log gets wrong, in scaled time.
func TestHardCasesUnderRealSlurm(t *testing.T) {
	slurm := lab.StartSlurm(t, lab.SlurmOptions{})
	s := startSite(t, quickStalls)
	submit := func(script string, args ...string) string {
		return slurm.Submit(t, lab.User2, append(args, "-A", lab.Account2, "--mem=100", "--wrap", script)...)
	}
	steps := func(count int, pause string) string {
		return fmt.Sprintf(`for n in $(seq %d); do echo "step $n loss 2.5"; sleep %s; done; `, count, pause)
	}
	python := filepath.Join(os.Getenv("JOBWATCH_LAB"), "torch/bin/python")
	stalled := map[string]string{
		"a retry warning every 3 s": submit(steps(40, "0.3") + `while :; do echo "WARNING: connection refused, retrying in 3 s"; sleep 3; done`),
		"a log named by node":       submit(steps(40, "0.3")+"sleep 999", "-o", "p-%N-%j.out"),
	}
	healthy := map[string]string{
		"a log that Python holds back": submit(python + ` -c 'import time
for n in range(9999): print("step", n, "loss 2.5"); time.sleep(0.5)'`),
		"slow steps":              submit(steps(999, "17")),
		"suspended, then resumed": submit(steps(9999, "0.3")),
	}
	timedOut, rank1 := submitTraining(t, slurm, s, "TIMEOUT_SECONDS=25")
	stalled["a stopped rank whose peer times out"] = timedOut
	stop(t, rank1)
	slurm.Run(t, "scontrol", "suspend", healthy["suspended, then resumed"])

	lab.Await(t, "the peer's error to be quoted", func() bool {
		return slices.ContainsFunc(s.about(t, timedOut), func(i incident.Incident) bool {
			return slices.ContainsFunc(i.Findings, func(f event.Finding) bool { return strings.Contains(f.Quote, "Timed out") })
		})
	})
	slurm.Run(t, "scontrol", "resume", healthy["suspended, then resumed"])
	time.Sleep(8 * time.Second)
	for name, job := range stalled {
		if got := s.about(t, job); len(got) != 1 || got[0].Cause.Kind != "training_stalled" {
			t.Errorf("%s gives %+v, want one stall", name, got)
		}
	}

	// An outage of jobwatch itself, longer than a stall, stalls nobody and repeats nothing.
	lab.Await(t, "the owners' mails", func() bool { return len(s.subjects(t, lab.User2)) >= 2 })
	s.server.Stop(syscall.SIGKILL)
	time.Sleep(12 * time.Second)
	s.Serve(t)
	time.Sleep(20 * time.Second)
	for name, job := range healthy {
		if got := s.about(t, job); len(got) > 0 {
			t.Errorf("%s gives %q", name, got[0].Title)
		}
	}
	if got := s.subjects(t, lab.User2); len(got) != 2 {
		t.Errorf("the owner of two stalled jobs got %q", got)
	}
}
