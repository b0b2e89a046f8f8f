package follow

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const crash = "Traceback (most recent call last):\n  File \"t.py\", line 1\nValueError: bad\n"

type bench struct {
	*testing.T
	*Follower
	dir string
	now time.Time
}

// newBench has a follower that has been up for a while.
func newBench(t *testing.T) *bench {
	b := &bench{t, New(trainlog.Settings{}), t.TempDir(), time.Now()}
	t.Cleanup(func() { b.Close() })
	b.want("")
	return b
}

func (b *bench) job(id string, attempt int, state event.State, started time.Time, names ...string) {
	spec := &event.JobSpec{State: state, User: "u", UID: new(os.Geteuid()), Started: started, Nodes: map[string][]string{"n1": nil}}
	if len(names) > 0 {
		spec.Stdout, spec.Stderr = filepath.Join(b.dir, names[0]), filepath.Join(b.dir, names[len(names)-1])
	}
	b.Observe(event.Event{Type: event.TypeJob, Job: id, Attempt: attempt, Spec: spec})
}

func (b *bench) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *bench) write(name string, flag int, text string) {
	file, err := os.OpenFile(filepath.Join(b.dir, name), os.O_CREATE|os.O_WRONLY|flag, 0o644)
	b.must(err)
	defer file.Close()
	_, err = file.WriteString(text)
	b.must(err)
}

func steps(from, to int) string {
	var text strings.Builder
	for step := from; step <= to; step++ {
		fmt.Fprintf(&text, "step %d loss 2.5\n", step)
	}
	return text.String()
}

func (b *bench) poll() string {
	b.now = b.now.Add(time.Second)
	// A busy machine must not make a read late.
	for _, reading := range b.begin(b.now) {
		<-reading.done
	}
	return b.describe(b.collect(b.now))
}

func (b *bench) describe(events []event.Event) string {
	var words []string
	for _, e := range events {
		b.must(e.Validate())
		if !e.Time.Equal(b.now) || e.Source != event.SourceLog && e.Source != event.SourceBudget {
			b.Errorf("not stamped by the poll: %+v", e)
		}
		word := map[event.Type]string{
			event.TypeStep: fmt.Sprint(e.Step), event.TypeHeartbeat: "beat", event.TypeError: string(e.Class), event.TypeHealth: string(e.Status),
			event.TypeCollective: fmt.Sprint("rank", e.Rank),
		}[e.Type]
		if e.Source == event.SourceBudget {
			word = "refused"
		}
		words = append(words, word+strings.Repeat("'", e.Attempt))
	}
	return strings.Join(words, " ")
}

func (b *bench) want(events string) {
	b.Helper()
	if got := b.poll(); got != events {
		b.Fatalf("got %.200q, want %q (%s)", got, events, b.Why("7"))
	}
}

func TestLogThatAppearsLateAndEndsInACrash(t *testing.T) {
	b := newBench(t)
	b.job("7", 0, event.StateRunning, b.now, "out")
	b.want("failed")
	b.want("")
	if !strings.Contains(b.Why("7"), "no such file") {
		t.Errorf("why: %q", b.Why("7"))
	}
	b.write("out", 0, steps(1, 2)+"step 3 lo")
	b.want("1 2 beat ok")
	b.write("out", os.O_APPEND, "ss 2.5\n\x00\x00")
	b.want("3 beat")
	b.job("7", 0, event.StateFailed, time.Time{})
	b.want("")
	b.write("out", os.O_APPEND, strings.TrimSpace(crash))
	b.want("exception")
	b.now = b.now.Add(linger)
	b.want("")
	b.write("out", os.O_APPEND, steps(4, 4))
	b.want("")
}

func TestRequeue(t *testing.T) {
	for name, flag := range map[string]int{"truncate": os.O_TRUNC, "append": os.O_APPEND} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.job("7", 0, event.StateRunning, b.now, "out")
			b.write("out", 0, steps(5, 6))
			b.want("5 6 beat ok")
			b.write("out", os.O_APPEND, "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-02T03:04:05 DUE TO JOB REQUEUE ***\n")
			b.job("7", 1, event.StateRunning, b.now.Add(-time.Minute))
			b.want("cancelled")
			b.write("out", flag, strings.Repeat("starting\n", 50)+steps(1, 2))
			b.want("1' 2' beat' ok'")
		})
	}
}

func TestAnAttemptThatWritesTheSameLogAgainIsRead(t *testing.T) {
	for rewritten, want := range map[bool]string{true: "1' 2' exception' beat' ok'", false: "beat' ok'"} {
		b := newBench(t)
		b.job("7", 0, event.StateRunning, b.now, "out")
		b.write("out", 0, steps(1, 2)+crash)
		b.want("1 2 exception beat ok")
		b.job("7", 1, event.StateRunning, b.now.Add(-time.Minute))
		b.poll()
		if rewritten {
			b.must(os.Chtimes(filepath.Join(b.dir, "out"), b.now, b.now.Add(time.Second)))
		}
		b.want(want)
	}
}

