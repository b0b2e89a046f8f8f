//go:build e2e

package formats

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/smtptest"
)

// In siteSettings, nothing comes due or is missed however old a fixture grows. Samples are kept for so short a
// time that a fixture's incidents cannot be worked out again from its streams.
const siteSettings = `
keep: 36500d
watch_host: false
sources: {scheduler: off}
public_url: https://jobwatch.example.org
nats: {buffer_age: 2m}
alerts: {wait: 1s, remind_every: 36500d, storm_messages: 1000}
detectors: {telemetry_lost: off}
operators: {email: oncall@example.org, webhook: [pager, tickets]}
webhooks: {pager: {url: "%[2]s/pager"}, tickets: {url: "%[2]s/tickets"}}
email: {domain: example.org, smtp: %[1]q}
`

// message is a mail or a webhook's request that arrived.
type message struct {
	To       string `json:"to"`
	Incident string `json:"incident"`
	Thread   string `json:"thread"`
	Ending   bool   `json:"ending,omitempty"`
}

// incidentLine is the keys of an incident line that these tests read.
type incidentLine struct {
	ID      string `json:"id"`
	State   string `json:"state"`
	Outcome string `json:"outcome,omitempty"`
	Cause   struct {
		Kind string `json:"kind"`
	} `json:"cause"`
	Jobs []struct {
		Job  string `json:"job"`
		User string `json:"user"`
	} `json:"jobs,omitempty"`
	Deliveries []struct {
		To     string `json:"to"`
		Status string `json:"status"`
	} `json:"deliveries,omitempty"`
	Acknowledged *mark `json:"acknowledged,omitempty"`
	FalseAlarm   *mark `json:"false_alarm,omitempty"`
}

type mark struct {
	By   string `json:"by"`
	Note string `json:"note"`
}

// site is an installation with a mail relay and two webhooks.
type site struct {
	*lab.Jobwatch
	relay *smtptest.Server

	mu    sync.Mutex
	posts []message
}

// newSite has the webhook named down, if any, refuse every request.
func newSite(t *testing.T, down string) *site {
	s := &site{relay: smtptest.New(t, smtptest.Options{})}
	hooks := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body struct {
			Reason, Thread string
			Incident       incidentLine
		}
		if r.URL.Path[1:] == down || json.NewDecoder(r.Body).Decode(&body) != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.posts = append(s.posts, message{r.URL.Path[1:], body.Incident.ID, body.Thread, body.Reason == "resolved"})
	}))
	t.Cleanup(hooks.Close)
	s.Jobwatch = lab.Install(t, fmt.Sprintf(siteSettings, s.relay.URL, hooks.URL))
	return s
}

// messages lists what has arrived, in order for each recipient.
func (s *site) messages() []message {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := slices.Clone(s.posts)
	for _, mail := range s.relay.Mails() {
		thread := cmp.Or(mail.Header.Get("In-Reply-To"), mail.Header.Get("Message-ID"))
		all = append(all, message{mail.To[0], mail.Header.Get("X-Jobwatch-Incident"), thread, strings.HasPrefix(mail.Subject, "[Recovered")})
	}
	return all
}

func (s *site) incidents(t *testing.T, flags ...string) (all []incidentLine) {
	for line := range strings.Lines(s.Run(t, append([]string{"incidents", "--json"}, flags...)...)) {
		all = append(all, incidentLine{})
		must(t, json.Unmarshal([]byte(line), &all[len(all)-1]))
	}
	return all
}

// about finds a job's incident. It is empty if there is none.
func about(incidents []incidentLine, job string) incidentLine {
	for _, i := range incidents {
		if len(i.Jobs) == 1 && i.Jobs[0].Job == job {
			return i
		}
	}
	return incidentLine{}
}

// onlyPendingTo reports whether every message has been delivered, except those to one recipient.
func onlyPendingTo(incidents []incidentLine, to string) bool {
	for _, i := range incidents {
		for _, d := range i.Deliveries {
			if (d.Status == "pending") != (d.To == to) {
				return false
			}
		}
	}
	return true
}

func (s *site) send(t *testing.T, lines string) { s.Run(t, "send", s.Write(t, "events.jsonl", lines)) }

// as is the flag that runs a command with a token.
func (s *site) as(t *testing.T, token string) string {
	return "--token-file=" + s.Write(t, "other.token", token)
}

// withStore opens the data directory of a server that is not running.
func (s *site) withStore(t *testing.T, use func(*bus.Bus, *bus.Cluster)) {
	b, err := bus.Open(t.Context(), bus.Options{Dir: s.DataDir, Settings: bus.Settings{BufferAge: 2 * time.Minute}})
	must(t, err)
	defer b.Close()
	streams, err := b.Cluster(t.Context(), "")
	must(t, err)
	use(b, streams)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
