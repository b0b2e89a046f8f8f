package engine

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// These are the cases that a rule on a silent log gets wrong. All run with the default settings.
func TestCasesThatDefeatASilenceRule(t *testing.T) {
	running := jobState(0, "1", event.StateRunning, "0", "1")
	timeout := event.Event{Type: event.TypeError, Source: event.SourceLog, Job: "1", Class: event.ClassNCCLTimeout, Text: "Watchdog caught collective operation timeout"}
	for name, c := range map[string]struct {
		actors []actor
		want   []string
	}{
		"a stopped rank and a throttled GPU, then a cancel": {
			[]actor{running, logSteps("1", 1, 0, 600), logPolls("1", 1200, growsUntil(600)), spinsFrom(600, healthyGPU("0", forever)), spinsFrom(600, hotGPU("1", 640)), jobState(1200, "1", event.StateCancelled)},
			// A throttled GPU may be at work whatever its power, so the stall rests on the log and comes second, in the same thread.
			[]string{"u1 opened gpu_throttling", "oncall opened gpu_throttling", "u1 updated training_stalled", "oncall updated training_stalled", "u1 resolved training_stalled job_ended"},
		},
		"a stopped rank, and its peer dead of a timeout": {
			[]actor{running, logSteps("1", 1, 0, 600), logPolls("1", forever, growsUntil(630)), once(630, timeout)},
			[]string{"u1 opened training_crashed", "u1 updated training_stalled"},
		},
		"a retry warning every 3 s": {
			[]actor{running, logSteps("1", 1, 0, 600), logPolls("1", forever, growsUntil(forever))},
			[]string{"u1 opened training_stalled"},
		},
		"a log that Python holds back": {[]actor{running, logPolls("1", forever, growsUntil(0)), healthyGPU("0", forever), healthyGPU("1", forever)}, nil},
		"a step every 100 s":           {[]actor{running, logSteps("1", 100, 0, forever), logPolls("1", forever, growsUntil(forever))}, nil},
		"a power cap": {
			[]actor{running, logSteps("1", 1, 0, forever), logPolls("1", forever, growsUntil(forever)), gpu("0", forever, 600, event.ThrottlePowerCap, 1500, 72)}, nil,
		},
		"suspended, then resumed": {[]actor{
			running, logSteps("1", 1, 0, 600), jobState(605, "1", event.StateSuspended), jobState(1500, "1", event.StateRunning, "0", "1"),
			logSteps("1", 1, 1500, forever), logPolls("1", forever, growsUntil(forever)),
		}, nil},
		"the collector dies under three healthy jobs": {[]actor{
			running, jobState(0, "2", event.StateRunning, "2"), jobState(0, "3", event.StateRunning, "3"), healthyGPU("0", 600),
			logSteps("1", 1, 0, 600), logSteps("2", 1, 0, 600), logSteps("3", 1, 0, 600),
			logPolls("1", 600, growsUntil(600)), logPolls("2", 600, growsUntil(600)), logPolls("3", 600, growsUntil(600)),
		}, []string{"oncall opened telemetry_lost"}},
	} {
		t.Run(name, func(t *testing.T) {
			o := play(scene(5000, c.actors...))
			o.expect(t, c.want...)
		})
	}
}

func eventfulScene() []event.Event {
	actors := []actor{
		jobState(0, "1", event.StateRunning, "0", "1"), logSteps("1", 1, 0, 400), logPolls("1", 900, growsUntil(400)),
		jobState(0, "2", event.StateRunning, "2"), logSteps("2", 2, 0, forever), logPolls("2", forever, growsUntil(forever)),
		hotGPU("2", 300), jobState(900, "1", event.StateTimeout), once(500, event.Event{Type: event.TypeDevice, Node: "n01", Device: "3", Values: event.Values{{Signal: event.GPUXid, Number: 79}}}),
	}
	return scene(1200, append(actors, healthyGPU("0", forever), healthyGPU("1", forever))...)
}

