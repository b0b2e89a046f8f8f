package engine_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestWhoHearsOfACrashWhenPeopleAreLookedUp(t *testing.T) {
	ann, vision := event.Question{User: "ann"}, event.Question{Account: "vision"}
	found, failed := event.Answer{Question: ann, Values: []string{"a.b@lab.example.org"}}, event.Answer{Question: ann, Failed: true}
	type answers = map[int][]event.Answer
	// The job crashes at second 10.
	for name, c := range map[string]struct {
		answers           answers
		mailUser, account string
		want              []string
	}{
		"known before":          {answers: answers{0: {found}}, want: []string{"15 a.b@lab.example.org"}},
		"slow":                  {answers: answers{19: {found}}, want: []string{"19 a.b@lab.example.org"}},
		"never answered":        {want: []string{"25 ann@example.org"}},
		"down":                  {answers: answers{11: {failed}}, want: []string{"15 ann@example.org"}},
		"down, and then up":     {answers: answers{11: {failed}, 80: {found}}, want: []string{"15 ann@example.org", "80 a.b@lab.example.org"}},
		"up, and then down":     {answers: answers{0: {found}, 5: {failed}}, want: []string{"15 a.b@lab.example.org"}},
		"taken out":             {answers: answers{0: {found}, 5: {{Question: ann}}}, want: []string{"15 ann@example.org"}},
		"moved afterwards":      {answers: answers{0: {found}, 80: {{Question: ann, Values: []string{"new@example.org"}}}}, want: []string{"15 a.b@lab.example.org"}},
		"a mail user":           {answers: answers{0: {found}}, mailUser: "me@example.org", want: []string{"15 me@example.org"}},
		"Slurm's own mail user": {answers: answers{0: {found}}, mailUser: "ann", want: []string{"15 a.b@lab.example.org"}},
		"coordinators": {account: "vision", answers: answers{0: {found}, 17: {
			{Question: event.Question{User: "bob"}, Values: []string{"b@lab.example.org"}}, {Question: vision, Values: []string{"ann", "bob", "cy", "di"}},
		}}, want: []string{"17 a.b@lab.example.org", "17 b@lab.example.org", "17 cy@example.org", "17 listed@example.org"}},
		"another account's coordinators": {account: "speech", answers: answers{0: {found, {Question: vision, Values: []string{"bob"}}}}, want: []string{"15 a.b@lab.example.org"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := engine.DefaultSettings()
			s.Alerting.Site = route.Site{MailDomain: "example.org", Directory: true}
			s.Alerting.Accounts = map[string]route.Contact{"vi*": {Coordinators: true}}
			s.Alerting.Users = map[string]route.Contact{"di": {Email: route.List{"listed@example.org"}}}
			e, start := engine.New(s), time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)
			var told []string
			for second := range 120 {
				now := start.Add(time.Duration(second) * time.Second)
				var events []event.Event
				for _, answer := range c.answers[second] {
					events = append(events, answer.Event(now))
				}
				if second == 10 {
					spec := event.JobSpec{State: event.StateRunning, User: "ann", Account: c.account, MailUser: c.mailUser, Started: start, GPUCount: 1}
					events = append(events, event.Event{Type: event.TypeJob, Time: start, Job: "1", Spec: &spec},
						event.Event{Type: event.TypeStep, Time: now, Job: "1", Source: event.SourceLog, Step: 1},
						event.Event{Type: event.TypeError, Time: now, Job: "1", Source: event.SourceLog, Class: event.ClassCUDAOOM, Text: "CUDA out of memory"},
						event.Event{Type: event.TypeJob, Time: now, Job: "1", Spec: &event.JobSpec{State: event.StateFailed, Ended: now, ExitCode: 1}})
				}
				for _, d := range e.Apply(append(events, event.Event{Type: event.TypeTick, Time: now})).Deliveries {
					told = append(told, fmt.Sprint(second, " ", d.To))
				}
				// A restart at any moment keeps the answers.
				var snapshot bytes.Buffer
				err := e.Save(&snapshot)
				if err == nil {
					e, err = engine.Restore(s, &snapshot)
				}
				if err != nil {
					t.Fatal(err)
				}
			}
			if !slices.Equal(told, c.want) {
				t.Errorf("told %q, want %q", told, c.want)
			}
		})
	}
}
