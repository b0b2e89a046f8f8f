package replay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/examples/scenes"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/replay/recording"
)

var start = time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)

func inputOf(events []event.Event, failure error) Input {
	return func(_ context.Context, sink ingest.Sink) error {
		for _, e := range events {
			sink.Emit(e)
		}
		return failure
	}
}

func run(t testing.TB, s engine.Settings, inputs ...Input) []incident.Incident {
	player := NewPlayer(engine.New(s))
	if err := errors.Join(Merge(t.Context(), inputs, player.Play, func(err error) { t.Error(err) })...); err != nil {
		t.Fatal(err)
	}
	return player.Finish()
}

func TestCompareShowsWhatAnotherHoldTimeChanges(t *testing.T) {
	under := func(sustain time.Duration, slowdowns bool) []incident.Incident {
		s := engine.DefaultSettings()
		s.Detectors.GPUThrottling.Sustain, s.Detectors.StepSlowdown.Disabled = sustain, !slowdowns
		return run(t, s, inputOf(scenes.HotGPU(start), nil))
	}
	usual, later, never := under(30*time.Second, true), under(time.Minute, true), under(time.Hour, false)
	for _, c := range []struct {
		before, after []incident.Incident
		change        string
		seconds       float64
		shown         string
	}{
		{usual, usual, Same, 0, "1 the same"}, {usual, later, Later, 30, "later by 30s"}, {later, usual, Earlier, -30, "earlier by 30s"},
		{usual, never, Lost, 0, "1 lost"}, {never, usual, Gained, 0, "1 gained"},
	} {
		changes := Compare(c.before, c.after)
		var out strings.Builder
		if err := WriteChanges(&out, changes); err != nil || len(changes) != 1 || changes[0].Change != c.change || changes[0].Seconds != c.seconds || !strings.Contains(out.String(), c.shown) {
			t.Errorf("want %s by %g s, got %v: %s", c.change, c.seconds, err, &out)
		}
	}
}

func TestHowEventsAreSpreadOverFilesChangesNothing(t *testing.T) {
	want := run(t, engine.DefaultSettings(), inputOf(scenes.HotGPU(start), nil))
	files := map[string][]event.Event{}
	for _, e := range scenes.HotGPU(start) {
		files[string(e.Type)+e.Device] = append(files[string(e.Type)+e.Device], e)
	}
	slices.Reverse(files["job"]) // A scheduler lists jobs in no order of time.
	inputs := []Input{inputOf(files["job"], nil), inputOf(files["step"], nil), inputOf(files["device0"], nil), inputOf(files["device1"], nil)}
	random := rand.New(rand.NewPCG(1, 1))
	for range 8 {
		random.Shuffle(len(inputs), reflect.Swapper(inputs))
		if got := run(t, engine.DefaultSettings(), inputs...); len(got) != 1 || !reflect.DeepEqual(got[0].Findings, want[0].Findings) || got[0].Jobs[0].User != "u1001" {
			t.Fatalf("got %+v\nwant %+v", got, want)
		}
	}
}

func TestTheEndOfAFileIsNoEvidence(t *testing.T) {
	healthy := slices.DeleteFunc(scenes.HotGPU(start), func(e event.Event) bool { return e.Time.After(start.Add(15 * time.Minute)) })
	var longer []event.Event
	for n := range 360 {
		longer = append(longer, event.Event{Type: event.TypeDevice, Time: start.Add(time.Duration(n) * 10 * time.Second), Node: "n02", Device: "0", Values: event.Values{{Signal: event.GPUPower, Number: float64(60 + n%5)}}})
	}
	if found := run(t, engine.DefaultSettings(), inputOf(healthy, nil), inputOf(longer, nil)); len(found) > 0 {
		t.Errorf("found %s", found[0].Title)
	}
}

func TestAnInputThatBreaksGivesWhatItHad(t *testing.T) {
	broken, player := errors.New("broken"), NewPlayer(engine.New(engine.DefaultSettings()))
	failures := Merge(t.Context(), []Input{inputOf(nil, nil), inputOf(scenes.HotGPU(start)[:550], broken)}, player.Play, nil)
	var out strings.Builder
	if err := WriteTimeline(&out, player.Finish()); err != nil || failures[0] != nil || !errors.Is(failures[1], broken) || !strings.Contains(out.String(), "still open") {
		t.Errorf("failures %v, timeline %s", failures, &out)
	}
}

