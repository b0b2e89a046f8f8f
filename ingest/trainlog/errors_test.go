package trainlog

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

const uncaught = "Traceback (most recent call last):\n  File \"t.py\", line 1, in <module>\nKeyError: 'x'\n"

// liveErrors reads a log as it grows, and returns "class bearing" for all that bears on the job's fate.
func liveErrors(text string, failed bool) string {
	var told []string
	log := New(Settings{}, Options{Now: time.Now}, func(e event.Event) {
		if e.Type == event.TypeError || e.Bearing != "" {
			told = append(told, strings.TrimSpace(fmt.Sprint(e.Class, " ", e.Bearing)))
		}
	})
	fmt.Fprint(log.Stream(), text)
	if log.Flush(); failed {
		log.Failed()
	}
	return strings.Join(told, "; ")
}

func TestALiveLogTellsSuspectsOnlyOfAJobThatFailed(t *testing.T) {
	for _, c := range []struct{ text, running, failed string }{
		{uncaught, "exception", "exception"},
		{uncaught + strings.Repeat("working on\n", 2000), "exception; outlived", "exception; outlived; failed echo"},
		{strings.Replace(uncaught, "<module>", "main", 1), "", "exception echo"},
		{"job.sh: line 3: solver: command not found\n", "", "exception echo"},
		{"the mesh has holes\n", "", "failed echo"},
		{"loading\nstep 1 loss 2.5\nstep 2 loss 2.5\n", "", ""},
		{"[rank0]: RuntimeError: [gloo/transport/tcp/pair.cc:1] Read error\nRoot Cause (first observed failure):\n  rank : 1\n  exitcode : -9\n",
			"nccl_error echo; signal root", "nccl_error echo; signal root"},
	} {
		if running, failed := liveErrors(c.text, false), liveErrors(c.text, true); running != c.running || failed != c.failed {
			t.Errorf("%.80q: got %q, and %q once it has failed", c.text, running, failed)
		}
	}
}

func TestEndlessErrorsTakeNoMoreMemory(t *testing.T) {
	log := New(Settings{}, Options{}, func(event.Event) {})
	stream := log.Stream()
	heapAfter := func(from, to int) int64 {
		for n := from; n < to; n++ {
			word := strings.Map(func(c rune) rune { return c - '0' + 'a' }, fmt.Sprint(n))
			fmt.Fprintf(stream, "ERROR: %[2]s\n[rank%[1]d]: Traceback (most recent call last):\n[rank%[1]d]: KeyError: %[2]s\nKilled\n"+
				"slurmstepd: error: Detected %[1]d oom_kill events\nRoot Cause (first observed failure):\n  rank : %[1]d\n  exitcode : -9\n", n, word)
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	early := heapAfter(0, 1000)
	if grown := heapAfter(1000, 6000) - early; grown > 200<<10 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	runtime.KeepAlive(log)
}
