package follow

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// readMetrics polls once for a job whose rules read some metrics.
func (b *bench) readMetrics(names ...string) (got string) {
	b.runs[jobKey{"", "7"}].job.Metrics = names
	b.now = b.now.Add(time.Second)
	for _, reading := range b.begin(b.now) {
		<-reading.done
	}
	for _, e := range b.collect(b.now) {
		if v, ok := e.Metrics.Get("val_loss"); ok {
			got += fmt.Sprint(v, ";")
		}
	}
	return got
}

func TestARulesMetricIsReadFromWhenItIsGiven(t *testing.T) {
	b := newBench(t)
	b.job("7", 0, event.StateRunning, time.Now(), "out")
	b.nameMetrics("m.csv")
	b.write("out", 0, "val loss 9\n")
	b.write("m.csv", 0, "step,loss\n1,2.5\n2,2.4\n")
	got := b.readMetrics()
	b.write("out", os.O_APPEND, "val loss 8\n")
	got += b.readMetrics("val_loss")
	// Lightning writes the file again for its first validation, which has the number of the last step.
	b.write("m.csv", os.O_TRUNC, "step,val_loss,loss\n1,,2.5\n2,,2.4\n2,7,\n")
	got += b.readMetrics("val_loss")
	b.write("m.csv", os.O_APPEND, "3,,2.3\n3,nan,\n")
	if got += b.readMetrics("val_loss"); got != "8;7;NaN;" {
		t.Errorf("got %q", got)
	}
}

func TestARulesMetricIsReadFromWandB(t *testing.T) {
	run, err := os.ReadFile("../scalars/testdata/offline.wandb")
	b := newBench(t)
	b.must(err)
	b.write("out", 0, "")
	b.job("7", 0, event.StateRunning, time.Now(), "out")
	b.nameMetrics("run.wandb")
	b.write("run.wandb", 0, string(run))
	if b.readMetrics("val_loss") == "" {
		t.Error("its val/loss was not read")
	}
}
