package procs

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// parseStack reads frames as "name file line", innermost first and with commas between. A file that begins with + is a library's.
func parseStack(text string) (s stack) {
	for entry := range strings.SplitSeq(text, ",") {
		words := strings.Fields(entry)
		line, _ := strconv.Atoi(words[2])
		s = append(s, frame{words[0], strings.Replace(words[1], "+", "/env/lib/python3.12/site-packages/", 1), line})
	}
	return s
}

func TestMotion(t *testing.T) {
	const store, fit = "_store_based_barrier +distributed_c10d.py 9, main /a/t.py 5", "fit +trainer.py 9, main /a/t.py 5"
	for _, c := range []struct {
		a, b string
		idle bool
		want event.Motion
	}{
		{fit, fit, false, event.MotionStill},
		{"main /a/t.py 5", "main /a/t.py 6", false, event.MotionMoving},
		{"main /a/t.py 5", "main /a/t.py 6", true, event.MotionCircling},
		{"load /a/t.py 2, main /a/t.py 5", "load /a/t.py 2, main /a/t.py 6", true, event.MotionMoving},
		{"exists +genericpath.py 3, main /a/t.py 5", "main /a/t.py 5", false, event.MotionCircling},
		{"wait +threading.py 3, " + store, store, false, event.MotionCircling},
		{"forward +linear.py 3, " + fit, "step +adam.py 4, " + fit, false, event.MotionMoving},
		{"wait +threading.py 3, next +loader.py 4, " + fit, "wait +threading.py 3, save +io.py 4, " + fit, false, event.MotionMoving},
		{"a +x.py 1", "b +x.py 2", true, event.MotionMoving},
	} {
		if got := motion([]stack{parseStack(c.a), parseStack(c.b), parseStack(c.a)}, c.idle); got != c.want {
			t.Errorf("%s and %s, idle %t: got %s, want %s", c.a, c.b, c.idle, got, c.want)
		}
	}
	if got := motion([]stack{parseStack(fit)}, true); got != "" {
		t.Errorf("one take is %s", got)
	}
}

func TestAWorkerIsFollowedOnlyWhileItFetches(t *testing.T) {
	const loop = "_worker_loop +worker.py 9, _launch +popen_fork.py 3, main /a/t.py 5"
	for inner, want := range map[string]int{
		"select +selectors.py 1, get +queues.py 2, ": 0,
		"is_alive +worker.py 1, ":                    0,
		"":                                           0,
		"get +queues.py 2, __getitem__ /a/d.py 3, fetch +fetch.py 4, ": 4,
		"seed /a/d.py 3, ": 2,
	} {
		if got := parseStack(inner + loop).fetching(); len(got) != want {
			t.Errorf("%q gives %v", inner, got)
		}
	}
}

func TestADeepStackKeepsTheUsersFramesAndNoFolder(t *testing.T) {
	deep := strings.Repeat("call +torch/module.py 1, ", 40)
	var g event.RankGroup
	show(&g, parseStack(deep+"read\x1b /secret/data.py 88"), parseStack(deep+"main /secret/train.py 5"))
	if last := g.Frames[len(g.Frames)-2:]; len(g.Frames) != event.MaxFrames || g.Own != "read  (data.py:88)" || !slices.Equal(last, []string{g.Own, "main (train.py:5)"}) {
		t.Errorf("got %+v", g)
	}
}

func dumpOf(threads ...string) string {
	var all []map[string]any
	for _, thread := range threads {
		name, frames, _ := strings.Cut(thread, ":")
		all = append(all, map[string]any{"thread_name": name, "os_thread_id": nil, "frames": parseStack(frames)})
	}
	text, _ := json.Marshal(all)
	return string(text)
}

func TestTheThreadThatMatters(t *testing.T) {
	const monitor = "Thread-1: run +tqdm.py 1, _bootstrap +threading.py 2"
	for want, dump := range map[string]string{
		"main":                 dumpOf("MainThread: main /a/t.py 5", "Dummy-1: hook /a/t.py 2", monitor),
		"hook":                 dumpOf(monitor, "Dummy-1: hook /a/t.py 2", "MainThread: _engine_run_backward +graph.py 1, main /a/t.py 5"),
		"_engine_run_backward": dumpOf(monitor, ": _engine_run_backward +graph.py 1, main /a/t.py 5"),
	} {
		if s, err := parseDump([]byte(dump), 13); err != nil || s[0].Name != want || s[len(s)-1].Name != "main" {
			t.Errorf("got %v and %v, want %s", s, err, want)
		}
	}
}

func TestNativeSamples(t *testing.T) {
	code := parseMaps("10-20 r-xp 0 0:1 5 /usr/bin/lmp\n20-30 r-xp 0 0:1 6 /lib/libc.so.6\n30-40 r-xp 0 0:1 7 /lib/mca_btl_vader.so\n" +
		"40-50 r-xp 0 0:1 8 /lib/libcuda.so.550 (deleted)\n50-60 rwxp 0 0:0 0\n")
	for want, addresses := range map[string][]uint64{
		"polling (libmpi.so) circling":      {0x21, 0x31, 0x41},
		"polling (libcuda.so) circling":     {0x21, 0x41},
		"computing (lmp) moving":            {0x31, 0x31, 0x31, 0x11},
		"computing (libc.so.6) moving":      {0x21},
		"computing (generated code) moving": {0x31, 0x51},
	} {
		if f, m := judgeSamples(addresses, code); fmt.Sprint(f, " ", m) != want {
			t.Errorf("got %v %s, want %s", f, m, want)
		}
	}
}

