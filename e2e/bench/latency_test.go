//go:build bench && linux

package bench

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/sim"
	"github.com/jobwatch-hpc/jobwatch/internal/slacktest"
)

// latency breaks a GPU in each of a hundred jobs, and times the way from the node's
// first word of it to the post or mail for that job's account. The grouping wait is zero.
func latency(t *testing.T) {
	const faults, firstJob, jobs = 100, 4200, usualNodes / 8
	slack, mail := slacktest.New(t), lab.StartMailpit(t)
	settings := fmt.Sprintf("alerts: {wait: 0s}\nslack: {api_url: %q, token_file: %q}\nemail: {smtp: %q, from: jobwatch@example.org}\naccounts:\n",
		slack.URL, slack.TokenFile, mail.SMTP)
	for job := firstJob; job < firstJob+jobs; job += 2 {
		settings += fmt.Sprintf("  a%d: {slack: '#a%[1]d'}\n  a%d: {email: a%[2]d@example.org}\n", job, job+1)
	}
	s := serve(t, siteChoices+settings)
	var decided sync.Map
	noteFaults := func(node string, events []event.Event) {
		for _, e := range events {
			if failed, _ := e.Values.Get(event.GPURemapFailed); failed > 0 {
				decided.LoadOrStore(node, time.Now())
			}
		}
	}
	l := startLoad(t, usualNodes, 0, noteFaults, agents(t, usualNodes, s.Jobwatch))
	time.Sleep(warmUp)
	pauses := rand.New(rand.NewPCG(1, 1))
	var injected []*sim.Fault
	for range faults {
		injected = append(injected, l.inject(t, "row remap fails", 0))
		time.Sleep(time.Duration(pauses.IntN(800)) * time.Millisecond)
	}
	took := map[string][]time.Duration{}
	for _, fault := range injected {
		var channel string
		var at time.Time
		lab.Await(t, "word of job "+fault.Jobs[0], func() bool {
			channel, at = firstWord(t, slack, mail, "a"+fault.Jobs[0])
			return channel != ""
		})
		sent, _ := decided.Load(fault.Node)
		took[channel] = append(took[channel], at.Sub(sent.(time.Time)))
	}
	took["either"] = slices.Concat(took["Slack"], took["SMTP"])
	for _, channel := range []string{"Slack", "SMTP", "either"} {
		times := slices.Sorted(slices.Values(took[channel]))
		say("from the deciding sample to %s: median %.2f s, 99th percentile %.2f s, of %d",
			channel, times[len(times)/2].Seconds(), times[(len(times)*99-1)/100].Seconds(), len(times))
	}
}

// firstWord says how and when an account was first told, if it has been.
func firstWord(t *testing.T, slack *slacktest.Server, mail *lab.Mailpit, account string) (channel string, at time.Time) {
	if posts := slack.MessagesTo("#" + account); len(posts) > 0 {
		return "Slack", posts[0].Posted
	}
	var found struct{ Messages []struct{ Created time.Time } }
	if lab.GetJSON(t, mail.URL+"/api/v1/search?query=to:"+account+"@example.org", &found); len(found.Messages) > 0 {
		return "SMTP", found.Messages[len(found.Messages)-1].Created
	}
	return "", time.Time{}
}
