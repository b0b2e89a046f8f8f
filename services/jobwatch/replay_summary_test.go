package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/replay"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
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
	expect(t, replay+config+" --json --night 11:30-13", "", 0, `"night":"11:30-13:00"`, "")
	expect(t, replay+config+" --json --night 0-6", "", 0, `"by_night":{"2026-03-02":1}}`, "")
	expect(t, replay+" --night 7", "", exitUsage, "", "such as 22-7")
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

// sparseNight has ann's job lose a GPU at 21:00. The next line comes at 10:00, when the job ends.
const sparseNight = `{"type":"job","time":"2026-03-01T20:00:00Z","job":"1","state":"running","user":"ann","account":"vision","partition":"debug","nodes":{"n1":["0"]}}
{"type":"device","time":"2026-03-01T21:00:00Z","node":"n1","device":"0","values":{"gpu_xid":79}}
{"type":"job","time":"2026-03-02T10:00:00Z","job":"1","state":"cancelled"}
`

func summaryOf[T any](t *testing.T, input, flags string) (counts T) {
	t.Helper()
	apitest.Must(t, json.Unmarshal([]byte(expect(t, "replay --summary --json "+saved(t, "in.jsonl", input)+" "+flags, "", 0, "", "")), &counts))
	return counts
}

func TestReplaySummaryCountsWhatFallsDueBetweenEvents(t *testing.T) {
	site := saved(t, "site.yaml", `
shadow: true
directory: {command: [echo, "{user}@lab.example.org"]}
operators: {email: ops@example.org, escalation: {email: lead@example.org}}
accounts: {vision: {email: pi@example.org, weekly: true, kinds: [gpu_idle]}}
detectors: {telemetry_lost: off}`)
	got := summaryOf[replay.Summary](t, sparseNight, "--config "+site)
	// Each is reminded after 4, 8 and 12 hours, the first two at night. Only the owner's part ends. A week ends on Monday at 08:00.
	want := map[string]replay.Counts{
		"email ann@lab.example.org": {Messages: 5, Critical: 5, Pages: 4, NightMessages: 2, NightPages: 2},
		"email ops@example.org":     {Messages: 4, Critical: 4, Pages: 4, NightMessages: 2, NightPages: 2},
		"email lead@example.org":    {Messages: 4, Critical: 4, Pages: 4, NightMessages: 2, NightPages: 2},
		"email pi@example.org":      {Messages: 1},
	}
	if !maps.Equal(got.Recipients, want) || got.ByReason["escalated"] != 1 || got.PagesByNight["2026-03-01"] != 6 || !got.ShadowLifted {
		t.Errorf("got %+v", got)
	}
}

// A server ticks each second. Harmless samples stand in for that, and the counts must not depend on them.
func TestReplaySummaryIsTheSameHoweverSparseTheInput(t *testing.T) {
	random, start := rand.New(rand.NewPCG(1, 2)), time.Date(2026, 3, 2, 21, 30, 0, 0, time.UTC)
	var sparse, dense strings.Builder
	for second, faults := 0, 0; second <= 3600; second++ {
		stamp := start.Add(time.Duration(second) * time.Second).Format(time.RFC3339)
		both := io.MultiWriter(&sparse, &dense)
		// The faults come in two bursts, each of them a storm.
		if second%2400 < 100 && random.IntN(5) == 0 {
			faults++
			fmt.Fprintf(both, `{"type":"job","time":%q,"job":"%d","state":"running","user":"ann","nodes":{"n%[2]d":["0"]}}`+"\n", stamp, faults)
			fmt.Fprintf(both, `{"type":"device","time":%q,"node":"n%d","device":"0","values":{"gpu_xid":79}}`+"\n", stamp, faults)
		}
		if second < 3600 {
			both = &dense
		}
		fmt.Fprintf(both, `{"type":"device","time":%q,"node":"spare","device":"0","values":{"gpu_temperature_celsius":40}}`+"\n", stamp)
	}
	site := "--config " + saved(t, "site.yaml", "email: {domain: example.org}\noperators: {email: a@example.org, escalation: {email: b@example.org}}\ndetectors: {telemetry_lost: off}")
	got, want := summaryOf[replay.Summary](t, sparse.String(), site), summaryOf[replay.Summary](t, dense.String(), site)
	if !maps.Equal(got.Recipients, want.Recipients) || !maps.Equal(got.ByReason, want.ByReason) || want.ByReason["digest"] == 0 {
		t.Errorf("sparse: %v %v\ndense: %v %v", got.ByReason, got.Recipients, want.ByReason, want.Recipients)
	}
}

func TestReplaySummaryComparesPolicies(t *testing.T) {
	const quiet = "detectors: {telemetry_lost: off}\nalerts: {remind_every: 0s}\n"
	site := "--config " + saved(t, "site.yaml", quiet+"shadow: true\nemail: {domain: example.org}\noperators: {email: ops@example.org}")
	const owner = "email ann@example.org"
	for policy, want := range map[string]int{
		"policies: [{match: {partition: debug}, mute: [gpu_fault]}]":          -2,
		"policies: [{match: {partition: other}, mute: [gpu_fault]}]":          0,
		"shadow: true\npolicies: [{match: {account: vision}, shadow: false}]": 2,
		"shadow: true\npolicies: [{match: {account: speech}, shadow: false}]": 0,
	} {
		flags := site + " --compare " + saved(t, "policy.yaml", quiet+policy)
		got := summaryOf[replay.Difference](t, sparseNight, flags)
		if got.Change.Messages != want || got.Recipients[owner].Messages != want || len(got.Recipients) > 1 || got.Incidents["same"] != 1 {
			t.Errorf("%s: got %+v", policy, got)
		}
		if want < 0 {
			expect(t, "replay --summary - "+flags, sparseNight, 0, "2 -> 0          1 -> 0               0  "+owner, "")
		}
	}
}
