//go:build e2e

// Package sdk_test runs both SDKs in real Slurm jobs, against the real binary and a real mail server.
package sdk_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// site is a server with an agent on each of Slurm's nodes.
type site struct {
	*lab.Jobwatch
	slurm  *lab.Slurm
	mail   *lab.Mailpit
	server *lab.Process
}

func TestSDKs(t *testing.T) {
	slurm := lab.StartSlurm(t, lab.SlurmOptions{})
	steady := newSite(t, slurm)
	t.Setenv("JOBWATCH_BINARY", steady.Binary)
	shaky := newSite(t, slurm)

	// They mostly wait, so all run at once, which t.Parallel would not do on two cores.
	var tests sync.WaitGroup
	for name, test := range map[string]func(*testing.T){
		"a slow rank, a stopped rank and NaN":       steady.testThreeFaults,
		"the server down, slow and refusing":        shaky.testOutages,
		"a stuck rank that still answers":           steady.testStuckRank,
		"over HTTP with a token":                    steady.testToken,
		"in Apptainer":                              steady.testApptainer,
		"under jobwatch run":                        steady.testRun,
		"an uncaught exception":                     steady.testCrash,
		"another user is refused at the socket":     steady.testStranger,
		"Go, in a rerun that knows not its attempt": steady.testGo,
	} {
		tests.Go(func() { t.Run(name, test) })
	}
	tests.Wait()
}

// newSite leaves every detector at its defaults.
func newSite(t *testing.T, slurm *lab.Slurm) *site {
	s := &site{slurm: slurm, mail: lab.StartMailpit(t)}
	s.Jobwatch = lab.Install(t, fmt.Sprintf("email: {smtp: %q, from: jobwatch@example.org}\n", s.mail.SMTP))
	// The checkout may be where the lab's users cannot read.
	must(t, os.CopyFS(filepath.Join(s.Dir, "python", "jobwatch"), os.DirFS("../../sdk/python/jobwatch")))
	must(t, os.CopyFS(filepath.Join(s.Dir, "python"), os.DirFS("testdata")))
	s.server = s.Serve(t)
	s.Agent(t, "gpu01", "")
	s.Agent(t, "gpu02", "")
	return s
}

func labPath(path string) string { return filepath.Join(os.Getenv("JOBWATCH_LAB"), path) }

// python is the command line of one of the scripts.
func (s *site) python(script string, args ...string) string {
	return strings.Join(append([]string{labPath("torch/bin/python"), filepath.Join(s.Dir, "python", script)}, args...), " ")
}

// atSocket sets what a job on a real node gets by default.
func (s *site) atSocket() string {
	return "export JOBWATCH_SOCKET=" + s.Socket("$SLURMD_NODENAME") + "; "
}

func (s *site) withToken(t *testing.T) string {
	token := strings.TrimSpace(s.Run(t, "token", "create", "--user", lab.User1, "--account", lab.Account1))
	return fmt.Sprintf("export JOBWATCH_SOCKET=%s JOBWATCH_SERVER=%s JOBWATCH_TOKEN=%s; ", s.Socket("absent"), s.URL, token)
}

// job is a Slurm job of the first user's, with a folder of its own.
type job struct{ id, dir string }

// submit runs a shell command, in which $DIR is the job's folder, once on each of some nodes.
func (s *site) submit(t *testing.T, nodes int, command string) job {
	dir, err := os.MkdirTemp(s.Dir, "job")
	must(t, err)
	must(t, os.Chmod(dir, 0o777))
	script := s.Write(t, filepath.Join(filepath.Base(dir), "task.sh"), "DIR="+dir+"; export GLOO_SOCKET_IFNAME=lo; "+command)
	j := job{dir: dir}
	j.id = s.slurm.Submit(t, lab.User1, "-A", lab.Account1, "-N", strconv.Itoa(nodes), "--mem=100", "-o", dir+"/out", "--wrap", "srun sh "+script)
	t.Cleanup(func() {
		_ = exec.Command("scancel", j.id).Run() // It may have ended.
		if t.Failed() {
			t.Logf("job %s said:\n%s\nIts findings: %+v", j.id, j.read("out"), s.findings(t, j.id))
		}
	})
	return j
}

// read gives a file that is not there yet as empty.
func (j job) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(j.dir, name))
	return string(content)
}

func (j job) touch(t *testing.T, name string) {
	must(t, os.WriteFile(filepath.Join(j.dir, name), nil, 0o644))
}

func (j job) awaitOutput(t *testing.T, text string) {
	t.Helper()
	lab.Await(t, fmt.Sprintf("the job to print %q", text), func() bool { return strings.Contains(j.read("out"), text) })
}

func (s *site) findings(t *testing.T, job string) (findings []event.Finding) {
	for _, incident := range s.Incidents(t) {
		findings = append(findings, slices.DeleteFunc(incident.Findings, func(f event.Finding) bool { return f.Job != job })...)
	}
	return findings
}

// awaitMail waits for a mail that has all the phrases, and returns the job's finding of the kind.
func (s *site) awaitMail(t *testing.T, address, job string, kind event.Kind, phrases ...string) event.Finding {
	t.Helper()
	phrases = append(phrases, string(kind))
	defer func() {
		for _, mail := range s.mail.MailsTo(t, address) {
			t.Logf("%s\n%s", mail.Subject, mail.Text)
		}
	}()
	lab.Await(t, fmt.Sprintf("a mail with %q", phrases), func() bool {
		return slices.ContainsFunc(s.mail.MailsTo(t, address), func(mail lab.Mail) bool {
			text := strings.ToLower(mail.Subject + mail.Text)
			return !slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(text, strings.ToLower(phrase)) })
		})
	})
	findings := s.findings(t, job)
	i := slices.IndexFunc(findings, func(f event.Finding) bool { return f.Kind == kind })
	if i < 0 {
		t.Fatalf("no %s is listed", kind)
	}
	return findings[i]
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