// withPySpy gives two ranks of this test's user a py-spy that runs a script, with the pid in $5.
func withPySpy(t *testing.T, script string) (n *node, calls string) {
	n = newNode(t, twoRanks)
	for _, p := range n.byPID {
		p.uid = os.Geteuid()
	}
	dir := t.TempDir()
	n.settings.PySpy, calls = filepath.Join(dir, "py-spy"), filepath.Join(dir, "calls")
	ingesttest.WriteTree(t, dir, map[string]string{"py-spy": "#!/bin/sh\necho \"$*\" >>" + calls + "\n" + script})
	must(t, os.Chmod(n.settings.PySpy, 0o755))
	n.poll()
	return n, calls
}

func TestLooksThatOverlapShareOneAndAskForNoVariables(t *testing.T) {
	n, calls := withPySpy(t, "echo '"+dumpOf("MainThread: main /a/t.py 5")+"'")
	var looking sync.WaitGroup
	for range 3 {
		looking.Go(func() {
			e := n.Stacks(t.Context(), "7", nil)
			if got := fmt.Sprint(e.Processes.Groups); e.Validate() != nil || got != "[{[0 1] [] sleeping false   [main (t.py:5)] main (t.py:5) false still}]" {
				t.Errorf("got %s, %q", got, e.Processes.Problem)
			}
		})
	}
	looking.Wait()
	if text := readFile(calls); strings.Count(text, "dump --nonblocking --json --pid 1") > 2*takes || strings.Contains(text, "-l") {
		t.Errorf("py-spy was run as:\n%s", text)
	}
	if e := n.Stacks(t.Context(), "7", new(4242)); len(e.Processes.Groups) > 0 || e.Processes.Problem != "the job has no process on this node" {
		t.Errorf("another user's job 7 has %+v", e.Processes)
	}
}

func TestWithoutStacksTheKernelsViewRemains(t *testing.T) {
	for script, want := range map[string]string{
		"echo 'Error: Permission Denied' >&2; exit 1":                   "ptrace_scope",
		"echo 'Error: Unsupported version of Python: 3.99' >&2; exit 1": "py-spy: Unsupported version",
		"echo '[{'":     "py-spy's output",
		"exec sleep 60": "gave no answer",
	} {
		n, _ := withPySpy(t, script)
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			if p := n.Stacks(t.Context(), "7", nil).Processes; !strings.Contains(p.Problem, want) || len(p.Groups) != 1 || p.Groups[0].State != event.ProcessSleeping {
				t.Errorf("got %+v", p)
			}
		})
	}
}

func TestRootTrustsNoProgramThatOthersCanReplace(t *testing.T) {
	must(t, onlyRootWrites("/bin/sh"))
	dir := t.TempDir()
	ingesttest.WriteTree(t, dir, map[string]string{"py-spy": ""})
	must(t, os.Chmod(dir, 0o777))
	if onlyRootWrites(filepath.Join(dir, "py-spy")) == nil {
		t.Error("a program in a folder that anyone can write to is trusted")
	}
}

func TestGroupsFitAnEventAndKeepTheOddRank(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ranks := make([]event.RankGroup, rapid.IntRange(1, 1200).Draw(t, "ranks"))
		places := rapid.IntRange(1, 60).Draw(t, "places")
		for i := range ranks {
			own := fmt.Sprint("f", i%places)
			ranks[i] = event.RankGroup{Ranks: []int{i}, State: event.ProcessSleeping, Busy: i%7 == 0, Frames: []string{"a", "b", own}, Own: own}
		}
		odd := rapid.IntRange(0, len(ranks)-1).Draw(t, "odd")
		ranks[odd].State = event.ProcessBlocked
		e := event.Event{Type: event.TypeStacks, Job: "7", Node: "n01", Processes: &event.Processes{Groups: group(ranks)}}
		var listed []int
		for _, g := range e.Processes.Groups {
			listed = append(listed, g.Ranks...)
		}
		slices.Sort(listed)
		first := e.Processes.Groups[0]
		if err := e.Validate(); err != nil || len(slices.Compact(listed)) != min(len(ranks), event.MaxNodeRanks) || first.Ranks[0] != odd || first.Own != ranks[odd].Own {
			t.Fatalf("%v: %+v", err, e.Processes.Groups)
		}
	})
}

// FuzzParsers gives one text to every parser of what a user's process controls.
func FuzzParsers(f *testing.F) {
	for _, seed := range []string{
		"1 (a) b) S" + strings.Repeat(" 1", 49), "python\x00-W\x00ignore\x00-um\x00torch.distributed.run\x00", "slurmstepd: [7.0]", "RANK=1\x00",
		"0::/slurmstepd.scope/job_7/x\n", "Uid:\t1\t2\n", "rchar: 1\n", "10-20 r-xp 0 0:1 5 /a b\n", dumpOf("MainThread: _worker_loop +worker.py 5"),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parseStat(text)
		parseOwner(text)
		parseCgroup(text)
		parseProgram(text)
		parseEnvironment(text)
		parseIO(text).moved(smallCall)
		native, _ := judgeSamples([]uint64{0x11}, parseMaps(text))
		s, _ := parseDump([]byte(text), 1)
		g := event.RankGroup{Ranks: []int{0}, Motion: motion([]stack{s, s.fetching()}, s.inCollective())}
		show(&g, stack{native}, s)
		must(t, (&event.Event{Type: event.TypeStacks, Job: "7", Node: "n01", Processes: &event.Processes{Groups: []event.RankGroup{g}}}).Validate())
	})
}
