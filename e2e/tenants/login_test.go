//go:build e2e

package tenants

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestSocketsKnowUsersByTheirUID(t *testing.T) {
	slurm := lab.StartSlurm(t, lab.SlurmOptions{Accounting: true})
	j := lab.Install(t, "email: {domain: example.org}\napi: {patience: 200ms}\nsources: {scheduler: {interval: 1s}}")
	j.Serve(t, "--socket", j.Socket("server"))
	login := j.Write(t, "login.token", j.Run(t, "token", "create", "--node", "login1", "--login"))
	j.Agent(t, "login1", apitest.Quiet, "--token-file", login)
	j.Agent(t, "gpu01", apitest.Quiet)
	own := slurm.Submit(t, lab.User1, "-A", lab.Account1, "-w", "gpu01", "--wrap", "sleep 300")
	foreign := slurm.Submit(t, lab.User2, "-A", lab.Account2, "-w", "gpu01", "--wrap", "sleep 300")
	lab.Await(t, "both jobs", func() bool { return strings.Count(j.Run(t, "jobs"), "running") == 2 })

	as := func(user, variable string, args ...string) (string, bool) {
		command := append([]string{"-u", user, "--", "env", variable, j.Binary}, args...)
		out, err := exec.Command("runuser", command...).CombinedOutput()
		return strings.TrimSpace(string(out)), err == nil
	}
	for _, node := range []string{"server", "login1", "gpu01"} {
		at := "JOBWATCH_SOCKET=" + j.Socket(node)
		if out, ok := as(lab.User1, at, "subscribe", own, "--email", node+"@example.org"); !ok {
			t.Errorf("on %s the owner could not subscribe: %s", node, out)
		}
		if out, ok := as(lab.User1, at, "subscribe", foreign, "--email", "spy@example.org"); ok || !strings.Contains(out, "not one of yours") {
			t.Errorf("on %s a subscription to another account's job gave: %s", node, out)
		}
		if out, _ := as(lab.User1, at, "jobs"); !strings.Contains(out, lab.User1) || strings.Contains(out, lab.User2) {
			t.Errorf("on %s the user sees:\n%s", node, out)
		}
		token, issued := as(lab.User1, at, "token", "create")
		if issued != (node != "gpu01") {
			t.Fatalf("on %s, token create gave: %s", node, token)
		}
		if !issued {
			continue
		}
		config := j.Write(t, "quiet.yaml", apitest.Quiet)
		want := "knows you as user " + lab.User1 + " (" + lab.Account1 + ")"
		if out := j.Run(t, "doctor", "--config", config, "--token-file", j.Write(t, "user.token", token)); !strings.Contains(out, want) {
			t.Errorf("the token from %s gives:\n%s", node, out)
		}
	}
	if routes := j.Run(t, "route", own); strings.Count(routes, "subscribed") != 3 {
		t.Errorf("the job's routes are:\n%s", routes)
	}
}
