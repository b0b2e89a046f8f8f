package api_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestAFloodUsesUpOnlyItsOwnUsersBudget(t *testing.T) {
	s := apitest.Start(t, "alerts: {wait: 1ms}")
	tokens := map[string]string{}
	for job, user := range map[string]string{"1": "flooder", "2": "flooder", "3": "neighbour"} {
		s.StartJob(t, job, user, user, "n"+job)
		tokens[job] = s.Token(t, &v1.CreateTokenRequest{User: user, Accounts: []string{user}})
	}
	report := func(job string, rank int, progress ...*v1.Progress) error {
		_, err := s.Client(t, tokens[job]).Report(t.Context(), connect.NewRequest(&v1.ReportRequest{Job: job, Rank: int32(rank), Progress: progress}))
		return err
	}
	stacks := slices.Repeat([]*v1.Progress{{What: &v1.Progress_Heartbeat{Heartbeat: &v1.Heartbeat{Stack: strings.Repeat("x", 15<<10)}}}}, 400)
	taken := 0
	for taken < 20 && report("1", taken, stacks...) == nil {
		taken++
	}
	err := report("2", 0, stacks...)
	if taken != 7 || connect.CodeOf(err) != connect.CodeResourceExhausted || !strings.Contains(err.Error(), "budget of 32 MiB of long stacks") {
		t.Fatalf("%d reports were taken, and then the user's other job and token got %v", taken, err)
	}
	apitest.Must(t, report("3", 0, stacks...))
	for _, job := range []string{"2", "3"} {
		apitest.Must(t, report(job, 0, &v1.Progress{What: &v1.Progress_Error{Error: &v1.Failure{Class: "cuda_oom", Text: "no memory", Exited: true}}}))
		s.Incident(t, job)
	}
	apitest.Await(t, "the engine to hear of the refusal", func() bool {
		jobs, err := s.Client(t, tokens["1"]).ListJobs(t.Context(), connect.NewRequest(&v1.ListJobsRequest{Job: "1"}))
		return err == nil && strings.Contains(jobs.Msg.Jobs[0].Line, `"refusal":"over your budget`)
	})
}

func TestEachRankMayReportOnceASecondWhateverTheRate(t *testing.T) {
	s := apitest.Start(t, "api: {requests_per_second: 2}")
	s.StartJob(t, "1", "u", "a", "n01")
	client := s.Client(t, s.Token(t, &v1.CreateTokenRequest{User: "u"}))
	beat := []*v1.Progress{{What: &v1.Progress_Heartbeat{Heartbeat: &v1.Heartbeat{}}}}
	for rank := range int32(50) {
		_, err := client.Report(t.Context(), connect.NewRequest(&v1.ReportRequest{Job: "1", Rank: rank, Progress: beat}))
		apitest.Must(t, err)
	}
	apitest.Await(t, "one rank that repeats itself to be refused", func() bool {
		var err error
		for i := 0; i < 20 && err == nil; i++ {
			_, err = client.Report(t.Context(), connect.NewRequest(&v1.ReportRequest{Job: "1", Progress: beat}))
		}
		return connect.CodeOf(err) == connect.CodeResourceExhausted
	})
}

func TestASmallRequestCannotGrowWithoutBound(t *testing.T) {
	s := apitest.Start(t, "")
	var member bytes.Buffer
	packer := gzip.NewWriter(&member)
	_, _ = packer.Write(make([]byte, 4<<20))
	apitest.Must(t, packer.Close())
	// A server that inflated it all would get as far as the damage at its end.
	bomb := append(bytes.Repeat(member.Bytes(), 1000), "damage, which is not gzip"...)
	for _, c := range []struct {
		path, kind, encoding string
		body                 []byte
		want                 string
	}{
		{jobs + "Report", "json", "gzip", bomb, "8 MiB once decompressed"},
		{sites + "Send", "proto", "gzip", bomb, "8 MiB once decompressed"},
		{"/jobwatch.v1.TokenService/ListTokens", "json", "gzip", bomb, "8 MiB once decompressed"},
		{jobs + "Report", "proto", "", bytes.Repeat([]byte{8<<3 | 2, 0}, 1<<20), "fields and entries"},
		{jobs + "Report", "json", "", []byte(`{"progress":[` + strings.Repeat("{},", 1<<20) + `{}]}`), "fields and entries"},
		{sites + "Send", "json", "", []byte(`{"lines":["\"` + strings.Repeat(",", 1<<20) + `"]}`), `"problems"`},
	} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL+"/"+strings.TrimPrefix(c.path, "/"), bytes.NewReader(c.body))
		apitest.Must(t, err)
		request.Header = http.Header{"Authorization": {"Bearer " + s.Admin}, "Content-Type": {"application/" + c.kind}, "Content-Encoding": {c.encoding}}
		response, err := http.DefaultClient.Do(request)
		apitest.Must(t, err)
		answer, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if !strings.Contains(string(answer), c.want) {
			t.Errorf("%s in %s %s gave %.200s", c.path, c.encoding, c.kind, answer)
		}
	}
}
