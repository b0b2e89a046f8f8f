//go:build e2e

package faults

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/slacktest"
	"github.com/jobwatch-hpc/jobwatch/internal/smtptest"
)

// inboxes are where the messages arrive.
type inboxes struct {
	slack *slacktest.Server
	mail  *smtptest.Server
}

func newInboxes(t *testing.T) inboxes {
	return inboxes{slacktest.New(t), smtptest.New(t, smtptest.Options{})}
}

// settings have each account NAME told in #NAME. Its jobs' owner is NAME@example.org.
func (in inboxes) settings(accounts []string) string {
	settings := fmt.Sprintf(`
email: {smtp: %q, from: jobwatch@example.org, domain: example.org}
slack: {token_file: %q, api_url: %q}
watch_host: false
accounts:
`, in.mail.URL, in.slack.TokenFile, in.slack.URL)
	for _, name := range accounts {
		settings += fmt.Sprintf("  %s: {slack: '#%[1]s'}\n", name)
	}
	return settings
}

// The sorts of message: one that begins a thread, and one that follows in it.
const first, reply = "first", "reply"

// post is each recipient's messages, oldest first.
type post map[string][]string

// owe adds a message to both recipients of each account.
func (p post) owe(sort string, accounts ...string) {
	for _, name := range accounts {
		for _, to := range []string{"#" + name, name + "@example.org"} {
			p[to] = append(p[to], sort)
		}
	}
}

// read returns what has arrived. A message that is the same as the one before it counts as a repeat.
func (in inboxes) read() (got post, repeats map[string]int) {
	got, repeats = post{}, map[string]int{}
	last := map[string]string{}
	add := func(to, identity, parent string) {
		switch {
		case last[to] == identity:
			repeats[to]++
		case parent == "":
			got[to] = append(got[to], first)
		default:
			got[to] = append(got[to], reply)
		}
		last[to] = identity
	}
	for _, m := range in.mail.Mails() {
		add(m.To[0], m.Header.Get("Message-ID"), m.Header.Get("In-Reply-To"))
	}
	for _, m := range in.slack.Messages() {
		// A first post is edited as its incident goes on, so its text cannot tell. No channel is owed two.
		identity := first
		if m.ThreadTS != "" {
			identity = m.Text
		}
		add(m.To, identity, m.ThreadTS)
	}
	return got, repeats
}

func (in inboxes) await(t *testing.T, owed post) {
	t.Helper()
	await(t, func() (missing error) {
		got, _ := in.read()
		for to, messages := range owed {
			if len(got[to]) < len(messages) {
				missing = errors.Join(missing, fmt.Errorf("%s has %v, and is owed %v", to, got[to], messages))
			}
		}
		return missing
	})
}

// wantOnly fails unless each recipient has what was owed and nothing else, but for so many repeats.
func (in inboxes) wantOnly(t *testing.T, owed post, mostRepeats int) {
	t.Helper()
	in.await(t, owed)
	time.Sleep(3 * time.Second) // for what should not come
	got, repeats := in.read()
	for _, to := range slices.Sorted(maps.Keys(got)) {
		if !slices.Equal(got[to], owed[to]) || repeats[to] > mostRepeats {
			t.Errorf("%s got %v and %d repeats, want %v and at most %d:\n%s", to, got[to], repeats[to], owed[to], mostRepeats, in.texts(to))
		}
	}
}

func (in inboxes) texts(to string) string {
	var texts []string
	for _, m := range in.slack.MessagesTo(to) {
		texts = append(texts, m.Text)
	}
	for _, m := range in.mail.Mails() {
		if m.To[0] == to {
			texts = append(texts, m.Subject)
		}
	}
	return strings.Join(texts, "\n")
}

// running is the start of a job whose id, owner and account all have the name.
func running(cluster, name string, at time.Time) event.Event {
	return event.Event{Type: event.TypeJob, Time: at, Cluster: cluster, Job: name, Spec: &event.JobSpec{
		State: event.StateRunning, User: name, Account: name, Nodes: map[string][]string{name + "-node": {"0"}},
	}}
}

// crash is the whole life of such a job, which has just run out of memory.
func crash(cluster, name string) []event.Event {
	now := time.Now()
	return []event.Event{
		running(cluster, name, now.Add(-time.Minute)),
		{Type: event.TypeError, Time: now, Cluster: cluster, Job: name, Class: event.ClassCUDAOOM, Text: "CUDA out of memory"},
		{Type: event.TypeJob, Time: now, Cluster: cluster, Job: name, Spec: &event.JobSpec{State: event.StateFailed}},
	}
}
