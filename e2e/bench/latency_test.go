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
// first word of it to the post in that job's channel. The grouping wait is zero.
func latency(t *testing.T) {
	const faults, firstJob, jobs = 100, 4200, usualNodes / 8
	slack := slacktest.New(t)
	settings := fmt.Sprintf("alerts: {wait: 0s}\nslack: {api_url: %q, token_file: %q}\naccounts:\n", slack.URL, slack.TokenFile)
	for job := firstJob; job < firstJob+jobs; job++ {
		settings += fmt.Sprintf("  a%d: {slack: '#a%[1]d'}\n", job)
	}
	s := serve(t, settings)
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
		injected = append(injected, l.inject(t, "row remap fails"))
		time.Sleep(time.Duration(pauses.IntN(400)) * time.Millisecond)
	}
	var took []time.Duration
	for _, fault := range injected {
		channel := "#a" + fault.Jobs[0]
		lab.Await(t, "a post to "+channel, func() bool { return len(slack.MessagesTo(channel)) > 0 })
		sent, _ := decided.Load(fault.Node)
		took = append(took, slack.MessagesTo(channel)[0].Posted.Sub(sent.(time.Time)))
	}
	slices.Sort(took)
	say("from the deciding sample to Slack: median %.2f s, 99th percentile %.2f s, longest %.2f s, of %d",
		took[faults/2].Seconds(), took[faults*99/100-1].Seconds(), took[faults-1].Seconds(), faults)
}
