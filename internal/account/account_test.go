package account

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func recordOfLog(name, text string) *Record {
	r := &Record{Log: name}
	stream := trainlog.New(trainlog.Settings{}, trainlog.Options{Job: "7", LastWords: true}, func(e event.Event) { r.Add(&e) }).Stream()
	_, _ = io.WriteString(stream, text)
	stream.Close()
	return r
}

func recordOfLines(t *testing.T, lines ...string) *Record {
	t.Helper()
	r := new(Record)
	for _, line := range lines {
		e, err := event.ParseLine([]byte(`{"job":"7",` + line + "}"))
		if err != nil {
			t.Fatal(err)
		}
		r.Add(&e)
	}
	return r
}

var condition = regexp.MustCompile(`^(\w+)([=~!])(.*)$`)

// check takes conditions as testdata/logs.txt describes them.
func check(t *testing.T, a Account, conditions ...string) {
	t.Helper()
	encoded, _ := json.Marshal(a)
	var fields map[string]any
	if err := json.Unmarshal(encoded, &fields); err != nil {
		t.Fatal(err)
	}
	for _, c := range conditions {
		parts, got := condition.FindStringSubmatch(c), ""
		if value, ok := fields[parts[1]]; ok {
			got = fmt.Sprint(value)
		}
		if parts[2] == "=" && got != parts[3] || parts[2] != "=" && regexp.MustCompile(parts[3]).MatchString(got) != (parts[2] == "~") {
			t.Errorf("want %s in %s", c, encoded)
		}
	}
}

type logCase struct {
	name             string
	conditions, logs []string
}

func logCases(t testing.TB) (cases []logCase) {
	content, err := os.ReadFile("testdata/logs.txt")
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range strings.Split(string(content), "\n=== ")[1:] {
		parts := strings.Split(text, "\n---\n")
		head := strings.Split(parts[0], "\n")
		cases = append(cases, logCase{head[0], head[1:], parts[1:]})
	}
	return cases
}

func (c logCase) account(change func(string) string) Account {
	var ev Evidence
	for i, text := range c.logs {
		ev.Records = append(ev.Records, recordOfLog(fmt.Sprint(i+1), change(text)))
	}
	return ev.Account(nil)
}

func TestLogs(t *testing.T) {
	for _, c := range logCases(t) {
		t.Run(c.name, func(t *testing.T) { check(t, c.account(func(text string) string { return text }), c.conditions...) })
	}
}

func TestWhatComesBeforeDoesNotChangeTheEnd(t *testing.T) {
	const harmless = "/var/spool/job: line 2: nvcc: command not found\nERROR: pip's dependency resolver does not take all packages into account\n" +
		"Exception ignored in: <function f>\nTraceback (most recent call last):\n  File \"a.py\", line 1, in f\nOSError: closed\n"
	before := harmless + strings.Repeat("loading the data\n", 40)
	for _, c := range logCases(t) {
		plain := c.account(func(text string) string { return text })
		got := c.account(func(text string) string { return strings.ReplaceAll(before+text, "\n", "\r\n") })
		if got.Outcome != plain.Outcome || got.Diagnosis != plain.Diagnosis || got.Place != plain.Place {
			t.Errorf("%s: got %+v, want %+v", c.name, got, plain)
		}
	}
}

