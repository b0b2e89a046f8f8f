package engine

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// withPager has the owner of job 1 also told through a webhook, whose reader is a program.
func withPager() Settings {
	s := siteSettings()
	s.Alerting.Users = map[string]route.Contact{"u1": {Webhook: route.List{"pager"}}}
	return s
}

// late has the events of an actor arrive some seconds after they happened.
func late(by int, act actor) actor {
	return func(second int, add func(event.Event)) {
		act(second-by, func(e event.Event) {
			e.Time = at(second - by)
			add(e)
		})
	}
}

// portDown is a port that all the node's jobs share.
func portDown(from, to int) actor {
	return every(10, 0, forever, func(second int, add func(event.Event)) {
		up := 1.0
		if second >= from && second < to {
			up = 0
		}
		add(event.Event{Type: event.TypeDevice, Source: "network", Node: "n01", Device: "mlx5_0/1", Values: event.Values{{Signal: event.NetLinkUp, Number: up}}})
	})
}

// prints has a job write to its log, which is read as the server reads it.
func prints(second int, job, text string) actor {
	return every(1, second, second+1, func(_ int, add func(event.Event)) {
		log := trainlog.New(trainlog.Settings{}, trainlog.Options{Job: job, Now: func() time.Time { return at(second) }}, add)
		stream := log.Stream()
		_, _ = io.WriteString(stream, text+"\n")
		_ = stream.Close()
		log.Flush()
	})
}

func TestLateWordThatAStallWasNoneEndsItForAllWhoWereTold(t *testing.T) {
	for word, outcome := range map[event.State]string{event.StateSuspended: "withdrawn", event.StateCompleted: "withdrawn"} {
		t.Run(string(word), func(t *testing.T) {
			got := playWith(withPager(), scene(600,
				jobState(0, "1", event.StateRunning), sdkSteps("1", 0, 100), sdkBeats("1", 300), late(200, jobState(101, "1", word))))
			got.expect(t, "u1 opened training_stalled", "pager opened training_stalled",
				"u1 resolved training_stalled "+outcome, "pager resolved training_stalled "+outcome)
		})
	}
}

func TestOfTwoJobsStalledOnOnePortTheOneThatDiesIsToldSo(t *testing.T) {
	for name, death := range map[string][]actor{
		"it fails":        {jobState(400, "1", event.StateFailed)},
		"it times out":    {crash(400, "1", event.ClassNCCLTimeout, "Watchdog caught collective operation timeout"), jobState(430, "1", event.StateFailed)},
		"it is cancelled": {jobState(400, "1", event.StateCancelled)},
	} {
		t.Run(name, func(t *testing.T) {
			got := play(scene(600, append(death, portDown(100, forever),
				jobState(0, "1", event.StateRunning, "0"), sdkSteps("1", 0, 100), sdkBeats("1", 400),
				jobState(0, "2", event.StateRunning, "1"), sdkSteps("2", 0, 100), sdkBeats("2", forever))...))
			got.to("u1").expect(t, "u1 opened link_degraded", "u1 updated link_degraded", "u1 resolved link_degraded job_ended")
			got.to("u2").expect(t, "u2 opened link_degraded", "u2 updated link_degraded")
		})
	}
}

func TestARemovedOperatorGetsNoMoreReminders(t *testing.T) {
	told := []string{"oncall opened link_degraded", "oncall updated link_degraded", "oncall reminder link_degraded"}
	stalled := []actor{portDown(100, 1500), jobState(0, "1", event.StateRunning, "0"), sdkSteps("1", 0, 100), sdkSteps("1", 1500, forever), sdkBeats("1", forever)}
	replaceOperator := func(actors ...actor) (got outcome) {
		s := siteSettings()
		s.Alerting.Alerts.RemindEvery = 5 * time.Minute
		before, after := cut(scene(1800, actors...), 600)
		e := New(s)
		got.take(e.Apply(before))
		s.Alerting.Operators.Email = route.List{"relief@example.org"}
		e.Reconfigure(s)
		got.take(e.Apply(after))
		return got
	}

	got := replaceOperator(stalled...)
	got.to("oncall").expect(t, append(told, "oncall resolved link_degraded recovered")...)
	if mails := got.mails(); !slices.Contains(mails, "relief reminder link_degraded") {
		t.Errorf("the new operator is not reminded: %q", mails)
	}

	silence := once(700, event.Event{Type: event.TypeCommand, Node: "n01", Command: &event.Command{Action: event.ActionSilence, ID: "s", Operator: true, Until: at(9000)}})
	got = replaceOperator(append(stalled, silence)...)
	got.to("oncall").expect(t, told...)
}

