package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/bus/bustest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// withSnapshots opens the snapshots of a site whose server is stopped.
func (s *site) withSnapshots(use func(*bus.Objects)) {
	b := must(bus.Open(s.Context(), bus.Options{Dir: s.options.Settings.Server.DataDir}))
	defer b.Close()
	use(must(b.Objects(s.Context(), "snapshots-", 0)))
}

// replaceSnapshot deletes it if content is empty.
func (s *site) replaceSnapshot(content string) {
	s.withSnapshots(func(o *bus.Objects) {
		if content == "" {
			check(s, o.Delete(s.Context(), snapshotName))
		} else {
			check(s, o.Put(s.Context(), snapshotName, strings.NewReader(content)))
		}
	})
}

// ageStreams empties the streams of events, as a week does.
func (p *process) ageStreams() {
	var address struct{ URL, Token string }
	check(p.t, json.Unmarshal(must(os.ReadFile(filepath.Join(p.DataDir, "nats.json"))), &address))
	conn := must(nats.Connect(address.URL, nats.Token(address.Token)))
	defer conn.Close()
	for _, name := range []string{"jw_c_facts", "jw_c_samples_0"} {
		check(p.t, must(must(jetstream.New(conn)).Stream(p.t.Context(), name)).Purge(p.t.Context()))
	}
}

func command(job string, c event.Command) event.Event {
	return event.Event{Type: event.TypeCommand, Time: time.Now(), Job: job, Command: &c}
}

func TestADamagedSnapshotIsKeptAndRebuiltWithoutRepeatingMessages(t *testing.T) {
	for _, damaged := range []string{"not a snapshot", "{}\n", `{"version":1}` + "\nnot a state"} {
		t.Run(damaged, func(t *testing.T) {
			s := newSite(t)
			p := s.start()
			_, before := throttle(p)
			p.stop()
			s.replaceSnapshot(damaged)

			p = s.start()
			s.wantOnly(p, 1)
			if after := must(p.Home.Incident(t.Context(), before.ID)); after.State != incident.StateOpen {
				t.Errorf("the incident became %+v", after)
			}
			copies := must(filepath.Glob(filepath.Join(p.DataDir, "damaged-snapshot-*")))
			if len(copies) != 1 || string(must(os.ReadFile(copies[0]))) != damaged {
				t.Errorf("the copies are %q", copies)
			}
		})
	}
}

func TestANewerSnapshotStopsTheServerAndIsLeftAlone(t *testing.T) {
	const newer = `{"saved":"in another form","version":7}` + "\nstate"
	s := newSite(t)
	s.replaceSnapshot(newer)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := Run(ctx, s.options); !errors.Is(err, engine.ErrNewerFormat) || !strings.Contains(err.Error(), "version 7, and this jobwatch reads version 1") {
		t.Errorf("the server ended with %v", err)
	}
	s.withSnapshots(func(o *bus.Objects) {
		if content := must(o.Get(t.Context(), snapshotName)); string(content) != newer {
			t.Errorf("the snapshot became %.80q", content)
		}
	})
}

func TestARebuildStopsAtASilenceThatItCannotUnderstand(t *testing.T) {
	s := newSite(t)
	b := must(bus.Open(t.Context(), bus.Options{Dir: s.options.Settings.Server.DataDir}))
	silences := must(bus.OpenKV[map[string]string](t.Context(), b, bus.Bucket{Name: "silences-"}))
	check(t, silences.Put(t.Context(), "a", map[string]string{"id": "a", "until": "2100-01-01T00:00:00Z", "rack": "r1"}))
	b.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := Run(ctx, s.options); !errors.Is(err, bus.ErrDamaged) || !strings.Contains(err.Error(), `key "a": unknown field rack`) {
		t.Errorf("the server ended with %v", err)
	}
}

func TestASnapshotsHeadKeepsItsKeys(t *testing.T) {
	const line = `{"version":1,"saved":"2026-03-02T12:00:01Z","positions":{"jw_c_facts":{"sequence":9,"stored":"2026-03-02T12:00:00Z"}}}`
	var head snapshotHead
	check(t, json.Unmarshal([]byte(line), &head))
	if again := must(json.Marshal(head)); !bytes.Equal(again, []byte(line)) {
		t.Errorf("got %s", again)
	}
}

