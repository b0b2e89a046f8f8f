//go:build e2e

package web

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

// nothingIsCutOff holds when no part of a page scrolls sideways, hides its end or reaches past the screen.
const nothingIsCutOff = `[...document.querySelectorAll('main *:not(svg, svg *)')].every(e =>
	e.scrollWidth <= e.clientWidth + 1 && e.getBoundingClientRect().right <= innerWidth)`

// optionsAreWhole holds when no line of a command ends within an option such as --pid.
const optionsAreWhole = `[...document.querySelectorAll('pre span span')].every(e => e.getClientRects().length == 1)`

// copied is what selecting each block of commands gives.
const copied = `[...document.querySelectorAll('pre > code')].map(e => (getSelection().selectAllChildren(e), getSelection().toString().trim())).join('\n')`

func TestRunbooksAndReportsOnAPhone(t *testing.T) {
	j := lab.Install(t, apitest.Quiet)
	j.Serve(t)
	b := openBrowser(t)
	library, err := runbooks.Load(runbooks.Settings{})
	apitest.Must(t, err)

	t.Log("every runbook's commands and tables are whole, and commands are copied as they were written")
	for _, name := range library.Names() {
		b.do(chromedp.Navigate(j.URL + "/runbooks/" + name))
		b.see(library.Title(name))
		b.holds(nothingIsCutOff)
		b.holds(optionsAreWhole)
		markdown, _ := library.Markdown(name)
		var blocks []string
		for _, found := range regexp.MustCompile("(?s)```\\w*\n(.*?)\n```").FindAllStringSubmatch(markdown, -1) {
			blocks = append(blocks, found[1])
		}
		written, _ := json.Marshal(strings.Join(blocks, "\n"))
		b.holds(copied + " == " + string(written))
	}

	report := func(name, log string) {
		file := filepath.Join(j.Dir, "report.html")
		j.Run(t, "replay", j.Write(t, name, log), "--html", file)
		b.do(chromedp.Navigate("file://" + file + "?" + name))
	}
	var steps strings.Builder
	for step := 1; step <= 200; step++ {
		fmt.Fprintf(&steps, "step %d/400 | loss %.3f | grad_norm 1.2\n", step, 2+8/float64(step))
	}

	t.Log("so are those within an incident")
	report("slurm-42.out", steps.String()+"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n")
	b.see("sacct -j")
	b.holds(nothingIsCutOff)

	t.Log("a log's page has the answer on its first screen, and the curves, whatever became of the job")
	b.see("Job 42 ran out of GPU memory")
	b.holds("document.querySelector('.next').getBoundingClientRect().bottom < innerHeight && !document.body.innerText.includes('If you run the cluster')")
	const lossIsDrawn = "document.querySelector('figure').innerText.startsWith('Loss') && document.querySelector('figure path.focus').getBBox().width > 1000"
	b.holds(lossIsDrawn + " && !!document.querySelector('figure path.detected')")
	report("slurm-43.out", steps.String())
	b.see("Job 43 shows no sign of a crash")
	b.holds(lossIsDrawn)

	t.Log("an operator's incident has the whole runbook")
	report("events.jsonl", apitest.Line("device", 0, `"node":"n01","device":"0","values":{"gpu_xid":79}`))
	b.see("If you run the cluster")
	b.holds(nothingIsCutOff)
}
