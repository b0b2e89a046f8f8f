package event

import (
	"strings"
	"testing"
)

func TestANodeLineIsReadAndWrittenWhole(t *testing.T) {
	for _, line := range []string{
		`{"type":"node","time":"2026-03-02T10:05:00Z","node":"n03","state":"drained","reason":"NHC: /scratch is not mounted"}`,
		`{"type":"node","node":"n03","state":"down","by":"root","since":"2026-03-02T10:05:00Z","booted":"2026-03-01T10:05:00Z","unresponsive":true,"off":true}`,
	} {
		e, err := ParseLine([]byte(line))
		if written, _ := e.MarshalLine(); err != nil || string(written) != line || e.Spec != nil {
			t.Errorf("%s came back as %s: %v", line, written, err)
		}
	}
}

func TestANodeLineNeedsANodeAndAState(t *testing.T) {
	for line, want := range map[string]string{
		`"node":"n03"`:                         "up drained down maintenance",
		`"node":"n03","state":"idle"`:          "up drained down maintenance",
		`"state":"up"`:                         `needs "node"`,
		`"node":"n03","state":"up","job":"42"`: `takes no "job"`,
		`"node":"n03","state":"up","reason":"` + strings.Repeat("x", MaxReasonBytes+1) + `"`: "at most 1024 bytes",
	} {
		if _, err := ParseLine([]byte(`{"type":"node",` + line + "}")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s gives %v, want %q", line, err, want)
		}
	}
}
