package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestReplaySummaryCountsMessages(t *testing.T) {
	// Each job loses a GPU: ann's late on one evening and early the next morning, and bob's at noon.
	var lines strings.Builder
	for i, c := range []struct{ user, hour string }{{"ann", "02T23"}, {"ann", "03T05"}, {"bob", "03T12"}} {
		fmt.Fprintf(&lines, `{"type":"job","time":"2026-03-%[1]s:00:00Z","job":"%[2]d","state":"running","user":%[3]q,"nodes":{"n%[2]d":["0"]}}
{"type":"device","time":"2026-03-%[1]s:01:00Z","node":"n%[2]d","device":"0","values":{"gpu_xid":79}}
`, c.hour, i, c.user)
	}
	replay := "replay --summary " + saved(t, "month.jsonl", lines.String())
	config := " --config " + saved(t, "a.yaml", "email: {domain: example.org}\nalerts: {remind_every: 0s}\ndetectors: {telemetry_lost: {disabled: true}}")
	quiet := " --config " + saved(t, "b.yaml", "alerts: {remind_every: 0s}\ndetectors: {telemetry_lost: {disabled: true}}")

	expect(t, replay, "", 0, "  owner bob\n", "")
	expect(t, replay+quiet, "", 0, "6 messages would have been sent for 3 jobs, 6 of them critical.\n\nBy kind\n       6  gpu_fault\n", "")
	expect(t, replay+quiet+" --json", "", 0, `"by_recipient":{"operators":3,"owner ann":2,"owner bob":1},"by_night":{"2026-03-02":4}}`, "")
	expect(t, replay+config+" --json --zone Asia/Tokyo", "", 0, `"by_recipient":{"email ann@example.org":2,"email bob@example.org":1},"by_night":{}}`, "")
	expect(t, replay+config+" --json --zone America/Los_Angeles", "", 0, `"by_night":{"2026-03-02":1}}`, "")
	expect(t, replay+" --compare b.yaml", "", exitUsage, "", "compare")
}

func TestReplaySummaryCountsJobsThatEndedLongAgo(t *testing.T) {
	rows := "JobID|User|State|Start|End\n"
	for day := 1; day <= 28; day++ {
		rows += fmt.Sprintf("%[1]d|ann|COMPLETED|2026-03-%02[1]dT10:00:00|2026-03-%02[1]dT11:00:00\n", day)
	}
	expect(t, "replay --summary -", rows, 0, "0 messages would have been sent for 28 jobs", "")
}

func TestReplaySaysWhichFilesGaveNothing(t *testing.T) {
	expect(t, "replay "+saved(t, "quiet.out", "done\n"), "", 0, "No incidents.", "quiet.out: nothing was found in it: no step")
	expect(t, "replay --summary "+saved(t, "a.out", "step 1 loss 2\n")+" "+saved(t, "a.err", ""), "", 0, "0 messages", "a.err: nothing was found in it (empty file)")
}
