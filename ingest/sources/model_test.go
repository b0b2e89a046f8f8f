package sources

import (
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// stepsOf reads a log in testdata. Those named for a library or a program are its own output, and the others were written as cases.
func stepsOf(t *testing.T, name string) []event.Event {
	t.Helper()
	var read ingest.Collected
	if _, err := ReadPath(Settings{}, ingest.File{Name: filepath.Join("testdata", "logs", name)}, &read); err != nil || len(read.Problems) > 0 {
		t.Fatal(name, err, read.Problems)
	}
	return slices.DeleteFunc(read.Events, func(e event.Event) bool { return e.Type != event.TypeStep })
}

func valuesOf(steps []event.Event, signal event.Signal) (values []float64) {
	for _, e := range steps {
		if v, ok := e.Values.Get(signal); ok {
			values = append(values, v)
		}
	}
	return values
}

// describeStages gives each stage's work and steps, and the number, name and last value of its losses.
func describeStages(steps []event.Event) string {
	var all []string
	for len(steps) > 0 {
		n := slices.IndexFunc(steps, func(e event.Event) bool { return e.Stage.Number != steps[0].Stage.Number })
		if n < 0 {
			n = len(steps)
		}
		last := steps[n-1]
		text := fmt.Sprintf("%s: %d steps to %d", last.Stage.Work, n, last.Step)
		if last.PlannedSteps > 0 {
			text += fmt.Sprintf("/%d", last.PlannedSteps)
		}
		if losses := valuesOf(steps[:n], event.Loss); len(losses) > 0 {
			text += fmt.Sprintf(", %d of %s to %v", len(losses), last.Stage.Loss, losses[len(losses)-1])
		}
		if last.Stage.LossRises {
			text += ", which may rise"
		}
		all, steps = append(all, text), steps[n:]
	}
	return strings.Join(all, "; ")
}

func TestLogsGiveTheirStagesStepsAndLosses(t *testing.T) {
	for name, want := range map[string]string{
		"commas-look-like-csv.log":        "train: 40 steps to 40, 40 of loss to 2.075",
		"constant-zero-field.log":         "train: 12 steps to 12, 12 of loss_total_model to 3.5",
		"healthy-gan.log.gz":              "train: 400 steps to 1995/2000, 400 of Loss_G to 0.6749, which may rise",
		"hf-epoch-then-redraw.log":        "train: 3 steps to 101/240, 1 of loss to 2.1",
		"hf-evaluates-and-resumes.log.gz": "train: 120 steps to 120/120, 12 of loss to 1.553; train: 12 steps to 200/200, 8 of loss to 1.071",
		"hf-resumed.log.gz":               "train: 336 steps to 600/600, 40 of loss to 1.281",
		"hf-zero-loss-nan-norm.log.gz":    "train: 240 steps to 240/240, 24 of loss to 0",
		"lammps.log":                      "compute: 12 steps to 11000",
		"lammps-four-runs.log.gz":         "compute: 2 steps to 1; compute: 16 steps to 1501; compute: 11 steps to 2501; compute: 10 steps to 3501",
		"lightning-two-fits.log.gz":       "train: 120 steps to 120, 120 of train_loss to 0.0414; train: 120 steps to 120, 120 of train_loss to 0.0258",
		"loss-name-changes.log":           "train: 29 steps to 29, 27 of Margin Loss to 0.172",
		"loss-prefixed-names.log":         "train: 12 steps to 12, 12 of loss_sum_model to 79",
		"micro-losses.log":                "train: 20 steps to 20, 20 of loss to 2.15",
		"quiet.err":                       "train: 8 steps to 8, 8 of loss to 0.375",
		"quiet.out":                       "",
		"second-model.log.gz":             "train: 150 steps to 150, 150 of loss to 0.0457; train: 150 steps to 150, 150 of loss to 0.0488",
		"tuple-is-no-loss.log":            "compute: 42 steps to 44",
		"validation-bar-glued.log":        "train: 12 steps to 11, 12 of loss to 0.167",
	} {
		if got := describeStages(stepsOf(t, name)); got != want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, want)
		}
	}
}

