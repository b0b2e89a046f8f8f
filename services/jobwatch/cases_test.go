package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestReplayIsRightOnFaultsOfGPUs(t *testing.T) {
	for file, want := range map[string]string{
		"xid-95-no-reset.jsonl":       `^open critical reset \[\] GPU 1 on n1 reported Xid 95.*\n$`,
		"requires-reset.csv":          `^open critical reset \[\] GPU 1 on n1 needs a reset\n$`,
		"remap-pending.csv":           `^open critical reset \[\] GPU 1 on n1 needs a reset\n$`,
		"xid-nonfatal-then-fatal.log": `^open critical reset \[\] GPU 0008:01:00 on d reported Xid 149.*\n$`,
		"sxid-harmless.log":           `^$`,
		"mig-xid.jsonl":               `^\w+ warning  \[1\] .*GPU 0.5 .*Xid 31.*\n\w+ warning  \[1\] .*GPU 0.5 .*Xid 94.*\n$`,
	} {
		var got strings.Builder
		for line := range strings.Lines(expect(t, "replay --json testdata/cases/"+file+".gz", "", 0, "", "")) {
			var i incident.Incident
			apitest.Must(t, json.Unmarshal([]byte(line), &i))
			var jobs []string
			for _, job := range i.Jobs {
				jobs = append(jobs, job.Job)
			}
			if i.Severity != event.Info {
				fmt.Fprintln(&got, i.State, i.Severity, i.Needs(), jobs, i.Title)
			}
		}
		if !regexp.MustCompile(want).MatchString(got.String()) {
			t.Errorf("%s gave %s, want %s", file, &got, want)
		}
	}
}

func TestReplayIsRightOnLogsOfKindsThatMisleadADetector(t *testing.T) {
	for file, want := range map[string]string{
		"crash-after-full-bar.log":       `warning training_crashed .*PermissionError`,
		"script-missing.log":             `warning training_crashed .*can't open file`,
		"nextflow.log":                   `warning training_crashed .*Error executing process`,
		"intel-mpi.log":                  `warning training_crashed .*SIGNAL: 9`,
		"detail-on-next-line.log":        `warning training_crashed .*size mismatch`,
		"rank-killed.log":                `warning training_crashed rank 1 .*SIGKILL`,
		"pauses-outside-timer.log":       `warning step_slowdown`,
		"hf-zero-loss-nan-norm.log":      `critical loss_nonfinite`,
		"hang-after-last-step.jsonl":     `critical training_stalled`,
		"hang-before-first-step.jsonl":   `critical training_stalled`,
		"nfs-cleanup-traceback.log":      `^$`,
		"pause-in-tqdm-rate.log":         `^$`,
		"hf-resumed.log":                 `^$`,
		"second-model.log":               `^$`,
		"healthy-gan.log":                `^$`,
		"gromacs-quiet-production.jsonl": `^$`,
	} {
		var got strings.Builder
		for line := range strings.Lines(expect(t, "replay --json testdata/cases/"+file+".gz", "", 0, "", "")) {
			var i incident.Incident
			apitest.Must(t, json.Unmarshal([]byte(line), &i))
			if cause := i.Findings[0]; i.Severity != event.Info && cause.Rank != nil {
				fmt.Fprintf(&got, "%s %s rank %d %q", i.Severity, cause.Kind, *cause.Rank, cause.Quote)
			} else if i.Severity != event.Info {
				fmt.Fprintf(&got, "%s %s %q", i.Severity, cause.Kind, cause.Quote)
			}
		}
		if !regexp.MustCompile(want).MatchString(got.String()) {
			t.Errorf("%s gave %s, want %s", file, &got, want)
		}
	}
}
