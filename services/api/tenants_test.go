package api_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	runs "github.com/jobwatch-hpc/jobwatch/internal/jobs"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestEachLineIsJudgedByItself(t *testing.T) {
	s := newSite(t, impatient)
	node := s.Token(t, &v1.CreateTokenRequest{Role: "node", Node: "n01"})
	for _, c := range []struct{ token, line, refusal string }{
		{s.owner, `{"type":"step","job":"4242","step":1,"values":{"loss":2}}`, ""},
		{s.owner, `{"type":"error","job":"4242","source":"log","text":"x"}`, ""},
		{s.owner, `{"type":"step","job":"7","step":1}`, "not one of yours"},
		{s.owner, `{"type":"step","job":"4242","attempt":9,"step":1}`, "not reported"},
		{s.owner, `{"type":"step","job":"4242","step":1,"source":"scheduler"}`, "sdk or log"},
		{s.owner, `{"type":"step","job":"4242","step":1,"values":{"gpu_xid":79}}`, "only model signals"},
		{s.owner, `{"type":"step","job":"4242","step":1,"cluster":"elsewhere"}`, "no cluster"},
		{s.owner, `{"type":"job","job":"4242","state":"completed"}`, "only steps"},
		{s.owner, `{"type":"device","node":"n01","device":"0","values":{"gpu_xid":79}}`, "only steps"},
		{s.owner, `{"type":"holding","job":"4242","node":"n02","gpus":[0]}`, "only steps"},
		{s.owner, `{"type":"health","source":"agent","node":"n01","status":"stopped"}`, "only steps"},
		{s.owner, `{"type":"command","job":"7","command":{"action":"subscribe"}}`, "jobwatch itself"},
		{s.Admin, `{"type":"tick","time":"2199-01-01T00:00:00Z"}`, "jobwatch itself"},
		{s.Admin, `{"type":"step","job":"unknown","step":1}`, ""},
		{s.Admin, `{"type":`, "not valid JSON"},
		{node, `{"type":"device","node":"n01","device":"0","values":{"gpu_power_watts":300}}`, ""},
		{node, `{"type":"device","node":"n02","device":"0","values":{"gpu_power_watts":300}}`, "its own devices"},
		{node, `{"type":"job","node":"n01","job":"7","state":"failed"}`, "its own devices"},
		{node, `{"type":"node","node":"n01","state":"drained"}`, "its own devices"},
		{node, `{"type":"holding","job":"7","node":"n01","gpus":[1]}`, "not one of yours"},
	} {
		lines := []string{"", c.line, `{"type":"heartbeat","job":"4242"}`}
		response, err := s.Client(t, c.token).Send(t.Context(), connect.NewRequest(&v1.SendRequest{Lines: lines}))
		apitest.Must(t, err)
		got := response.Msg
		if c.refusal == "" && got.Stored == 2 && len(got.Problems) == 0 {
			continue
		}
		if c.refusal == "" || got.Stored != 1 || got.Problems[0].Index != 1 || !strings.Contains(got.Problems[0].Reason, c.refusal) {
			t.Errorf("%s gave %v, want %q", c.line, got, c.refusal)
		}
	}
	response, err := http.Get(s.URL + "/metrics")
	apitest.Must(t, err)
	defer response.Body.Close()
	if metrics, _ := io.ReadAll(response.Body); !strings.Contains(string(metrics), "jobwatch_refused_lines_total 16") {
		t.Error("the refused lines were not counted")
	}
}

func TestForeignAndUnknownLookAlike(t *testing.T) {
	s := newSite(t, impatient)
	for path, c := range map[string]struct{ body, foreign string }{
		sites + "Route":       {`{"job":%q}`, "4242"},
		sites + "Explain":     {`{"job":%q}`, "4242"},
		sites + "Stacks":      {`{"job":%q}`, "4242"},
		sites + "ListNodes":   {`{"node":%q}`, "n01"},
		sites + "ListJobs":    {`{"job":%q}`, "4242"},
		jobs + "Report":       {`{"job":%q,"progress":[{"heartbeat":{}}]}`, "4242"},
		sites + "GetIncident": {`{"id":%q}`, s.incident},
	} {
		_, foreign := s.post(t, path, s.other, fmt.Sprintf(c.body, c.foreign))
		_, unknown := s.post(t, path, s.other, fmt.Sprintf(c.body, "absent"))
		if strings.ReplaceAll(foreign, c.foreign, "absent") != unknown {
			t.Errorf("%s tells them apart: %s and %s", path, foreign, unknown)
		}
	}
}

