//go:build e2e

package web

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/chromedp/chromedp"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

// resumes makes 30 steps and waits. Its second attempt goes on from step 21, and runs out of memory after step 50, once a file is there.
const resumes = `
steps() { for n in $(seq $1 $2); do echo "step $n/80 loss 2.$((900 - n))"; sleep 0.1; done; }
if [ -z "$SLURM_RESTART_COUNT" ]; then steps 1 30; sleep 600; fi
steps 21 50
until [ -e crash ]; do sleep 0.2; done
sleep 1
printf 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\ntorch.OutOfMemoryError: CUDA out of memory\n'
exit 1`

// flood reports over 1 MiB of a job's steps, which pushes all else out of a buffer of that size.
func flood(t *testing.T, j *lab.Jobwatch, job string) {
	token, err := auth.ReadSecret(j.TokenFile)
	apitest.Must(t, err)
	client := (&apitest.Server{URL: j.URL}).Client(t, token)
	for batch := range int64(16) {
		report := &v1.ReportRequest{Job: job}
		for n := range int64(4000) {
			step := &v1.Step{Number: 4000*batch + n, Values: map[string]float64{"loss": 2 + rand.Float64()/9, "grad_norm": 1 + rand.Float64()/9}}
			report.Progress = append(report.Progress, &v1.Progress{What: &v1.Progress_Step{Step: step}})
		}
		_, err := client.Report(t.Context(), connect.NewRequest(report))
		apitest.Must(t, err)
	}
}

func TestARequeuedSlurmJobIsToldWholeWhenTheBufferHasLostIt(t *testing.T) {
	slurm := lab.StartSlurm(t, lab.SlurmOptions{})
	j := lab.Install(t, strings.Replace(apitest.Quiet, "scheduler: off", "scheduler: {interval: 1s}", 1)+"nats: {buffer_mib: 1, shards: 1}\napi: {stacks_wait: 1s}\n")
	server := j.Serve(t)
	job := slurm.Submit(t, lab.User1, "-A", lab.Account1, "--requeue", "--gres=gpu:1", "--time=60", "--wrap", resumes)
	token := j.Write(t, "token", j.Run(t, "token", "create", "--user", lab.User1, "--account", lab.Account1))
	b := openBrowser(t)
	b.signIn(j, "--token-file", token)
	b.see("Signed in as")
	// reload is quicker than the page's own updates.
	reload := func(until string) {
		t.Helper()
		lab.Await(t, "the job's page to say "+until, func() bool {
			b.do(chromedp.Navigate(j.URL + "/jobs/" + job))
			return strings.Contains(b.text(), until)
		})
		b.see(until)
	}

	t.Log("its progress is on the first screen, and a button asks for its stacks")
	reload("30 of 80")
	b.holds("document.querySelector('.progress').getBoundingClientRect().bottom < innerHeight")
	b.do(chromedp.Click(chromedp.CSS("#take-stacks")))
	b.see("No answer from gpu0")

	t.Log("back in the queue, it says why it waits")
	slurm.Run(t, "scontrol", "requeue", job)
	reload("Its earliest start has not come yet")
	time.Sleep(3 * time.Second) // slurmd may refuse a launch that comes just after it has revoked the last run.
	slurm.Run(t, "scontrol", "update", "job="+job, "StartTime=now")
	reload("50 of 80")
	apitest.Must(t, os.WriteFile(filepath.Join(slurm.Home(lab.User1), "crash"), nil, 0o644))
	reload("Exit code")
	reload("ran out of GPU memory")
	reload("Its end, in detail")

	t.Log("once the buffer has lost it, and after a restart, its page is whole")
	flood(t, j, "1")
	lab.Await(t, "the buffer to drop the job", func() bool {
		b.do(chromedp.Navigate(j.URL + "/jobs/" + job))
		return strings.Contains(b.text(), "The whole run") && !strings.Contains(b.text(), "in detail")
	})
	server.Stop(syscall.SIGTERM)
	j.Serve(t)
	reload("attempt 2 of 2")
	for _, text := range []string{"50 of 80", "steps 1–30 of 80", "steps 21–50 of 80", "Requeued", "CUDA out of memory"} {
		b.see(text)
	}
	b.holds("document.querySelector('#job .next dt').getBoundingClientRect().bottom < innerHeight")
	b.holds("document.querySelector('#whole-run figure').querySelectorAll('path.focus').length == 2")
	b.holds("getComputedStyle(document.querySelector('path.attempt')).stroke != 'none'")
	b.holds("document.querySelectorAll('#attempts a[href*=\"nodes/gpu0\"]').length == 2")

	t.Log("the first attempt has a page of its own")
	b.do(chromedp.Click(chromedp.CSS("#attempts a[href*='run=']")))
	b.see("went on after this attempt")
	b.see("30 of 80")
}
