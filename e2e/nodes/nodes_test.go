//go:build e2e

package nodes

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

const onCall = "oncall"

type site struct {
	*lab.Jobwatch
	slurm *lab.Slurm
	mail  *lab.Mailpit
}

// awaitMail waits for a recipient's message whose subject has a part, and checks its text.
func (s site) awaitMail(t *testing.T, to, subject string, parts ...string) {
	t.Helper()
	var found lab.Mail
	lab.Await(t, fmt.Sprintf("%s's mail %q", to, subject), func() bool {
		return slices.ContainsFunc(s.mail.MailsTo(t, to+"@example.org"), func(m lab.Mail) bool {
			found = m
			return strings.Contains(m.Subject, subject)
		})
	})
	has(t, found.Text, parts...)
}

func has(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if part, unwanted := strings.CutPrefix(part, "!"); strings.Contains(text, part) == unwanted {
			t.Errorf("%q should be there: %t, in:\n%s", part, !unwanted, text)
		}
	}
}

func (s site) awaitNodes(t *testing.T, part string, args ...string) (text string) {
	t.Helper()
	lab.Await(t, "jobwatch nodes to show "+part, func() bool {
		out, _ := s.Command(append([]string{"nodes"}, args...)...).Output() // A node is unknown until the first poll.
		text = string(out)
		return strings.Contains(text, part)
	})
	return text
}

// on lists the incidents whose cause is on a node.
func (s site) on(t *testing.T, node string) []incident.Incident {
	return slices.DeleteFunc(s.Incidents(t), func(i incident.Incident) bool { return i.Cause.Node != node })
}

// The stories are begun together and checked one by one, since each is mostly waiting.
func TestNodesThatBreakDieAndAreDrained(t *testing.T) {
	s := site{slurm: lab.StartSlurm(t, lab.SlurmOptions{Nodes: 5, Conf: "SlurmdTimeout=30"}), mail: lab.StartMailpit(t)}
	s.Jobwatch = lab.Install(t, fmt.Sprintf("email: {smtp: %q, from: jobwatch@example.org, domain: example.org}\n"+
		"operators: {email: %s@example.org}\nalerts: {wait: 3s}\nsources: {scheduler: {interval: 1s}}", s.mail.SMTP, onCall))
	s.Serve(t)
	s.Agent(t, "gpu01", apitest.Quiet)
	dying, drained := s.Agent(t, "gpu03", apitest.Quiet), s.Agent(t, "gpu04", apitest.Quiet)
	submit := func(user, node, script string) string {
		return s.slurm.Submit(t, user, "-w", node, "--gres=gpu:1", "--wrap", script)
	}
	healthy, broken, requeueable := submit(lab.User1, "gpu05", "sleep 2"), submit(lab.User1, "gpu01", "sleep 600"), submit(lab.User2, "gpu03", "sleep 600")
	s.slurm.AwaitState(t, healthy, "COMPLETED")
	lab.Await(t, "the running jobs", func() bool { return strings.Count(s.Run(t, "jobs"), "running") == 2 })

	// gpu01's first GPU breaks, says so once, and goes on reporting its counters.
	sample := func(values ...event.Value) {
		now := event.Event{Type: event.TypeDevice, Time: time.Now(), Node: "gpu01", Device: "0", Source: "gpu", Values: values}
		s.Run(t, "send", s.Save(t, "gpu.jsonl", []event.Event{now}))
	}
	counters := func(n float64) []event.Value {
		return []event.Value{{Signal: event.GPUECCUncorrected, Number: n}, {Signal: event.GPURemapPending, Number: n}}
	}
	sample(counters(0)...)
	sample(event.Value{Signal: event.GPUXid, Number: 95})
	sample(counters(1)...)
	brokenAt := time.Now()

	s.slurm.Run(t, "scontrol", "update", "nodename=gpu04", "state=drain", "reason=NHC: /scratch is not mounted")
	s.awaitNodes(t, "NHC: /scratch is not mounted")
	drained.Stop(syscall.SIGKILL)

	s.slurm.KillNode(t, "gpu03")
	dying.Stop(syscall.SIGKILL)

	const crash = "echo 'Traceback (most recent call last):'; echo '  File \"train.py\", line 3, in main'; echo 'RuntimeError: CUDA error: unspecified launch failure'; exit 1"
	for _, user := range []string{lab.User1, lab.User2, lab.User3} {
		s.slurm.AwaitState(t, submit(user, "gpu02", "sleep 3; "+crash), "FAILED")
	}
	s.slurm.Run(t, "scancel", broken)

	t.Run("a node dies under a requeueable job", func(t *testing.T) {
		s.awaitMail(t, lab.User2, "Job "+requeueable+" was requeued: gpu03 is down", "Not responding", "!gap in monitoring")
		s.awaitMail(t, onCall, "gpu03 is down")
		has(t, s.awaitNodes(t, "requeued", "gpu03"), "gpu03 is down: Not responding", requeueable, "What to do")
		s.slurm.Run(t, "scancel", requeueable)
		s.slurm.Start(t)
	})
	t.Run("a node kills three users' jobs", func(t *testing.T) {
		s.awaitMail(t, onCall, "gpu02 keeps failing jobs", "for 3 users", "Drain gpu02")
		later := submit(lab.User1, "gpu02", "sleep 3; "+crash)
		lab.Await(t, "the later victim's mail", func() bool {
			return slices.ContainsFunc(s.mail.MailsTo(t, lab.User1+"@example.org"), func(m lab.Mail) bool {
				return strings.Contains(m.Subject, " "+later) && strings.Contains(m.Text, "probably not your code")
			})
		})
		has(t, s.Run(t, "nodes", "gpu02"), lab.User3, "hit a CUDA error", "jobwatch repaired gpu02")
		s.Run(t, "repaired", "gpu02")
	})
	t.Run("a broken GPU stands until it is repaired", func(t *testing.T) {
		s.awaitMail(t, onCall, "GPU 0 on gpu01", "Drain gpu01")
		// A fault that does not stand ends after two quiet minutes.
		for time.Since(brokenAt) < 140*time.Second {
			sample(counters(1)...)
			time.Sleep(5 * time.Second)
		}
		has(t, s.Run(t, "nodes"), "GPU 0 on gpu01", "standing")
		has(t, fmt.Sprint(s.mail.MailsTo(t, onCall+"@example.org")), "!Recovered] Job "+broken+":")
		sample(counters(0)[1])
		s.Run(t, "repaired", "gpu01", "--note", "new card")
		s.awaitMail(t, onCall, "[Repaired] Job "+broken+":", "new card")
	})
	t.Run("a drained node pages nobody", func(t *testing.T) {
		if found := s.on(t, "gpu04"); len(found) > 0 {
			t.Errorf("it has the incident %q", found[0].Title)
		}
		has(t, s.Run(t, "nodes", "--json"), `{"node":"gpu04","state":"drained","reason":"NHC: /scratch is not mounted","by":"root"`, `!"gpu05"`)
	})
	t.Run("the dead node's incident ends when it is back", func(t *testing.T) {
		s.awaitMail(t, onCall, "[Recovered] Job "+requeueable)
		if found := slices.DeleteFunc(s.on(t, "gpu03"), func(i incident.Incident) bool { return i.Cause.Kind != "node_down" }); len(found) != 1 {
			t.Errorf("it has %d incidents", len(found))
		}
	})
}
