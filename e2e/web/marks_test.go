//go:build e2e

package web

import (
	"fmt"
	"html"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestMarksAndMutesOfASharedFault(t *testing.T) {
	t.Parallel()
	mailpit := lab.StartMailpit(t)
	j := lab.Install(t, apitest.Quiet+fmt.Sprintf(
		"alerts: {wait: 1s}\nemail: {smtp: %q, from: jobwatch@example.org, domain: example.org}\naccounts: {vision: {email: vision@example.org}}\n", mailpit.SMTP))
	j.Serve(t)
	const job = `"job":%q,"state":"running","user":%q,"account":%q,"nodes":{%q:["0"]}`
	lines := []string{apitest.Line("job", -5*time.Minute, job, "101", "ann", "vision", "n01"), apitest.Line("job", -5*time.Minute, job, "202", "bob", "speech", "n02")}
	for i := range 5 {
		for _, node := range []string{"n01", "n02"} {
			lines = append(lines, apitest.Line("device", time.Duration(i-4)*10*time.Second, `"node":%q,"device":"/scratch","values":{"fs_probe_seconds":%d}`, node, 60+10*i))
		}
	}
	j.Run(t, "send", j.Write(t, "events.jsonl", strings.Join(lines, "\n")))
	b := openBrowser(t)
	link := func(to, label string) string {
		lab.Await(t, "the mail to "+to, func() bool { return len(mailpit.MailsTo(t, to)) > 0 })
		return html.UnescapeString(regexp.MustCompile(`href="([^"]+)"[^>]*>` + label).FindStringSubmatch(mailpit.MailsTo(t, to)[0].HTML)[1])
	}
	note := func(text string) { b.do(chromedp.SendKeys(chromedp.CSS("[name=note]"), text+"\r")) }
	press := func(action string) { b.do(chromedp.Click(chromedp.CSS(`form[action*="/` + action + `"] button`))) }
	gone := func(text string) {
		lab.Await(t, "the page to drop "+text, func() bool { return strings.Contains(b.text(), "Jobs hurt") && !strings.Contains(b.text(), text) })
	}

	t.Log("an owner mutes it from her mail, and acknowledges it on its page with a note")
	b.do(chromedp.Navigate(link("ann@example.org", "Mute")))
	note("at lunch")
	b.see("Muted for ann@example.org alone")
	note("checking my loader")
	b.see("“checking my loader”")
	page := j.URL + "/incidents/" + j.Incidents(t)[0].ID

	t.Log("signed in, she ends that mute, and makes one that her mail's link can end")
	b.signIn(j, "--token-file", j.Write(t, "ann.token", j.Run(t, "token", "create", "--user", "ann", "--account", "vision")))
	b.see("Signed in as")
	b.do(chromedp.Navigate(page))
	b.see("“at lunch”")
	press("unmute")
	gone("Muted")
	b.do(chromedp.Navigate(page + "/mute"))
	note("only me")
	b.see("Muted for ann alone (ann@example.org)")
	b.do(chromedp.Navigate(link("ann@example.org", "Open incident")))
	press("unmute")
	gone("Muted")

	t.Log("her false alarm is nothing to the other account, and an operator sees it and undoes it")
	b.do(chromedp.Navigate(page + "/false-alarm"))
	note("planned")
	b.see("Marked a false alarm by ann")
	b.do(chromedp.Navigate(link("bob@example.org", "Open incident")))
	b.see("Jobs hurt")
	b.holds("!/Marked|Acknowledged|planned|my loader/.test(document.body.innerText)")
	b.signIn(j)
	b.see("Signed in as")
	b.do(chromedp.Navigate(page))
	b.see("Marked a false alarm by ann, for vision")
	b.see("No operator has acknowledged it")
	press("unmark")
	gone("Marked a false alarm")
	b.see("“checking my loader”")
}
