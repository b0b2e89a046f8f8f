package control

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/alerting/action"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/internal/app/control/controltest"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var started = time.Unix(1772445600, 0)

func about(act event.Act, with string, avoid ...string) *action.Request {
	return &action.Request{Act: act, With: with, Avoid: avoid, Job: action.Job{ID: "25", Attempt: 1, User: "ann", UID: new(os.Geteuid()), Started: started}}
}

func draining(node string) *action.Request {
	return &action.Request{Act: event.ActDrain, Node: node, Reason: "jobwatch k3v7: GPU 0 fell off the bus; $(reboot) `x` \"y\""}
}

// slurm is what the stand-ins answer. Each field has a default that lets an action through.
type slurm struct{ job, script, steps, asks, node, requeue string }

func (s slurm) install(t *testing.T, drain ...string) (*Controller, controltest.Programs) {
	// The first of two values counts.
	job := fmt.Sprintf("JobId=25 JobName=x\n   %s\n   UserId=ann(%d) JobState=RUNNING Restarts=1 StartTime=%d Partition=gpu NodeList=n1", s.job, os.Geteuid(), started.Unix())
	p := controltest.Install(t, map[string]string{
		"scontrol": `case "$*" in
*"show job 25") echo '` + job + `';;
*"show job"*) echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1;;
*"show node n1") printf 'NodeName=n1 Arch=x86_64\n   ` + cmp.Or(s.node, "State=MIXED") + `\n';;
*"show node"*) echo "Node $4 not found"; exit 1;;
"show config") echo 'SlurmUser               = slurm(64030)';;
write*) cat script;;
requeue*) ` + cmp.Or(s.requeue, `changed "$@"`) + `;;
*) changed "$@";;
esac`,
		"squeue":   `case "$*" in *--steps*) printf '25.batch\n25.extern\n` + s.steps + `';; *) echo '` + cmp.Or(s.asks, "||1") + `';; esac`,
		"sinfo":    `printf 'n1\nn2\nn3\n'`,
		"sacctmgr": `case "$*" in *name=boss*) echo Administrator;; *) echo Operator;; esac`,
		"scancel":  `changed "$@"`,
		"own":      `changed "$@"`,
	})
	if err := os.WriteFile(p.Path("script"), []byte(s.script), 0o644); err != nil {
		t.Fatal(err)
	}
	var from sources.Settings
	from.Scheduler.Slurm.Squeue = p.Path("squeue")
	if len(drain) > 0 {
		drain[0] = p.Path(drain[0])
	}
	return New(from, action.Settings{Drain: action.Drain{Command: drain}}), p
}

// expect checks the outcome, which is given as "status: part of the note", and all that was changed.
func expect(t *testing.T, got Outcome, p controltest.Programs, outcome, changes string) {
	t.Helper()
	status, note, _ := strings.Cut(outcome, ": ")
	if string(got.Status) != status || !strings.Contains(got.Note, note) || note == "" && got.Note != "" || p.Changes() != changes {
		t.Errorf("got %+v after %q, want %q after %q", got, p.Changes(), outcome, changes)
	}
}

