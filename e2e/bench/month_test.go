//go:build bench && linux

package bench

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting"
	"github.com/jobwatch-hpc/jobwatch/alerting/courier"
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
	const days, tick, lifetime = 30, 30 * time.Second, 5 * time.Minute
	gap := days * 24 * time.Hour / time.Duration(*monthJobs)
	startOf := func(job int) time.Time { return clockAt(0).Add(time.Duration(job) * gap) }
	settings := engine.DefaultSettings()
	settings.Alerting.Site = alerting.Site{MailDomain: "example.org"}
	e, cpu := engine.New(settings), -cpuOf(t, os.Getpid())
	var events []event.Event
	var started, ended, failed int
	var heaps string
	told := map[string]bool{}
	toldBefore := 0
	for passed := tick; passed <= days*24*time.Hour+2*lifetime; passed += tick {
		now := clockAt(0).Add(passed)
		for ; started < *monthJobs && startOf(started).Before(now); started++ {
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
		for _, incident := range out.Incidents {
			told[incident.ID] = true
		}
		if day := passed / (24 * time.Hour); passed%(24*time.Hour) == 0 {
			toldBefore, told = toldBefore+len(told), map[string]bool{}
			if day == 2 || day%10 == 0 {
				heaps += fmt.Sprintf(" %.1f MiB on day %d,", liveHeapMiB(), day)
			}
		}
	}
	if incidents := toldBefore + len(told); (incidents == 0) != (failed == 0) {
		t.Errorf("%d failed jobs gave %d incidents", failed, incidents)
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

func delivered(d alerting.Delivery) *event.Command {
	command, _ := courier.Result{Delivery: d, Outcome: courier.Delivered}.Command()
	return &command
}

func liveHeapMiB() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / mib
}
