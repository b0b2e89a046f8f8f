package follow

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// worker is a real process, which does as it is told.
type worker struct {
	t       *testing.T
	pid     int
	input   io.Writer
	output  io.Reader
	started time.Time
}

func startWorker(t *testing.T, dir string, args ...string) *worker {
	w := &worker{t: t, started: time.Now()}
	sh := exec.Command("sh", append([]string{"-s", "--"}, args...)...)
	sh.Dir, sh.Env = dir, []string{"PATH=" + os.Getenv("PATH")}
	input, _ := sh.StdinPipe()
	w.output, _ = sh.StdoutPipe()
	if err := sh.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = sh.Process.Kill(), sh.Wait() })
	w.pid, w.input = sh.Process.Pid, input
	return w
}

func (w *worker) do(script string) {
	w.t.Helper()
	fmt.Fprintf(w.input, "set -e; %s; echo\n", script)
	if _, err := w.output.Read(make([]byte, 1)); err != nil {
		w.t.Fatalf("%s: %v", script, err)
	}
}

func (w *worker) request() request {
	return request{Job: "4242", UID: os.Geteuid(), Started: w.started, Search: &search{Proc: "/proc", PIDs: []int{w.pid}, For: time.Minute}}
}

func names(files []foundFile) string {
	var all []string
	for _, f := range files {
		all = append(all, filepath.Base(filepath.Dir(f.Path)))
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

// helpers make a folder with a file in it: events as a process makes them, or a table.
const helpers = `events() { mkdir -p "$1"; : > "$1/events.out.tfevents.1772445600.${3:-$(uname -n)}.${2:-$$}.0"; }
table() { mkdir -p "$1"; echo "${2:-step,loss}" > "$1/metrics.csv"; }
age() { find "$@" -exec touch -d 2020-01-01 {} +; }`

func TestWhatASearchFinds(t *testing.T) {
	for _, c := range []struct{ name, script, own, unsure string }{
		{"events that name the process", `events logs/exp/a`, "a", ""},
		{"events of another host or process", `events a $$ elsewhere; events b 1`, "", "b"},
		{"an earlier run's", `events a; table b; age a b`, "", ""},
		{"files held open", `table a; mkdir -p wandb/b c; exec 3>> a/metrics.csv 4> wandb/b/run-x.wandb 5> c/events.out.tfevents.1.host`, "a b c", ""},
		{"a file held open anywhere", `table "$2/a"; exec 3>> "$2/a/metrics.csv"`, "a", ""},
		{"a file that is only read", `table a; exec 3< a/metrics.csv`, "", "a"},
		{"tables of data", `table a id,text,loss; table b step,price; exec 3>> a/metrics.csv`, "", ""},
		{"a validation's beside the training's", `events x/train; events x/validation`, "train", ""},
		{"a run that is called test", `events test`, "test", ""},
		{"under an argument", `events "${1#*=}/run/a"; events "$2/b"`, "a", ""},
		{"through a link, once", `events "$2/a"; ln -s "$2" logs; ln -s . loop; ln -s "$2" again`, "a", ""},
		{"in old folders", `mkdir -p x/y/z; age .; events x/y/z/a`, "a", ""},
		{"among many old runs", `mkdir logs; (cd logs; mkdir $(seq -f version_%g 3000)); age logs; events logs/version_3001`, "version_3001", ""},
		{"beside a large data set", `mkdir data; (cd data; mkdir -p $(seq -f class%g/x 1500)); age data; mkdir logs; age logs; events logs/x/a`, "a", ""},
		{"not in packages", `events .cache/a; events lib/site-packages/b`, "", ""},
		{"no pipe", `mkdir a; mkfifo a/metrics.csv`, "", ""},
		{"the last few", `for n in 1 2 3 4 5 6; do events $n; touch -d "+$n min" $n/*; done`, "3 4 5 6", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := startWorker(t, t.TempDir(), "--output="+t.TempDir(), "")
			w.do(fmt.Sprintf("%s; set -- \"$1\" %q; %s", helpers, t.TempDir(), c.script))
			if f := serve(w.request()).Found; names(f.Own) != c.own || names(f.Unsure) != c.unsure || f.Calls > maxSearchCalls+maxEntries/100+2 {
				t.Errorf("found %q and perhaps %q in %d calls, want %q and %q", names(f.Own), names(f.Unsure), f.Calls, c.own, c.unsure)
			}
		})
	}
}

func TestATableThatTwoJobsHoldOpenIsNeithers(t *testing.T) {
	dir := t.TempDir()
	w := startWorker(t, dir)
	w.do(helpers + "; table a; exec 3>> a/metrics.csv")
	startWorker(t, dir).do("exec 3>> a/metrics.csv")
	if f := serve(w.request()).Found; len(f.Own)+len(f.Unsure) > 0 {
		t.Errorf("found %+v", f)
	}
}

func TestWhoWritesATableThatIsClosedBetweenRows(t *testing.T) {
	const row, chatter, nothing = "echo 1,2 >> %s/a/metrics.csv", ": %s", ""
	for _, c := range []struct {
		name, ours, theirs, theirFolder string
		own                             bool
	}{
		{"the job, beside an idle shell", row, nothing, ".", true},
		{"the job, beside a job in another folder", row, chatter, "../other", true},
		{"another job in the same folder", chatter, row, ".", false},
		{"another job in the folder above", chatter, row, "..", false},
		{"another job in a folder below", chatter, row, "below", false},
		{"either of two", row, chatter, ".", false},
		{"somebody far away, while the job is idle", nothing, row, "../other", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "job")
			for _, folder := range []string{dir, filepath.Join(dir, c.theirFolder)} {
				if err := os.MkdirAll(folder, 0o700); err != nil {
					t.Fatal(err)
				}
			}
			ours, theirs := startWorker(t, dir), startWorker(t, filepath.Join(dir, c.theirFolder))
			ours.do(helpers + "; table a")
			theirs.do(":")
			q := ours.request()
			q.Search.Watch = serve(q).Found.Unsure
			watched := make(chan findings)
			go func() { watched <- serve(q).Found }()
			for {
				select {
				case f := <-watched:
					if len(q.Search.Watch) != 1 || (len(f.Own) == 1) != c.own {
						t.Errorf("of %v, the job's are %v", q.Search.Watch, f.Own)
					}
					return
				case <-time.After(10 * time.Millisecond):
				}
				// Whoever does not write the row goes first, and so has always been seen to write by then.
				for _, script := range []string{chatter, row} {
					for w, own := range map[*worker]string{ours: c.ours, theirs: c.theirs} {
						if own == script {
							w.do(fmt.Sprintf(script, dir))
						}
					}
				}
			}
		})
	}
}