func TestAPauseOrAResumeDoesNotChangeThePace(t *testing.T) {
	for name, pauses := range map[string]int{"pause-in-tqdm-rate.log.gz": 2, "hf-resumed.log.gz": 0, "hf-evaluates-and-resumes.log.gz": 3} {
		seconds := valuesOf(stepsOf(t, name), event.StepSeconds)
		usual := slices.Sorted(slices.Values(seconds))[len(seconds)/2]
		if odd := slices.DeleteFunc(seconds, func(s float64) bool { return s > usual/1.5 && s < usual*1.5 }); len(odd) != pauses {
			t.Errorf("%s: steps take %v, but for %v; want one such for each of %d pauses", name, usual, odd, pauses)
		}
	}
}

func TestTimestampsShowASlowdownThatTheJobsTimerDoesNot(t *testing.T) {
	steps := stepsOf(t, "pauses-outside-timer.log.gz")
	mean := func(steps []event.Event) (sum float64) {
		for _, seconds := range valuesOf(steps, event.StepSeconds) {
			sum += seconds
		}
		return sum / float64(len(steps))
	}
	if ratio := mean(steps[400:]) / mean(steps[1:101]); math.Abs(ratio-1.3) > 0.05 {
		t.Errorf("the last steps take %v times as long as the first", ratio)
	}
}

func TestAZeroLossKeepsItsNaNNorm(t *testing.T) {
	steps := stepsOf(t, "hf-zero-loss-nan-norm.log.gz")
	last := steps[len(steps)-1].Values
	loss, hasLoss := last.Get(event.Loss)
	if norm, _ := last.Get(event.GradNorm); !hasLoss || loss != 0 || !math.IsNaN(norm) {
		t.Errorf("got %v", last)
	}
}

func TestMidnightShowsWhichFieldIsTheDay(t *testing.T) {
	if got := stepsOf(t, "day-first-date.log")[0].Time.Format(time.DateOnly); got != "2025-09-23" {
		t.Errorf("the first step is on %s", got)
	}
}

func TestAnEmptyFileIsNoError(t *testing.T) {
	if _, err := Read(Settings{}, strings.NewReader("\n"), ingest.File{Name: "job.err"}, &ingest.Collected{}); err != nil {
		t.Error(err)
	}
}

// A live log is flushed between a bar's redraws, and so reads each of them twice.
func TestALiveLogGivesTheStagesOfTheSavedOne(t *testing.T) {
	for _, name := range []string{"hf-evaluates-and-resumes.log.gz", "hf-resumed.log.gz", "lightning-two-fits.log.gz", "lammps-four-runs.log.gz"} {
		file, err := os.Open(filepath.Join("testdata", "logs", name))
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		plain, err := Gunzip(file)
		if err != nil {
			t.Fatal(err)
		}
		text, err := io.ReadAll(plain)
		if err != nil {
			t.Fatal(err)
		}
		var steps []event.Event
		log := trainlog.New(trainlog.Settings{}, trainlog.Options{Now: time.Now}, func(e event.Event) {
			if e.Type == event.TypeStep {
				steps = append(steps, e)
			}
		})
		stream := log.Stream()
		for i, draw := range strings.Split(string(text), "\r") {
			fmt.Fprint(stream, "\r", draw)
			if i%7 == 0 {
				log.Flush()
			}
		}
		stream.Close()
		ends := func(steps []event.Event) map[int]int64 {
			last := map[int]int64{}
			for _, e := range steps {
				last[e.Stage.Number] = e.Step
			}
			return last
		}
		if got, want := ends(steps), ends(stepsOf(t, name)); !maps.Equal(got, want) {
			t.Errorf("%s: the stages end at %v, want %v", name, got, want)
		}
	}
}
