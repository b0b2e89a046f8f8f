//go:build e2e

package faults

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/slacktest"
)

const oneMachine = "alerts: {wait: 1s, storm_messages: 1000}\nsources: {scheduler: {disabled: true}}\n"

func numbered(prefix string, n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint(prefix, i))
	}
	return names
}

// killsDuringABurst has one more recipient hear of every job, so that a queue is long when the kill comes.
func killsDuringABurst(t *testing.T, random *rand.Rand) {
	const perKill = 4
	kills, in, owed := scaled(8, 40), newInboxes(t), post{}
	jobs := numbered("job", kills*perKill)
	j := lab.Install(t, in.settings(jobs)+"  '*': {email: lead@example.org}\n"+oneMachine)

	var mu sync.Mutex
	dice := rand.New(rand.NewPCG(random.Uint64(), 0))
	in.slack.Chaos(func(string) slacktest.Fault {
		mu.Lock()
		defer mu.Unlock()
		return []slacktest.Fault{
			{}, {}, {}, {Status: http.StatusServiceUnavailable}, {Status: http.StatusTooManyRequests, RetryAfter: time.Second}, {Error: "internal_error"},
		}[dice.IntN(6)]
	})
	// Each life of the server may repeat one message to a recipient: that which the last kill caught in flight.
	var repeats map[string]int
	endLife := func() {
		before := repeats
		_, repeats = in.read()
		for to, n := range repeats {
			if n > before[to]+1 {
				t.Errorf("one kill made %d repeats to %s", n-before[to], to)
			}
		}
	}
	for burst := range slices.Chunk(jobs, perKill) {
		server := j.Serve(t)
		var events []event.Event
		for _, job := range burst {
			events = append(events, crash("", job)...)
			owed.owe(first, job)
			owed["lead@example.org"] = append(owed["lead@example.org"], first)
		}
		j.Run(t, "send", j.Save(t, "burst.jsonl", events))
		in.mail.Fail(slices.Repeat([]int{451}, random.IntN(perKill))...)
		if random.IntN(3) == 0 {
			pause(random, 3*time.Second)
		} else {
			// Most of the time nothing is in flight, so this kill is aimed at a moment when much is.
			before := len(in.mail.Mails())
			for deadline := time.Now().Add(10 * time.Second); len(in.mail.Mails()) == before && time.Now().Before(deadline); {
				time.Sleep(2 * time.Millisecond)
			}
			pause(random, 30*time.Millisecond)
		}
		server.Stop(syscall.SIGKILL)
		time.Sleep(200 * time.Millisecond) // for what was on its way
		endLife()
	}
	in.slack.Chaos(nil)
	j.Serve(t)
	in.wantOnly(t, owed, kills)
	endLife()
	t.Logf("%d kills, %d incidents; repeats: %v", kills, len(jobs), repeats)
	incidents := j.Incidents(t)
	if len(incidents) != len(jobs) || slices.ContainsFunc(incidents, undelivered) {
		t.Errorf("want %d incidents, all delivered, and got:\n%s", len(jobs), j.Run(t, "incidents", "--json"))
	}
}

func undelivered(i incident.Incident) bool {
	return slices.ContainsFunc(i.Recipients, func(r incident.Told) bool { return r.Status == incident.StatusPending })
}

// killsAfterAnAnswer kills the server as soon as each command has returned.
func killsAfterAnAnswer(t *testing.T, _ *rand.Rand) {
	in, owed := newInboxes(t), post{}
	j := lab.Install(t, in.settings([]string{"told", "muted"})+oneMachine)
	server := j.Serve(t)
	thenKill := func(args ...string) {
		j.Run(t, args...)
		server.Stop(syscall.SIGKILL)
		server = j.Serve(t)
	}
	told, muted := crash("", "told"), crash("", "muted")
	thenKill("send", j.Save(t, "starts.jsonl", []event.Event{told[0], muted[0]}))
	thenKill("subscribe", "told", "--email", "friend@example.org")
	thenKill("silence", "--job", "muted", "--for", "1h")
	thenKill("send", j.Save(t, "ends.jsonl", slices.Concat(muted[1:], told[1:])))
	owed.owe(first, "told")
	owed["friend@example.org"] = []string{first}
	in.wantOnly(t, owed, 1)

	id := lab.ParseIncidents(t, j.Run(t, "incidents", "--json", "--job", "told"))[0].ID
	thenKill("ack", id, "--note", "looking into it")
	await(t, func() error {
		if line := j.Run(t, "incidents", id, "--json"); !strings.Contains(line, "looking into it") {
			return fmt.Errorf("the acknowledgement is not in %s", line)
		}
		return nil
	})
}
