//go:build corpus

package sources

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// firstErrors are the class of the first error in each file that has any.
var firstErrors = map[string]event.ErrorClass{
	"llmc-nan.log": event.ClassTimeLimit, "llmc-time-limit.log": event.ClassTimeLimit,
	"megatron-time-limit.err": event.ClassTimeLimit, "megatron-overflow-time-limit.out": event.ClassTimeLimit,
	"megatron-oom.err": event.ClassCUDAOOM, "hf-llava-oom-then-hang.out": event.ClassCUDAOOM, "torchtitan-oom.log": event.ClassCUDAOOM,
	"excerpt-ecc-crash.log": event.ClassECC, "excerpt-node-failure.log": event.ClassNodeFailure,
	// Half the ranks raise StopIteration, and the watchdog ends the others ten minutes later.
	"megatron-nccl-hang.err": event.ClassException,
}

func TestCorpusTrainingManifest(t *testing.T) {
	dir := filepath.Join(os.Getenv("JOBWATCH_CORPUS"), "training")
	manifest, err := os.ReadFile(filepath.Join(dir, "manifest.tsv"))
	if err != nil {
		t.Fatal(err)
	}
	var rows [][]string
	for line := range strings.Lines(string(manifest)) {
		rows = append(rows, strings.Split(line, "\t"))
	}
	for _, row := range rows[1:] {
		cell := func(name string) string { return row[slices.Index(rows[0], name)] }
		t.Run(cell("file"), func(t *testing.T) {
			var sink ingest.Collected
			if _, err := ReadPath(Settings{}, ingest.File{Name: filepath.Join(dir, cell("file"))}, &sink); err != nil || len(sink.Problems) > 0 {
				t.Fatal(err, sink.Problems)
			}
			var losses []event.Event
			var classes []event.ErrorClass
			for _, e := range sink.Events {
				if err := e.Validate(); err != nil {
					t.Fatal(err)
				}
				if _, ok := e.Values.Get(event.Loss); ok {
					losses = append(losses, e)
				} else if e.Type == event.TypeError {
					classes = append(classes, e.Class)
				}
			}
			got, want := "- - - -", strings.Join([]string{cell("n_loss_points"), cell("first_step"), cell("last_step"), "-"}, " ")
			if n := len(losses); n > 0 {
				last, _ := losses[n-1].Values.Get(event.Loss)
				labelled, _ := strconv.ParseFloat(cell("last_loss"), 64)
				got, want = fmt.Sprintf("%d %d %d %.7g", n, losses[0].Step, losses[n-1].Step, last), fmt.Sprintf("%s%.7g", want[:len(want)-1], labelled)
				if timed := !losses[n-1].Time.IsZero(); timed != (cell("has_wall_clock") == "yes") {
					t.Errorf("the last loss has a time: %v", timed)
				}
			}
			if got != want {
				t.Errorf("losses, first step, last step, last loss: got %s, want %s", got, want)
			}
			if first := append(classes, "")[0]; first != firstErrors[cell("file")] || len(classes) > 64 {
				t.Errorf("errors: got %v, want %q first", classes, firstErrors[cell("file")])
			}
			if strings.HasSuffix(cell("label"), "nccl-watchdog") && !slices.Contains(classes, event.ClassNCCLTimeout) {
				t.Errorf("no watchdog timeout among %v", classes)
			}
		})
	}
}

func TestCorpusOtherToolsShowNoProgress(t *testing.T) {
	for _, folder := range []string{"telemetry", "slurm-lab"} {
		err := filepath.WalkDir(filepath.Join(os.Getenv("JOBWATCH_CORPUS"), folder), func(path string, entry fs.DirEntry, err error) error {
			jobOutput := strings.HasSuffix(path, "-timelimit.log") || filepath.Base(filepath.Dir(path)) == "ddp" && filepath.Ext(path) != ".py"
			if err != nil || entry.IsDir() || jobOutput {
				return err
			}
			for _, format := range modelFormats(Settings{}) {
				content, err := os.ReadFile(path)
				if err != nil {
					return err
				}
				var sink ingest.Collected
				if format.Recognise(content[:min(len(content), ingest.HeadBytes)]) && format.Read(strings.NewReader(string(content)), ingest.File{}, &sink) == nil &&
					(len(sink.Events) > 0 || format.Name != trainlog.FormatName) {
					t.Errorf("%s was read as %s: %+v", path, format.Name, sink.Events[:min(1, len(sink.Events))])
				}
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}
