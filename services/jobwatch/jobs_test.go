package main

import (
	"regexp"
	"testing"
	"time"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"

	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestJobsSaysWhatIsUnheard(t *testing.T) {
	job := &v1.Job{Watched: true, Unheard: "the SDK last heard 9 min ago"}
	if health := progressCells(job, nil, false)[2]; health != "unknown: the SDK last heard 9 min ago" {
		t.Errorf("its health is %q", health)
	}
}

func TestJobsShowsStepLossHealthAndExpectedEnd(t *testing.T) {
	site := apitest.Start(t, "alerts: {wait: 1s}")
	for _, job := range []string{"1", "2", "3"} {
		site.StartJob(t, job, "ann", "vision", "n01")
	}
	for n := 1; n <= 20; n++ {
		ago := time.Duration(n-20) * time.Second
		site.Send(t, apitest.Line("step", ago, `"job":"1","step":%d,"planned_steps":3620,"values":{"loss":2.5}`, n),
			apitest.Line("step", ago, `"job":"2","step":%d,"values":{"loss":"NaN"}`, n))
	}
	t.Setenv("JOBWATCH_SERVER", site.URL)
	t.Setenv("JOBWATCH_TOKEN", site.Token(t, &v1.CreateTokenRequest{User: "ann", Accounts: []string{"vision"}}))
	want := regexp.MustCompile(`(?m)^1 .* 20/3620 +2\.5 +no fault found +\w+ \d+ \d\d:\d\d\n2 .* 20 +NaN +critical: loss_nonfinite +-\n3 .* - +- +- +-$`)
	apitest.Await(t, "the three jobs' progress", func() bool { return want.MatchString(expect(t, "jobs", "", 0, "", "")) })
}
