//go:build corpus

package detectors_test

import (
	"context"
	"encoding/csv"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/detectors"
	"github.com/jobwatch-hpc/jobwatch/detectors/detect"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/replay"
)

func corpusRows(t *testing.T, path string, comma rune) (rows []map[string]string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(os.Getenv("JOBWATCH_CORPUS"), path))
	if err != nil {
		t.Fatalf("JOBWATCH_CORPUS must name the corpus: %v", err)
	}
	// No cell is quoted, but the evidence holds quotation marks.
	reader := csv.NewReader(strings.NewReader(strings.ReplaceAll(string(text), `"`, "'")))
	reader.Comma = comma
	lines, err := reader.ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range lines[1:] {
		row := map[string]string{}
		for i, name := range lines[0] {
			row[name] = line[i]
		}
		rows = append(rows, row)
	}
	return rows
}

// corpusJob reads the logs that share a file's stem, merged as a replay merges them.
func corpusJob(t *testing.T, name string) (events []event.Event) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(os.Getenv("JOBWATCH_CORPUS"), "training", sources.Stem(name)+".*"))
	var inputs []replay.Input
	for _, path := range paths {
		inputs = append(inputs, func(_ context.Context, sink ingest.Sink) error {
			_, err := sources.ReadPath(sources.Settings{}, ingest.File{Name: path}, sink)
			return err
		})
	}
	replay.Merge(t.Context(), inputs, func(e event.Event) {
		e.Values = slices.Clone(e.Values)
		events = append(events, e)
	}, func(error) {})
	if len(events) == 0 {
		t.Errorf("%s gave no events", name)
	}
	return events
}

func replayed(events []event.Event) (warnings, notes []event.Finding) {
	player := replay.NewPlayer(engine.New(engine.DefaultSettings()))
	for _, e := range events {
		player.Play(e)
	}
	for _, incident := range player.Finish() {
		for _, f := range incident.Findings {
			if f.Severity == event.Info {
				notes = append(notes, f)
			} else {
				warnings = append(warnings, f)
			}
		}
	}
	return warnings, notes
}

func listed(findings []event.Finding) (text string) {
	for _, f := range findings {
		text += fmt.Sprintf("\n\t%s %s", f.Kind, f.Variant)
		if f.DetectedStep != nil {
			text += fmt.Sprintf(" steps %d-%d", *f.OnsetStep, *f.DetectedStep)
		}
		text += fmt.Sprintf(": %s %.90q", f.Headline, f.Quote)
	}
	return text
}

// rightFindings gives, for each label, the kinds, error classes or words that show it found.
var rightFindings = map[string][]string{
	"nonfinite": {"loss_nonfinite", "loss_divergence"}, "nonfinite:grad-norm": {"gradient_anomaly"},
	"divergence": {"loss_divergence"}, "spike": {"loss_spike"}, "slowdown": {"step_slowdown"},
	"hang": {"timed out in a NCCL"}, "hang:nccl-watchdog": {"timed out in a NCCL"},
	"crash:time-limit": {"time_limit"}, "crash:cuda-oom": {"cuda_oom"}, "crash:ecc": {"ecc"}, "crash:node-failure": {"node_failure"},
}

func TestCorpusTrainingRuns(t *testing.T) {
	for _, row := range corpusRows(t, "training/manifest.tsv", '\t') {
		name, label := row["file"], row["label"]
		if label == "format-only" || strings.Contains(row["evidence"], "too short to give a baseline") {
			continue
		}
		warnings, notes := replayed(corpusJob(t, name))
		t.Logf("%s (%s): %d notes%s", name, label, len(notes), listed(warnings))
		if label == "crash:time-limit" {
			warnings = notes // A time limit is recorded and not sent.
		}
		found := slices.ContainsFunc(warnings, func(f event.Finding) bool {
			said := fmt.Sprint(f.Kind, f.Variant, f.Headline, f.Summary)
			return slices.ContainsFunc(rightFindings[label], func(words string) bool { return strings.Contains(said, words) })
		})
		if label == "healthy" && len(warnings) > 0 || label != "healthy" && !found {
			t.Errorf("%s is labelled %s, and gave:%s", name, label, listed(warnings))
		}
	}
}

