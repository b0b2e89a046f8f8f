package procs

import (
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// described is the node's first rank, had these stacks been taken between two polls.
func (n *node) described(between func(), takes ...stack) event.RankGroup {
	n.poll()
	between()
	n.poll()
	j := sorted(n.jobs)[0]
	r := j.ranks[0]
	j.describe(r, map[*identity]*taken{r.main.identity: {stacks: takes}})
	return r.RankGroup
}

func TestARetryLoopCirclesAndCallsOfAnAPIMove(t *testing.T) {
	const connect, backOff = "connect /a/t.py 2, main /a/t.py 9", "back_off /a/t.py 5, main /a/t.py 9"
	const woke = "300001 0 2\n"
	for name, c := range map[string]struct {
		other, schedstat, io string
		want                 event.Motion
	}{
		"a retry":              {backOff, woke, "", event.MotionCircling},
		"a library's back-off": {"sleep +tenacity/nap.py 3, main /a/t.py 9", woke, "", event.MotionCircling},
		"awaits an answer":     {"readinto +socket.py 7, " + backOff, woke, "", event.MotionMoving},
		"writes results":       {backOff, woke, "wchar: 20\nsyscw: 1\n", event.MotionMoving},
		"parses answers":       {backOff, "20000001 0 9\n", "", event.MotionMoving},
		"unknown CPU time":     {backOff, "", "", event.MotionMoving},
	} {
		n := newNode(t, oneRank)
		ingesttest.WriteTree(t, n.proc, map[string]string{"11/schedstat": "1 0 0\n"})
		a, b := parseStack(connect), parseStack(c.other)
		g := n.described(func() {
			n.byPID[11].io = c.io
			ingesttest.WriteTree(t, n.proc, map[string]string{"11/schedstat": c.schedstat})
		}, a, b, b, a, b)
		if g.Motion != c.want {
			t.Errorf("%s is %s, want %s", name, g.Motion, c.want)
		}
	}
}

func TestAWaitForAThreadShowsThatThread(t *testing.T) {
	const (
		start  = ", _bootstrap +threading.py 2"
		result = "MainThread: wait +threading.py 3, result +futures/_base.py 4, main /a/t.py 5"
		join   = "MainThread: join +threading.py 3, main /a/t.py 5"
		task   = "Pool: fetch /a/t.py 2, run +futures/thread.py 3, _worker +futures/thread.py 4" + start
		spare  = "Pool: _worker +futures/thread.py 4" + start
		save   = "Thread: save /a/t.py 3" + start
		beat   = "Thread: beat /a/t.py 4" + start
		bar    = "Thread: run +tqdm/_monitor.py 1" + start
	)
	for _, c := range []struct{ dump, want string }{
		{dumpOf(beat, task, spare, result), "fetch"},
		{dumpOf(beat, spare, result), "main"},
		{dumpOf(bar, save, spare, join), "save"},
		{dumpOf(beat, save, join), "main"},
		{dumpOf(save, bar, "MainThread: _shutdown +threading.py 9"), "save"},
		{dumpOf(beat, task, "MainThread: wait +threading.py 3, main /a/t.py 5"), "main"},
	} {
		s, err := parseDump([]byte(c.dump), 11)
		must(t, err)
		g := newNode(t, oneRank).described(func() {}, s, s)
		if !strings.HasPrefix(g.Own, c.want+" ") || g.Worker || g.Frames[len(g.Frames)-1] != s[len(s)-1].String() {
			t.Errorf("got %+v, want %s, from %s", g, c.want, c.dump)
		}
	}
}

func TestAWaitForAChildNamesItsProgram(t *testing.T) {
	for _, c := range []struct{ child, wchan, stack, want string }{
		{"12 sh\n\t\t13 /usr/bin/rsync a b", "do_wait", "main /a/t.py 5", "rsync (child process)"},
		{"12 curl", "do_poll", "communicate +subprocess.py 9, main /a/t.py 5", "curl (child process)"},
		{"12 curl", "futex_wait", "main /a/t.py 5", "main (t.py:5)"},
		{"12 fork", "do_wait", "main /a/t.py 5", "main (t.py:5)"},
	} {
		n := newNode(t, oneRank+"\n\t"+c.child)
		n.byPID[11].wchan = c.wchan
		if g := n.described(func() {}, parseStack(c.stack)); g.Frames[0] != c.want || g.Own != "main (t.py:5)" {
			t.Errorf("got %+v, want %s", g, c.want)
		}
	}
}

func TestANativeRanksProblemGivesItsPID(t *testing.T) {
	const unused = 1 << 30
	var got taken
	sampleNative(&process{pid: unused, identity: &identity{}}, "", &got)()
	if !strings.Contains(got.problem.Error(), "gdb -p 1073741824 ") {
		t.Error(got.problem)
	}
}

func TestKernelWordsLoseTheirPrefixes(t *testing.T) {
	for channel, want := range map[string]string{
		"__ia32_sys_pause": "pause", "__x64_sys_pause": "pause", "__do_compat_sys_wait4": "wait4", "__futex_wait": "futex_wait", "do_wait": "do_wait",
	} {
		n := newNode(t, oneRank)
		n.byPID[11].wchan = channel
		n.wantStates("[0] sleeping " + want)
	}
}