func TestARebuildKeepsWhatHasAgedOutOfTheStreams(t *testing.T) {
	for name, snapshot := range map[string]string{"damaged": "not a snapshot", "missing": ""} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			p := s.start()
			job, before := throttle(p)
			began, until := time.Now().Add(-time.Minute), time.Now().AddDate(0, 1, 0)
			subscribe := func(to string) event.Event {
				return command("subscribed", event.Command{Action: event.ActionSubscribe, Channel: "slack", To: to})
			}
			paused := running("paused", began)
			paused.Spec.State = event.StateSuspended
			p.send(running("muted", began), running("unmuted", began), running("subscribed", began), running("exempt", began), paused,
				command("muted", event.Command{Action: event.ActionSilence, ID: "a", Until: until}),
				command("unmuted", event.Command{Action: event.ActionSilence, ID: "b", Until: until}),
				command("1", event.Command{Action: event.ActionSilence, ID: "c", Until: until, Incident: before.ID}),
				command("", event.Command{Action: event.ActionAcknowledge, Incident: before.ID, By: "u1", Note: "on it"}),
				command("exempt", event.Command{Action: event.ActionLimit, Limits: event.Limits{Ignore: []event.Kind{"training_crashed"}}}),
				subscribe("#stays"), subscribe("#leaves"))
			bustest.Await(t, "the commands", func() bool { return len(must(p.Home.ListSilences(t.Context(), began))) == 3 })

			p.ageStreams()
			p.send(append(job.goOn(5, true), command("", event.Command{Action: event.ActionUnsilence, ID: "b"}),
				command("subscribed", event.Command{Action: event.ActionUnsubscribe, Channel: "slack", To: "#leaves"}))...)
			for _, marker := range []string{"first", "second"} { // The second is told after the new samples' messages would be.
				p.send(crashOf(marker)...)
				s.told("#vision", marker)
			}
			p.stop()
			s.replaceSnapshot(snapshot)

			p = s.start()
			after := p.awaitIncident("found again, with its mark", func(i incident.Incident) bool {
				return i.State == incident.StateOpen && i.ID != before.ID && len(i.Marks) == 1 && i.Marks[0].Note == "on it"
			})
			if len(after.Jobs) != 1 || after.Jobs[0].User != "u1" {
				t.Errorf("the incident's jobs are %+v", after.Jobs)
			}
			// These events name no owner or account.
			for _, id := range []string{"muted", "unmuted", "subscribed", "exempt"} {
				p.send(crashOf(id)[1:]...)
			}
			p.send(job.goOn(10, false)...)
			p.awaitIncident("that has recovered", func(i incident.Incident) bool { return i.ID == after.ID && i.State == incident.StateResolved })
			s.told("#stays", "subscribed")
			s.wantOnly(p, 5)
			posts := s.told("#vision", "Job unmuted")
			if !slices.ContainsFunc(posts, func(post string) bool { return strings.Contains(post, "Job subscribed") }) || len(s.slack.MessagesTo("#leaves")) > 0 {
				t.Errorf("the account got %q, and a former subscriber %v", posts, s.slack.MessagesTo("#leaves"))
			}
			if runs := must(p.Home.Runs(t.Context(), "paused")); len(runs) != 1 || runs[0].State != event.StateSuspended {
				t.Errorf("the suspended job became %+v", runs)
			}
		})
	}
}

func TestARebuildKeepsAStandingFaultThatNoEventShows(t *testing.T) {
	s := newSite(t)
	p := s.start()
	p.send(event.Event{Type: event.TypeDevice, Time: time.Now(), Node: "n09", Device: "0", Values: event.Values{{Signal: event.GPUXid, Number: 95}}})
	before := p.awaitIncident("that stands", func(i incident.Incident) bool { return i.Needs() != "" })
	p.send(command("", event.Command{Action: event.ActionAcknowledge, Incident: before.ID, By: "eve", Operator: true}))
	p.awaitIncident("that is taken", func(i incident.Incident) bool { return len(i.Marks) == 1 })
	p.ageStreams()
	p.stop()
	s.replaceSnapshot("")

	p = s.start()
	p.send(crashOf("marker")...)
	s.told("#vision", "marker")
	repaired := command("", event.Command{Action: event.ActionRepaired, By: "eve", Operator: true})
	repaired.Node = "n09"
	p.send(repaired)
	p.awaitIncident("that is repaired, with its mark", func(i incident.Incident) bool {
		return i.ID == before.ID && i.Repair().By == "eve" && len(i.Marks) == 1
	})
}

func TestARebuildEndsTheIncidentThatItLosesOnce(t *testing.T) {
	for name, goesOn := range map[string]bool{"gone": false, "found under another id": true} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			p := s.start()
			job, _ := throttle(p)
			p.ageStreams()
			want := 2
			if goesOn {
				want++
				p.send(job.goOn(5, true)...)
			}
			s.wantOnly(p, 1)
			for range 2 {
				p.stop()
				s.replaceSnapshot("")
				p = s.start()
				bustest.Await(t, "the ending, and the new incident if there is one", func() bool { return len(s.slack.MessagesTo("#vision")) > want })
			}
			p.send(crashOf("last")...)
			s.told("#vision", "Job last")
			posts := s.slack.MessagesTo("#vision")
			if len(posts) != want+2 || posts[2].ThreadTS != posts[0].TS || !strings.Contains(posts[2].Text, "Outcome unknown") {
				t.Errorf("the posts are %+v", posts)
			}
		})
	}
}

func TestARebuildKeepsPreferencesAndAJobsGuest(t *testing.T) {
	s := newSite(t)
	p := s.start()
	began := time.Now().Add(-time.Minute)
	prefer := engine.Preferences{User: "u1", Entries: []event.Preference{{Options: []string{"loss=elbo"}}}}
	p.send(running("1", began), prefer.Event(), command("1", event.Command{Action: event.ActionLimit, Guest: true}))
	await := func(id string, also func(engine.Job) bool) {
		bustest.Await(t, "the preference on job "+id, func() bool {
			runs := must(p.Home.Runs(t.Context(), id))
			return len(runs) == 1 && runs[0].Policy != nil && runs[0].Policy.Loss == "elbo" && also(runs[0])
		})
	}
	await("1", func(job engine.Job) bool { return job.Guest })
	p.ageStreams()
	p.stop()
	s.replaceSnapshot("")

	p = s.start()
	later := running("2", began)
	later.Spec.User = "u1"
	p.send(later, command("1", event.Command{Action: event.ActionLimit, Limits: event.Limits{Slowdown: 1}}))
	await("2", func(job engine.Job) bool { return !job.Guest })
	await("1", func(job engine.Job) bool { return job.Guest && job.Limits.Slowdown == 1 })
}
