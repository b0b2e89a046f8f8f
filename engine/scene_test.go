package engine

import (
	"bytes"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var start = time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)

func at(second int) time.Time { return start.Add(time.Duration(second) * time.Second) }

// actor adds its events of one second.
type actor func(second int, add func(event.Event))

// scene is what a service would have stored of some actors, ticks included.
func scene(seconds int, actors ...actor) (events []event.Event) {
	for second := range seconds {
		now := at(second)
		add := func(e event.Event) {
			if e.Arrived = now; e.Time.IsZero() {
				e.Time = now
			}
			events = append(events, e)
		}
		for _, act := range actors {
			act(second, add)
		}
		add(event.Event{Type: event.TypeTick})
	}
	return events
}

// cut splits a scene's events at a second.
func cut(events []event.Event, second int) (before, after []event.Event) {
	n, _ := slices.BinarySearchFunc(events, at(second), func(e event.Event, t time.Time) int { return e.Arrived.Compare(t) })
	return events[:n], events[n:]
}

func every(period, from, to int, act actor) actor {
	return func(second int, add func(event.Event)) {
		if second >= from && second < to && (second-from)%period == 0 {
			act(second, add)
		}
	}
}

const forever = math.MaxInt

func once(second int, e event.Event) actor {
	return every(1, second, second+1, func(_ int, add func(event.Event)) { add(e) })
}

func jobState(second int, job string, s event.State, gpus ...string) actor {
	spec := &event.JobSpec{State: s, User: "u" + job, Account: "vision"}
	if len(gpus) > 0 {
		spec.Nodes = map[string][]string{"n01": gpus}
	}
	return once(second, event.Event{Type: event.TypeJob, Job: job, Spec: spec})
}

func logSteps(job string, period, from, to int) actor {
	return every(period, from, to, func(second int, add func(event.Event)) {
		add(event.Event{Type: event.TypeStep, Source: event.SourceLog, Job: job, Step: int64(second / period), Values: event.Values{{Signal: event.Loss, Number: 2}}})
	})
}

func logPolls(job string, to int, size func(second int) int) actor {
	return every(2, 0, to, func(second int, add func(event.Event)) {
		add(event.Event{Type: event.TypeHeartbeat, Source: event.SourceLog, Job: job, Values: event.Values{{Signal: event.LogBytes, Number: float64(size(second))}}})
	})
}

func growsUntil(end int) func(int) int { return func(second int) int { return 37 * min(second, end) } }

// gpu is busy, and from a second on has a reason for a lower clock.
func gpu(device string, to, from int, reasons, clock, celsius float64) actor {
	return every(10, 0, to, func(second int, add func(event.Event)) {
		values := event.Values{
			{Signal: event.GPUUtilization, Number: 0.98}, {Signal: event.GPUPower, Number: float64(600 + second%7)},
			{Signal: event.GPUThrottleReasons}, {Signal: event.GPUSMClock, Number: 1980}, {Signal: event.GPUTemperature, Number: 65},
		}
		if second >= from {
			values[2].Number, values[3].Number, values[4].Number = reasons, clock, celsius
		}
		add(event.Event{Type: event.TypeDevice, Source: "gpu", Node: "n01", Device: device, Values: values})
	})
}

func healthyGPU(device string, to int) actor { return gpu(device, to, forever, 0, 0, 0) }

func hotGPU(device string, from int) actor {
	return gpu(device, forever, from, event.ThrottleHardwareThermal, 1100, 91)
}

// spinsFrom has a GPU wait in a collective: fully used, at low power.
func spinsFrom(from int, gpu actor) actor {
	return func(second int, add func(event.Event)) {
		gpu(second, func(e event.Event) {
			if second >= from {
				e.Values.Set(event.GPUUtilization, 1)
				e.Values.Set(event.GPUPower, 110)
			}
			add(e)
		})
	}
}

func siteSettings() Settings {
	s := DefaultSettings()
	s.Alerting.Site.MailDomain = "example.org"
	s.Alerting.Operators.Email = route.List{"oncall@example.org"}
	return s
}

// outcome is all that came out of an engine.
type outcome struct {
	incidents  map[string]incident.Incident
	deliveries []notify.Delivery
}

func (o *outcome) take(out Output) {
	if o.incidents == nil {
		o.incidents = map[string]incident.Incident{}
	}
	o.deliveries = append(o.deliveries, out.Deliveries...)
	for _, incident := range out.Incidents {
		o.incidents[incident.ID] = incident
	}
}

func play(events []event.Event) outcome { return playWith(siteSettings(), events) }

func playWith(s Settings, events []event.Event) (o outcome) {
	o.take(New(s).Apply(slices.Clone(events)))
	return o
}

// restart saves an engine, and restores it under some settings.
func restart(t *testing.T, e *Engine, s Settings) *Engine {
	t.Helper()
	var saved bytes.Buffer
	err := e.Save(&saved)
	if err == nil {
		e, err = Restore(s, &saved)
	}
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func addressee(d notify.Delivery) string { return strings.TrimSuffix(d.To, "@example.org") }

// to keeps the deliveries of one recipient.
func (o *outcome) to(name string) *outcome {
	return &outcome{o.incidents, slices.DeleteFunc(slices.Clone(o.deliveries), func(d notify.Delivery) bool { return addressee(d) != name })}
}

func (o *outcome) expect(t *testing.T, mails ...string) {
	t.Helper()
	if got := o.mails(); !slices.Equal(got, mails) {
		t.Errorf("got %q, want %q", got, mails)
	}
}

// mails lists each message as "recipient reason cause", with the outcome of one that closes its thread.
func (o *outcome) mails() (mails []string) {
	for _, d := range o.deliveries {
		mail := addressee(d) + " " + string(d.Reason) + " " + string(d.Incident.Cause.Kind)
		if d.Reason == notify.ReasonResolved {
			mail += " " + d.Incident.Outcome
		}
		mails = append(mails, mail)
	}
	return mails
}
