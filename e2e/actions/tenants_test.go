//go:build e2e

package actions

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestOneUserCannotCauseAnActionOnAnothersJob(t *testing.T) {
	s := install(t, 2, "api: {patience: 200ms}\nsources: {scheduler: {interval: 1s}}")
	s.Serve(t, "--socket", s.Socket("server"))
	as := func(user string, args ...string) (string, error) {
		out, err := exec.Command("runuser", append([]string{"-u", user, "--", "env", "JOBWATCH_SOCKET=" + s.Socket("server"), s.Binary}, args...)...).CombinedOutput()
		return string(out), err
	}
	submit := func(user, account string, args ...string) string {
		return s.slurm.Submit(t, user, append(args, "-A", account, "--mem=50", "--wrap", "sleep 600")...)
	}
	// The second user shares the first one's account, and so sees their jobs. The third does not.
	asked, unasked := submit(lab.User1, lab.Account1, "--comment=jobwatch:on.loss_nonfinite=stop"), submit(lab.User1, lab.Account1)
	colleagues := submit(lab.User2, lab.Account1)
	lab.Await(t, "the jobs", func() bool { return strings.Count(s.Run(t, "jobs"), "running") == 3 })
	diverge := func(user, job string) (string, error) {
		var lines strings.Builder
		for step := range 40 {
			loss := map[bool]string{true: "2.5", false: `"NaN"`}[step < 30]
			fmt.Fprintf(&lines, `{"type":"step","source":"sdk","time":%q,"job":%q,"step":%d,"values":{"loss":%s}}`+"\n",
				time.Now().Add(time.Duration(step-40)*time.Millisecond).Format(time.RFC3339Nano), job, step+1, loss)
		}
		return as(user, "send", s.Write(t, "steps.jsonl", lines.String()))
	}

	if out, err := as(lab.User2, "preferences", "on.loss_nonfinite=stop", "--account", lab.Account1); err != nil {
		t.Fatalf("a preference gave %s", out)
	}
	for user, want := range map[string]string{lab.User2: "only its owner", lab.User3: "not one of yours"} {
		if out, err := diverge(user, asked); err == nil || !strings.Contains(out, want) {
			t.Errorf("%s's steps for another's job gave %s", user, out)
		}
	}
	for _, job := range []string{unasked, colleagues} {
		if out, err := diverge(lab.User2, job); err != nil {
			t.Fatalf("steps for job %s gave %s", job, out)
		}
	}
	s.slurm.AwaitState(t, colleagues, "CANCELLED")
	if state := s.show(t, asked, "State"); state != "RUNNING" {
		t.Errorf("the job that asked is %s before its owner has reported anything", state)
	}
	if out, err := diverge(lab.User1, asked); err != nil {
		t.Fatalf("the owner's steps gave %s", out)
	}
	s.slurm.AwaitState(t, asked, "CANCELLED")
	lab.Await(t, "both outcomes", func() bool { return len(s.acts(t)) == 2 })
	for _, act := range s.acts(t) {
		if act.Job == unasked || act.Status != event.ActDone || s.show(t, unasked, "State") != "RUNNING" {
			t.Errorf("one action is %+v, and the job that did not ask is %s", act, s.show(t, unasked, "State"))
		}
	}
}
