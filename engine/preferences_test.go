package engine

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestOnlyTheOwnersProcessesOnTheJobsNodesGiveItsEnvironment(t *testing.T) {
	for want, seen := range map[string][]event.Event{
		"[stop]": {{Node: "n01", Spec: &event.JobSpec{User: "u1"}}},
		"[]":     {{Node: "n02", Spec: &event.JobSpec{User: "u1"}}, {Node: "n01", Spec: &event.JobSpec{User: "u2"}}, {Node: "n01", Spec: &event.JobSpec{UID: new(7)}}, {Node: "n01"}},
	} {
		for _, ev := range seen {
			ev.Type, ev.Job, ev.Processes = event.TypeProcesses, "1", &event.Processes{Options: "on.gpu_idle=stop"}
			e := New(siteSettings())
			e.Apply(scene(10, starts(0, "1", "", "", "0"), once(5, ev)))
			if got := fmt.Sprint(view{e}.Choices(e.Timeline.Runs[0]).On); got != want {
				t.Errorf("%s, %+v: got %s", ev.Node, ev.Spec, got)
			}
		}
	}
}

func TestAnOwnerHearsOfAWrongOptionOnce(t *testing.T) {
	sweep := func(comment func(n int) string) actor {
		return every(1, 1, 100, func(n int, add func(event.Event)) {
			add(event.Event{Type: event.TypeJob, Job: fmt.Sprint(n), Spec: &event.JobSpec{State: event.StatePending, User: "u1", Account: "vision", Comment: comment(n)}})
		})
	}
	same := sweep(func(int) string { return "jobwatch:mute=gpu_idel" })
	for name, c := range map[string]struct {
		settings string
		actors   []actor
		want     int
	}{
		"one mistake in many jobs": {"accounts: {vision: {email: lead@example.org}}", []actor{same}, 1},
		"another in each":          {"", []actor{sweep(func(n int) string { return fmt.Sprint("jobwatch:mute=gpu_idel", n) })}, 5},
		"shadow mode":              {"shadow: true", []actor{same}, 0},
		"a rule that the SDK adds": {"", []actor{starts(1, "1", "", "jobwatch:on.low=stop"), chooses(9, "1", "u1", "rule.low=reward < 0")}, 0},
	} {
		var o outcome
		s := withPolicies(t, c.settings)
		before, after := cut(scene(200, c.actors...), 60)
		e := New(s)
		o.take(e.Apply(slices.Clone(before)))
		o.take(restart(t, e, s).Apply(after))
		if len(o.deliveries) != c.want {
			t.Errorf("%s: %d messages, want %d", name, len(o.deliveries), c.want)
		}
		for _, d := range o.deliveries {
			if text := (message.Composer{}).Compose(d).Text(); addressee(d) != "u1" || !strings.Contains(text, "the nearest is gpu_idle") {
				t.Errorf("%s: to %s: %s", name, d.To, text)
			}
		}
	}
}