// firstWarning runs a job's detectors until they warn of the kind, and returns the index of the event that did it.
func firstWarning(events []event.Event, kind event.Kind, rank int) (index int, found bool) {
	var job detect.Job
	check := detectors.DefaultSettings().Set().NewCheck(func(f event.Finding) {
		found = found || f.Kind == kind && f.Severity != event.Info && (f.Rank == nil || *f.Rank == rank)
	})
	for i := range events {
		job.Observe(check, &events[i])
		if found {
			return i, true
		}
	}
	return 0, false
}

// scaled multiplies a signal from one event on, by a factor that depends on the records since.
func scaled(events []event.Event, from int, signal event.Signal, rank int, factor func(int) float64) []event.Event {
	events = slices.Clone(events)
	n := 0
	for i := from; i < len(events); i++ {
		if v, ok := events[i].Values.Get(signal); ok && events[i].Rank == rank {
			events[i].Values = slices.Clone(events[i].Values)
			events[i].Values.Set(signal, v*factor(n))
			n++
		}
	}
	return events
}

func constant(factor float64) func(int) float64 { return func(int) float64 { return factor } }

func growing(rate float64) func(int) float64 {
	return func(n int) float64 { return math.Pow(1+rate, float64(n)) }
}

type tally struct {
	tries  int
	delays []int
}

func (y *tally) add(delay int, found bool) {
	if y.tries++; found {
		y.delays = append(y.delays, delay)
	}
}

func (y *tally) check(t *testing.T, name string, least float64) {
	t.Helper()
	slices.Sort(y.delays)
	median := 0
	if len(y.delays) > 0 {
		median = y.delays[len(y.delays)/2]
	}
	t.Logf("%s: found %d of %d, median delay %d records", name, len(y.delays), y.tries, median)
	if y.tries == 0 || float64(len(y.delays)) < least*float64(y.tries) {
		t.Errorf("%s: found %d of %d, want a share of %v", name, len(y.delays), y.tries, least)
	}
}

func TestCorpusInjectedFaults(t *testing.T) {
	var runs [][]event.Event
	for _, row := range corpusRows(t, "training/manifest.tsv", '\t') {
		if row["label"] == "healthy" {
			runs = append(runs, corpusJob(t, row["file"]))
		}
	}
	for _, fault := range []struct {
		name   string
		kind   event.Kind
		signal event.Signal
		factor func(int) float64
		// records is how long the fault is given, and least the share that must be found.
		records int
		least   float64
	}{
		{"steps 20% slower", "step_slowdown", event.StepSeconds, constant(1.2), 400, 0.9},
		{"steps 0.05% slower a record", "step_slowdown", event.StepSeconds, growing(0.0005), 2000, 0.8},
		{"loss 5 times higher", "loss_spike", event.Loss, constant(5), 10, 0.9},
		{"loss 5 times higher, excess halving in 3 records", "loss_spike", event.Loss, func(n int) float64 { return 1 + 4*math.Exp2(-float64(n)/3) }, 10, 0.7},
		{"loss up 0.5% a record", "loss_divergence", event.Loss, growing(0.005), 300, 0.85},
		{"loss up 0.1% a record", "loss_divergence", event.Loss, growing(0.001), 300, 0.4},
		{"gradients 20 times larger", "gradient_anomaly", event.GradNorm, constant(20), 10, 0.85},
		{"gradients zero", "gradient_anomaly", event.GradNorm, constant(0), 10, 1},
	} {
		random := rand.New(rand.NewPCG(7, 11))
		var y tally
		for _, run := range runs {
			steps := slices.DeleteFunc(slices.Clone(run), func(e event.Event) bool {
				v, _ := e.Values.Get(fault.signal)
				return e.Type != event.TypeStep || v <= 0
			})
			if len(steps) > 0 {
				last := steps[len(steps)-1]
				steps = slices.DeleteFunc(steps, func(e event.Event) bool { return e.Rank != last.Rank || e.Attempt != last.Attempt })
			}
			const baseline = 50
			for try := 0; try < 10 && len(steps) > baseline+fault.records; try++ {
				at := baseline + random.IntN(len(steps)-baseline-fault.records)
				from := max(at-1000, 0)
				i, found := firstWarning(scaled(steps[from:at+fault.records], at-from, fault.signal, steps[0].Rank, fault.factor), fault.kind, 0)
				y.add(from+i-at+1, found)
			}
		}
		y.check(t, fault.name, fault.least)
	}
}