func TestEarlierOutputIsNotNewsButForItsOwnLastError(t *testing.T) {
	for name, started := range map[string]time.Duration{"of an earlier job": time.Minute, "before a restart": -time.Hour} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.write("out", 0, steps(1, 50000)+crash)
			b.job("7", 0, event.StateRunning, b.now.Add(started), "out")
			if started > 0 {
				b.want("beat ok")
			} else {
				// The job may have died while jobwatch was down.
				b.want("exception beat ok")
			}
			b.write("out", os.O_APPEND, crash+steps(50001, 50001))
			b.want("exception 50001 beat")
		})
	}
}

func TestRotationAndLoss(t *testing.T) {
	b := newBench(t)
	b.job("7", 0, event.StateRunning, b.now, "out", "err")
	b.write("out", 0, steps(1, 1))
	b.write("err", 0, "")
	b.want("1 beat ok")
	b.must(os.Rename(filepath.Join(b.dir, "out"), filepath.Join(b.dir, "out.1")))
	b.want("failed")
	b.write("out", 0, steps(2, 3))
	b.want("2 3 beat ok")
}

func TestOneFileUnderTwoNamesIsReadOnce(t *testing.T) {
	b := newBench(t)
	b.job("7_1", 0, event.StateRunning, b.now, "a[1]-*.out", "link")
	b.write("a[1]-n1.out", 0, steps(1, 2))
	b.write("a[1]-n2.out", 0, steps(8, 9))
	b.must(os.Symlink("a[1]-n1.out", filepath.Join(b.dir, "link")))
	b.want("1 2 beat ok")
}

func TestFileOfTwoJobsIsNobodysWitness(t *testing.T) {
	b := newBench(t)
	b.write("out", 0, steps(1, 2))
	b.job("7", 0, event.StateRunning, b.now, "out")
	b.job("8", 0, event.StateRunning, b.now, "out")
	b.want("failed failed")
}

func TestOnlyTheUsersRegularFilesAreRead(t *testing.T) {
	b := newBench(t)
	b.write("out", 0, steps(1, 2))
	b.must(syscall.Mkfifo(filepath.Join(b.dir, "fifo"), 0o600))
	for name, uid := range map[string]int{"out": os.Geteuid() + 1, "fifo": os.Geteuid(), ".": os.Geteuid()} {
		if a := serve(request{UID: uid, Paths: []string{filepath.Join(b.dir, name)}}); len(a.Chunks) > 0 || a.Problem == "" {
			t.Errorf("%s: %+v", name, a)
		}
	}
}

func TestHugeBacklogIsSkipped(t *testing.T) {
	b := newBench(t)
	b.job("7", 0, event.StateRunning, b.now, "out")
	b.write("out", 0, steps(1, 1))
	b.want("1 beat ok")
	b.must(os.Truncate(filepath.Join(b.dir, "out"), 1<<30))
	b.write("out", os.O_APPEND, "\n"+steps(9, 9))
	b.want("refused 9 beat")
}

func TestProgressBarNeedsNoLineEnding(t *testing.T) {
	b := newBench(t)
	b.job("7", 0, event.StateRunning, b.now, "out")
	b.write("out", 0, "\r 1%|  | 1/100 [00:02<03:00, 2.00s/it]")
	b.want("1 beat ok")
	b.write("out", os.O_APPEND, "\r 2%|  | 2/100 [00:04<03:00, 2.00s/it]")
	b.want("2 beat")
}

// hanging never answers for job 8.
type hanging struct {
	readers
	release chan struct{}
}

func (h hanging) read(job Job, q request, now time.Time) (answer, error) {
	if job.ID == "8" {
		<-h.release
	}
	return h.readers.read(job, q, now)
}

func TestHungMountHoldsUpNoOtherJob(t *testing.T) {
	b := newBench(t)
	release := make(chan struct{})
	defer close(release)
	b.readers = hanging{b.readers, release}
	b.job("8", 0, event.StateRunning, b.now, "hung")
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	var sink ingest.Collected
	b.must(b.Poll(gone, b.now, &sink))
	b.job("7", 0, event.StateRunning, b.now, "out")
	b.write("out", 0, steps(1, 1))
	b.want("1 beat ok")
	b.now = b.now.Add(stuckAfter)
	if got := b.poll(); len(sink.Events) > 0 || !strings.Contains(got, "beat") || !strings.Contains(b.Why("8"), "not answered") {
		t.Errorf("got %q after %v, and why is %q", got, sink.Events, b.Why("8"))
	}
}

func TestSetJobsEndsThoseLeftOut(t *testing.T) {
	b := newBench(t)
	jobs := []Job{{ID: "7", UID: new(os.Geteuid()), Stdout: filepath.Join(b.dir, "out"), Started: b.now}}
	b.write("out", 0, steps(1, 1))
	b.SetJobs(jobs)
	b.want("1 beat ok")
	b.SetJobs(nil)
	b.write("out", os.O_APPEND, crash)
	b.want("exception")
	// Its follower in between may have died before it could tell of the error.
	b.SetJobs(jobs)
	b.want("exception beat ok")
}