func TestSlurm(t *testing.T) {
	const full, reason = "scancel <--signal=USR1> <--full> <25>", "jobwatch k3v7: GPU 0 fell off the bus reboot x y"
	stop, signal, requeue, avoiding := about(event.ActStop, ""), about(event.ActSignal, "USR1"), about(event.ActRequeue, ""), about(event.ActRequeue, "", "n1")
	gone := about(event.ActStop, "")
	gone.Job.ID = "26"
	for name, c := range map[string]struct {
		slurm
		*action.Request
		outcome, changes string
	}{
		"stop":                   {slurm{}, stop, "done", "scancel <--state=RUNNING> <25>"},
		"an array's last task":   {slurm{job: "ArrayJobId=25 ArrayTaskId=3"}, stop, "done", "scancel <--state=RUNNING> <25_3>"},
		"a part of a job":        {slurm{job: "HetJobId=24 HetJobOffset=1"}, requeue, "done", "scontrol <requeue> <24>"},
		"a later attempt":        {slurm{job: "Restarts=2"}, stop, "held: that attempt", ""},
		"a reused id":            {slurm{job: "StartTime=1772449999"}, requeue, "held: that attempt", ""},
		"another user's job":     {slurm{job: "UserId=bob(4000123)"}, stop, "held: another user", ""},
		"a job that is gone":     {slurm{}, gone, "held: no longer lists", ""},
		"a suspended job":        {slurm{job: "JobState=SUSPENDED"}, signal, "held: suspended", ""},
		"a cancelled job":        {slurm{job: "JobState=CANCELLED"}, requeue, "held: cancelled", ""},
		"a completed job":        {slurm{job: "JobState=COMPLETED"}, requeue, "held: completed", ""},
		"a failed job":           {slurm{job: "JobState=FAILED"}, requeue, "done", "scontrol <requeue> <25>"},
		"a restart":              {slurm{}, about(event.ActRestart, ""), "held: only jobwatch run", ""},
		"a strange signal":       {slurm{}, about(event.ActSignal, "USR1 26"), "held: no signal", ""},
		"a script that traps":    {slurm{script: "#!/bin/bash\ntrap 'save' TERM SIGUSR1\nsrun x &\nwait", steps: `25.0\n`}, signal, "done", full},
		"a trap of many lines":   {slurm{script: "#!/bin/bash\ntrap '\n  save\n' USR1\nx & wait"}, signal, "done", full},
		"a script with steps":    {slurm{script: "#!/bin/bash\n# trap x USR1\ntrap x EXIT\nsrun x", steps: `25.0\n`}, signal, "done", "scancel <--signal=USR1> <25>"},
		"a script that execs":    {slurm{script: "#!/bin/sh\ncd x && exec python x.py"}, signal, "done", full},
		"a script in Python":     {slurm{script: "#!/usr/bin/env python3\nmain()"}, signal, "done", full},
		"a script that dies":     {slurm{script: "#!/bin/bash\nexec >log 2>&1\npython x.py"}, signal, "held: would die", ""},
		"no requeue":             {slurm{requeue: "echo 'Requested operation is presently disabled for job 25' >&2; exit 1"}, avoiding, "failed: --requeue", ""},
		"a node to avoid":        {slurm{asks: "n[7-8]||2"}, avoiding, "done", "scontrol <requeue> <25>\nscontrol <update> <JobId=25> <ExcNodeList=n[7-8],n1>"},
		"a node asked for":       {slurm{asks: "|n[1-2]|2"}, avoiding, "done: by name", "scontrol <requeue> <25>"},
		"too few other nodes":    {slurm{asks: "n3||2"}, avoiding, "done: too few", "scontrol <requeue> <25>"},
		"drain":                  {slurm{}, draining("n1"), "done", "scontrol <update> <NodeName=n1> <State=DRAIN> <Reason=" + reason + ">"},
		"an operator's reason":   {slurm{node: `State=MIXED+DRAIN\n   Reason=bad fan [root@2026-03-02T10:00:00]`}, draining("n1"), "held: bad fan", ""},
		"a node that is down":    {slurm{node: "State=DOWN"}, draining("n1"), "held: already down", ""},
		"a node that is unknown": {slurm{}, draining("ALL"), "failed: no node ALL", ""},
		"a list of nodes":        {slurm{}, draining("n[1-2]"), "held: not one node", ""},
	} {
		t.Run(name, func(t *testing.T) {
			controller, p := c.install(t)
			expect(t, controller.Do(t.Context(), c.Request), p, c.outcome, c.changes)
		})
	}
	t.Run("a site's command", func(t *testing.T) {
		controller, p := slurm{}.install(t, "own", "--now")
		expect(t, controller.Do(t.Context(), draining("n1")), p, "done", "own <--now> <n1> <"+reason+">")
		controller, p = slurm{node: "State=IDLE+DRAIN"}.install(t, "own")
		expect(t, controller.Do(t.Context(), draining("n1")), p, "held: already drained", "")
	})
}

func TestOnlyAScriptThatSurvivesASignalGetsIt(t *testing.T) {
	for script, survives := range map[string]bool{
		"trap : USR1":                            true,
		"trap -- save sigusr1 # at the limit":    true,
		"trap 'a' EXIT; trap \"b \\\"\" 'USR1'":  true,
		"trap 'kill -USR1 $pid' \\\n  TERM USR1": true,
		"[ $# = 0 ] && trap save USR1":           true,
		"cd x; exec python x.py":                 true,
		"trap 'kill -USR1 $pid' TERM":            false,
		"trap '\n  kill -s USR1 $pid\n' TERM":    false,
		"trap save EXIT # and not USR1":          false,
		"trap save EXIT; echo USR1":              false,
		"trap - USR1":                            false,
		"# do exec it, and trap : USR1":          false,

		fmt.Sprintf("trap save %d", syscall.SIGUSR1): true,
	} {
		controller, _ := slurm{script: "#!/bin/bash\n" + script + "\npython x.py"}.install(t)
		if got := controller.Do(t.Context(), about(event.ActSignal, "USR1")); (got.Status == event.ActDone) != survives {
			t.Errorf("%q: %+v", script, got)
		}
	}
}