func TestTheTimelineSaysWhatWhenWhyAndWhose(t *testing.T) {
	s, events := engine.DefaultSettings(), scenes.HotGPU(start)
	s.Alerting.Site.MailDomain = "example.org"
	for _, e := range events {
		if e.Job == "4242" && e.Spec != nil {
			e.Spec.Account = "vi\x1b[2Jsion"
		}
	}
	var out strings.Builder
	if err := WriteTimeline(&out, run(t, s, inputOf(events, nil))); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"began      2026-03-02 10:20:00 UTC", "detected   10:20:30 (+30s)", "gpu_throttling, the probable cause",
		"owned by u1001 in account vi [2Jsion", "would tell u1001@example.org",
	} {
		if !strings.Contains(out.String(), want) || strings.Contains(out.String(), " \n") {
			t.Errorf("no %q, or a line ends in a space, in\n%s", want, &out)
		}
	}
}

func TestAWithdrawnIncidentIsNotStillOpen(t *testing.T) {
	var out strings.Builder
	err := WriteTimeline(&out, []incident.Incident{{State: incident.StateResolved, Outcome: incident.OutcomeWithdrawn}})
	if err != nil || !strings.Contains(out.String(), "withdrawn  later news") || strings.Contains(out.String(), "still open") {
		t.Errorf("%v:\n%s", err, out.String())
	}
}

// BenchmarkRecording replays ten minutes of 512 busy GPUs, each with 16 signals a sample, from the file's bytes to the incidents.
func BenchmarkRecording(b *testing.B) {
	var out recording.Builder
	samples, random := 0, rand.New(rand.NewPCG(1, 1))
	for second := range 600 {
		at := start.Add(time.Duration(second) * time.Second)
		out.Add(event.Event{Type: event.TypeTick, Time: at, Arrived: at})
		for gpu := 0; gpu < 512 && second%5 == 0; gpu++ {
			node := fmt.Sprint("n", gpu/8)
			if second == 0 && gpu%8 == 0 {
				out.Add(event.Event{Type: event.TypeJob, Time: at, Arrived: at, Job: node, Spec: &event.JobSpec{State: event.StateRunning, Nodes: map[string][]string{node: strings.Split("01234567", "")}}})
			}
			e := event.Event{Type: event.TypeDevice, Time: at, Arrived: at, Node: node, Device: strconv.Itoa(gpu % 8)}
			for signal, value := range map[event.Signal]float64{
				event.GPUUtilization: 0.9, event.GPUSMActive: 0.8, event.GPUSMOccupancy: 0.4, event.GPUMemoryBandwidth: 0.5,
				event.GPUTemperature: 65, event.GPUMemoryTemperature: 70, event.GPUPower: 600, event.GPUSMClock: 1900,
			} {
				e.Values.Set(signal, value*(1+float64(random.IntN(30))/1000))
			}
			slices.SortFunc(e.Values, func(a, b event.Value) int { return int(a.Signal) - int(b.Signal) })
			for _, signal := range []event.Signal{
				event.GPUThrottleReasons, event.GPUECCCorrected, event.GPUECCUncorrected, event.GPUPCIeReplays,
				event.GPUNVLinkErrors, event.GPURemapPending, event.GPURemapFailed, event.GPUThermalViolation,
			} {
				e.Values.Set(signal, 0)
			}
			samples += len(e.Values)
			out.Add(e)
		}
	}
	file, err := out.Finish(recording.Header{})
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		run(b, engine.DefaultSettings(), func(_ context.Context, sink ingest.Sink) error {
			return recording.Format().Read(bytes.NewReader(file), ingest.File{}, sink)
		})
	}
	b.ReportMetric(float64(samples*b.N)/b.Elapsed().Seconds(), "samples/s")
	b.ReportMetric(float64(len(file))/float64(samples), "bytes/sample")
}
