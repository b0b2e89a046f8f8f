//go:build e2e

package web

import (
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestAJobsPageClaimsOnlyWhatIsKnown(t *testing.T) {
	t.Parallel()
	j := lab.Install(t, apitest.Quiet+"shadow: true\nemail: {domain: example.org}\ndetectors: {telemetry_lost: {min_silence: 2s}}\n")
	j.Serve(t)
	j.Run(t, "send", j.Write(t, "job.jsonl", apitest.Line("job", 0, `"job":"101","state":"running","user":"ann","account":"vision","nodes":{"n1":["0"],"n2":["0"]}`)))
	token := j.Write(t, "ann.token", j.Run(t, "token", "create", "--user", "ann", "--account", "vision"))
	b := openBrowser(t)
	b.signIn(j, "--token-file", token)
	b.see("Signed in as ann")

	t.Log("a job that reports is well, and its owner is not said to be told in shadow mode")
	lab.Await(t, "the job to be well", func() bool {
		lines := []string{apitest.Line("heartbeat", 0, `"job":"101","phase":"train"`)}
		for _, node := range []string{"n1", "n2"} {
			lines = append(lines, apitest.Line("device", 0, `"node":%q,"device":"0","values":{"gpu_utilization_ratio":0.9}`, node))
		}
		j.Run(t, "send", j.Write(t, "alive.jsonl", strings.Join(lines, "\n")))
		time.Sleep(time.Second)
		b.do(chromedp.Navigate(j.URL + "/jobs/101"))
		return strings.Contains(b.text(), "No fault found")
	})
	b.see("Held by shadow mode")

	t.Log("a bad address stays in its form, on the job's page")
	b.do(chromedp.SendKeys(chromedp.CSS("#to"), "lead@@example.org\r"))
	b.see("is not a mail address")
	b.holds("document.querySelector('#to').value == 'lead@@example.org' && document.querySelector('h1').innerText.includes('101')")

	t.Log("with nothing more heard, that page turns unknown by itself, under a banner")
	b.see("No word from many nodes")
	b.see("Unknown: last heard")
	b.holds("!document.body.innerText.includes('No fault found') && document.querySelector('#outage').offsetTop < 150")
	if jobs := j.Run(t, "jobs"); !strings.Contains(jobs, "GPU samples last heard") || strings.Contains(jobs, "no fault found") {
		t.Errorf("jobwatch jobs says:\n%s", jobs)
	}
}