func TestReusedJobIDBelongsToItsNewOwner(t *testing.T) {
	s := newSite(t, impatient)
	s.Send(t, apitest.Line("job", 0, `"job":"4242","state":"completed"`), apitest.Line("job", time.Second,
		`"job":"4242","state":"running","user":"bob","account":"speech","started":%q`, time.Now().Add(time.Second).Format(time.RFC3339Nano)))
	apitest.Await(t, "the new owner", func() bool {
		code, _ := s.post(t, sites+"Route", s.other, `{"job":"4242"}`)
		return code == ok
	})
	if code, _ := s.post(t, sites+"Route", s.owner, `{"job":"4242"}`); code != missing {
		t.Errorf("the former owner got %s", code)
	}
	if _, listed := s.post(t, jobs+"ListIncidents", s.other, `{"job":"4242"}`); strings.Contains(listed, s.incident) {
		t.Errorf("the new owner sees the former's incident: %s", listed)
	}
	backdated := fmt.Sprintf(`{"lines":[%q]}`, apitest.Line("error", -30*time.Second, `"job":"4242","text":"x"`))
	if _, answer := s.post(t, sites+"Send", s.other, backdated); !strings.Contains(answer, "before this job started") {
		t.Errorf("an error in the former's run gave %s", answer)
	}
}

func TestUsersSilenceReachesOnlyTheirJobs(t *testing.T) {
	s := newSite(t, "")
	for _, body := range []string{`"node":"n01"`, `"kinds":["gpu_fault"]`} {
		if code, _ := s.post(t, sites+"CreateSilence", s.owner, `{"duration":"60s",`+body+`}`); code != denied {
			t.Errorf("%s gave %s", body, code)
		}
	}
	if _, made := s.post(t, sites+"CreateSilence", s.owner, fmt.Sprintf(`{"duration":"60s","incident":%q}`, s.incident)); !strings.Contains(made, `"4242"`) {
		t.Errorf("the silence names no job: %s", made)
	}
}

func TestOnlyLoginNodesVouchForAnyUser(t *testing.T) {
	s := newSite(t, impatient)
	n01 := s.Token(t, &v1.CreateTokenRequest{Role: "node", Node: "n01"})
	login := s.Token(t, &v1.CreateTokenRequest{Role: "login", Node: "login1"})
	for _, c := range []struct{ token, user, path, body, want string }{
		{n01, "ann", sites + "Route", `{"job":"4242"}`, ok},
		{n01, "ann", sites + "GetIncident", fmt.Sprintf(`{"id":%q}`, s.incident), ok},
		{n01, "bob", sites + "Route", `{"job":"4242"}`, missing},
		{n01, "bob", sites + "Route", `{"job":"7"}`, missing},
		{n01, "ann", sites + "Stacks", `{"job":"4242"}`, ok},
		{n01, "bob", sites + "Stacks", `{"job":"4242"}`, missing},
		{n01, "ann", tokens + "CreateToken", `{}`, denied},
		{n01, "ann", tokens + "ListTokens", `{}`, denied},
		{n01, "ann", tokens + "Join", `{"node":"n02"}`, denied},
		{s.other, "ann", sites + "Route", `{"job":"4242"}`, denied},
		{login, "bob", sites + "Route", `{"job":"7"}`, ok},
		{login, "bob", sites + "Route", `{"job":"4242"}`, missing},
		{login, "bob", tokens + "CreateToken", `{}`, ok},
		{login, "bob", tokens + "CreateToken", `{"user":"ann"}`, denied},
		{login, "bob", tokens + "CreateToken", `{"accounts":["vision"]}`, denied},
		{login, "bob", tokens + "CreateToken", `{"role":"operator","user":"bob"}`, denied},
	} {
		if code, answer := s.post(t, c.path, c.token, c.body, "Jobwatch-User", c.user, "Jobwatch-Uid", "1001"); code != c.want {
			t.Errorf("%s %s for %s: got %s, want %s", c.path, c.body, c.user, answer, c.want)
		}
	}
}

func TestRankBlamesOnlyWhatItsJobHolds(t *testing.T) {
	run := runs.Run{Job: "1", JobSpec: event.JobSpec{Nodes: map[string][]string{"n01": {"0", "1"}, "n02": {"minor:4"}}}}
	for claimed, want := range map[string]string{"n01/1": "n01/1", "n01.example.org/1": "n01/1", "n01/2": "n01/", "n02/3": "n02/3", "n03/0": "/"} {
		var e event.Event
		e.Node, e.Device, _ = strings.Cut(claimed, "/")
		access.Confine(&e, &run)
		if e.Node+"/"+e.Device != want {
			t.Errorf("%s became %s/%s, want %s", claimed, e.Node, e.Device, want)
		}
	}
}
