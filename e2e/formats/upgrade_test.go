//go:build e2e

package formats

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestABusySiteCarriesOnAfterAnUpgrade(t *testing.T) {
	t.Parallel()
	if *makeVersion > 0 {
		makeSiteFixture(t, *makeVersion)
	}
	for _, fixture := range fixtures(t, "site-*.tar.gz") {
		t.Run(filepath.Base(fixture), func(t *testing.T) {
			s, before := unpackSite(t, fixture)
			first := s.Serve(t)
			checkTokens(t, s, before)
			lab.Await(t, "the owed messages", func() bool { return onlyPendingTo(s.incidents(t), "") })
			checkIncidents(t, before.Incidents, s.incidents(t), false)

			// The rest is played to a server that has read this build's own snapshot.
			first.Stop(syscall.SIGTERM)
			second := s.Serve(t)
			s.send(t, scene(upgraded+2, sceneEnds))
			lab.Await(t, "the stored incidents to end, and the slowdowns to be found", func() bool {
				open := s.incidents(t, "--open")
				return len(open) == 2 && about(open, slowJob).ID != "" && about(open, mutedSlowJob).ID != ""
			})
			want := expectedMessages(before, about(s.incidents(t), slowJob).ID)
			lab.Await(t, "the last messages", func() bool { return len(s.messages()) >= len(slices.Concat(slices.Collect(maps.Values(want))...)) })
			time.Sleep(5 * time.Second) // for whatever else might be sent

			checkIncidents(t, before.Incidents, s.incidents(t), true)
			checkMessages(t, before.Sent, s.messages(), want)
			for _, id := range before.Silences {
				if listed := s.Run(t, "silence", "list"); !strings.Contains(listed, id) {
					t.Errorf("silence %s is not among:\n%s", id, listed)
				}
			}
			if output := first.Output() + second.Output(); strings.Contains(output, "rebuil") {
				t.Errorf("a snapshot was not restored:\n%s", output)
			}
		})
	}
}

// unpackSite undoes what a fixture loses only by growing old: it writes the entries that expire again,
// and stores a fresh sample of each node, because the engine forgets one that is silent for a week.
func unpackSite(t *testing.T, fixture string) (s *site, m manifest) {
	s = newSite(t, "")
	tar(t, "-xzf", fixture, "-C", s.Dir)
	content, err := os.ReadFile(filepath.Join(s.Dir, "manifest.json"))
	must(t, err)
	must(t, json.Unmarshal(content, &m))
	s.withStore(t, func(b *bus.Bus, streams *bus.Cluster) {
		for _, bucket := range expiringBuckets {
			kv, err := bus.OpenKV[json.RawMessage](t.Context(), b, bucket)
			must(t, err)
			for _, entry := range m.Expiring[bucket.Name] {
				must(t, kv.Put(t.Context(), entry.Key, entry.Value))
			}
		}
		for line := range strings.Lines(scene(upgraded, upgraded+2)) {
			e, err := event.ParseLine([]byte(line))
			must(t, err)
			must(t, streams.Relay().Publish(t.Context(), []event.Event{e}))
		}
	})
	return s, m
}

func checkTokens(t *testing.T, s *site, before manifest) {
	if seen := s.incidents(t, s.as(t, before.Tokens["user"])); len(seen) != 1 || about(seen, stalledJob).ID == "" {
		t.Errorf("the owner of job %s sees %+v", stalledJob, seen)
	}
	if seen := s.incidents(t, s.as(t, before.Tokens["operator"])); len(seen) != len(before.Incidents) {
		t.Errorf("an operator sees %+v", seen)
	}
	if jobs := s.Run(t, "jobs", s.as(t, before.Tokens["node"])); !strings.Contains(jobs, "u"+throttledJob) || strings.Contains(jobs, "u"+stalledJob) {
		t.Errorf("a node sees:\n%s", jobs)
	}
	if out, err := s.Command("jobs", s.as(t, before.Tokens["revoked"])).CombinedOutput(); err == nil || !strings.Contains(string(out), "revoked") {
		t.Errorf("a revoked token gives %v: %s", err, out)
	}
}

// checkIncidents wants each stored incident under its id, with its cause, jobs and marks.
func checkIncidents(t *testing.T, stored, now []incidentLine, recovered bool) {
	t.Helper()
	byID := map[string]incidentLine{}
	for _, i := range now {
		i.Deliveries = nil
		byID[i.ID] = i
	}
	for _, want := range stored {
		want.Deliveries = nil
		if recovered {
			want.State, want.Outcome = "resolved", "recovered"
		}
		if !reflect.DeepEqual(byID[want.ID], want) {
			t.Errorf("got %+v, want %+v", byID[want.ID], want)
		}
	}
	if slowdowns := either(recovered, 2, 0); len(now) != len(stored)+slowdowns {
		t.Errorf("%d stored incidents and %d slowdowns became %+v", len(stored), slowdowns, now)
	}
}

// conversation is one recipient's messages about one incident.
type conversation struct{ to, incident string }

// expectedMessages says, for each message that is due after the upgrade, whether it is an ending.
func expectedMessages(before manifest, slowdown string) map[conversation][]bool {
	want := map[conversation][]bool{{"u" + slowJob + "@example.org", slowdown}: {false}, {"subscriber@example.org", slowdown}: {false}}
	for _, i := range before.Incidents {
		for _, d := range i.Deliveries {
			c := conversation{d.To, i.ID}
			if d.Status == "pending" {
				want[c] = append(want[c], false)
			}
			if i.State == "open" {
				want[c] = append(want[c], true)
			}
		}
	}
	return want
}

func checkMessages(t *testing.T, before, after []message, want map[conversation][]bool) {
	got, threads := map[conversation][]bool{}, map[conversation]string{}
	for n, m := range slices.Concat(before, after) {
		c := conversation{m.To, m.Incident}
		if first, begun := threads[c]; begun && m.Thread != first {
			t.Errorf("%+v is not in the thread %s", m, first)
		}
		threads[c] = m.Thread
		if n >= len(before) {
			got[c] = append(got[c], m.Ending)
		}
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the messages after the upgrade, where true is an ending:\n got %v\nwant %v", got, want)
	}
}
