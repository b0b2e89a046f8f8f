package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestSchedulersAreReadAsTheyMeanIt(t *testing.T) {
	for files, want := range map[string]string{
		"testdata/cases/pbs-full-name.json.gz testdata/cases/pbs-full-name.log.gz": "gpu_fault 3.s;",
		"testdata/cases/pbs-rerun.json.gz":                                         "training_crashed 2.s;",
	} {
		var got strings.Builder
		for line := range strings.Lines(expect(t, "replay --json "+files, "", 0, "", "")) {
			var i incident.Incident
			apitest.Must(t, json.Unmarshal([]byte(line), &i))
			for _, job := range i.Jobs {
				fmt.Fprintf(&got, "%s %s;", i.Findings[0].Kind, job.Job)
			}
		}
		if got.String() != want {
			t.Errorf("%s gave %s, want %s", files, &got, want)
		}
	}
	for _, log := range []string{"/home/u1/logs/pre-501-2.out", "/home/u1/sEKNKTV3WPV500.out"} {
		expect(t, "inspect --json testdata/cases/slurm-new-patterns.json.gz", "", 0, log, "")
	}
}
