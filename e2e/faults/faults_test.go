//go:build e2e

// Package faults breaks real jobwatch processes, and checks that every owed message still arrives.
package faults

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/bus/bustest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/slacktest"
)

// accounts is how many there are. Job N belongs to account aN, which is told in #aN.
const accounts = 12

func install(t *testing.T, more string) (*lab.Jobwatch, *slacktest.Server) {
	slack := slacktest.New(t)
	settings := fmt.Sprintf("watch_host: false\nsources: {scheduler: {disabled: true}}\nalerts: {wait: 1s}\n"+
		"slack: {api_url: %q, token_file: %q}\n%s\naccounts:\n", slack.URL, slack.TokenFile, more)
	for job := range accounts {
		settings += fmt.Sprintf("  a%d: {slack: '#a%[1]d'}\n", job)
	}
	return lab.Install(t, settings), slack
}

// crash sends the events of a job that runs out of memory.
func crash(t *testing.T, j *lab.Jobwatch, job int) {
	id, now := strconv.Itoa(job), time.Now()
	j.Run(t, "send", j.Save(t, "crash.jsonl", []event.Event{
		{Type: event.TypeJob, Time: now.Add(-time.Minute), Job: id, Spec: &event.JobSpec{
			State: event.StateRunning, User: "u" + id, Account: "a" + id, Nodes: map[string][]string{"n" + id: {"0"}},
		}},
		{Type: event.TypeError, Time: now, Job: id, Class: event.ClassCUDAOOM, Text: "CUDA out of memory"},
		{Type: event.TypeJob, Time: now, Job: id, Spec: &event.JobSpec{State: event.StateFailed}},
	}))
}

// awaitTold waits until the first jobs have all been told of, and returns the number of posts to each.
func awaitTold(t *testing.T, slack *slacktest.Server, jobs int) (posts []int) {
	t.Helper()
	bustest.Await(t, "every account's message", func() bool {
		posts = nil
		for job := range jobs {
			posts = append(posts, len(slack.MessagesTo(fmt.Sprint("#a", job))))
		}
		return !slices.Contains(posts, 0)
	})
	return posts
}

func holds(j *lab.Jobwatch, role string) bool {
	response, err := http.Get(j.URL + "/metrics")
	if err != nil {
		return false
	}
	defer response.Body.Close()
	metrics, _ := io.ReadAll(response.Body)
	return strings.Contains(string(metrics), fmt.Sprintf("role=%q} 1\n", role))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestKillsAtRandomLoseNothingWhileSlackFails(t *testing.T) {
	t.Parallel()
	j, slack := install(t, "")
	var mu sync.Mutex
	failures, pauses := rand.New(rand.NewPCG(5, 1)), rand.New(rand.NewPCG(5, 2))
	slack.Chaos(func(string) slacktest.Fault {
		mu.Lock()
		defer mu.Unlock()
		return []slacktest.Fault{{}, {Status: http.StatusServiceUnavailable}}[failures.IntN(2)]
	})
	for job := 0; job < accounts; job += 2 {
		server := j.Serve(t)
		crash(t, j, job)
		crash(t, j, job+1)
		time.Sleep(time.Duration(pauses.IntN(3500)) * time.Millisecond)
		server.Stop(syscall.SIGKILL)
	}
	slack.Chaos(nil)
	j.Serve(t)
	// A kill repeats at most the message that was in flight to a recipient.
	if posts := awaitTold(t, slack, accounts); slices.Max(posts) > 2 {
		t.Errorf("posts to each account: %v", posts)
	}
	if incidents := j.Incidents(t); len(incidents) != accounts {
		t.Errorf("got %d incidents, want %d", len(incidents), accounts)
	}
}

func TestAClusterOutlivesAFrozenProcessAKilledOneAndALostNATSServer(t *testing.T) {
	t.Parallel()
	nats := bustest.Start(t)
	first, slack := install(t, "nats: {shards: 2, urls: ["+strings.Join(nats.URLs, ", ")+"]}")
	second := *first
	second.URL, second.DataDir = "http://"+lab.FreeAddress(t), filepath.Join(first.Dir, "second")
	holder := first.Serve(t)
	bustest.Await(t, "the first to hold the engine and the outbox", func() bool { return holds(first, "engine") && holds(first, "outbox") })
	standby := second.Serve(t)
	recovers := func(fault string, j *lab.Jobwatch, job int) {
		began := time.Now()
		crash(t, j, job)
		awaitTold(t, slack, job+1)
		t.Logf("%s: the next message came after %s", fault, time.Since(began).Round(time.Second))
	}

	// The holder freezes with a message that it has yet to retry.
	slack.Chaos(func(string) slacktest.Fault { return slacktest.Fault{Status: http.StatusServiceUnavailable} })
	crash(t, first, 0)
	bustest.Await(t, "a failed post", func() bool { return slack.Calls("chat.postMessage") > 0 })
	check(t, holder.Signal(syscall.SIGSTOP))
	slack.Chaos(nil)
	recovers("frozen holder", &second, 1)
	check(t, holder.Signal(syscall.SIGCONT))
	bustest.Await(t, "the woken process to step down", func() bool { return !holds(first, "engine") && !holds(first, "outbox") })

	nats.StopLeaderOf(t, "jw_c_facts")
	recovers("lost NATS server", first, 2)
	bustest.Await(t, "the last message to be recorded", func() bool {
		return !strings.Contains(first.Run(t, "incidents", "--json"), `"pending"`)
	})
	standby.Stop(syscall.SIGKILL)
	recovers("killed holder", first, 3)
	if posts := awaitTold(t, slack, 4); slices.Max(posts) > 1 || len(first.Incidents(t)) != 4 {
		t.Errorf("posts to each account: %v; incidents: %+v", posts, first.Incidents(t))
	}
}

func TestAFullDiskLosesNothingThatWasAcknowledged(t *testing.T) {
	t.Parallel()
	j, slack := install(t, "")
	check(t, os.Mkdir(j.DataDir, 0o700))
	check(t, exec.Command("mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", j.DataDir).Run())
	t.Cleanup(func() { check(t, exec.Command("umount", j.DataDir).Run()) })
	server := j.Serve(t)
	slack.Chaos(func(string) slacktest.Fault { return slacktest.Fault{Status: http.StatusServiceUnavailable} })
	crash(t, j, 0)

	filler := filepath.Join(j.DataDir, "filler")
	if os.WriteFile(filler, make([]byte, 17<<20), 0o600) == nil {
		t.Fatal("the disk did not fill")
	}
	lab.Await(t, "the server to complain", func() bool { return strings.Contains(server.Output(), "no space left") })
	check(t, os.Remove(filler))
	bustest.Await(t, "the server to give up, for its supervisor to restart it", func() bool {
		return strings.Contains(server.Output(), "is the disk full?")
	})
	server.Stop(syscall.SIGTERM)

	slack.Chaos(nil)
	j.Serve(t)
	crash(t, j, 1)
	if posts := awaitTold(t, slack, 2); slices.Max(posts) > 1 {
		t.Errorf("posts to each account: %v", posts)
	}
}
