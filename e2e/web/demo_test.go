//go:build e2e

package web

import (
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
)

func TestTheDemoShowsAHangACrashASuspectAndARequeue(t *testing.T) {
	t.Parallel()
	j := lab.Install(t, "")
	j.Serve(t, "--demo")
	b := openBrowser(t)
	b.signIn(j)
	b.see("This is a simulated cluster")
	open := func(title string) {
		t.Helper()
		var id string
		lab.Await(t, "an incident "+title, func() bool {
			all := j.Incidents(t)
			if at := slices.IndexFunc(all, func(inc incident.Incident) bool { return strings.Contains(inc.Title, title) }); at >= 0 {
				id = all[at].ID
			}
			return id != ""
		})
		b.do(chromedp.Navigate(j.URL + "/incidents/" + id))
	}

	t.Log("a crash is diagnosed from its traceback")
	open("Job 4202 ran out of GPU memory")
	b.see("It asked for 15.66 GiB more")
	b.see("finetune.py")

	t.Log("a hang names its rank and shows its stack")
	open("Job 4201 has hung: rank 5 on n04")
	b.see("_try_get_data (dataloader.py:1275)")

	t.Log("the owner's requeue is carried out")
	open("Job 4200 h")
	b.see("Job 4200 was requeued, as its owner asked")
	lab.Await(t, "the second attempt", func() bool {
		return strings.Contains(strings.Join(strings.Fields(j.Run(t, "jobs")), " "), "4200 1 running")
	})

	t.Log("the simulated agents take stacks when they are asked")
	b.do(chromedp.Navigate(j.URL+"/jobs/4203"), chromedp.Click(chromedp.CSS("#take-stacks")))
	b.see("Ranks 0-3 on n06: moving")
	if stacks := j.Run(t, "stacks", "4201"); !strings.Contains(stacks, "Rank 5 on n04: asleep") {
		t.Errorf("the stacks are:\n%s", stacks)
	}

	t.Log("a node on which four users' jobs failed is a suspect")
	open("n07 keeps failing jobs")
	b.see("Its last 4 jobs failed, for 4 users")
}
