package api_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/app/apiclient"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1/jobwatchv1connect"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestIncidentsComeInPagesOrAllAtOnce(t *testing.T) {
	t.Parallel()
	began := time.Now().Add(-time.Hour)
	var want []string
	s := apitest.Start(t, "", apitest.Storing(120, func(n int) incident.Incident {
		want = append(want, fmt.Sprint("i", n))
		// They are large enough for several pages.
		return incident.Incident{
			ID: want[n], State: incident.StateResolved, Opened: began.Add(time.Duration(n) * time.Second), Hint: strings.Repeat("x", 30<<10), Findings: []event.Finding{{}},
		}
	}))
	transport, err := apiclient.NewTransport(s.URL, s.Admin, nil)
	apitest.Must(t, err)
	list := func(request *v1.ListIncidentsRequest, options ...connect.ClientOption) (ids []string, pages int, err error) {
		client := jobwatchv1connect.NewJobServiceClient(&http.Client{Transport: transport}, s.URL, options...)
		for ; pages == 0 || request.PageToken != ""; pages++ {
			page, err := client.ListIncidents(t.Context(), connect.NewRequest(request))
			if err != nil {
				return nil, 0, err
			}
			for _, i := range page.Msg.Incidents {
				ids = append(ids, i.Id)
			}
			if whole := request.PageSize == 0 && len(options) == 0; whole && page.Header().Get("Content-Encoding") != "" && len(ids) == len(want) {
				t.Error("the whole answer was built before it was sent")
			}
			request.PageToken = page.Msg.NextPageToken
		}
		return ids, pages, nil
	}
	apitest.Await(t, "the incidents", func() bool {
		ids, _, _ := list(&v1.ListIncidentsRequest{})
		return len(ids) == len(want)
	})
	at := func(n int) *timestamppb.Timestamp { return timestamppb.New(began.Add(time.Duration(n) * time.Second)) }
	for name, c := range map[string]struct {
		request *v1.ListIncidentsRequest
		options []connect.ClientOption
		want    []string
		pages   int
	}{
		"everything":         {&v1.ListIncidentsRequest{}, nil, want, 1},
		"everything in JSON": {&v1.ListIncidentsRequest{}, []connect.ClientOption{connect.WithProtoJSON()}, want, 1},
		"everything in gRPC": {&v1.ListIncidentsRequest{}, []connect.ClientOption{connect.WithGRPCWeb()}, want, 1},
		"small pages":        {&v1.ListIncidentsRequest{PageSize: 10}, nil, want, 12},
		"pages of a MiB":     {&v1.ListIncidentsRequest{PageSize: 1 << 30}, nil, want, 4},
		"a period":           {&v1.ListIncidentsRequest{PageSize: 7, OpenedFrom: at(20), OpenedTo: at(30)}, nil, want[20:30], 2},
		"the open ones":      {&v1.ListIncidentsRequest{PageSize: 7, OnlyOpen: true}, nil, nil, 1},
	} {
		if ids, pages, err := list(c.request, c.options...); err != nil || !slices.Equal(ids, c.want) || pages != c.pages {
			t.Errorf("%s: %d incidents in %d pages: %v", name, len(ids), pages, err)
		}
	}
	for _, bad := range []*v1.ListIncidentsRequest{{PageSize: -1}, {PageToken: "?"}, {PageToken: "bnVsbA"}, {PageToken: "e30"}} {
		if _, _, err := list(bad); connect.CodeOf(err) != connect.CodeInvalidArgument {
			t.Errorf("%v gave %v", bad, err)
		}
	}
}

func TestAStormsLineFitsWhatEarlierClientsRead(t *testing.T) {
	t.Parallel()
	const jobs = 4000
	s := apitest.Start(t, "", apitest.Storing(1, func(int) incident.Incident {
		i := incident.Incident{ID: "storm", State: incident.StateResolved, Opened: time.Now(), GPUHoursLost: jobs}
		for n := range jobs {
			i.Jobs = append(i.Jobs, incident.Job{Job: fmt.Sprint(n), Findings: []int{n}, GPUHoursLost: 1})
			i.Findings = append(i.Findings, event.Finding{Job: fmt.Sprint(n), Summary: strings.Repeat("x", 300)})
		}
		return i
	}))
	for _, size := range []int32{0, 10} {
		var listed []*v1.Incident
		apitest.Await(t, "the incident", func() bool {
			page, err := s.Client(t, s.Admin).ListIncidents(t.Context(), connect.NewRequest(&v1.ListIncidentsRequest{PageSize: size}))
			apitest.Must(t, err)
			listed = page.Msg.Incidents
			return len(listed) == 1
		})
		var line incident.Incident
		apitest.Must(t, json.Unmarshal([]byte(listed[0].Line), &line))
		if len(listed[0].Jobs) != jobs || len(line.Jobs)+line.MoreJobs != jobs || line.GPUHoursLost != jobs {
			t.Errorf("page_size %d: %d jobs, and its line has %d, %d more and %v GPU-hours", size, len(listed[0].Jobs), len(line.Jobs), line.MoreJobs, line.GPUHoursLost)
		}
		if fits := len(listed[0].Line) < 1<<20; fits != (size == 0) {
			t.Errorf("page_size %d: a line of %d bytes", size, len(listed[0].Line))
		}
	}
}
