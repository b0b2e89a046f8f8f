package recording

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors/gpu"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/examples/scenes"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/jobs"
)

var start = time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)

func build(t testing.TB, h Header, events []event.Event) []byte {
	var b Builder
	for _, e := range events[1:] {
		b.Add(e)
	}
	file, err := b.Finish(h, events[0])
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func read(file []byte) (h Header, events []event.Event, err error) {
	h, err = Each(file, func(e *event.Event) { events = append(events, *e) })
	return h, events, err
}

func TestDamageCostsOnlyWhatFollowsIt(t *testing.T) {
	events := slices.Repeat(scenes.HotGPU(start), 6)
	header := Header{Settings: engine.DefaultSettings(), Omitted: []string{"nothing"}}
	file := build(t, header, events)
	if h, got, err := read(file); err != nil || !reflect.DeepEqual(got, events) || !reflect.DeepEqual(h, header) {
		t.Fatalf("a whole file gave %d of %d events, %+v, %v", len(got), len(events), h, err)
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 40 {
		at := len(magic) + 2 + random.IntN(len(file)-len(magic)-2)
		flipped := slices.Clone(file)
		flipped[at] ^= 1 << random.IntN(8)
		for _, damaged := range [][]byte{file[:at], flipped} {
			_, got, err := read(damaged)
			if err == nil || !strings.Contains(err.Error(), "at byte") || len(got) > 0 && !reflect.DeepEqual(got, events[:len(got)]) || at > len(file)*3/4 && len(got) < frameSize {
				t.Fatalf("damage at byte %d of %d gave %d events and %v", at, len(file), len(got), err)
			}
		}
	}
	for content, want := range map[string]string{magic + "3\n": "has format 3", "hello\n": "not a recording", string(file) + "x": "follows its end"} {
		if _, _, err := read([]byte(content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func stacksOf(job string, at time.Time, own string) event.Event {
	return event.Event{Type: event.TypeStacks, Time: at, Job: job, Node: "n01", Processes: &event.Processes{Problem: own, Groups: []event.RankGroup{{
		Ranks: []int{0}, Mount: "/" + own, Own: own, Frames: []string{"all_reduce (distributed_c10d.py:9)", own, "init_process_group " + own},
	}}}}
}

// shared is a recording of a node that accounts vision and speech share. Whatever is speech's has "speech" in it, or the value 777.
func shared(t *testing.T) []byte {
	events := scenes.HotGPU(start)
	theirs := event.Values{{Signal: event.GPUPower, Number: 777}}
	for i, e := range events {
		if e.Type == event.TypeDevice && !e.Time.Before(start.Add(34*time.Minute)) {
			events[i].Values = theirs
		}
	}
	at := start.Add(10 * time.Minute)
	events = append(events,
		event.Event{Type: event.TypeJob, Time: start, Job: "speech-1", Spec: &event.JobSpec{State: event.StateRunning, User: "u2002", Account: "speech", Nodes: map[string][]string{"n01": {"2"}}}},
		event.Event{Type: event.TypeDevice, Time: at, Node: "n01", Device: "2", UUID: "GPU-speech", Values: theirs},
		event.Event{Type: event.TypeDevice, Time: at, Node: "speech-node", Device: "0", Values: theirs},
		event.Event{Type: event.TypeDevice, Time: at, Node: "n01", Device: "/proj/speech", Values: event.Values{{Signal: event.FSFree, Number: 1}}},
		event.Event{Type: event.TypeDevice, Time: at, Node: "n01", Device: "lustre", Job: "speech-1", Values: event.Values{{Signal: event.FSMetadataOps, Number: 777}}},
		event.Event{Type: event.TypeStep, Time: at, Job: "speech-1", Values: event.Values{{Signal: event.Loss, Number: math.Pi}}},
		event.Event{Type: event.TypeError, Time: at, Job: "speech-unknown", Text: "speech"},
		event.Event{Type: event.TypeHealth, Time: at, Node: "n01", Source: "fs-probe", Status: event.StatusFailed, Text: "/proj/speech is gone"},
		event.Event{Type: event.TypeCommand, Job: "speech-1", Command: &event.Command{Action: event.ActionSubscribe, Channel: "slack", To: "#speech"}},
		event.Event{Type: event.TypeCommand, Node: "n01", Command: &event.Command{Action: event.ActionSilence, Note: "speech"}},
		event.Event{Type: event.TypeCommand, Job: "4242", Command: &event.Command{Action: event.ActionSubscribe, Channel: "slack", To: "#mine"}},
		stacksOf("speech-1", at, "speech (speech.py:1)"), stacksOf("4242", at, "pretrain (vision.py:7)"),
		// The id of vision's job is used again.
		event.Event{Type: event.TypeJob, Time: start.Add(time.Hour), Job: "4242", Spec: &event.JobSpec{State: event.StateRunning, User: "u2002", Account: "speech"}},
		event.Event{Type: event.TypeError, Time: start.Add(2 * time.Hour), Job: "4242", Text: "speech"},
		stacksOf("4242", start.Add(2*time.Hour), "speech (speech.py:2)"),
	)
	var timeline jobs.Timeline
	for _, e := range events {
		if e.Type == event.TypeJob {
			timeline.Record(&e)
		}
	}
	h := Header{Settings: engine.DefaultSettings(), Nodes: []string{"n01", "speech-node"}, Incident: &incident.Incident{
		ID: "1", Title: "speech and vision", Findings: []event.Finding{{Kind: "gpu_throttling", Node: "n01", Device: "1"}, {
			Kind: "training_stalled", Job: "speech-1", Stacks: stacksOf("", at, "speech (speech.py:1)").Processes.Groups,
		}},
	}}
	for _, run := range timeline.Runs {
		h.Runs = append(h.Runs, *run)
		h.Incident.Jobs = append(h.Incident.Jobs, incident.Job{Job: run.Job, Run: run.Key, User: run.User, Account: run.Account, Findings: []int{0}})
	}
	for i := range h.Incident.Jobs {
		if job := &h.Incident.Jobs[i]; job.Job == "speech-1" {
			job.Findings = []int{0, 1}
		}
	}
	h.Settings.Detectors.GPUFault.Expect = []gpu.Expected{{Nodes: "speech-*"}}
	routing := &h.Settings.Alerting
	routing.Operators.Slack = route.List{"#speech-and-all-oncall"}
	routing.Accounts = map[string]route.Contact{"vis*": {Slack: route.List{"#vision"}}, "speech": {Slack: route.List{"#speech"}}}
	routing.Users = map[string]route.Contact{"u2002": {Email: route.List{"speech@example.org"}}}
	return build(t, h, events)
}

// text is all that a recording holds.
func text(t *testing.T, file []byte, err error) string {
	t.Helper()
	h, events, readErr := read(file)
	header, _ := json.Marshal(h)
	lines, linesErr := scenes.Lines(events)
	if err := errors.Join(err, readErr, linesErr); err != nil {
		t.Fatal(err)
	}
	return string(header) + string(lines)
}

func TestAUsersViewHoldsNothingOfAnotherAccount(t *testing.T) {
	file, err := For(shared(t), incident.Viewer{User: "lead", Accounts: []string{"vision"}})
	all := text(t, file, err)
	for _, theirs := range []string{"speech", "u2002", `"4300"`, ":777"} {
		if i := strings.Index(all, theirs); i >= 0 {
			t.Errorf("the view holds %q: %s", theirs, all[max(0, i-200):min(len(all), i+100)])
		}
	}
	for _, own := range []string{"#vision", "u1001", `"gpu_sm_clock_mhz":1200`, `"loss"`, `"status":"stopped"`, "other accounts' jobs", "vision.py:7"} {
		if !strings.Contains(all, own) {
			t.Errorf("the view lacks %s", own)
		}
	}
	if _, err := For(shared(t), incident.Viewer{User: "stranger"}); !errors.Is(err, ErrNotTheirs) {
		t.Errorf("a stranger's view gave %v", err)
	}
}

func TestAnAnonymousRecordingHoldsNoName(t *testing.T) {
	file, err := Anonymise(shared(t))
	all := text(t, file, err)
	for _, name := range []string{"speech", "vision", "u1001", `"4242"`, "n01", "pretrain", "#mine", "example.org"} {
		if strings.Contains(all, name) {
			t.Errorf("it holds %q", name)
		}
	}
	if !strings.Contains(all, `"node1":["0","1"]`) {
		t.Error("it has lost who held what")
	}
	if !strings.Contains(all, `"frames":["all_reduce (distributed_c10d.py:9)","frame1","frame2"],"own":"frame1"`) {
		t.Error("it has lost the shape of the stacks")
	}
}

func FuzzRead(f *testing.F) {
	f.Add([]byte(`{"runs":[{"key":"1/0","job":"1","user":"u"}]}`), []byte{8, 1})
	f.Add([]byte(`{"runs":[{"user":"u"}],"settings":{"Alerting":{"Users":{"u":{"Email":["a"]}},"Alerts":{"Wait":1}}}}`), []byte{8, 1})
	f.Fuzz(func(t *testing.T, header, batch []byte) {
		var b Builder
		// The frames are sealed here, or no change would get past a checksum.
		file := b.appendFrame(b.appendFrame(b.appendFrame([]byte(magic+"1\n"), frameHeader, header), frameEvents, batch), frameEnd, nil)
		for _, content := range [][]byte{file, append([]byte(magic+"1\n"), batch...)} {
			if view, err := For(content, incident.Viewer{User: "u"}); err == nil {
				if _, err := Open(bytes.NewReader(view)); err != nil {
					t.Errorf("a view cannot be read: %v", err)
				}
			}
		}
	})
}

func TestAStormOf20000JobsHasARecording(t *testing.T) {
	h := Header{Incident: &incident.Incident{ID: "storm"}}
	for range 20_000 {
		h.Incident.Findings = append(h.Incident.Findings, event.Finding{Summary: strings.Repeat("x", 1300)})
	}
	if got, _, err := read(build(t, h, []event.Event{{Type: event.TypeTick, Time: start}})); err != nil || len(got.Incident.Findings) != 20_000 {
		t.Errorf("it cannot be read whole: %v", err)
	}
}
