//go:build bench && linux

package bench

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// liveStorm stalls a file system under jobs that each have an owner, and times their mail through a real relay.
func liveStorm(t *testing.T) {
	for _, jobs := range []int{200, 2000} {
		t.Run(strconv.Itoa(jobs), func(t *testing.T) { mailStorm(t, jobs) })
	}
}

func mailStorm(t *testing.T, jobs int) {
	// The operators' webhook says when the engine decided to tell of the storm.
	var decided atomic.Pointer[time.Time]
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var body struct{ Created time.Time }
		if json.NewDecoder(r.Body).Decode(&body) == nil {
			decided.CompareAndSwap(nil, &body.Created)
		}
	}))
	defer hook.Close()
	mail := lab.StartMailpit(t)
	s := serve(t, fmt.Sprintf("email: {smtp: %q, domain: example.org}\nwebhooks: {hook: {url: %q}}\noperators: {email: oncall@example.org, webhook: hook}\n", mail.SMTP, hook.URL))
	crash := func(user string) time.Duration {
		now := time.Now()
		s.Run(t, "send", s.Save(t, user+".jsonl", append(oneGPUJob(user, user, user, now.Add(-time.Minute)),
			event.Event{Type: event.TypeStep, Time: now.Add(-20 * time.Second), Job: user, Step: 1, Values: event.Values{{Signal: event.Loss, Number: 2}}},
			event.Event{Type: event.TypeStep, Time: now.Add(-10 * time.Second), Job: user, Step: 2, Values: event.Values{{Signal: event.Loss, Number: 2}}},
			event.Event{Type: event.TypeError, Time: now, Job: user, Class: event.ClassCUDAOOM, Text: "CUDA out of memory"},
			event.Event{Type: event.TypeJob, Time: now, Job: user, Spec: &event.JobSpec{State: event.StateFailed}})))
		var found []arrival
		lab.Await(t, "the mail to "+user, func() bool {
			time.Sleep(time.Second)
			found = arrivals(t, mail, "search?query=to:"+user+"@example.org")
			return len(found) > 0
		})
		return found[0].Created.Sub(now)
	}
	usual := crash("before")

	cpu := -cpuOf(t, s.pid)
	s.Run(t, "send", s.Save(t, "storm.jsonl", stalledFileSystem(jobs, time.Now())))
	unrelated := crash("during")
	var first []arrival
	lab.Await(t, "every owner's mail", func() bool {
		if time.Sleep(time.Second); metric(t, s.URL, `jobwatch_deliveries_total{channel="email"`) < float64(jobs+3) {
			return false
		}
		seen := map[string]bool{"before@example.org": true, "during@example.org": true}
		first = slices.DeleteFunc(arrivals(t, mail, "messages?limit=100000"), func(a arrival) bool {
			again := seen[a.To[0].Address]
			seen[a.To[0].Address] = true
			return again
		})
		return len(first) == jobs+1
	})
	onCall := slices.IndexFunc(first, func(a arrival) bool { return a.To[0].Address == "oncall@example.org" })
	after := func(a arrival) float64 { return a.Created.Sub(*decided.Load()).Seconds() }
	_, peak := residentMiB(s.pid)
	say("%d owners: on-call was mail %d, %.2f s after the decision, and the last came after %.1f s; an unrelated alert took %.1f s, against %.1f s; %.1f CPU-s, peak %.0f MiB",
		jobs, onCall+1, after(first[onCall]), after(first[jobs]), unrelated.Seconds(), usual.Seconds(), (cpu + cpuOf(t, s.pid)).Seconds(), peak)
}

// arrival is a mail as Mailpit lists it.
type arrival struct {
	To      []struct{ Address string }
	Created time.Time
}

// arrivals asks Mailpit for a list, and returns it oldest first.
func arrivals(t *testing.T, mail *lab.Mailpit, path string) []arrival {
	var list struct{ Messages []arrival }
	lab.GetJSON(t, mail.URL+"/api/v1/"+path, &list)
	slices.SortStableFunc(list.Messages, func(a, b arrival) int { return a.Created.Compare(b.Created) })
	return list.Messages
}

func oneGPUJob(id, user, node string, at time.Time) []event.Event {
	return []event.Event{{Type: event.TypeJob, Time: at, Job: id, Spec: &event.JobSpec{
		State: event.StateRunning, User: user, Account: "a" + user[len(user)-1:], Nodes: map[string][]string{node: {"0"}},
	}}}
}

// hangingJobs are ten minutes, up to end, of jobs that make no step after the first five.
func hangingJobs(jobs, perNode int, end time.Time, alongside func(at time.Time, hung bool) []event.Event) (events []event.Event) {
	start := end.Add(-10 * time.Minute)
	for j := range jobs {
		job := oneGPUJob(strconv.Itoa(1000+j), fmt.Sprint("u", j), nodeName(j/perNode), start)
		job[0].Spec.Nodes[nodeName(j/perNode)][0] = strconv.Itoa(j % perNode)
		events = append(events, job...)
	}
	for step := 1; step < 60; step++ {
		at, hung := start.Add(time.Duration(step)*10*time.Second), step >= 30
		events = append(events, alongside(at, hung)...)
		for j := range jobs {
			id := strconv.Itoa(1000 + j)
			if !hung {
				events = append(events, event.Event{Type: event.TypeStep, Time: at, Job: id, Step: int64(step), Values: event.Values{{Signal: event.Loss, Number: 2}}})
			}
			events = append(events, event.Event{Type: event.TypeHeartbeat, Time: at, Job: id, Phase: event.PhaseTrain})
		}
	}
	return events
}

func stalledFileSystem(jobs int, end time.Time) []event.Event {
	var operations, seconds float64
	return hangingJobs(jobs, 2, end, func(at time.Time, stalled bool) (events []event.Event) {
		if stalled {
			operations, seconds = operations+100, seconds+90
		} else {
			operations, seconds = operations+1200, seconds+1.4
		}
		for node := range jobs / 2 {
			events = append(events, event.Event{Type: event.TypeDevice, Time: at, Node: nodeName(node), Device: "/scratch", Values: event.Values{
				{Signal: event.FSMetadataOps, Number: operations}, {Signal: event.FSMetadataSeconds, Number: seconds},
			}})
		}
		return events
	})
}
