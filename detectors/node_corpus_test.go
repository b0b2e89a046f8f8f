//go:build corpus

package detectors

import (
	"encoding/csv"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// TestCorpusHealthyGPUsAreSilent plays real GPUs that warm up or run at their power cap. None has reason bits.
func TestCorpusHealthyGPUsAreSilent(t *testing.T) {
	type columns struct{ every, utilization, clock, celsius, watts int }
	capped := columns{2, 5, 4, 3, 2}
	for name, at := range map[string]columns{
		"rtxpro6000-cap-300w.csv": capped, "rtxpro6000-cap-400w.csv": capped, "rtxpro6000-cap-600w.csv": capped,
		"rtx6000ada-warmup-a.csv": {1, 4, 9, 3, 13}, "rtx6000ada-warmup-b.csv": {1, 6, 11, 3, 15},
	} {
		text, err := os.ReadFile(filepath.Join(os.Getenv("JOBWATCH_CORPUS"), "telemetry", "series", name))
		if err != nil {
			t.Fatal(err)
		}
		rows, err := csv.NewReader(strings.NewReader(string(text))).ReadAll()
		if err != nil || len(rows) < 50 {
			t.Fatalf("%s: %d rows, %v", name, len(rows), err)
		}
		rows = rows[1:]
		for _, every := range []int{2, 10, 30, 60} {
			r := newRig(t, every)
			r.run(len(rows)*at.every, func(r *rig) {
				cell := func(column int) float64 {
					v, err := strconv.ParseFloat(strings.TrimSpace(rows[r.now/at.every][column]), 64)
					if err != nil {
						t.Fatal(err)
					}
					return v
				}
				r.sample("0", event.GPUUtilization, cell(at.utilization)/100, event.GPUSMClock, cell(at.clock),
					event.GPUTemperature, cell(at.celsius), event.GPUPower, cell(at.watts))
			})
			if len(r.reports) > 0 {
				t.Errorf("%s every %d s: %+v", name, every, r.reports)
			}
		}
	}
}
