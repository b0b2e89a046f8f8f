package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const steering = "a\x1b[2J\u009b\u202e\u2066\u2028\x7f\rb"

func TestTerminalSpellsOutWhatWouldSteerIt(t *testing.T) {
	line, _ := json.Marshal(steering + "é👩‍🔬")
	var out strings.Builder
	to := &terminal{raw: &out}
	for _, b := range line {
		_, _ = to.Write([]byte{b})
	}
	var back string
	if err := json.Unmarshal([]byte(out.String()), &back); err != nil || back != steering+"é👩‍🔬" || strings.ContainsFunc(out.String(), event.Unprintable) {
		t.Errorf("%q reads back as %q, %v", out.String(), back, err)
	}
}

func TestNoFormOfAReportPassesEscapes(t *testing.T) {
	name, _ := json.Marshal(steering)
	line := `{"id":"1","severity":"critical","cause":{"kind":"gpu_fault","node":` + string(name) + `},"jobs":[{"job":"1","account":` + string(name) + `}]}`
	for _, form := range [][]string{nil, {"--csv"}, {"--json"}} {
		var out, problems strings.Builder
		status := execute(t.Context(), append([]string{"report", "-"}, form...), strings.NewReader(line), &out, &problems)
		if got := out.String(); status != 0 || !strings.Contains(got, "[2J") || strings.ContainsFunc(strings.ReplaceAll(got, "\n", ""), event.Unprintable) {
			t.Errorf("%v gave %d, %q, %q", form, status, got, problems.String())
		}
	}
}
