//go:build e2e

package faults

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/smtptest"
)

// overload has a node send more between two ticks than the sample buffer holds, with errors among the samples.
func overload(t *testing.T, random *rand.Rand) {
	in, owed, jobs := newInboxes(t), post{"oncall@example.org": {first}}, numbered("job", 5)
	j := lab.Install(t, in.settings(jobs)+oneMachine+"operators: {email: oncall@example.org}\nnats: {buffer_mib: 1, shards: 16}\n")
	j.Serve(t)
	node, err := bus.DialNode(bus.NodeOptions{Server: j.URL, Token: strings.TrimSpace(j.Run(t, "token", "create", "--node", "flood"))})
	check(t, err)
	defer node.Close()
	for _, job := range jobs {
		life := crash("", job)
		life[0].Spec.Nodes = map[string][]string{"flood": {}}
		j.Run(t, "send", j.Save(t, "start.jsonl", life[:1]))
		errorAt := random.IntN(20)
		for message := range 20 {
			batch := samples(random)
			if message == errorAt {
				batch = append(batch, life[1])
			}
			check(t, node.Publish(t.Context(), batch))
		}
		j.Run(t, "send", j.Save(t, "end.jsonl", life[2:]))
		owed.owe(first, job)
	}
	check(t, node.Publish(t.Context(), []event.Event{{Type: event.TypeHealth, Time: time.Now(), Node: "flood", Source: event.SourceAgent, Status: event.StatusStopped}}))

	in.wantOnly(t, owed, 0)
	for _, job := range jobs {
		if told := in.texts("#" + job); !strings.Contains(told, "memory") {
			t.Errorf("the error of %s was lost: %s", job, told)
		}
	}
	if told := in.mail.Mails(); !slices.ContainsFunc(told, func(m smtptest.Mail) bool { return strings.Contains(m.Parts["text/plain"], "samples were skipped") }) {
		t.Errorf("the operators were told: %s", in.texts("oncall@example.org"))
	}
	if shed := metric(http.DefaultTransport, j.URL, `shed_messages_total{cluster=""}`); shed == 0 {
		t.Error("/metrics shows nothing shed")
	}
}

func samples(random *rand.Rand) (events []event.Event) {
	now := time.Now()
	for i := range 2000 {
		e := event.Event{Type: event.TypeDevice, Time: now.Add(time.Duration(i)), Node: "flood", Device: fmt.Sprint(i % 8)}
		e.Values.Set(event.GPUPower, 500+random.Float64())
		events = append(events, e)
	}
	return events
}
