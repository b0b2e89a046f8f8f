//go:build e2e

// Package arrivals_test has real PyTorch leave flight recorder dumps of a hang.
package arrivals_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/e2e/lab"
)

func TestTheRankThatSkipsACollectiveIsNamedFromItsDump(t *testing.T) {
	j := lab.Install(t, "")
	run := j.Command("run", "--", filepath.Join(os.Getenv("JOBWATCH_LAB"), "torch/bin/python"), "testdata/late.py", j.Dir)
	run.Env = append(os.Environ(), "GLOO_SOCKET_IFNAME=lo", "TORCH_FR_BUFFER_SIZE=100")
	live, _ := run.CombinedOutput() // The job fails.
	dumps, _ := filepath.Glob(filepath.Join(j.Dir, "trace_*"))
	for command, said := range map[string]string{
		"run": string(live), "explain": j.Run(t, append([]string{"explain"}, dumps...)...), "replay": j.Run(t, append([]string{"replay"}, dumps...)...),
	} {
		// Only a dump can say where the rank last was.
		if said = strings.Join(strings.Fields(said), " "); !strings.Contains(said, "waiting for rank 2") || !strings.Contains(said, "last collective was called in train (late.py:19)") {
			t.Errorf("%s said: %s", command, said)
		}
	}
}