// workerTimes reads a series of batch times, one for each worker every 10 s, as compute times.
func workerTimes(t *testing.T, name string) (events []event.Event) {
	for _, row := range corpusRows(t, "telemetry/series/"+name, ',') {
		rank, _ := strconv.Atoi(row["worker"])
		second, _ := strconv.ParseInt(row["time"], 10, 64)
		value, err := strconv.ParseFloat(row["batch_time_norm"], 64)
		if err != nil {
			t.Fatal(err)
		}
		events = append(events, event.Event{
			Type: event.TypeStep, Source: event.SourceSDK, Job: "1", Time: time.Unix(seriesStart+second, 0), Rank: rank, Step: second / 10,
			Values: event.Values{{Signal: event.ComputeSeconds, Number: value / 100}},
		})
	}
	return events
}

const seriesStart = 1_800_000_000

func TestCorpusStragglers(t *testing.T) {
	type stretch struct{ rank, from, to int64 }
	for name, c := range map[string]struct{ want, allowed []stretch }{
		"pai-job1-short-straggler.csv": {want: []stretch{{6, 1780, 1881}}},
		"pai-job2-steady-skew.csv":     {},
		"pai-job4-lasting-stragglers.csv": {
			want: []stretch{{5, 18600, 18800}, {6, 18600, 18800}},
			// The labels mark only what passes 50%. These workers are 20 to 40% slower than before: 6 for an hour,
			// 7 and 8 for ten minutes, and 5 for barely one.
			allowed: []stretch{{6, 1100, 4600}, {7, 17300, 18000}, {8, 17300, 18000}, {5, 4000, 4100}},
		},
	} {
		warnings, _ := replayed(workerTimes(t, name))
		within := func(f event.Finding, s stretch) bool {
			second := f.Detected.Unix() - seriesStart
			return f.Kind == "straggler" && int64(*f.Rank) == s.rank && second >= s.from && second <= s.to
		}
		t.Logf("%s:%s", name, listed(warnings))
		for _, s := range c.want {
			if !slices.ContainsFunc(warnings, func(f event.Finding) bool { return within(f, s) }) {
				t.Errorf("%s: worker %d was not found", name, s.rank)
			}
		}
		for _, f := range warnings {
			if !slices.ContainsFunc(slices.Concat(c.want, c.allowed), func(s stretch) bool { return within(f, s) }) {
				t.Errorf("%s: false alarm:%s", name, listed([]event.Finding{f}))
			}
		}
	}
}

func TestCorpusInjectedStragglers(t *testing.T) {
	const workers, samples = 10, 30
	quiet := [][]event.Event{workerTimes(t, "pai-job1-short-straggler.csv")[:1700], workerTimes(t, "pai-job2-steady-skew.csv")}
	for _, fault := range []struct {
		name          string
		factor, least float64
		fromStart     bool
	}{{"+50%", 1.5, 0.95, false}, {"+30%", 1.3, 0.8, false}, {"+20%", 1.2, 0.2, false}, {"+80% from its start", 1.8, 0.5, true}} {
		random := rand.New(rand.NewPCG(7, 11))
		var y tally
		for try := range 60 {
			series := quiet[try%2]
			at, rank := workers*(samples+random.IntN(len(series)/workers-2*samples)), random.IntN(workers)
			if fault.fromStart {
				series, at = series[at:], 0
			}
			i, found := firstWarning(scaled(series[:at+workers*samples], at, event.ComputeSeconds, rank, constant(fault.factor)), "straggler", rank)
			y.add((i-at)/workers+1, found)
		}
		y.check(t, "one worker "+fault.name, fault.least)
	}
}
