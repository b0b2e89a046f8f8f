package follow

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func (b *bench) nameMetrics(pattern string) {
	comment := "my run jobwatch:email=me@example.org,metrics=" + filepath.Join(b.dir, pattern) + ",mute=gpu_idle"
	b.Observe(event.Event{Type: event.TypeJob, Job: "7", Spec: &event.JobSpec{State: event.StateRunning, Comment: comment}})
}

func (b *bench) wantSteps(want ...int64) {
	b.Helper()
	b.now = b.now.Add(time.Second)
	for _, reading := range b.begin(b.now) {
		<-reading.done
	}
	var got []int64
	for _, e := range b.collect(b.now) {
		if b.must(e.Validate()); e.Type == event.TypeStep {
			got = append(got, e.Step)
		}
	}
	if !slices.Equal(got, want) {
		b.Errorf("got steps %v, want %v", got, want)
	}
}

func TestMetricsFileThatTheCommentNames(t *testing.T) {
	b := newBench(t)
	b.write("old.csv", 0, "step,loss\n900,1.5\n")
	b.must(os.Chtimes(filepath.Join(b.dir, "old.csv"), time.Time{}, b.now.Add(-time.Hour)))
	b.job("7", 0, event.StateRunning, time.Now(), "out")
	b.nameMetrics("*.csv")
	b.write("out", 0, steps(1, 1))
	b.wantSteps(1)
	b.write("new.csv", 0, "step,loss\n2,2.5\n3,2.")
	b.wantSteps(2)
	b.write("out", os.O_APPEND, steps(2, 3))
	b.write("new.csv", os.O_APPEND, "25\n")
	b.wantSteps(3)
	b.write("new.csv", os.O_TRUNC, "step,val_loss,loss\n2,,2.5\n3,9,2.25\n4,,2\n")
	b.wantSteps(4)
	b.must(os.Remove(filepath.Join(b.dir, "new.csv")))
	if b.wantSteps(); b.Why("7") == "" {
		t.Error("a lost metrics file still counts as a witness")
	}
}

func TestAGrowingWandBFile(t *testing.T) {
	run, err := os.ReadFile("../scalars/testdata/offline.wandb")
	b := newBench(t)
	b.must(err)
	b.write("out", 0, "")
	b.job("7", 0, event.StateRunning, time.Now(), "out")
	b.nameMetrics("run-*.wandb")
	b.write("run-a.wandb", 0, string(run[:7]))
	b.wantSteps()
	cut := bytes.Index(run, []byte("NaN")) // within the last step's record
	b.write("run-a.wandb", os.O_APPEND, string(run[7:cut]))
	b.wantSteps(10, 20)
	b.write("run-a.wandb", os.O_APPEND, string(run[cut:]))
	b.wantSteps(30)
}

func TestMetricsFromBeforeARestartAreNotNews(t *testing.T) {
	b := newBench(t)
	b.write("out", 0, "")
	b.write("m.csv", 0, "step,loss\n1,2.5\n")
	b.job("7", 0, event.StateRunning, b.now.Add(-time.Hour), "out")
	b.nameMetrics("m.csv")
	b.wantSteps()
	b.write("m.csv", os.O_APPEND, "2,2.5\n")
	b.wantSteps(2)
}

func TestMetricsFileMustBeTheUsersOwn(t *testing.T) {
	path := filepath.Join(t.TempDir(), "m.csv")
	if err := os.WriteFile(path, []byte("step,loss\n1,2.5\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	if a := serve(request{UID: os.Geteuid() + 1, Paths: []string{path}, Whole: true}); len(a.Chunks) > 0 || a.Problem == "" {
		t.Errorf("got %+v", a)
	}
}

func TestALossThatIsNamedWhileTheJobRuns(t *testing.T) {
	for _, file := range []string{"out", "metrics.csv"} {
		b := newBench(t)
		row, comment := "step %d loss 9.5 elbo 1.5\n", ""
		b.write("out", os.O_APPEND, "")
		if file != "out" {
			row, comment = "%d,9.5,1.5\n", "jobwatch:metrics="+filepath.Join(b.dir, file)
		}
		job := Job{ID: "7", UID: new(os.Geteuid()), Stdout: filepath.Join(b.dir, "out"), Comment: comment, Started: time.Now()}
		step := 0
		for _, c := range []struct {
			name string
			want float64
		}{{"", 9.5}, {"elbo", 1.5}} {
			b.SetJobs([]Job{job.Under(&event.Policy{Loss: c.name})})
			if step == 0 && file != "out" {
				b.wantSteps()
				b.write(file, os.O_APPEND, "step,loss,elbo\n")
			}
			got, first := 0.0, int64(step+1)
			for range 5 {
				step++
				b.write(file, os.O_APPEND, fmt.Sprintf(row, step))
				b.now = b.now.Add(time.Second)
				for _, reading := range b.begin(b.now) {
					<-reading.done
				}
				for _, e := range b.collect(b.now) {
					if loss, ok := e.Values.Get(event.Loss); ok {
						if got = loss; e.Step < first {
							t.Errorf("%s: step %d comes again", file, e.Step)
						}
					}
				}
			}
			if got != c.want {
				t.Errorf("%s, with the name %q: the loss is %v, want %v", file, c.name, got, c.want)
			}
		}
	}
}