func asJSON(t *testing.T, o outcome) string {
	t.Helper()
	text, err := json.Marshal([]any{o.incidents, o.deliveries})
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestBatchesAndRestartsChangeNothing(t *testing.T) {
	events := eventfulScene()
	whole := play(events)
	if len(whole.incidents) < 3 {
		t.Fatalf("the scene has only %d incidents", len(whole.incidents))
	}
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		var cut outcome
		e := New(siteSettings())
		for rest := slices.Clone(events); len(rest) > 0; {
			n := min(len(rest), 1+random.IntN(200))
			cut.take(e.Apply(rest[:n]))
			rest = rest[n:]
			e = restart(t, e, siteSettings())
		}
		if got, want := asJSON(t, cut), asJSON(t, whole); got != want {
			t.Fatalf("seed %d gives %q, want %q", seed, cut.mails(), whole.mails())
		}
	}
}

func TestABacklogGivesTheIncidentsOfTheLiveRun(t *testing.T) {
	events := eventfulScene()
	live := play(events)
	late := play(backlog(events))
	for id, want := range live.incidents {
		if got := late.incidents[id]; got.Title != want.Title || !got.Opened.Equal(want.Opened) || got.State != want.State {
			t.Errorf("got %q at %s, want %q at %s", got.Title, got.Opened, want.Title, want.Opened)
		}
	}
	if len(late.incidents) != len(live.incidents) {
		t.Errorf("got %d incidents, want %d", len(late.incidents), len(live.incidents))
	}
}

func TestShardsGiveWhatOneGoroutineGives(t *testing.T) {
	var actors []actor
	for n := range 3000 {
		act := healthyGPU("0", forever)
		if n%1000 == 7 {
			act = hotGPU("0", 100)
		}
		actors = append(actors, func(second int, add func(event.Event)) {
			act(second, func(e event.Event) {
				for _, e.Device = range []string{"0", "1"} {
					e.Node = fmt.Sprint("n", n)
					add(e)
				}
			})
		})
	}
	events := scene(170, actors...)
	var small outcome
	e := New(siteSettings())
	for batch := range slices.Chunk(slices.Clone(events), leastToShard/2) {
		small.take(e.Apply(batch))
	}
	if sharded := play(events); asJSON(t, sharded) != asJSON(t, small) || len(small.incidents) != 6 {
		t.Errorf("in shards %q, and alone %q", sharded.mails(), small.mails())
	}
}

func TestAWrongClockIsReportedAndMisleadsNoDetector(t *testing.T) {
	for _, offset := range []time.Duration{-2 * time.Hour, 2 * time.Hour} {
		events := scene(900, jobState(0, "1", event.StateRunning, "0"), hotGPU("0", 600), jobState(800, "1", event.StateCompleted))
		for i, e := range events {
			if e.Type == event.TypeDevice {
				events[i].Time, events[i].Sent = e.Time.Add(offset), e.Arrived.Add(offset)
			}
		}
		o := play(events)
		got := strings.Join(o.mails(), ", ")
		if !strings.Contains(got, "oncall opened telemetry_lost") || !strings.Contains(got, "u1 opened gpu_throttling") {
			t.Errorf("with a clock off by %s, got %s", offset, got)
		}
	}
}

func TestAMessageThatArrivesAfterALongOutageIsRecorded(t *testing.T) {
	var o outcome
	e := New(siteSettings())
	o.take(e.Apply(scene(30, jobState(0, "1", event.StateRunning, "0"), crash(9, "1", event.ClassCUDAOOM, ""), jobState(10, "1", event.StateFailed))))
	const week = 7 * 24 * 3600
	for second := week; second < week+120; second++ {
		o.take(e.Apply([]event.Event{{Type: event.TypeTick, Time: at(second), Arrived: at(second)}}))
	}
	arrived := event.Command{Action: event.ActionDelivered, ID: o.deliveries[0].ID}
	o.take(e.Apply([]event.Event{{Type: event.TypeCommand, Arrived: at(week + 120), Command: &arrived}}))
	if told := o.ofKind(t, "training_crashed").Recipients; told[0].Status != incident.StatusDelivered {
		t.Errorf("the recipients are %+v", told)
	}
}

