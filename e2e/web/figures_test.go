//go:build e2e

package web

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/replay/report"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestThePagesHaveThePresentFiguresAndThoseOfTheReport(t *testing.T) {
	t.Parallel()
	j := lab.Install(t, apitest.Quiet+"alerts: {wait: 100ms}\n")
	j.Serve(t)
	send := func(lines ...string) { j.Run(t, "send", j.Write(t, "events.jsonl", strings.Join(lines, "\n"))) }
	const job = `"job":%q,"state":"running","user":%q,"account":%q,"nodes":{"n01":[%s]}`
	lines := []string{
		apitest.Line("job", -time.Hour, job, "101", "ann", "vision", `"0"`), apitest.Line("job", -time.Hour, job, "202", "bob", "speech", `"1","2","3"`),
	}
	for n := range 20 {
		for _, id := range []string{"101", "202"} {
			lines = append(lines, apitest.Line("step", time.Duration(n-20)*time.Minute, `"job":%q,"step":%d,"values":{"loss":"NaN"}`, id, n+1))
		}
	}
	send(lines...)
	lab.Await(t, "both losses", func() bool { return len(j.Incidents(t)) == 2 })
	b := openBrowser(t)
	b.signIn(j)
	b.see("Open incidents")

	t.Log("the open page follows the job's steps")
	b.do(chromedp.Navigate(j.URL + "/incidents/" + lab.ParseIncidents(t, j.Run(t, "incidents", "--json", "--job", "101"))[0].ID))
	b.see("Last step")
	send(apitest.Line("step", 0, `"job":"101","step":4321,"values":{"loss":"NaN"}`))
	b.see("4321")

	t.Log("a crash that is over is not red, and an account's history has the report's figure")
	send(apitest.Line("error", 0, `"job":"101","class":"cuda_oom","text":"CUDA out of memory"`), apitest.Line("job", 0, `"job":"101","state":"failed"`))
	b.do(chromedp.Navigate(j.URL+"/incidents?state=resolved"), chromedp.SendKeys(chromedp.CSS("[name=account]"), "vision\r"))
	b.see("share of account vision")
	b.see("Crashed")
	b.holds("!document.querySelector('#found .badge.critical')")
	var sums report.Report
	if err := json.Unmarshal([]byte(j.Run(t, "report", "--json", "--account", "vision")), &sums); err != nil || sums.Total.GPUHoursLost == 0 {
		t.Fatalf("%+v, %v", sums, err)
	}
	b.see(fmt.Sprintf("about %.2f GPU-hours lost", sums.Total.GPUHoursLost))

	t.Log("what can match nothing says so, and keeps the form")
	b.do(chromedp.Navigate(j.URL + "/incidents?from=2026-03-02&to=2026-03-01"))
	b.see("dates are reversed")
	b.holds("document.querySelector('[name=to]').value == '2026-03-01' && !document.querySelector('#found')")
	b.do(chromedp.Navigate(j.URL + "/incidents?page=7"))
	b.see("There is no page 7")
	b.do(chromedp.Click(chromedp.CSS(".notice a")))
	b.see("Job 202")
}
