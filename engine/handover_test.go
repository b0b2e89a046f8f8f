package engine

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func sdkSteps(job string, from, to int) actor {
	return every(2, from, to, func(second int, add func(event.Event)) {
		for rank := range 2 {
			add(event.Event{Type: event.TypeStep, Source: event.SourceSDK, Job: job, Rank: rank, Step: int64(second / 2)})
		}
	})
}

func sdkBeats(job string, to int) actor {
	return every(5, 0, to, func(_ int, add func(event.Event)) {
		for rank := range 2 {
			add(event.Event{Type: event.TypeHeartbeat, Source: event.SourceSDK, Job: job, Rank: rank})
		}
	})
}

// backlog stores all of a scene at one moment, hours later.
func backlog(events []event.Event) []event.Event {
	stored := start.Add(5 * time.Hour)
	events = slices.DeleteFunc(events, func(e event.Event) bool { return e.Type == event.TypeTick })
	for i := range events {
		events[i].Sent, events[i].Arrived = stored, stored
	}
	for n := range 20 {
		now := stored.Add(time.Duration(n) * time.Second)
		events = append(events, event.Event{Type: event.TypeTick, Time: now, Arrived: now})
	}
	return events
}

func hotUntil(device string, from, to int) actor {
	return func(second int, add func(event.Event)) {
		if second < to {
			hotGPU(device, from)(second, add)
		} else {
			healthyGPU(device, forever)(second, add)
		}
	}
}

func command(second int, job string, c event.Command) actor {
	return once(second, event.Event{Type: event.TypeCommand, Job: job, Command: &c})
}

func crash(second int, job string, class event.ErrorClass, text string) actor {
	return once(second, event.Event{Type: event.TypeError, Source: event.SourceSDK, Job: job, Class: class, Text: text})
}

func TestTitlesAndMailsOfAwkwardScenes(t *testing.T) {
	var tasks []actor
	for n := range 30 {
		id := fmt.Sprintf("88_%d", n)
		spec := func(s event.State) *event.JobSpec { return &event.JobSpec{State: s, User: "u1"} }
		tasks = append(tasks, once(3*n, event.Event{Type: event.TypeJob, Job: id, Spec: spec(event.StateRunning)}),
			crash(3*n+5, id, event.ClassCUDAOOM, ""), once(3*n+6, event.Event{Type: event.TypeJob, Job: id, Spec: spec(event.StateFailed)}))
	}
	handover := []actor{jobState(0, "1", event.StateRunning, "0"), jobState(300, "1", event.StateCompleted), jobState(300, "2", event.StateRunning, "0")}
	for name, c := range map[string]struct {
		events []event.Event
		title  string
		mails  []string
	}{
		"a hot GPU passes to the next job": {
			backlog(scene(340, append(handover, hotGPU("0", 200))...)), "Jobs 1 and 2: GPU 0 on n01 is thermally throttled",
			[]string{"u1 opened gpu_throttling", "u2 opened gpu_throttling", "oncall opened gpu_throttling"},
		},
		"a GPU cools as it passes on": {
			backlog(scene(500, append(handover, hotUntil("0", 200, 300))...)), "Job 1: GPU 0 on n01 is thermally throttled",
			[]string{"u1 opened gpu_throttling", "oncall opened gpu_throttling"},
		},
		"a job's end comes before its backlog": {
			backlog(append(scene(400, jobState(0, "1", event.StateRunning), jobState(390, "1", event.StateCancelled)), scene(390, sdkSteps("1", 0, 92), sdkBeats("1", 390))...)),
			"Job 1 made no step for 5 min", []string{"u1 opened training_stalled"},
		},
		"the first rank to resume blames no other": {
			backlog(scene(400, jobState(0, "1", event.StateRunning), sdkSteps("1", 0, 102), sdkSteps("1", 280, 400), sdkBeats("1", 400))),
			"Job 1 made no step for 3 min", []string{"u1 opened training_stalled"},
		},
		"a long stall says how long": {
			scene(800, jobState(0, "1", event.StateRunning), sdkSteps("1", 0, 100), sdkBeats("1", 800)),
			"Job 1 has made no step for 12 min", []string{"u1 opened training_stalled"},
		},
		"only their ids show that tasks are an array": {
			scene(200, tasks...), "Job 88_0 ran out of GPU memory, like 29 more tasks of array 88", []string{"u1 opened training_crashed"},
		},
		"a node's failure is the operators' business": {
			scene(60, jobState(0, "1", event.StateRunning), jobState(30, "1", event.StateNodeFail)), "Job 1 lost a node",
			[]string{"u1 opened training_crashed", "oncall opened training_crashed"},
		},
		"an exception is named": {
			scene(60, jobState(0, "1", event.StateRunning), crash(20, "1", event.ClassException, "KeyError: 3"), jobState(21, "1", event.StateFailed)),
			"Job 1 crashed with KeyError", []string{"u1 opened training_crashed"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := play(c.events)
			var titles []string
			for _, incident := range got.incidents {
				if incident.MergedInto == "" {
					titles = append(titles, incident.Title)
				}
			}
			if !slices.Equal(titles, []string{c.title}) || !slices.Equal(got.mails(), c.mails) {
				t.Errorf("got %q and %q, want %q and %q", titles, got.mails(), c.title, c.mails)
			}
		})
	}
}

func TestANodeThatFallsSilentAfterAStallIsNotItsCause(t *testing.T) {
	got := play(scene(400, jobState(0, "1", event.StateRunning, "0"), sdkSteps("1", 0, 100), sdkBeats("1", 400), healthyGPU("0", 160)))
	got.expect(t, "u1 opened training_stalled", "oncall opened telemetry_lost")
}

func TestAnApplicationsXidEndsWithItsJob(t *testing.T) {
	xid := event.Event{Type: event.TypeDevice, Node: "n01", Device: "0", Values: event.Values{{Signal: event.GPUXid, Number: 31}}}
	got := play(scene(40, jobState(0, "1", event.StateRunning, "0"), once(10, xid), jobState(12, "1", event.StateFailed)))
	if last := got.deliveries[len(got.deliveries)-1]; got.incidents[last.Incident.ID].Outcome != incident.OutcomeJobEnded {
		t.Errorf("got %+v", got.incidents)
	}
}

func TestSilencesAndSubscribersOutliveARequeueButNotAReusedID(t *testing.T) {
	mute := command(5, "1", event.Command{Action: event.ActionSilence, ID: "s", Until: start.Add(24 * time.Hour), By: "u1"})
	subscribe := command(5, "1", event.Command{Action: event.ActionSubscribe, Channel: recipient.ChannelEmail, To: "friend@example.org"})
	for _, c := range []struct {
		command actor
		first   event.State
		want    []string
	}{
		{mute, event.StateRequeued, nil},
		{mute, event.StateCompleted, []string{"u1 opened training_crashed"}},
		{subscribe, event.StateRequeued, []string{"u1 opened training_crashed", "friend opened training_crashed"}},
		{subscribe, event.StateCompleted, []string{"u1 opened training_crashed"}},
	} {
		got := play(scene(90, jobState(0, "1", event.StateRunning), c.command, jobState(20, "1", c.first), jobState(40, "1", event.StateRunning), crash(59, "1", event.ClassCUDAOOM, ""), jobState(60, "1", event.StateFailed)))
		if !slices.Equal(got.mails(), c.want) {
			t.Errorf("after %s got %q, want %q", c.first, got.mails(), c.want)
		}
	}
}