// At a time limit Slurm writes a line, signals the job and changes its state. Any of the three may be read first.
func TestATimeLimitIsAtMostOneMessage(t *testing.T) {
	const line = "slurmstepd: error: *** JOB 1 ON n01 CANCELLED AT 2026-03-02T10:01:40 DUE TO TIME LIMIT ***"
	for name, raised := range map[string]string{
		"torchrun":  "torch.distributed.elastic.multiprocessing.api.SignalException: Process 4711 got signal: 15",
		"a loader":  "RuntimeError: DataLoader worker (pid 4712) is killed by signal: Terminated.",
		"a peer":    "torch.distributed.DistNetworkError: Connection reset by peer",
		"a handler": "RuntimeError: received SIGTERM",
	} {
		traceback := "Traceback (most recent call last):\n  File \"train.py\", line 9, in <module>\n    main()\n" + raised
		for _, order := range []string{"LTS", "LST", "TLS", "TSL", "SLT", "STL"} {
			// The gaps fall on either side of the wait before a message, of an error's wait for a step, and of a slow kill.
			for _, gap := range []int{0, 1, 6, 15, 35, 150} {
				when := func(part string) int { return 100 + gap*strings.Index(order, part) }
				// L is the line, T the traceback and S the state.
				parts := map[rune]actor{'L': prints(when("L"), "1", line), 'T': prints(when("T"), "1", traceback), 'S': jobState(when("S"), "1", event.StateTimeout)}
				actors := []actor{jobState(0, "1", event.StateRunning), logSteps("1", 1, 0, 100), logPolls("1", when("S"), growsUntil(100))}
				for _, part := range order {
					actors = append(actors, parts[part])
				}
				got := playWith(withPager(), scene(500, actors...))
				which := fmt.Sprintf("%s, %s, %d s apart", name, order, gap)
				// An error that comes well before any word of the limit is a crash of its own.
				early := order[0] == 'T' && gap > 5
				if mails := got.to("u1").mails(); len(mails) > 1 || len(mails) > 0 && !early {
					t.Errorf("%s: got %q", which, mails)
				}
				if paged := got.to("pager").deliveries; len(paged) > 0 && paged[len(paged)-1].Incident.Outcome != "job_ended" {
					t.Errorf("%s: the pager's alert is not resolved: %q", which, got.mails())
				}
			}
		}
	}
}

func TestACrashedJobThatHoldsItsGPUsUntilItsTimeLimitIsToldOfTheEnd(t *testing.T) {
	got := play(scene(1500, jobState(0, "1", event.StateRunning, "0"), spinsFrom(100, healthyGPU("0", forever)),
		crash(100, "1", event.ClassCUDAOOM, ""), jobState(1400, "1", event.StateTimeout)))
	got.expect(t, "u1 opened training_crashed", "u1 updated training_crashed", "u1 resolved training_crashed job_ended")
	if first, second := got.deliveries[0].Incident, got.deliveries[1].Incident; first.Severity != event.Warning || second.Severity != event.Critical {
		t.Errorf("it was %s, and then %s", first.Severity, second.Severity)
	}
}

func TestNewsOfOneJobsCrashDoesNotStandForAnothersEnd(t *testing.T) {
	s := siteSettings()
	s.Alerting.Accounts = map[string]route.Contact{"vision": {Email: route.List{"lead@example.org"}}}
	s.Alerting.Alerts.RemindEvery = 2 * time.Minute
	got := playWith(s, scene(700, portDown(100, forever),
		jobState(0, "1", event.StateRunning, "0"), sdkSteps("1", 0, 100), sdkBeats("1", 200), jobState(200, "1", event.StateFailed),
		jobState(0, "2", event.StateRunning, "1"), sdkSteps("2", 0, 100), sdkBeats("2", 350), jobState(350, "2", event.StateFailed)))
	got.to("lead").expect(t, "lead opened link_degraded", "lead updated link_degraded", "lead reminder link_degraded", "lead resolved link_degraded job_ended")
}

func TestOperatorsHearThatAPortIsBackAfterItsJobHasDied(t *testing.T) {
	got := play(scene(900, portDown(100, 600), jobState(0, "1", event.StateRunning, "0"), jobState(0, "2", event.StateRunning, "1"),
		jobState(102, "1", event.StateFailed), jobState(102, "2", event.StateFailed)))
	got.to("oncall").expect(t, "oncall opened link_degraded", "oncall resolved link_degraded job_ended")
}
