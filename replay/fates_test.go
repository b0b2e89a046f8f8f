package replay

import (
	"context"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestAPossibleErrorIsWeighedAgainstTheOtherFile(t *testing.T) {
	logOf := func(job, text string) Input {
		return func(_ context.Context, sink ingest.Sink) error {
			return trainlog.Format(trainlog.Settings{}).Read(strings.NewReader(text), ingest.File{Job: job, LastWords: true}, sink)
		}
	}
	const missing, steps = "job.sh: line 4: solver: command not found\n", "step 1/9 loss 2.5\nstep 2/9 loss 2.4\n"
	for _, c := range []struct {
		out, err string
		crashes  int
	}{
		{"starting\n", missing, 1},
		{"", missing, 1},
		{"starting\n", "Error: the mesh has holes\n", 1},
		{steps, missing, 0},
		{"starting\nDone\n", missing, 0},
		{"starting\n", "/home/u1/.bashrc: line 2: direnv: command not found\n", 0},
	} {
		for _, errJob := range []string{"fit", "errors"} {
			if got := run(t, engine.DefaultSettings(), logOf("fit", c.out), logOf(errJob, c.err)); len(got) != c.crashes || c.crashes > 0 && got[0].Findings[0].Effect != event.Crashed {
				t.Errorf("%q beside %q in %s: got %+v", c.err, c.out, errJob, got)
			}
		}
	}
}
