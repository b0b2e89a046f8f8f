//go:build e2e

package formats

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const firstRelease = "9f08be01c2f25d68f7163d78b888ef7e8aee5920"

// buildRelease unpacks the commit $1 into the folder $2, and builds it. A shallow clone fetches it first.
const buildRelease = `
git cat-file -e "$1" || git fetch origin "$1"
git -C ../.. archive "$1" | tar -x -C "$2"
install -D testdata/trainer.go "$2/trainer/main.go"
cd "$2"
go build -buildvcs=false -o bin/ ./services/jobwatch ./trainer`

func TestTheFirstReleasesAgentAndSDKsWorkWithThisServer(t *testing.T) {
	t.Parallel()
	source := t.TempDir()
	if out, err := exec.Command("bash", "-eo", "pipefail", "-c", buildRelease, "build", firstRelease, source).CombinedOutput(); err != nil {
		t.Fatalf("building the first release, which needs the git history: %v\n%s", err, out)
	}
	mail := lab.StartMailpit(t)
	server := lab.Install(t, fmt.Sprintf("watch_host: false\nsources: {scheduler: off}\nemail: {smtp: %q, from: jobwatch@example.org}", mail.SMTP))
	server.Serve(t)
	exporter := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for name, value := range map[string]int{"SM_CLOCK": 1110, "GPU_TEMP": 90, "CLOCKS_EVENT_REASONS": 0x40, "GPU_UTIL": 99, "POWER_USAGE": 600 + time.Now().Second()} {
			fmt.Fprintf(w, "DCGM_FI_DEV_%s{gpu=\"1\",UUID=\"GPU-1\",Hostname=\"n01\"} %d\n", name, value)
		}
	}))
	t.Cleanup(exporter.Close)
	old := *server
	old.Binary = filepath.Join(source, "bin/jobwatch")
	old.Agent(t, "n01", fmt.Sprintf("agent: {interval: 1s}\nsources: {dcgm: %q, amd_exporter: off, nvidia_smi: off, kernel_log: off}", exporter.URL))

	token := strings.TrimSpace(server.Run(t, "token", "create", "--user", "ann"))
	var jobs sync.WaitGroup
	for language, command := range map[string][]string{
		"go":     {filepath.Join(source, "bin/trainer")},
		"python": {filepath.Join(os.Getenv("JOBWATCH_LAB"), "torch/bin/python"), filepath.Join(source, "e2e/sdk/testdata/plain.py")},
	} {
		for route, environment := range map[string][]string{
			"socket": {"JOBWATCH_SOCKET=" + old.Socket("n01")},
			"token":  {"JOBWATCH_SERVER=" + server.URL, "JOBWATCH_TOKEN=" + token},
		} {
			job := language + "-" + route
			server.Run(t, "send", server.Save(t, job+".jsonl", []event.Event{{Type: event.TypeJob, Time: time.Now(), Job: job, Spec: &event.JobSpec{
				State: event.StateRunning, User: "ann", UID: new(os.Getuid()), Nodes: map[string][]string{"n01": {}},
			}}}))
			jobs.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
				defer cancel()
				cmd := exec.CommandContext(ctx, command[0], slices.Concat(command[1:], []string{"nan", job + "@example.org"})...)
				cmd.Env = append(environment, "JOBWATCH_JOB="+job, "PYTHONPATH="+filepath.Join(source, "sdk/python"))
				if out, err := cmd.CombinedOutput(); err != nil || string(out) != "heard of loss_nonfinite and listed True\n" {
					t.Errorf("%s: %v\n%s", job, err, out)
				}
			})
		}
	}
	jobs.Wait()
	for _, job := range []string{"go-socket", "go-token", "python-socket", "python-token"} {
		lab.Await(t, "the mail to the subscriber of "+job, func() bool { return len(mail.MailsTo(t, job+"@example.org")) > 0 })
	}
	lab.Await(t, "the GPU that the old agent reads", func() bool { return strings.Contains(old.Run(t, "incidents"), hotGPU) })
}
