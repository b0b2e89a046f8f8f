package sources

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
)

func TestATableThatEndsAsALogIsALog(t *testing.T) {
	const crash = "Traceback (most recent call last):\n  File \"fit.py\", line 9, in <module>\n    save(net, 3)\nOSError: no room, none\n"
	var long strings.Builder
	for n := range 20_000 {
		fmt.Fprintf(&long, "%d,0.5\n", n)
	}
	for _, c := range []struct{ text, want string }{
		{"epoch,loss\n1,0.9\n2,0.8\n3,0.7\n" + crash, trainlog.FormatName},
		{"step,loss\n" + long.String() + crash, trainlog.FormatName},
		{"step;loss\n1;0.9\n2;0.8\nslurmstepd: error: Detected 1 oom_kill event in StepId=7.batch.\n", trainlog.FormatName},
		{"JobID|State\n7|RUNNING\n" + crash, trainlog.FormatName},
		{"JobID|State\nstep 1 loss 2.5\nstep 2 loss 2.4\n", trainlog.FormatName},
		{"step,loss\n" + long.String(), "metrics table"},
		{"step,loss,note\n1,0.9,\n2,0.8,RuntimeError: CUDA out of memory\n3", "metrics table"},
		{"JobID|JobName|State\n7|Segmentation fault|FAILED\n$ exit\n", "sacct"},
	} {
		path := filepath.Join(t.TempDir(), "job.out")
		if err := os.WriteFile(path, []byte(c.text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := ReadPath(Settings{}, ingest.File{Name: path}, new(ingest.Collected)); got != c.want || err != nil {
			t.Errorf("%.70q is read as %s, %v", c.text, got, err)
		}
	}
}
