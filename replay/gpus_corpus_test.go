//go:build corpus

package replay

import (
	"compress/gzip"
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/eventlines"
)

// TestCorpusThrottledGPUs plays real GPUs that give no reason bits, from the folder of cases beside the corpus.
func TestCorpusThrottledGPUs(t *testing.T) {
	for name, want := range map[string][]string{"a30-hot-1": {"0"}, "a30-hot-2": {"0", "1"}, "a40-at-80c": {"2"}} {
		input := func(_ context.Context, sink ingest.Sink) error {
			file, err := os.Open(filepath.Join(os.Getenv("JOBWATCH_CORPUS"), "..", "cases", "devices", name+".jsonl.gz"))
			if err != nil {
				return err
			}
			defer file.Close()
			lines, err := gzip.NewReader(file)
			if err != nil {
				return err
			}
			return eventlines.Format().Read(lines, ingest.File{Name: name}, sink)
		}
		var throttled []string
		for _, incident := range run(t, engine.DefaultSettings(), input) {
			for _, f := range incident.Findings {
				if throttled = append(throttled, f.Device); f.Kind != "gpu_throttling" || f.Waste > 0.3 {
					t.Errorf("%s: %+v", name, f)
				}
			}
		}
		if slices.Sort(throttled); !slices.Equal(throttled, want) {
			t.Errorf("%s: GPUs %q were found throttled, want %q", name, throttled, want)
		}
	}
}
