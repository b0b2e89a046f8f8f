//go:build e2e

package web

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

const markup = `<img src=x onerror="document.title='run'"><i id=made>x</i>`

func TestFromAMailToThePages(t *testing.T) {
	mailpit := lab.StartMailpit(t)
	j := lab.Install(t, apitest.Quiet+fmt.Sprintf("alerts: {wait: 1s}\nemail: {smtp: %q, from: jobwatch@example.org, domain: example.org}\n", mailpit.SMTP))
	server := j.Serve(t)
	const job = `"job":%q,"state":"running","name":%q,"user":%q,"account":%q,"nodes":{"n01":[%q]}`
	lines := []string{
		apitest.Line("job", -5*time.Minute, job, "101", markup, "ann", "vision", "0"),
		apitest.Line("job", -5*time.Minute, job, "202", "secret-model", "bob", "speech", "1"),
	}
	for i := range 12 {
		lines = append(lines, apitest.Line("device", time.Duration(i-12)*10*time.Second, `"node":"n01","device":"0","values":{"gpu_power_watts":%d}`, 300+i))
	}
	lines = append(lines, apitest.Line("device", 0, `"node":"n01","device":"0","values":{"gpu_xid":79}`))
	events := j.Write(t, "events.jsonl", strings.Join(lines, "\n"))
	j.Run(t, "send", events)
	b := openBrowser(t)
	asText := func() {
		b.see(markup)
		b.holds("!document.querySelector('#made, img') && document.title != 'run'")
	}

	lab.Await(t, "ann's mail", func() bool { return len(mailpit.MailsTo(t, "ann@example.org")) > 0 })
	mail := mailpit.MailsTo(t, "ann@example.org")[0]
	if len(mail.Inline) != 1 || mail.Inline[0].ContentType != "image/png" {
		t.Errorf("the mail has no chart: %v", mail.Inline)
	}
	link := func(label string) string {
		found := regexp.MustCompile(`href="([^"]+)"[^>]*>` + label).FindStringSubmatch(mail.HTML)
		if found == nil {
			t.Fatalf("the mail has no link %q:\n%s", label, mail.HTML)
		}
		return found[1]
	}

	t.Log("the link opens the incident, with its answers on the first screen")
	b.do(chromedp.Navigate(link("Open incident")))
	b.see("probably not your code")
	b.see("GPU power")
	asText()
	b.holds("document.querySelector('.next').getBoundingClientRect().bottom < innerHeight")
	b.holds("getComputedStyle(document.querySelector('path.focus')).stroke != 'none'")

	t.Log("the link to acknowledge changes nothing until its form is sent, which the keyboard can do")
	b.do(chromedp.Navigate(link("Acknowledge")))
	if j.Incidents(t)[0].Acknowledged != nil {
		t.Error("a GET acknowledged the incident")
	}
	b.do(chromedp.SendKeys(chromedp.CSS("[name=note]"), "on it\r"))
	b.see("Acknowledged by ann@example.org")

	t.Log("the page updates by itself")
	j.Run(t, "send", j.Write(t, "end.jsonl", apitest.Line("job", 0, `"job":"101","state":"cancelled"`)))
	b.see("The job ended")

	t.Log("the link opens nothing else, but jobwatch open does")
	b.do(chromedp.Navigate(j.URL + "/jobs/101"))
	b.see("jobwatch open")
	token := j.Write(t, "ann.token", j.Run(t, "token", "create", "--user", "ann", "--account", "vision"))
	b.signIn(j, "--token-file", token)
	b.see("Signed in as ann")
	b.holds("!document.body.innerText.includes('secret-model')")

	t.Log("she subscribes to her job, and is refused another account's")
	b.do(chromedp.Navigate(j.URL + "/jobs/101"))
	asText()
	b.do(chromedp.SendKeys(chromedp.CSS("#to"), "lead@example.org\r"))
	b.see("Unsubscribe")
	if route := j.Run(t, "route", "101"); !strings.Contains(route, "lead@example.org") {
		t.Errorf("the job's route is:\n%s", route)
	}
	b.do(chromedp.Navigate(j.URL + "/jobs/202"))
	b.see("not one of yours")
	b.holds("!document.body.innerText.includes('secret-model')")

	t.Log("a page says when it is out of date")
	b.do(chromedp.Navigate(j.URL + "/incidents"))
	b.see("1 incident")
	server.Stop(syscall.SIGTERM)
	b.see("Out of date")

	t.Log("a post-mortem needs no server")
	file := filepath.Join(j.Dir, "post-mortem.html")
	j.Run(t, "replay", events, "--html", file)
	b.do(chromedp.Navigate("file://" + file))
	b.see("GPU power")
	asText()
}
