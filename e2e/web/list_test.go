//go:build e2e

package web

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestASlurmArrayOnPagesThatUpdate(t *testing.T) {
	slurm := lab.StartSlurm(t, lab.SlurmOptions{})
	j := lab.Install(t, strings.Replace(apitest.Quiet, "scheduler: off", "scheduler: {interval: 1s}", 1))
	j.Serve(t)
	array := slurm.Submit(t, lab.User1, "-A", lab.Account1, "-J", "sweep", "--array=1-3", "--gres=gpu:1",
		"--wrap", "[ $SLURM_ARRAY_TASK_ID = 1 ] && exit 3; sleep 600")
	slurm.Submit(t, lab.User2, "-A", lab.Account2, "-J", "secret-model", "--wrap", "sleep 600")
	token := strings.TrimSpace(j.Run(t, "token", "create", "--user", lab.User1, "--account", lab.Account1))
	b := openBrowser(t)
	run := func(script string, args ...any) {
		b.t.Helper()
		b.holds("(() => {" + fmt.Sprintf(script, args...) + "; return true})()")
	}
	// Each check would otherwise wait 5 s for an update. The first still does.
	hurry := func() { run("const later = setTimeout; window.setTimeout = f => later(f, 300)") }

	t.Log("signing in, at the second try, leads to the page that was asked for")
	b.do(chromedp.Navigate(j.URL+"/jobs?q=sweep"), chromedp.SendKeys(chromedp.CSS("[name=token]"), "mistyped\r"), chromedp.WaitVisible(chromedp.CSS(".notice")))
	b.do(chromedp.SendKeys(chromedp.CSS("[name=token]"), token+"\r"))
	b.see("Signed in as")
	b.holds("location.pathname + location.search == '/jobs?q=sweep'")

	t.Log("so does the one-time link, and the array's id leads to its tasks")
	b.do(chromedp.Click(chromedp.CSS("footer form button")))
	b.see("jobwatch open")
	lab.Await(t, "the last task to run", func() bool { return strings.Contains(j.Run(t, "jobs"), array+"_3 ") })
	b.do(chromedp.Navigate(j.URL + "/jobs/" + array))
	b.signIn(j, "--token-file", j.Write(t, "token", token))
	b.see("Array " + array)
	hurry()
	b.see("exit code 3")
	b.see("2 running")
	b.holds(fmt.Sprintf("[...document.querySelectorAll('td a')].map(a => a.innerText) == '%s_1,%[1]s_2,%[1]s_3'", array))

	t.Log("a list updates around a focused link and typed text")
	b.do(chromedp.SendKeys(chromedp.CSS("[name=q]"), "half a wo"))
	run("document.querySelector('td a[href$=_2]').focus()")
	slurm.Run(t, "scancel", array+"_2")
	b.see("Cancelled")
	b.holds("document.activeElement.matches('a[href$=_2]') && document.querySelector('[name=q]').value == 'half a wo'")

	t.Log("the last task, whose own id is the array's, has its page")
	b.do(chromedp.Click(chromedp.CSS("td a[href$=_3]")))
	b.see("Job " + array + "_3")
	hurry()
	b.do(chromedp.SendKeys(chromedp.CSS("#to"), "lead@exam"))

	t.Log("a part with a selection says that it waits, and then catches up, its own class too")
	run("getSelection().selectAllChildren(document.querySelector('h1')); window.tone = document.querySelector('.verdict').className")
	slurm.Run(t, "scancel", array+"_3")
	lab.Await(t, "the task's end", func() bool { return !strings.Contains(j.Run(t, "jobs"), array+"_3 ") })
	b.see("Paused")
	b.holds("getSelection().toString().startsWith('Job ') && document.querySelector('.verdict').className == tone")
	run("getSelection().removeAllRanges()")
	lab.Await(t, "the page to catch up", func() bool { return strings.Contains(b.text(), "Cancelled") && !strings.Contains(b.text(), "Paused") })
	b.holds("document.querySelector('.verdict').className != tone && document.querySelector('#to').value == 'lead@exam'")

	t.Log("parts come and go, but not one that holds typed text")
	run(`document.querySelector('.verdict').remove()
		document.querySelector('main').insertAdjacentHTML('beforeend', '<p id=gone data-live>gone</p><form id=old data-live><input name=note></form>')
		document.querySelector('#old input').value = 'on it'`)
	b.see("what you typed")
	b.holds("!!document.querySelector('.verdict') && !document.querySelector('#gone') && document.querySelector('#old input').value == 'on it'")
	run("document.querySelector('#old').reset()")
	lab.Await(t, "the notice to go", func() bool { return !strings.Contains(b.text(), "Paused") })
	b.holds("!document.querySelector('#old')")

	t.Log("the menu leads to all her jobs, ended as they are, and to no other account's")
	b.do(chromedp.SendKeys(chromedp.CSS("nav a[href$=jobs]"), "\r"))
	b.see("3 jobs")
	b.holds("!document.body.innerText.includes('secret-model')")
}