func TestTheSchedulersWord(t *testing.T) {
	const traceback = "Traceback (most recent call last):\n  File \"fit.py\", line 1, in <module>\nKeyError: 'x'"
	const thread = "Exception in thread Thread-1:\nTraceback (most recent call last):\n  File \"/lib/python3.11/threading.py\", line 9, in run\nOSError: [Errno 28] No space left on device"
	for _, c := range []struct {
		spec, log string
		want      []string
	}{
		{`"state":"failed","exit_code":3`, "reading\nthe mesh has holes", []string{"outcome=crashed", "blame=unknown", "quote~has holes$", "advice~code 3"}},
		{`"state":"failed"`, thread, []string{"diagnosis=disk_full"}},
		{`"state":"completed"`, thread, []string{"outcome=completed", "quote="}},
		{`"state":"completed"`, "Error: one file was left out", []string{"outcome=completed", "other_error~left out"}},
		{`"state":"completed"`, traceback, []string{"outcome=crashed"}},
		{`"state":"failed","exit_code":137`, "", []string{"diagnosis=killed", "rank="}},
		{`"state":"failed","reason":"OutOfMemory"`, "Killed", []string{"diagnosis=host_out_of_memory"}},
		{`"state":"node_fail","nodes":{"n03":[]}`, traceback, []string{"blame=cluster", "node=n03"}},
		{`"state":"timeout"`, "step 1 loss 2.5", []string{"outcome=time_limit", "quote=", "last_step=1"}},
		{`"state":"timeout"`, traceback, []string{"outcome=crashed"}},
		{`"state":"cancelled"`, "Killed", []string{"outcome=cancelled"}},
		{`"state":"preempted"`, "", []string{"diagnosis=preempted"}},
		{`"state":"running","aliases":["25_1"],"name":"fit"`, "step 1 loss 2.5", []string{"outcome=running", "job=25_1", "name=fit", "advice="}},
	} {
		spec, log := recordOfLines(t, `"type":"job",`+c.spec), recordOfLog("out", c.log)
		check(t, Evidence{Records: []*Record{spec, log}}.Account(nil), c.want...)
		check(t, Evidence{Records: []*Record{log, spec}}.Account(nil), c.want...)
	}
}

func TestEventsOfALiveJob(t *testing.T) {
	step := func(n, second int) string {
		return fmt.Sprintf(`"type":"step","step":%d,"time":"2026-03-02T10:00:%02dZ"`, n, second)
	}
	const raised = `"type":"error","source":"sdk","class":"exception","text":"KeyError: 'x'","time":"2026-03-02T10:00:10Z"`
	of := func(lines ...string) Account {
		return Evidence{Records: []*Record{recordOfLines(t, lines...)}}.Account(nil)
	}
	check(t, of(step(1, 9), raised, step(2, 11)), "outcome=crashed", "rank=0", "last_step=2")
	check(t, of(step(1, 9), raised, step(2, 30)), "outcome=unknown", "other_error~KeyError")
	check(t, of(raised, `"type":"heartbeat","bearing":"outlived"`), "outcome=unknown")
	check(t, of(raised, `"type":"job","state":"requeued"`, `"type":"job","attempt":1,"state":"running"`, raised), "outcome=running")

	stall := &event.Finding{Detected: time.Date(2026, 3, 2, 10, 0, 20, 0, time.UTC), Rank: new(2), Node: "n07"}
	check(t, Evidence{Records: []*Record{recordOfLines(t, step(1, 9), `"type":"job","state":"timeout"`)}, Stall: stall}.Account(nil), "outcome=hung", "rank=2", "node=n07")
	check(t, Evidence{Records: []*Record{recordOfLines(t, step(1, 9), step(2, 30))}, Stall: stall}.Account(nil), "outcome=unknown")
}

func TestARequeuedJobGoesOnInItsLog(t *testing.T) {
	log := "step 1 loss 2.5\nslurmstepd: error: *** JOB 7 ON n01 CANCELLED AT 2026-03-02T10:00:00 DUE TO PREEMPTION ***\n"
	for step := range 2 * graceSteps {
		log += fmt.Sprintf("step %d loss 2.5\n", step+2)
	}
	check(t, Evidence{Records: []*Record{recordOfLog("out", log+"Segmentation fault (core dumped)")}}.Account(nil), "diagnosis=segmentation_fault")
}

func FuzzAccountOfALog(f *testing.F) {
	for _, c := range logCases(f) {
		f.Add(strings.Join(c.logs, "\n"))
	}
	f.Fuzz(checkWhole)
}

func checkWhole(t *testing.T, text string) {
	a := Evidence{Records: []*Record{recordOfLog("out", text)}}.Account(nil)
	if a.Summary == "" || a.Outcome == Crashed && (a.Advice == "" || a.Blame == "" || a.Quote == "") || len(a.Quote) > event.MaxTextBytes {
		t.Errorf("%q: got %+v", text, a)
	}
}

func TestAnyMixOfLogsHasAWholeAccount(t *testing.T) {
	var lines []string
	for _, c := range logCases(t) {
		lines = append(lines, strings.Split(strings.Join(c.logs, "\n"), "\n")...)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var mix []string
		for range 1 + random.IntN(20) {
			from := random.IntN(len(lines))
			mix = append(mix, lines[from:min(len(lines), from+1+random.IntN(12))]...)
		}
		checkWhole(t, strings.Join(mix, "\n"))
	}
}