func FuzzScriptsAndReasons(f *testing.F) {
	f.Add("#!/bin/sh\ntrap 'kill -USR1 $pid' TERM SIGUSR2 # x\nexec y")
	f.Add("--jobwatch k3v7: $(x) `y` \"z\";\n")
	f.Fuzz(func(t *testing.T, text string) {
		if traps(text, "USR1") && !strings.Contains(text, "trap") {
			t.Errorf("%q has no trap", text)
		}
		if reason := reasonOf(&action.Request{Reason: text}); strings.HasPrefix(reason, "-") || strings.ContainsAny(reason, "$`'\"\\;&|<>()*?\n\x00") {
			t.Errorf("%q gives the reason %q", text, reason)
		}
	})
}

func TestWhoMayDrainUnderSlurm(t *testing.T) {
	controller, _ := slurm{}.install(t)
	for user, may := range map[string]bool{"root": true, "slurm": true, "boss": true, "jobwatch": false} {
		if rights, err := controller.Rights(t.Context(), user); err != nil || len(rights) != 1 || (rights[0].Lacking == "") != may {
			t.Errorf("%s has %+v: %v", user, rights, err)
		}
	}
}

func installPBS(t *testing.T, runs int, nodeState string) (*Controller, controltest.Programs) {
	p := controltest.Install(t, map[string]string{
		"qstat": fmt.Sprintf(`case "$*" in
"-f 25.head") printf 'Job Id: 25.head\n    Job_Owner = ann@login1\n    job_state = R\n    run_count = %d\n    stime = %s\n    exec_host = n1/0\n\n';;
-B*) printf 'Server: head\n    managers = root@head,\n\tboss@*\n\n';;
*) echo "qstat: Unknown Job Id $2" >&2; exit 153;;
esac`, runs, started.Format(time.ANSIC)),
		"pbsnodes": `case "$1" in n1) printf 'n1\n     state = ` + nodeState + `\n\n';; -o) changed "$@";; *) echo "Node: $1,  Error: Unknown node " >&2; exit 1;; esac`,
		"qdel":     `changed "$@"`,
		"qsig":     `changed "$@"`,
		"qrerun":   `[ -e operator ] && changed "$@" || { echo "qrerun: Unauthorized Request  $1" >&2; exit 159; }`,
	})
	var from sources.Settings
	from.Scheduler.PBS.Qstat = p.Path("qstat")
	return New(from, action.Settings{}), p
}

func TestPBS(t *testing.T) {
	ask := func(act event.Act, with string, avoid ...string) *action.Request {
		r := about(act, with, avoid...)
		r.Job.ID = "25.head"
		return r
	}
	long := draining("n1")
	long.Reason = strings.Repeat("x", 100)
	for _, c := range []struct {
		runs int
		node string
		*action.Request
		outcome, changes string
	}{
		{2, "", ask(event.ActStop, ""), "done", "qdel <25.head>"},
		{2, "", ask(event.ActSignal, "USR1"), "done", "qsig <-s> <SIGUSR1> <25.head>"},
		{2, "", ask(event.ActRequeue, ""), "failed: Unauthorized Request", ""},
		{3, "", ask(event.ActStop, ""), "held: that attempt", ""},
		{2, "", about(event.ActStop, ""), "held: no longer lists", ""},
		{2, "job-busy", long, "done", "pbsnodes <-o> <-C> <" + long.Reason[:80] + "> <n1>"},
		{2, `offline\n     comment = bad fan`, long, "held: bad fan", ""},
		{2, "free", draining("n2"), "failed: no node n2", ""},
	} {
		controller, p := installPBS(t, c.runs, c.node)
		expect(t, controller.Do(t.Context(), c.Request), p, c.outcome, c.changes)
	}

	controller, p := installPBS(t, 2, "free")
	if err := os.WriteFile(p.Path("operator"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	expect(t, controller.Do(t.Context(), ask(event.ActRequeue, "", "n1")), p, "done: cannot exclude", "qrerun <25.head>")
	for user, may := range map[string]bool{"boss": true, "oss": false} {
		if rights, err := controller.Rights(t.Context(), user); err != nil || len(rights) != 2 || (rights[1].Lacking == "") != may {
			t.Errorf("%s has %+v: %v", user, rights, err)
		}
	}
}
