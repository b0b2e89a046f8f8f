package trainlog

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestWhatFollowsAnErrorShowsWhetherItEndedTheJob(t *testing.T) {
	const refused = "usage: setup.py [options] command\n\nerror: invalid command 'biuld'\n"
	usage := func(state string) string {
		return "Job ID: 7\nCluster: c\nUser/Group: u/g\nState: " + state + "\nCores: 4\nCPU Utilized: 00:00:01\nJob Wall-clock time: 00:00:02\nMemory Utilized: 1.00 MB\n"
	}
	for text, want := range map[string]bool{
		uncaught + "Fold 3 failed, skipping\n":                             false,
		uncaught + "best setting: 4 (f1 0.81)\n":                           false,
		uncaught + "ok\n\nRan 12 tests in 1.5s\n":                          false,
		"fitting\nMeanAbsError: 0.25\n":                                    false,
		"job.sh: line 4: nvcc: command not found\n":                        false,
		refused + "mesh written\n" + refused:                               true,
		refused + repeat("part # is ready", 1, 20, 1):                      false,
		"CondaValueError: no such channel\n" + usage("RUNNING"):            true,
		"ERROR: one file was empty\n" + usage("COMPLETED (exit code 0)"):   false,
		"ERROR: one file was empty\nwrote a\nwrote b\n" + usage("RUNNING"): false,
		uncaught + "Done\n":                                                true,
		uncaught + "Training failed, skipping the export\n":                true,
		"fitting\nKeyError: 0.25\n":                                        true,
		"job.sh: line 3: $'\\r': command not found\n":                      true,
		"Unable to locate a modulefile for 'cuda'\n\nsee the manual\njob.sh: line 4: nvcc: command not found\n": true,
	} {
		got := false
		for _, e := range parse(Settings{}, text) {
			got = got || e.Type == event.TypeError
		}
		if got != want {
			t.Errorf("%q gives an error: %v", text, got)
		}
	}
}

func TestAnErrorThatStepsFollowedIsNoCauseOfALaterFailure(t *testing.T) {
	const steps = "step # loss 2.5"
	for end, want := range map[string]string{"no such preset\n": "no such preset", "": "KeyError"} {
		var last event.Event
		log := New(Settings{}, Options{Now: time.Now}, func(e event.Event) { last = e })
		fmt.Fprint(log.Stream(), repeat(steps, 1, 5, 1), uncaught, repeat(steps, 6, 9, 1), end)
		if log.Failed(); !strings.HasPrefix(last.Text, want) {
			t.Errorf("after %q the cause is %q", end, last.Text)
		}
	}
}

func TestATracebackMayBeReadBeforeTheOutputThatCameFirst(t *testing.T) {
	for _, c := range []struct {
		lag    time.Duration
		status int
		want   string
	}{{0, 1, "KeyError"}, {0, 2, "saving"}, {time.Minute, 1, "saving"}} {
		var last event.Event
		now := time.Now()
		log := New(Settings{}, Options{Now: func() time.Time { return now }, OneProcess: true}, func(e event.Event) { last = e })
		stdout, stderr := log.Stream(), log.Stream()
		fmt.Fprint(stderr, uncaught)
		stderr.Close()
		now = now.Add(c.lag)
		fmt.Fprint(stdout, repeat("step # loss 2.5", 1, 2000, 1), "saving\n")
		if log.Exited(c.status); !strings.HasPrefix(last.Text, c.want) {
			t.Errorf("%+v: the cause is %q", c, last.Text)
		}
	}
}

func TestAFailedCondaIsQuotedWithTheImportThatItBroke(t *testing.T) {
	events := parse(Settings{}, "CondaError: Run 'conda init' before 'conda activate'\n", strings.Replace(uncaught, "KeyError: 'x'", "ImportError: No module named jax", 1))
	if len(events) != 1 || !strings.Contains(events[0].Text, "Earlier: CondaError") {
		t.Errorf("got %+v", events)
	}
}

func TestATitleBeginsAStageOnce(t *testing.T) {
	const steps = "step # reward_model_loss=0.5"
	for title, want := range map[string]int{"*** Phase 2: all layers ***\n": 2, "using ZeRO stage 2\n": 1} {
		events := parse(Settings{}, repeat(steps, 1, 5, 1), title, repeat(steps, 6, 9, 1), title, repeat(steps, 10, 12, 1))
		if last := events[len(events)-1]; last.Stage.Number != want || last.Step != 12 || last.Stage.LossRises {
			t.Errorf("%q ends in %+v", title, last.Stage)
		}
	}
}
