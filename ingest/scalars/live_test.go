package scalars

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func liveLosses(content string, piece int) string {
	var losses []string
	live := NewLive(trainlog.Settings{}, func(e event.Event) {
		if loss, ok := e.Values.Get(event.Loss); ok {
			losses = append(losses, fmt.Sprint(e.Step, "=", loss))
		}
	})
	for data := range slices.Chunk([]byte(content), piece) {
		live.Take(data)
	}
	return strings.Join(losses, " ")
}

func TestGrowingFilesReadAlikeWhereverTheyAreCut(t *testing.T) {
	huge := record(1, strings.Repeat("x", maxScalarRecord), 0, false)
	for name, content := range map[string]string{
		"events": record(1, "train/loss", 2.5, false) + record(1, "eval/loss", 9, false) + "damage" + huge + record(2, "train/loss", 2.25, true),
		"W&B":    wandbFile(runOn("n1"), logged(1, "loss=2.5"), sampled(1, "gpu.0.gpu=5"), printed(blockBytes), "damage", logged(2, "loss=2.25"), exited(0)),
		"table":  "step,val_loss,train_loss\r\n1,,2.5\r\n1,9,\r\nbad\r\n2,,2.25\r\n",
		"lines":  `{"step": 1, "loss": 2.5}` + "\n" + `{"step": 2, "loss": 2.25}` + "\n",
	} {
		for _, piece := range []int{3, 7, 50, len(content)} {
			if got := liveLosses(content, piece); got != "1=2.5 2=2.25" {
				t.Errorf("%s in pieces of %d: got %q", name, piece, got)
			}
		}
	}
}
