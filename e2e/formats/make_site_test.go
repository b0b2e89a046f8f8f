//go:build e2e

package formats

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// manifest is what a site fixture held when it was made. It lies beside the data directory, as manifest.json.
type manifest struct {
	Incidents []incidentLine `json:"incidents"`
	Sent      []message      `json:"sent"`
	Silences  []string       `json:"silences"`
	// Tokens are good for this fixture alone.
	Tokens map[string]string `json:"tokens"`
	// Expiring copies the entries of expiringBuckets.
	Expiring map[string][]bus.Entry[json.RawMessage] `json:"expiring"`
}

// expiringBuckets drop their entries after a time that no setting changes.
var expiringBuckets = []bus.Bucket{{Name: "outbox-", TTL: 30 * 24 * time.Hour}, {Name: "threads", TTL: 90 * 24 * time.Hour}}

// makeSiteFixture plays the scene up to the upgrade, while the webhook "tickets" is down.
func makeSiteFixture(t *testing.T, version int) {
	s := newSite(t, "tickets")
	server := s.Serve(t)
	s.send(t, jobStarts())
	m := manifest{Tokens: issueTokens(t, s), Expiring: map[string][]bus.Entry[json.RawMessage]{}}
	lab.Await(t, "the jobs", func() bool { return strings.Contains(s.Run(t, "jobs"), exemptSlowJob) })
	s.Run(t, "subscribe", throttledJob, "--email", "subscriber@example.org")
	s.Run(t, "subscribe", slowJob, "--email", "subscriber@example.org", "--kind", "step_slowdown")
	s.Run(t, "subscribe", slowJob, "--email", "crashes-only@example.org", "--kind", "training_crashed")
	setLimits(t, s, fmt.Sprintf(`{"job":%q,"ignore":["step_slowdown"]}`, exemptSlowJob))
	server.Stop(syscall.SIGTERM)

	// The API grants a silence for a year at most, so these are put in the stream as it would put them.
	silence := func(id, job, node, by string) event.Event {
		m.Silences = append(m.Silences, id)
		return event.Event{Type: event.TypeCommand, Time: time.Now(), Job: job, Node: node, Command: &event.Command{
			Action: event.ActionSilence, ID: id, By: by, Operator: by == "admin", Until: time.Now().AddDate(100, 0, 0),
		}}
	}
	s.withStore(t, func(_ *bus.Bus, streams *bus.Cluster) {
		must(t, streams.Ordered().Publish(t.Context(), []event.Event{
			silence("mutedlink2", linkDownJob, "", "u"+linkDownJob),
			silence("mutedslow3", mutedSlowJob, "", "u"+mutedSlowJob),
			silence("mutednode4", "", nodeOf(deadFanJob), "admin"),
		}))
	})

	server = s.Serve(t)
	s.send(t, scene(0, upgraded))
	lab.Await(t, "the incidents", func() bool { return len(s.incidents(t, "--open")) == 6 })
	time.Sleep(10 * time.Second) // for their messages
	s.Run(t, "ack", about(s.incidents(t), stalledJob).ID, "--note", "looking at it", s.as(t, m.Tokens["user"]))
	s.Run(t, "ack", about(s.incidents(t), nanJob).ID, "--false-alarm")
	lab.Await(t, "the marks and the messages", func() bool {
		m.Incidents = s.incidents(t)
		return about(m.Incidents, nanJob).FalseAlarm != nil && onlyPendingTo(m.Incidents, "tickets")
	})
	server.Stop(syscall.SIGTERM)

	m.Sent = s.messages()
	s.withStore(t, func(b *bus.Bus, _ *bus.Cluster) {
		for _, bucket := range expiringBuckets {
			kv, err := bus.OpenKV[json.RawMessage](t.Context(), b, bucket)
			must(t, err)
			m.Expiring[bucket.Name], err = kv.List(t.Context())
			must(t, err)
		}
	})
	content, err := json.MarshalIndent(m, "", " ")
	must(t, err)
	s.Write(t, "manifest.json", string(content))
	tar(t, "-czf", fmt.Sprintf("testdata/site-%d.tar.gz", version), "--owner=0", "--group=0", "-C", s.Dir, "data", "manifest.json")
}

func issueTokens(t *testing.T, s *site) map[string]string {
	create := func(flags ...string) string {
		return strings.TrimSpace(s.Run(t, slices.Concat([]string{"token", "create", "--expires", "36500d"}, flags)...))
	}
	tokens := map[string]string{
		"user":     create("--user", "u"+stalledJob, "--account", "a"+stalledJob),
		"operator": create("--user", "oncall", "--operator"),
		"node":     create("--node", nodeOf(throttledJob)),
		"revoked":  create("--user", "u"+nanJob),
	}
	s.Run(t, "token", "revoke", strings.Split(tokens["revoked"], "_")[1])
	return tokens
}

func setLimits(t *testing.T, s *site, body string) {
	request, err := http.NewRequest(http.MethodPost, s.URL+"/jobwatch.v1.JobService/SetLimits", strings.NewReader(body))
	must(t, err)
	token := s.Run(t, "token", "create", "--user", "u"+exemptSlowJob)
	request.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer " + strings.TrimSpace(token)}}
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Fatalf("setting limits: %s", response.Status)
	}
}
