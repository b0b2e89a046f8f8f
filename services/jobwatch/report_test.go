package main

import (
	"io"
	"strings"
	"testing"
)

func TestAReportReadsTheLongLineOfAStorm(t *testing.T) {
	line := `{"id":"storm","cause":{"kind":"metadata_stall"},"jobs":[` + strings.Repeat(`{"job":"1","account":"vision"},`, 39_999) + `{"job":"2"}]}` + "\n"
	incidents, err := (&app{stderr: io.Discard}).readIncidents(strings.NewReader(line), "stdin")
	if err != nil || len(incidents) != 1 || len(incidents[0].Jobs) != 40_000 {
		t.Errorf("read %d incidents: %v", len(incidents), err)
	}
}
