package api_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

// site has job 4242 of ann (vision) on n01, with an incident, and job 7 of bob (speech) on n02.
type site struct {
	*apitest.Server
	owner, other, incident string
}

func newSite(t *testing.T, more string) *site {
	t.Parallel()
	s := &site{Server: apitest.Start(t, "email: {domain: example.org}\nalerts: {wait: 1ms}\n"+more)}
	s.owner = s.Token(t, &v1.CreateTokenRequest{User: "ann", Accounts: []string{"vision"}})
	s.other = s.Token(t, &v1.CreateTokenRequest{User: "bob", Accounts: []string{"speech"}})
	s.StartJob(t, "4242", "ann", "vision", "n01")
	s.StartJob(t, "7", "bob", "speech", "n02")
	s.Send(t, apitest.Line("device", 0, `"node":"n01","device":"0","values":{"gpu_xid":79}`))
	s.incident = s.Incident(t, "4242").Id
	return s
}

const impatient = "api: {patience: 50ms, stacks_wait: 50ms}"

// post makes a plain JSON call, and returns its code ("ok" for none) and its body.
func (s *site) post(t *testing.T, path, token, body string, header ...string) (code, answer string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL+path, strings.NewReader(body))
	apitest.Must(t, err)
	request.Header.Set("Content-Type", "application/json")
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	for pair := range slices.Chunk(header, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(request)
	apitest.Must(t, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	apitest.Must(t, err)
	var failure struct{ Code string }
	switch _ = json.Unmarshal(content, &failure); {
	case response.StatusCode < 300:
		return "ok", string(content)
	case failure.Code != "":
		return failure.Code, string(content)
	}
	return fmt.Sprint(response.StatusCode), string(content)
}

func (s *site) watch(t *testing.T, token string) (code, answer string) {
	stream, err := s.Client(t, token).WatchIncidents(t.Context(), connect.NewRequest(&v1.WatchIncidentsRequest{Job: "4242"}))
	apitest.Must(t, err)
	defer stream.Close()
	if !stream.Receive() {
		return connect.CodeOf(stream.Err()).String(), ""
	}
	return "ok", stream.Msg().Incident.GetLine()
}

const (
	jobs   = "/jobwatch.v1.JobService/"
	sites  = "/jobwatch.v1.SiteService/"
	tokens = "/jobwatch.v1.TokenService/"

	ok      = "ok"
	missing = "not_found"
	denied  = "permission_denied"
	// blind is an answer that is ok, and has nothing of job 4242 in it.
	blind = "blind"
)

func TestEveryRouteAsEveryCaller(t *testing.T) {
	s := newSite(t, impatient)
	node := s.Token(t, &v1.CreateTokenRequest{Role: "node", Node: "n02"})
	join := s.Token(t, &v1.CreateTokenRequest{Role: "join"})
	prometheus := s.Token(t, &v1.CreateTokenRequest{Role: "prometheus"})
	job, incident := `{"job":"4242"}`, fmt.Sprintf(`{"id":%q}`, s.incident)
	subscription := `{"job":"4242","recipients":[{"channel":"email","to":"x@example.org"}]}`
	silence := func() string {
		_, made := s.post(t, sites+"CreateSilence", s.owner, `{"job":"4242","duration":"60s"}`)
		var response struct{ Silences []struct{ ID string } }
		apitest.Must(t, json.Unmarshal([]byte(made), &response))
		apitest.Await(t, "the silence", func() bool {
			_, listed := s.post(t, sites+"ListSilences", s.Admin, `{}`)
			return strings.Contains(listed, response.Silences[0].ID)
		})
		return fmt.Sprintf(`{"id":%q}`, response.Silences[0].ID)
	}
	marked := func() string {
		s.post(t, sites+"MarkFalseAlarm", s.owner, incident)
		apitest.Await(t, "the mark", func() bool {
			_, shown := s.post(t, sites+"GetIncident", s.owner, incident)
			return strings.Contains(shown, `\"action\":\"false_alarm\",\"by\":\"ann\"`)
		})
		return fmt.Sprintf(`{"id":%q,"by":"ann"}`, s.incident)
	}
	spareToken := func() string {
		return fmt.Sprintf(`{"id":%q}`, strings.Split(s.Token(t, &v1.CreateTokenRequest{User: "ann"}), "_")[1])
	}
	type route struct {
		path string
		body any
		// shows is in each answer that is ok, and in none that is blind.
		shows                        string
		operator, owner, other, node string
	}
	table := []route{
		{jobs + "Report", `{"job":"4242","progress":[{"step":{"number":1}}]}`, "", ok, ok, missing, missing},
		{jobs + "Subscribe", subscription, "", ok, ok, missing, denied},
		{jobs + "Unsubscribe", subscription, "", ok, ok, missing, denied},
		{jobs + "SetLimits", `{"job":"4242","minSilence":"90s"}`, "", ok, ok, missing, denied},
		{jobs + "Choose", `{"job":"4242","options":["mute=gpu_idle"]}`, "", denied, ok, missing, denied},
		{sites + "SetPreferences", `{"preferences":[{"options":["mute=straggler"]}]}`, "", ok, ok, ok, denied},
		{sites + "GetPreferences", `{}`, "", ok, ok, ok, denied},
		{sites + "Explain", job, "running", ok, ok, missing, denied},
		{sites + "Stacks", job, "n01", ok, ok, missing, denied},
		{jobs + "ListIncidents", `{}`, s.incident, ok, ok, blind, denied},
		{jobs + "WatchIncidents", job, s.incident, ok, ok, missing, denied},
		{sites + "Send", `{"lines":["{\"type\":\"heartbeat\",\"job\":\"4242\"}"]}`, `"stored"`, ok, ok, blind, blind},
		{sites + "GetIncident", incident, s.incident, ok, ok, missing, denied},
		{sites + "Acknowledge", incident, "", ok, ok, missing, denied},
		{sites + "MarkFalseAlarm", incident, "", ok, ok, missing, denied},
		{sites + "UndoFalseAlarm", marked, "", ok, ok, missing, denied},
		{sites + "CreateSilence", `{"job":"4242","duration":"600s"}`, "4242", ok, ok, missing, denied},
		{sites + "EndSilence", silence, "", ok, ok, missing, denied},
		{sites + "ListSilences", `{}`, "4242", ok, ok, blind, denied},
		{sites + "ListJobs", `{}`, "4242", ok, ok, blind, blind},
		{sites + "ListNodes", `{}`, "n01", ok, ok, blind, denied},
		{sites + "ListNodes", `{"node":"n01"}`, "4242", ok, ok, missing, denied},
		{sites + "Route", job, "ann@example.org", ok, ok, missing, denied},
		{sites + "GetStatus", `{}`, "caller", ok, ok, ok, ok},
		{sites + "Export", fmt.Sprintf(`{"incident":%q}`, s.incident), "recording", ok, ok, missing, denied},
		{sites + "Export", job, "recording", ok, ok, missing, denied},
		{sites + "Export", `{}`, "recording", ok, denied, denied, denied},
		{sites + "MarkRepaired", `{"node":"n01"}`, "Xid 79", ok, denied, denied, denied},
		{tokens + "CreateToken", `{"user":"ann"}`, "jw_", ok, denied, denied, denied},
		{tokens + "CreateSignInLink", `{}`, "/signin?ticket=", ok, ok, ok, denied},
		{tokens + "ListTokens", `{}`, `"ann"`, ok, ok, blind, denied},
		{tokens + "RevokeToken", spareToken, "", ok, ok, missing, denied},
		{tokens + "Join", `{"node":"n09"}`, "jw_", ok, denied, denied, blind},
		{"/api/v1/write", "not snappy", "", "400", "403", "403", "403"},
		{"/api/v1/alertmanager", "not JSON", "", "400", "403", "403", "403"},
	}
	for _, r := range table {
		joinWants, prometheusWants := r.other, r.operator
		if !strings.HasPrefix(r.path, "/api/v1/") {
			joinWants, prometheusWants = denied, denied
		}
		if r.path == tokens+"Join" {
			joinWants = ok
		}
		for _, c := range []struct{ name, token, want string }{
			{"nobody", "", "unauthenticated"}, {"a forger", s.owner + "A", "unauthenticated"},
			{"another account", s.other, r.other}, {"another node", node, r.node},
			{"a join token", join, joinWants}, {"Prometheus", prometheus, prometheusWants},
			{"the owner", s.owner, r.owner}, {"the operator", s.Admin, r.operator},
		} {
			body, _ := r.body.(string)
			if fresh, ok := r.body.(func() string); ok {
				body = fresh()
			}
			var got, answer string
			if strings.HasSuffix(r.path, "WatchIncidents") {
				got, answer = s.watch(t, c.token)
			} else {
				got, answer = s.post(t, r.path, c.token, body)
			}
			if got == ok && !strings.Contains(answer, r.shows) {
				got = blind
			}
			if got != c.want {
				t.Errorf("%s as %s: got %s, want %s: %s", r.path, c.name, got, c.want, answer)
			}
		}
	}
	for _, path := range append(procedures(), s.API.Patterns()...) {
		if !slices.ContainsFunc(table, func(r route) bool { return strings.HasPrefix(r.path, strings.TrimPrefix(path, "POST ")) }) {
			t.Errorf("%s is missing from the table", path)
		}
	}
}

func procedures() (paths []string) {
	protoregistry.GlobalFiles.RangeFilesByPackage("jobwatch.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				paths = append(paths, fmt.Sprintf("/%s/%s", service.FullName(), service.Methods().Get(j).Name()))
			}
		}
		return true
	})
	return paths
}

func TestLimitsOfSizeAndRate(t *testing.T) {
	s := newSite(t, "api: {requests_per_second: 1}")
	tooMany := `{"lines":[""` + strings.Repeat(`,""`, access.MaxLines) + `]}`
	if code, answer := s.post(t, sites+"Send", s.Admin, tooMany); code != "invalid_argument" {
		t.Errorf("too many lines gave %s", answer)
	}
	if code, answer := s.post(t, sites+"Send", s.Admin, strings.Repeat(" ", access.MaxRequestBytes+1), "Expect", "100-continue"); !strings.Contains(answer, "8 MiB") {
		t.Errorf("too large a request gave %s: %s", code, answer)
	}
	apitest.Await(t, "the rate limit", func() bool {
		code, _ := s.post(t, sites+"GetStatus", s.owner, `{}`)
		return code == "resource_exhausted"
	})
	if code, answer := s.post(t, sites+"GetStatus", s.other, `{}`); code != ok {
		t.Errorf("one user's rate held up another: %s", answer)
	}
}
