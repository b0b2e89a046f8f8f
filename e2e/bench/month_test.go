//go:build bench && linux

package bench

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/courier"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// month runs the engine alone, inside this process and in simulated time.
func month(t *testing.T) {
	playMonth(t, 0)
	playMonth(t, 10)
}

// playMonth plays jobs of five minutes, of which percentFailing run out of memory.
func playMonth(t *testing.T, percentFailing int) {
	const day, tick, lifetime = 24 * time.Hour, time.Minute, 5 * time.Minute
	const gap = 30 * day / 1_000_000
	length := time.Duration(*monthDays) * day
	startOf := func(job int) time.Time { return clockAt(0).Add(time.Duration(job) * gap) }
	settings := engine.DefaultSettings()
	settings.Alerting.Site = route.Site{MailDomain: "example.org"}
	e, cpu := engine.New(settings), -cpuOf(t, os.Getpid())
	var events []event.Event
	var started, ended, failed, changes int
	var heaps string
	for passed := tick; passed <= length+2*lifetime; passed += tick {
		now := clockAt(0).Add(passed)
		for ; started < int(length/gap) && startOf(started).Before(now); started++ {
			events = appendStart(events, started, startOf(started))
		}
		for ; ended < started && startOf(ended).Add(lifetime).Before(now); ended++ {
			fails := ended*37%100 < percentFailing
			if events = appendEnd(events, ended, startOf(ended).Add(lifetime), fails); fails {
				failed++
			}
		}
		out := e.Apply(append(events, event.Event{Type: event.TypeTick, Time: now}))
		events = events[:0]
		for _, d := range out.Deliveries {
			events = append(events, event.Event{Type: event.TypeCommand, Time: now, Command: delivered(d)})
		}
		changes += len(out.Incidents)
		if passed == 2*day || passed%(10*day) == 0 {
			heaps += fmt.Sprintf(" %.1f MiB on day %d,", liveHeapMiB(), passed/day)
		}
	}
	if changes < failed || failed == 0 && changes > 0 {
		t.Errorf("%d failed jobs gave %d changes of incidents", failed, changes)
	}
	say("%d jobs, %d%% failing: a live heap of%s in %.0f CPU-s", ended, percentFailing, heaps, (cpu + cpuOf(t, os.Getpid())).Seconds())
}

func appendStart(events []event.Event, job int, at time.Time) []event.Event {
	id := strconv.Itoa(job)
	return append(events,
		event.Event{Type: event.TypeJob, Time: at, Source: event.SourceScheduler, Job: id, Spec: &event.JobSpec{
			State: event.StateRunning, User: fmt.Sprint("u", job%499), Account: fmt.Sprint("a", job%499/10), Started: at,
			Nodes: map[string][]string{nodeName(job % usualNodes): {strconv.Itoa(job / usualNodes % 8)}},
		}},
		event.Event{Type: event.TypeStep, Time: at, Source: event.SourceLog, Job: id, Step: 1, Values: event.Values{{Signal: event.Loss, Number: 2}}})
}

func appendEnd(events []event.Event, job int, at time.Time, fails bool) []event.Event {
	id, state := strconv.Itoa(job), event.StateCompleted
	if fails {
		state = event.StateFailed
		events = append(events, event.Event{Type: event.TypeError, Time: at, Source: event.SourceLog, Job: id, Class: event.ClassCUDAOOM, Text: "CUDA out of memory"})
	}
	return append(events, event.Event{Type: event.TypeJob, Time: at, Source: event.SourceScheduler, Job: id, Spec: &event.JobSpec{State: state, Ended: at}})
}

func delivered(d notify.Delivery) *event.Command {
	command, _ := courier.Result{Delivery: d, Outcome: courier.Delivered}.Command()
	return &command
}

func liveHeapMiB() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / mib
}
