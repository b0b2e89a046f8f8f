//go:build e2e

package web

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
)

// browser is one tab, at the width of a phone.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func openBrowser(t *testing.T) browser {
	program, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatal(err)
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.WSURLReadTimeout(time.Minute))
	// Chromium does not start as root with its sandbox.
	options = append(options, chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Minute)
	ctx, stop := chromedp.NewExecAllocator(ctx, options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	b := browser{t, ctx}
	t.Cleanup(func() { closeTab(); stop(); cancel() })
	b.do(chromedp.EmulateViewport(360, 740))

	messages, done := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(done)
		for m, err := range messages {
			if err == nil && (m.IsException() || m.Source == "security") {
				t.Errorf("the browser says: %s", m.Text)
			}
		}
	}()
	t.Cleanup(func() { closeTab(); <-done })
	return b
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

// signIn follows the link of jobwatch open. It waits for the next page, since this one's footer may already name a visitor.
func (b browser) signIn(j *lab.Jobwatch, flags ...string) {
	b.t.Helper()
	b.do(chromedp.Navigate(strings.TrimSpace(j.Run(b.t, append([]string{"open"}, flags...)...))), chromedp.Click(chromedp.CSS("#enter")))
	lab.Await(b.t, "the page after signing in", func() bool {
		left, _ := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("document.readyState == 'complete' && !location.pathname.endsWith('/signin')"))
		return left
	})
}

// text is what the page shows. It is empty while another is loading.
func (b browser) text() string {
	text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.readyState == 'complete' ? document.body.innerText : ''"))
	return text
}

// see waits for the page to show some text, and checks that it fits the screen.
func (b browser) see(text string) {
	b.t.Helper()
	lab.Await(b.t, "the page to say "+text, func() bool { return strings.Contains(b.text(), text) })
	b.holds("document.documentElement.scrollWidth <= innerWidth")
}

func (b browser) holds(condition string) {
	b.t.Helper()
	if ok, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](condition)); !ok {
		b.t.Errorf("not so: %s (%v), on a page that says:\n%s", condition, err, b.text())
	}
}
