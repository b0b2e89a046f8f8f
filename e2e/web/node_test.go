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

func TestFromTheMapToARepairedNode(t *testing.T) {
	t.Parallel()
	j := lab.Install(t, apitest.Quiet+"alerts: {wait: 1s}\n")
	j.Serve(t)
	const job = `"job":"4002","state":%q,"user":"ann","nodes":{"hpc-gpu-0039.cluster.example.org":[],"hpc-gpu-0040.cluster.example.org":[]}`
	lines := []string{apitest.Line("job", -time.Hour, job, "running"), apitest.Line("job", -30*time.Minute, job, "node_fail")}
	for n := range 70 {
		lines = append(lines, apitest.Line("node", 0, `"node":"hpc-gpu-%04d.cluster.example.org","state":"up"`, n),
			apitest.Line("device", 0, `"node":"hpc-gpu-%04d","device":"0","values":{"gpu_power_watts":300}`, n))
		if n < 40 {
			lines = append(lines, apitest.Line("device", 0, `"node":"hpc-gpu-%04d","device":"0","values":{"gpu_xid":79}`, n))
		}
	}
	lines = append(lines, apitest.Line("node", 0, `"node":"hpc-gpu-0039.cluster.example.org","state":"drained","reason":"NHC: a GPU is missing"`))
	j.Run(t, "send", j.Write(t, "events.jsonl", strings.Join(lines, "\n")))
	b := openBrowser(t)
	click := func(selector string) { b.do(chromedp.Click(chromedp.CSS(selector))) }
	b.signIn(j)

	t.Log("on a phone, every red node has a tile, and no name is cut off")
	b.see("40 critical")
	b.see("hpc-gpu-0032 to hpc-gpu-0063")
	b.holds("document.querySelectorAll('.tiles li.critical').length == 40")
	b.holds("[...document.querySelectorAll('.map span, .tiles li')].every(e => e.scrollWidth <= e.clientWidth)")

	t.Log("a tile leads to the node's page, with its answers on the first screen")
	click(`.tiles a[href*="hpc-gpu-0039"]`)
	b.see("NHC: a GPU is missing")
	b.see("Job 4002 lost a node")
	b.holds("document.querySelector('.next b').getBoundingClientRect().bottom <= innerHeight")

	t.Log("it is silenced, only once by a double click, and marked repaired")
	click("#mute summary")
	b.do(chromedp.SendKeys(chromedp.CSS("#mute input"), "waiting for a card"))
	b.holds("(form => (form.requestSubmit(), !form.dispatchEvent(new SubmitEvent('submit', {bubbles: true, cancelable: true}))))(document.querySelector('#mute input').form)")
	b.see("“waiting for a card”")
	click(`form[action$="/unsilence"] button`)
	lab.Await(t, "the silence to end", func() bool { return strings.Contains(b.text(), "Incidents") && !strings.Contains(b.text(), "Silenced") })
	click("#repair summary")
	b.do(chromedp.SendKeys(chromedp.CSS("#repair input"), "new card\r"))
	b.see("The scheduler gives it no new work")
	b.holds("!document.querySelector('#repair')")
}
