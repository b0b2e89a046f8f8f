package wrap

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/app/control/controltest"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

// diverges prints steps from $first on, the last of them with a dead loss, which is found at once.
const diverges = `for i in $(seq 1 30); do echo "step $((first+i)) loss 2.$i"; done; for i in $(seq 31 60); do echo "step $((first+i)) loss nan"; done
`

// acting runs a script in a folder of its own, which it gets as $dir.
func acting(t *testing.T, kind event.Kind, act, script string) (o Options, dir string, stderr *screen) {
	dir = t.TempDir()
	o, _, stderr = shell(t, "", "dir="+dir+"; echo $JOBWATCH_RESTARTS >>$dir/tries\n"+script)
	reaction, err := event.ParseReaction(kind, strings.ReplaceAll(act, "$dir", dir))
	apitest.Must(t, err)
	o.Choices.On = []event.Reaction{reaction}
	return o, dir, stderr
}

func linesOf(dir, name string) []string {
	content, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.Fields(string(content))
}

func said(s *screen, text string) int {
	return strings.Count(strings.Join(strings.Fields(s.String()), " "), text)
}

func alive(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func TestARestartEndsTheWholeTreeAndWatchesAfresh(t *testing.T) {
	t.Parallel()
	o, dir, stderr := acting(t, "loss_nonfinite", "restart", `
for pid in $(cat $dir/pids 2>/dev/null); do grep -s '^State:.*[RST] ' /proc/$pid/status >>$dir/survivors; done
[ $JOBWATCH_RESTARTS = 2 ] && exit 0
sleep 100 & echo $! >>$dir/pids; kill -STOP $!
(setsid sleep 100 >/dev/null 2>&1 & echo $! >>$dir/pids)
env -i sleep 100 & echo $! >>$dir/pids
first=$((100*JOBWATCH_RESTARTS))
`+diverges+`wait`)
	o.Finished = true
	status, err := Run(t.Context(), o)
	if status != 0 || err != nil || !slices.Equal(linesOf(dir, "tries"), []string{"0", "1", "2"}) || len(linesOf(dir, "pids")) != 6 || len(linesOf(dir, "survivors")) > 0 {
		t.Errorf("status %d, %v, tries %q, survivors %q", status, err, linesOf(dir, "tries"), linesOf(dir, "survivors"))
	}
	if said(stderr, "restarted]") != 2 || said(stderr, "restart 2 of at most 3") != 1 || said(stderr, "[Finished]") != 1 || said(stderr, "crashed") > 0 {
		t.Error(stderr)
	}
}

func TestAProcessThatIgnoresTheRequestToEndIsKilled(t *testing.T) {
	t.Parallel()
	o, _, _ := shell(t, "", `trap '' TERM; sleep 100 & echo $$ $!; wait`)
	line, wait := begin(t, o)
	pids := strings.Fields(line)
	root, _ := strconv.Atoi(pids[0])
	process, err := os.FindProcess(root)
	apitest.Must(t, err)
	if left := (&tree{root: process, mark: "none", seen: map[int]uint64{}}).end(200 * time.Millisecond); left != 0 || wait() != 137 || alive(pids[1]) {
		t.Errorf("%d are left", left)
	}
}

func TestCrashesRestartWhileTheyMakeProgress(t *testing.T) {
	t.Parallel()
	const steps = `for i in $(seq 1 20); do echo "step $((first+i)) loss 2.$i"; done; `
	for _, c := range []struct {
		script, why string
		most        *int
		tries       int
	}{
		{`first=$((20*JOBWATCH_RESTARTS)); ` + steps + `exit 7`, "3 restarts, which is its limit", nil, 4},
		{`first=$((20*JOBWATCH_RESTARTS)); ` + steps + `exit 7`, "1 restart, which is its limit", new(1), 2},
		{steps + `exit 7`, "allows no restart", new(0), 1},
		{steps + `exit 7`, "no progress since its last restart", nil, 2},
		{`exit 7`, "no step, and no new checkpoint", nil, 2},
	} {
		o, dir, stderr := acting(t, "training_crashed", "restart", c.script)
		o.Choices.MaxRestarts = c.most
		if status, _ := Run(t.Context(), o); status != 7 || len(linesOf(dir, "tries")) != c.tries || said(stderr, c.why) != 1 {
			t.Errorf("status %d after %q, want %d tries and %q: %s", status, linesOf(dir, "tries"), c.tries, c.why, stderr)
		}
	}
}

func TestASuccessOrAnInterruptIsNotRestarted(t *testing.T) {
	t.Parallel()
	for script, want := range map[string]int{"exit 0": 0, "kill -TERM $$": 143, "kill -INT $$": 130} {
		o, dir, _ := acting(t, "training_crashed", "restart", script)
		if status, _ := Run(t.Context(), o); status != want || len(linesOf(dir, "tries")) != 1 {
			t.Errorf("%s: status %d after %q", script, status, linesOf(dir, "tries"))
		}
	}
}

func TestAStoppedCommandNeverLooksComplete(t *testing.T) {
	t.Parallel()
	o, _, stderr := acting(t, "loss_nonfinite", "stop", `trap 'exit 0' TERM; `+diverges+`sleep 100 & wait`)
	if status, _ := Run(t.Context(), o); status != 143 || said(stderr, "[Critical") != 1 || said(stderr, "was stopped, as its owner asked") != 1 {
		t.Errorf("status %d: %s", status, stderr)
	}
}

func TestASignalPassesOverALauncherThatWouldDieOfIt(t *testing.T) {
	t.Parallel()
	o, dir, _ := acting(t, "loss_nonfinite", "signal:USR1", diverges+`dir=$dir sh -c 'trap "echo saved >>$dir/saved; kill \$!; exit" USR1; sleep 100 & wait'; exit 5`)
	if status, _ := Run(t.Context(), o); status != 5 || len(linesOf(dir, "saved")) != 1 {
		t.Errorf("status %d, saved %q", status, linesOf(dir, "saved"))
	}
}

func TestExecGetsTheLogsTextOnlyInItsEnvironment(t *testing.T) {
	t.Parallel()
	o, dir, stderr := acting(t, "training_crashed", `exec:$dir/hook 'two words' $HOME`, `
printf 'Traceback (most recent call last):\n  File "t.py", line 1, in <module>\nValueError: $(touch %s/run); x\n' $dir >&2; exit 3`)
	hook := "#!/bin/sh\nprintf '%s|' \"$@\" \"$JOBWATCH_KIND\" \"$JOBWATCH_QUOTE\" >" + dir + "/got; exit 4"
	apitest.Must(t, os.WriteFile(dir+"/hook.text", []byte(hook), 0o600))
	// A file that this process has had open for writing may be busy when another test forks.
	o.Command[2] = "install -m 700 " + dir + "/hook.text " + dir + "/hook\n" + o.Command[2]
	status, _ := Run(t.Context(), o)
	got, _ := os.ReadFile(dir + "/got")
	if _, err := os.Stat(dir + "/run"); status != 3 || err == nil || !strings.HasPrefix(string(got), "two words|$HOME|training_crashed|") || !strings.Contains(string(got), "$(touch") {
		t.Errorf("status %d, and the hook got %q", status, got)
	}
	if said(stderr, "exit status 4") != 1 {
		t.Error(stderr)
	}
}

func FuzzSplitCommand(f *testing.F) {
	f.Add(`notify "two words" 'x' $(y) a\ b`)
	f.Add("a; b")
	f.Fuzz(func(t *testing.T, command string) {
		if words, err := SplitCommand(command); err == nil && (len(words) == 0 || words[0] == "") {
			t.Errorf("%q names no program", command)
		}
	})
}

// underSlurm makes this process part of job 25, which a stand-in for scontrol describes.
func underSlurm(t *testing.T, o *Options, attempt int, end time.Time) controltest.Programs {
	job := fmt.Sprintf("JobId=25 JobName=x\n   UserId=ann(%d) JobState=RUNNING Requeue=1 BatchFlag=1 Restarts=%d StartTime=1772445600 EndTime=%d TimeLimit=01:00:00 NodeList=n1", os.Geteuid(), attempt, end.Unix())
	p := controltest.Install(t, map[string]string{"scontrol": `case "$*" in *"show job 25") echo '` + job + `';; *) changed "$@";; esac`, "squeue": "true"})
	o.Settings.Sources.Scheduler = settings.Default().Sources.Scheduler
	o.Settings.Sources.Scheduler.Slurm.Squeue = p.Path("squeue")
	t.Setenv("SLURM_JOB_ID", "25")
	t.Setenv("SLURM_RESTART_COUNT", strconv.Itoa(attempt))
	return p
}

func TestARequeueRemembersHowFarTheJobCame(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	for attempt, want := range []string{"was requeued", "no progress"} {
		o, _, stderr := acting(t, "training_crashed", "requeue", `for i in $(seq 1 20); do echo "step $i loss 2.$i"; done; exit 7`)
		p := underSlurm(t, &o, attempt, time.Now().Add(time.Hour))
		if status, _ := Run(t.Context(), o); status != 7 || said(stderr, want) != 1 || strings.Count(p.Changes(), "<requeue>") != 1-attempt {
			t.Errorf("attempt %d: status %d, %q: %s", attempt, status, p.Changes(), stderr)
		}
	}
}

func TestTheCommandIsSignalledAheadOfItsLimit(t *testing.T) {
	o, _, stderr := shell(t, "", `trap 'kill $!; exit 9' USR2; sleep 100 & wait`)
	underSlurm(t, &o, 0, time.Now().Add(time.Hour+3*time.Second))
	o.Choices.Warn = event.Warn{Signal: "USR2", Before: time.Hour}
	if status, _ := Run(t.Context(), o); status != 9 || said(stderr, "Job 25 was sent SIGUSR2 ahead of its time limit") != 1 {
		t.Errorf("status %d: %s", status, stderr)
	}
}

func TestTheEnvironmentNamesTheLossAndAsksForAnAction(t *testing.T) {
	t.Setenv("JOBWATCH_OPTIONS", "loss=elbo,on.loss_nonfinite=stop,colour=red")
	o, _, stderr := shell(t, "", strings.ReplaceAll(diverges, " loss ", " loss 2.$i elbo ")+`sleep 100 & wait`)
	if status, _ := Run(t.Context(), o); status != 143 || said(stderr, "colour=red (environment) has no effect") != 1 || said(stderr, "was stopped, as its owner asked") != 1 {
		t.Errorf("status %d: %s", status, stderr)
	}
}
