package wrap

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
	"github.com/jobwatch-hpc/jobwatch/internal/slacktest"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestAJobThatTheSiteAlsoWatchesIsToldOnce(t *testing.T) {
	t.Setenv("SLURM_JOB_ID", "4242")
	t.Setenv("SLURM_JOB_USER", "ann")
	t.Setenv("SLURM_JOB_ACCOUNT", "vision")
	const (
		vision = "accounts: {vision: {slack: '#vision'}}"
		crash  = `echo "step 1 loss 2.5"; echo "torch.OutOfMemoryError: CUDA out of memory." >&2; exit 1`
		nan    = `for n in 1 2 3; do echo "step $n loss 2.5"; done; for n in 4 5 6 7 8 9; do echo "step $n loss nan"; done`
	)
	for name, c := range map[string]struct {
		script, siteSettings, siteJob string
		siteReadsLog, siteAway        bool
		// The one message has the text, and comes from the site or else from the wrapper.
		text     string
		fromSite bool
	}{
		"a crash":                     {script: crash, siteSettings: vision, siteJob: "4242", text: "ran out of GPU memory", fromSite: true},
		"an exit status alone":        {script: "exit 3", siteSettings: vision, siteJob: "4242", text: "Job 4242 failed", fromSite: true},
		"a fault that both see":       {script: nan, siteSettings: vision, siteJob: "4242", siteReadsLog: true, text: "NaN", fromSite: true},
		"a fault the site cannot see": {script: nan, siteSettings: vision, siteJob: "4242", text: "NaN"},
		"the server away":             {script: crash, siteSettings: vision, siteJob: "4242", siteAway: true, text: "ran out of GPU memory"},
		"an unknown job":              {script: crash, siteSettings: vision, siteJob: "1", text: "ran out of GPU memory"},
		"a site in shadow":            {script: crash, siteSettings: vision + "\nshadow: true", siteJob: "4242", text: "ran out of GPU memory"},
		"another recipient":           {script: crash, siteJob: "4242", text: "ran out of GPU memory"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			slack, site := slacktest.New(t), apitest.Start(t, "alerts: {wait: 1s}\n"+c.siteSettings)
			site.StartJob(t, c.siteJob, "ann", "vision", "n01")
			o, _, stderr := shell(t, fmt.Sprintf("slack: {token_file: %q, api_url: %q}\n%s", slack.TokenFile, slack.URL, vision), c.script)
			o.Site = site.Client(t, site.Token(t, &v1.CreateTokenRequest{User: "ann", Accounts: []string{"vision"}}))
			if c.siteReadsLog {
				for n, loss := range slices.Concat([]string{"2.5"}, slices.Repeat([]string{`"NaN"`}, 6)) {
					site.Send(t, apitest.Line("step", 0, `"job":"4242","step":%d,"values":{"loss":%s}`, n+1, loss))
				}
			}
			if c.siteAway {
				site.Stop()
			}
			_, err := Run(t.Context(), o)
			apitest.Must(t, err)
			posts, want := slack.MessagesTo("#vision"), 1
			if c.fromSite {
				want = 0
				// The batch script goes on to another command.
				site.Send(t, apitest.Line("step", 5*time.Second, `"job":"4242","step":50`))
				site.Send(t, apitest.Line("job", 6*time.Second, `"job":"4242","state":"completed"`))
				apitest.Await(t, "the site to tell the account", func() bool {
					incident := site.Incident(t, "4242")
					return strings.Contains(incident.Title, c.text) && len(incident.Recipients) == 1 && incident.Recipients[0].To == "#vision"
				})
			}
			if len(posts) != want || !strings.Contains(stderr.String(), c.text) {
				t.Errorf("the wrapper posted %v, and the terminal shows %s", posts, stderr)
			}
		})
	}
}

func TestFinishedIsLeftToASiteThatWatchesTheJob(t *testing.T) {
	t.Setenv("SLURM_JOB_ID", "4242")
	t.Setenv("SLURM_JOB_USER", "ann")
	const ann = "users: {ann: {slack: '#ann'}}"
	for siteJob, want := range map[string]int{"4242": 0, "1": 1} {
		slack, site := slacktest.New(t), apitest.Start(t, "api: {patience: 2s}\n"+ann)
		site.StartJob(t, siteJob, "ann", "vision", "n01")
		o, _, _ := shell(t, fmt.Sprintf("slack: {token_file: %q, api_url: %q}\n%s", slack.TokenFile, slack.URL, ann), "true")
		o.Finished, o.Site = true, site.Client(t, site.Token(t, &v1.CreateTokenRequest{User: "ann"}))
		_, err := Run(t.Context(), o)
		apitest.Must(t, err)
		if posts := slack.MessagesTo("#ann"); len(posts) != want {
			t.Errorf("where the site has job %s, the wrapper posted %v", siteJob, posts)
		}
	}
}

func TestTheSiteLeavesToRunWhatRunActsOn(t *testing.T) {
	t.Setenv("SLURM_JOB_ID", "4242")
	site := apitest.Start(t, "api: {patience: 2s}")
	site.Send(t, apitest.Line("job", 0, `"job":"4242","state":"running","user":"ann","comment":"jobwatch:on.loss_nonfinite=stop,on.gpu_idle=stop"`))
	asked := func() (kinds string) {
		listed, err := site.Client(t, site.Admin).ListJobs(t.Context(), connect.NewRequest(&v1.ListJobsRequest{}))
		apitest.Must(t, err)
		for _, job := range listed.Msg.Jobs {
			var run jobs.Run
			if apitest.Must(t, json.Unmarshal([]byte(job.Line), &run)); run.Policy != nil {
				kinds = fmt.Sprint(run.Policy.Choices.On)
			}
		}
		return kinds
	}
	apitest.Await(t, "the comment's two actions", func() bool { return asked() == "[stop stop]" })
	claim := connect.NewRequest(&v1.SetLimitsRequest{Job: "4242", OwnActions: []string{"gpu_idle"}})
	if _, err := site.Client(t, site.Token(t, &v1.CreateTokenRequest{User: "bob"})).SetLimits(t.Context(), claim); err == nil {
		t.Error("another user took an action back")
	}

	o, _, _ := shell(t, "", "echo ready; read line")
	stdin, release := io.Pipe()
	o.Stdin, o.Site = stdin, site.Client(t, site.Token(t, &v1.CreateTokenRequest{User: "ann"}))
	o.Choices.On = []event.Reaction{{Kind: "loss_nonfinite", Act: event.ActRestart}}
	_, wait := begin(t, o)
	apitest.Await(t, "one action to be left to the site", func() bool { return asked() == "[stop]" })
	release.Close()
	wait()
}
