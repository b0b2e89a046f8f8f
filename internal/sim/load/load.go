// Package load makes the events of a cluster that is in trouble at a large scale, for tests and benchmarks.
package load

import (
	"fmt"
	"iter"
	"strconv"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Scene yields events as a service would have stored them: those of one moment, and then its tick. The slice is reused.
type Scene = iter.Seq[[]event.Event]

var start = time.Date(2026, 5, 11, 8, 0, 0, 0, time.UTC)

// every plays act each period of seconds, until a second.
func every(period, until int, act func(second int, add func(event.Event))) Scene {
	return func(yield func([]event.Event) bool) {
		var events []event.Event
		for second := 0; second < until; second += period {
			now := start.Add(time.Duration(second) * time.Second)
			add := func(e event.Event) {
				e.Time, e.Arrived = now, now
				events = append(events, e)
			}
			events = events[:0]
			act(second, add)
			// Without an arrival, a gap between ticks is not taken for an outage.
			if events = append(events, event.Event{Type: event.TypeTick, Time: now}); !yield(events) {
				return
			}
		}
	}
}

func id(job int) string { return strconv.Itoa(1000 + job) }

func node(n int) string { return fmt.Sprintf("n%04d", n) }

// placed is the scheduler's word on a job that has one GPU.
func placed(job string, state event.State, user int, on string, gpu int) event.Event {
	return event.Event{Type: event.TypeJob, Source: event.SourceScheduler, Job: job, Spec: &event.JobSpec{
		State: state, User: fmt.Sprint("u", user), Account: fmt.Sprint("a", user%50), Nodes: map[string][]string{on: {strconv.Itoa(gpu)}},
	}}
}

// train has each job beat every ten seconds, and make a step too if stepping.
func train(jobs, second int, stepping bool, add func(event.Event)) {
	for job := second % 10; job < jobs && second > 0; job += 10 {
		if stepping {
			add(event.Event{Type: event.TypeStep, Source: event.SourceSDK, Job: id(job), Step: int64(second/10 + 1), Values: event.Values{{Signal: event.Loss, Number: 2}}})
		}
		add(event.Event{Type: event.TypeHeartbeat, Source: event.SourceSDK, Job: id(job), Phase: event.PhaseTrain})
	}
}

var polled = event.Event{Type: event.TypeHealth, Source: event.SourceScheduler, Status: event.StatusOK}

// Storm is ten minutes, in the second five of which a file system stalls on every node. Each node has two jobs
// of owners of their own, which hang.
func Storm(nodes int) Scene {
	const fault = 300
	return every(1, 600, func(second int, add func(event.Event)) {
		for job := 0; second == 0 && job < 2*nodes; job++ {
			add(placed(id(job), event.StateRunning, job, node(job/2), job%2))
		}
		well, sick := float64(min(second, fault-10+second%10)/10), float64(max(0, second-fault+10)/10)
		for n := second % 10; n < nodes; n += 10 {
			add(event.Event{Type: event.TypeDevice, Node: node(n), Device: "/scratch", Values: event.Values{
				{Signal: event.FSMetadataOps, Number: 1200*well + 100*sick}, {Signal: event.FSMetadataSeconds, Number: 1.4*well + 90*sick},
			}})
		}
		train(2*nodes, second, second < fault, add)
	})
}

// ShortJobs is jobs of two minutes, one every 20 s, on four nodes. A tenth of them fail, and so has the first node's fan.
func ShortJobs(jobs int) Scene {
	state := func(job int, s event.State) event.Event { return placed(id(job), s, job%50, node(job%4), job/4%8) }
	return every(20, 20*(jobs+6), func(second int, add func(event.Event)) {
		job := second / 20
		if job < jobs {
			add(state(job, event.StateRunning))
		}
		if job >= 6 && job%10 == 0 {
			add(state(job-6, event.StateFailed))
		} else if job >= 6 {
			add(state(job-6, event.StateCompleted))
		}
		add(event.Event{Type: event.TypeDevice, Node: node(0), Device: "FAN1", Values: event.Values{{Signal: event.NodeFanOK}}})
	})
}

// Pending is half an hour of polls, in which the jobs of 200 users go on waiting after more than a day.
func Pending(jobs int) Scene {
	return every(10, 1800, func(second int, add func(event.Event)) {
		for job := 0; second == 0 && job < jobs; job++ {
			add(event.Event{Type: event.TypeJob, Source: event.SourceScheduler, Job: id(job), Spec: &event.JobSpec{
				State: event.StatePending, User: fmt.Sprint("u", job%200), Account: "a", Partition: "gpu", Reason: "Priority", Submitted: start.Add(-25 * time.Hour),
			}})
		}
		add(polled)
	})
}

// Hangs is ten minutes, in which unrelated jobs hang after 200 s. In the second half, another job starts and ends each second.
func Hangs(jobs int) Scene {
	return every(1, 600, func(second int, add func(event.Event)) {
		for job := 0; second == 0 && job < jobs; job++ {
			add(placed(id(job), event.StateRunning, job, node(job), 0))
		}
		train(jobs, second, second < 200, add)
		for _, state := range []event.State{event.StateRunning, event.StateCompleted} {
			if second >= 300 {
				add(placed(id(jobs+second), state, jobs, node(jobs+second%50), 0))
			}
		}
	})
}