func TestATableThatThisHostDoesNotWriteIsNotTheJobs(t *testing.T) {
	w := startWorker(t, t.TempDir())
	w.do(helpers + "; table a")
	q := w.request()
	q.Search.Watch, q.Search.For = serve(q).Found.Unsure, 200*time.Millisecond
	fmt.Fprintln(w.input, "while :; do echo >> log; sleep 0.02; done")
	if f := serve(q).Found; len(q.Search.Watch) != 1 || len(f.Own) > 0 {
		t.Errorf("of %v, the job's are %v", q.Search.Watch, f.Own)
	}
}

func TestOneFileAtATimeGivesTheSteps(t *testing.T) {
	b := newBench(t)
	since := time.Now()
	j := &jobFiles{Finder: NewFinder(trainlog.Settings{}, "/proc", since), job: Job{ID: "7", UID: new(os.Geteuid()), Started: since}, known: map[string]bool{}}
	now := time.Now()
	find := func(name, content string, old bool) {
		b.write(name, 0, content)
		j.add(news{[]foundFile{{Path: filepath.Join(b.dir, name)}}, old}, now.Add(time.Millisecond))
	}
	want := func(after time.Duration, want string) {
		t.Helper()
		now = now.Add(after)
		var got []string
		for _, e := range j.read(now) {
			b.must(e.Validate())
			got = append(got, map[event.Type]string{event.TypeStep: fmt.Sprintf("%d/%d", e.Stage.Number, e.Step), event.TypeHeartbeat: "read"}[e.Type])
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %v, want %q", got, want)
		}
	}
	// Only its name says what a file is taken for here. A table with no date may hold an earlier run's rows.
	find("a*.csv", "step,loss\n900,1.5\n", false)
	want(time.Second, "read")
	b.write("a*.csv", os.O_APPEND, "1,2.5\n2,2.5\n")
	want(time.Second, "1/1 1/2 read")

	find("same.wandb", "step,loss\n1,2.5\n2,2.5\n", false)
	want(2*time.Minute, "read")
	b.write("a*.csv", os.O_APPEND, "3,2.5\n")
	want(time.Second, "1/3 read")

	find("next.csv", "step,loss\n", false)
	want(time.Second, "read")
	b.write("next.csv", os.O_APPEND, "1,3.5\n")
	want(time.Second, "2/1 read")

	b.write("same.wandb", os.O_APPEND, "3,2.5\n")
	want(4*time.Minute, "3/3 read")
	find("before a restart.wandb", "step,loss\n1,2.5\n", true)
	want(time.Second, "read")
	b.must(os.Remove(filepath.Join(b.dir, "same.wandb")))
	want(time.Second, "")
}

// deadSearch answers only the first search.
type deadSearch struct {
	readers
	first sync.Once
	stuck chan struct{}
	ctx   context.Context
}

func (d *deadSearch) read(job Job, q request, now time.Time) (answer, error) {
	hangs := q.Search != nil
	if hangs {
		d.first.Do(func() { hangs = false })
	}
	if hangs {
		close(d.stuck)
		<-d.ctx.Done()
	}
	return d.readers.read(job, q, now)
}

func TestASearchOnADeadMountHoldsUpNoRead(t *testing.T) {
	w := startWorker(t, t.TempDir())
	w.do(helpers + "; table a; exec 3>> a/metrics.csv")
	finder := NewFinder(trainlog.Settings{}, "/proc", w.started)
	dead := &deadSearch{readers: finder.readers, stuck: make(chan struct{}), ctx: t.Context()}
	finder.readers, finder.readEvery, finder.searchEvery = dead, 10*time.Millisecond, 10*time.Millisecond
	events := make(chan event.Event)
	go finder.Follow(t.Context(), Job{ID: "7", UID: new(os.Geteuid()), Started: w.started}, func() []int { return []int{w.pid} }, func(some ...event.Event) {
		select {
		case events <- some[0]:
		case <-t.Context().Done():
		}
	})
	<-events
	<-dead.stuck
	w.do("echo 7,2.5 >&3")
	for e := range events {
		if e.Type == event.TypeStep && e.Step == 7 && e.Source == event.SourceMetrics {
			return
		}
	}
}