func TestAnOutageOfTheServiceStallsNobody(t *testing.T) {
	events := scene(1800, jobState(0, "1", event.StateRunning, "0"), logSteps("1", 1, 0, forever), logPolls("1", forever, growsUntil(forever)), healthyGPU("0", forever))
	o := play(slices.DeleteFunc(events, func(e event.Event) bool {
		return e.Arrived.After(start.Add(10*time.Minute)) && e.Arrived.Before(start.Add(25*time.Minute))
	}))
	if len(o.incidents) > 0 {
		t.Errorf("got %q", o.mails())
	}
}

func TestImpossibleValuesAreTalliedAndRaiseNothing(t *testing.T) {
	e := New(siteSettings())
	out := e.Apply(scene(600, gpu("0", forever, 300, 0x7ffffff0, 140737488355328, 82505)))
	if stats := e.Stats(); stats.Impossible != 90 || len(out.Incidents) > 0 {
		t.Errorf("got %+v and %d incidents", stats, len(out.Incidents))
	}
}

func TestStateStaysFlatAsJobsComeAndGo(t *testing.T) {
	e := New(siteSettings())
	var held []int
	for minute := 0; minute < 4*24*60; minute += 10 {
		now, id := start.Add(time.Duration(minute)*time.Minute), fmt.Sprint(minute)
		e.Apply([]event.Event{
			{Type: event.TypeTick, Time: now},
			{Type: event.TypeJob, Time: now, Job: id, Spec: &event.JobSpec{State: event.StateRunning, User: "u", Nodes: map[string][]string{"n01": {"0"}}}},
			{Type: event.TypeCommand, Job: id, Command: &event.Command{Action: event.ActionSubscribe, Channel: "slack", To: "#runs"}},
			{Type: event.TypeJob, Time: now.Add(time.Second), Job: id, Spec: &event.JobSpec{State: event.StateFailed}},
		})
		if minute%(24*60) == 24*60-10 {
			held = append(held, len(e.Timeline.Runs)+len(e.Jobs)+len(e.Clock.Gone)+len(e.Finished)+len(e.Notifier.Subscriptions)+len(e.Correlator.Records))
		}
	}
	if held[3] > held[1] {
		t.Errorf("each day ends with %v entries", held)
	}
}

func TestANeighboursTrafficHidesNoHang(t *testing.T) {
	traffic := every(10, 0, forever, func(second int, add func(event.Event)) {
		add(event.Event{Type: event.TypeDevice, Source: "network", Node: "n01", Device: "mlx5_0/1", Values: event.Values{{Signal: event.NetTransmitBytes, Number: 5e9 * float64(second)}}})
	})
	o := play(scene(900, jobState(0, "1", event.StateRunning, "0"), jobState(0, "2", event.StateRunning, "1"),
		spinsFrom(600, healthyGPU("0", forever)), healthyGPU("1", forever), traffic))
	o.expect(t, "u1 opened training_stalled")
}

func TestAJobThatStopsUnheardIsNoStall(t *testing.T) {
	down := every(10, 590, forever, func(_ int, add func(event.Event)) {
		add(event.Event{Type: event.TypeHealth, Source: event.SourceScheduler, Status: event.StatusFailed, Text: "squeue: timed out"})
	})
	idle := every(10, 600, forever, func(_ int, add func(event.Event)) {
		add(event.Event{Type: event.TypeDevice, Source: "gpu", Node: "n01", Device: "0", Values: event.Values{{Signal: event.GPUUtilization}}})
	})
	o := play(scene(1200, jobState(0, "1", event.StateRunning, "0"), logSteps("1", 1, 0, 600), logPolls("1", forever, growsUntil(600)), healthyGPU("0", 600), idle, down))
	if got := o.mails(); slices.Contains(got, "u1 opened training_stalled") {
		t.Errorf("got %q", got)
	}
}
