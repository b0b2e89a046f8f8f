package web

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
	"github.com/jobwatch-hpc/jobwatch/services/server"
)

// rig is a real server with its pages.
type rig struct {
	*apitest.Server
	service  *server.Service
	terminal screen
	// ann and bob are the tokens of two accounts.
	ann, bob string
}

// screen is a terminal that a test may read while the server writes.
type screen struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

// take returns what was written since it was last called.
func (s *screen) take() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.text.Reset()
	return s.text.String()
}

func start(t testing.TB, settings string, o Options) *rig {
	r := &rig{}
	o.Terminal = &r.terminal
	r.Server = apitest.Start(t, "api: {patience: 100ms, stacks_wait: 300ms}\nalerts: {wait: 100ms}\nemail: {domain: example.org}\noperators: {slack: '#oncall'}\n"+settings,
		func(ctx context.Context, service *server.Service, a *api.API) error {
			r.service = service
			return Mount(ctx, service, a, o)
		})
	r.ann = r.Token(t, &v1.CreateTokenRequest{User: "ann", Accounts: []string{"vision"}})
	r.bob = r.Token(t, &v1.CreateTokenRequest{User: "bob", Accounts: []string{"speech"}})
	return r
}

// shareNode runs ann's job 101 on GPU 0 of n01, and bob's 202 on GPU 1. Then ann's GPU fails.
func (r *rig) shareNode(t testing.TB) incident.Incident {
	const job = `"job":%q,"state":"running","name":%q,"user":%q,"account":%q,"nodes":{"n01":[%q]}`
	lines := []string{
		apitest.Line("job", -5*time.Minute, job, "101", "<b>ann's</b>", "ann", "vision", "0"),
		apitest.Line("job", -5*time.Minute, job, "202", "secret-model", "bob", "speech", "1"),
	}
	for i := range 12 {
		at := time.Duration(i-13) * 10 * time.Second
		lines = append(lines,
			apitest.Line("device", at, `"node":"n01","device":"0","values":{"gpu_utilization_ratio":0.9,"gpu_power_watts":%d}`, 300+i),
			apitest.Line("device", at, `"node":"n01","device":"1","values":{"gpu_utilization_ratio":0.9,"gpu_power_watts":%d}`, 600+i))
	}
	r.Send(t, append(lines, apitest.Line("device", 0, `"node":"n01","device":"0","values":{"gpu_xid":79}`))...)
	return r.told(t, "gpu_fault", annMail, onCall)
}

var (
	annMail = recipient.Recipient{Channel: recipient.ChannelEmail, To: "ann@example.org"}
	bobMail = recipient.Recipient{Channel: recipient.ChannelEmail, To: "bob@example.org"}
	onCall  = recipient.Recipient{Channel: recipient.ChannelSlack, To: "#oncall"}
)

// told waits for an incident of a kind that lists some recipients.
func (r *rig) told(t testing.TB, kind event.Kind, recipients ...recipient.Recipient) (found incident.Incident) {
	apitest.Await(t, "an incident of "+string(kind), func() bool {
		incidents, _ := r.service.Home.ListIncidents(t.Context())
		return slices.ContainsFunc(incidents, func(i incident.Incident) bool {
			found = i
			return i.Cause.Kind == kind && !slices.ContainsFunc(recipients, func(to recipient.Recipient) bool {
				return !slices.ContainsFunc(i.Recipients, func(told incident.Told) bool { return told.Recipient == to })
			})
		})
	})
	r.await(t, "/incidents/"+found.ID, bearer(r.Admin), "What to do")
	return found
}

// visitor adds a credential to a request.
type visitor func(*http.Request)

func nobody(*http.Request) {}

func bearer(token string) visitor { return withHeader("Authorization", "Bearer "+token) }

func withHeader(key, value string) visitor {
	return func(r *http.Request) { r.Header.Set(key, value) }
}

func signed(signature string) visitor {
	return func(r *http.Request) { r.URL.RawQuery = url.Values{signatureKey: {signature}}.Encode() }
}

func (r *rig) signature(t testing.TB, incident string, to recipient.Recipient, life time.Duration) string {
	secrets, err := bus.OpenKV[string](t.Context(), r.service.Bus, bus.Bucket{Name: secretsBucket})
	apitest.Must(t, err)
	key, err := secrets.Get(t.Context(), linkKeyName)
	apitest.Must(t, err)
	return signingKey(key.Value).sign("", incident, to, time.Now().Add(life))
}

// ask makes a request such as "POST /signin", and follows no redirect.
func (r *rig) ask(t testing.TB, request, form string, as ...visitor) (*http.Response, string) {
	t.Helper()
	method, path, _ := strings.Cut(request, " ")
	q, err := http.NewRequestWithContext(t.Context(), method, r.URL+path, strings.NewReader(form))
	apitest.Must(t, err)
	q.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for _, dress := range as {
		dress(q)
	}
	response, err := http.DefaultTransport.RoundTrip(q)
	apitest.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	apitest.Must(t, err)
	page := strings.NewReplacer(style, "", script, "").Replace(string(body))
	return response, page
}

func (r *rig) expect(t testing.TB, status int, request, form string, as ...visitor) string {
	t.Helper()
	response, page := r.ask(t, request, form, as...)
	if response.StatusCode != status {
		t.Errorf("%s: status %d, want %d", request, response.StatusCode, status)
	}
	return page
}

// await returns a page once it says something.
func (r *rig) await(t testing.TB, path string, as visitor, text string) (page string) {
	t.Helper()
	apitest.Await(t, path+" to say "+text, func() bool {
		_, page = r.ask(t, "GET "+path, "", as)
		return strings.Contains(page, text)
	})
	return page
}
