package wrap

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"connectrpc.com/connect"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/channels"
	"github.com/jobwatch-hpc/jobwatch/internal/app/apiclient"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/internal/app/socket"
	"github.com/jobwatch-hpc/jobwatch/internal/slacktest"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

// screen is written by the command's copy and by the alerts at once.
type screen struct {
	mu sync.Mutex
	bytes.Buffer
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.Buffer.Write(p)
}

func shell(t *testing.T, more, script string) (o Options, stdout, stderr *screen) {
	s, err := settings.Read(strings.NewReader(apitest.Quiet+more), "test.yaml")
	apitest.Must(t, err)
	set, err := channels.Open(s.Channels)
	apitest.Must(t, err)
	stdout, stderr = &screen{}, &screen{}
	return Options{Command: []string{"sh", "-c", script}, Stdout: stdout, Stderr: stderr, Settings: s, Channels: set, Log: zap.NewNop()}, stdout, stderr
}

func TestBytesPassThroughUnchanged(t *testing.T) {
	o, stdout, stderr := shell(t, "", `cat; printf 'no newline\r' >&2`)
	input := strings.Repeat("\x00\xff\r\nstep 1", 100_000)
	o.Stdin = strings.NewReader(input)
	if status, err := Run(t.Context(), o); status != 0 || err != nil || stdout.String() != input || stderr.String() != "no newline\r" {
		t.Errorf("status %d, %v, %d bytes, %q", status, err, stdout.Len(), stderr)
	}
}

func TestExitStatusIsAShells(t *testing.T) {
	for script, want := range map[string]int{"exit 7": 7, "kill -KILL $$": 137, "sleep 3 & exit 0": 0} {
		o, _, _ := shell(t, "", script)
		if status, err := Run(t.Context(), o); status != want || err != nil {
			t.Errorf("%s gave %d, %v", script, status, err)
		}
	}
	for command, want := range map[string]int{"no-such-command": 127, t.TempDir(): 126} {
		o, _, _ := shell(t, "", "")
		o.Command = []string{command}
		if status, err := Run(t.Context(), o); status != want || err == nil {
			t.Errorf("%s gave %d, %v", command, status, err)
		}
	}
}

// begin runs a command, and returns once it has printed a line.
func begin(t *testing.T, o Options) (line string, wait func() int) {
	read, write := io.Pipe()
	o.Stdout = write
	status := make(chan int, 1)
	go func() {
		code, _ := Run(t.Context(), o)
		write.Close()
		status <- code
	}()
	line, err := bufio.NewReader(read).ReadString('\n')
	apitest.Must(t, err)
	return strings.TrimSpace(line), func() int { return <-status }
}

func TestSignalReachesTheCommandAndIsNoCrash(t *testing.T) {
	o, _, stderr := shell(t, "", `trap 'exit 42' TERM; echo ready; while :; do sleep 0.05; done`)
	_, wait := begin(t, o)
	apitest.Must(t, syscall.Kill(os.Getpid(), syscall.SIGTERM))
	if status := wait(); status != 42 || stderr.Len() > 0 {
		t.Errorf("status %d, and %q", status, stderr)
	}
}

func TestATimeLimitIsNoCrashWhenTheCommandIsSlowToStop(t *testing.T) {
	o, _, stderr := shell(t, "alerts: {wait: 1s}", `trap '' TERM; echo "step 1 loss 2.5"
echo "slurmstepd: error: *** STEP 9.0 ON n01 CANCELLED AT $(date +%FT%T) DUE TO TIME LIMIT ***"; kill -TERM $PPID; sleep 4; exit 143`)
	_, err := Run(t.Context(), o)
	apitest.Must(t, err)
	if shown := stderr.String(); strings.Contains(shown, "jobwatch: [") {
		t.Errorf("the terminal shows %s", shown)
	}
}

func TestFinishedTellsOfAnyEndOnce(t *testing.T) {
	for script, want := range map[string]string{
		`echo "step 7/7 loss 2.5"`:                                   "Last step: 7 of 7",
		`echo "torch.OutOfMemoryError: CUDA out of memory."; exit 1`: "ran out of GPU memory",
	} {
		for _, more := range []string{"", "email: {domain: example.org}"} {
			o, _, stderr := shell(t, more, script)
			o.Finished = true
			_, err := Run(t.Context(), o)
			apitest.Must(t, err)
			if shown := stderr.String(); strings.Count(shown, "jobwatch: [") != 1 || !strings.Contains(shown, want) {
				t.Errorf("with %q, %s shows %s", more, script, shown)
			}
		}
	}
}

func TestCrashIsToldOnceOnEachChannelBeforeTheExit(t *testing.T) {
	t.Setenv("SLURM_JOB_ID", "4242")
	t.Setenv("SLURM_JOB_USER", "ann")
	t.Setenv("SLURM_JOB_ACCOUNT", "vision")
	slack := slacktest.New(t)
	o, _, stderr := shell(t, fmt.Sprintf("public_url: https://example.org\nemail: {domain: example.org}\n"+
		"slack: {token_file: %q, api_url: %q}\naccounts: {vision: {slack: '#vision'}}", slack.TokenFile, slack.URL),
		`echo "step 1 loss 2.5"; echo "torch.OutOfMemoryError: CUDA out of memory." >&2; exit 1`)
	if status, err := Run(t.Context(), o); status != 1 || err != nil {
		t.Fatalf("status %d, %v", status, err)
	}
	if strings.Count(stderr.String(), "Job 4242 ran out of GPU memory") != 1 || !strings.Contains(stderr.String(), "jobwatch runbook training_crashed") {
		t.Errorf("the terminal shows %s", stderr)
	}
	if posts := slack.MessagesTo("#vision"); len(posts) != 1 {
		t.Errorf("Slack got %v", posts)
	}
}

func TestATaskOfAnArrayIsNamedAsItsOwnerKnowsIt(t *testing.T) {
	t.Setenv("SLURM_JOB_ID", "73")
	t.Setenv("SLURM_ARRAY_JOB_ID", "70")
	t.Setenv("SLURM_ARRAY_TASK_ID", "2")
	o, _, stderr := shell(t, "", `echo "torch.OutOfMemoryError: CUDA out of memory."; exit 1`)
	if _, err := Run(t.Context(), o); err != nil || !strings.Contains(stderr.String(), "Job 70_2 ran out") {
		t.Errorf("%v, and the terminal shows %s", err, stderr)
	}
}

func TestOnlyAShellCanCrashAndExitWithZero(t *testing.T) {
	const traceback = `printf 'Traceback (most recent call last):\n  File "fit.py", line 3, in <module>\nKeyError: 7\n' >&2; `
	for _, c := range []struct {
		program, end string
		crashed      bool
	}{{"python3", "sleep 3", false}, {"srun", "exit 0", false}, {"python3", "exit 1", true}, {"job", "exit 0", true}} {
		o, _, stderr := shell(t, "alerts: {wait: 1ms}\ndetectors: {training_crashed: {wait: 1ms}}", "")
		o.Command, o.Finished = []string{t.TempDir() + "/" + c.program}, true
		apitest.Must(t, os.WriteFile(o.Command[0], []byte("#!/bin/sh\n"+traceback+c.end), 0o700))
		_, err := Run(t.Context(), o)
		apitest.Must(t, err)
		if _, told, _ := strings.Cut(stderr.String(), "jobwatch: ["); told == "" || strings.Contains(told, "fit.py:3") != c.crashed {
			t.Errorf("%+v shows %s", c, stderr)
		}
	}
}

func TestSDKReportsThroughThePrivateSocket(t *testing.T) {
	o, _, stderr := shell(t, "", `echo "$JOBWATCH_SOCKET $JOBWATCH_JOB"; cat`)
	stdin, finish, err := os.Pipe()
	apitest.Must(t, err)
	defer stdin.Close()
	o.Stdin = stdin
	line, wait := begin(t, o)
	path, job, _ := strings.Cut(line, " ")
	request := &v1.ReportRequest{Job: job}
	for n := range int64(10) {
		loss := 0.0
		if n < 4 {
			loss = 1
		}
		step := &v1.Step{Number: n, Values: map[string]float64{"loss": loss / loss}}
		request.Progress = append(request.Progress, &v1.Progress{What: &v1.Progress_Step{Step: step}})
	}
	_, err = apiclient.New(socket.Transport(path)).Report(t.Context(), connect.NewRequest(request))
	apitest.Must(t, err)
	finish.Close()
	if status := wait(); status != 0 || !strings.Contains(stderr.String(), "jobwatch runbook loss_nonfinite") {
		t.Errorf("status %d, and %q", status, stderr)
	}
	if _, err := os.Stat(path); err == nil {
		t.Error("the socket was left behind")
	}
}

func TestJobComesFromTheSchedulersEnvironment(t *testing.T) {
	for environment, want := range map[string]string{
		"SLURM_JOB_ID=9 SLURM_JOB_USER=ann SLURM_JOB_ACCOUNT=vision SLURM_RESTART_COUNT=2 CUDA_VISIBLE_DEVICES=2,3": "9 2 ann vision [2 3] false",
		"PBS_JOBID=12[3].head.example.org PBS_O_LOGNAME=bob PBS_ACCOUNT=speech":                                     "12[3] 0 bob speech [] false",
		"JOBWATCH_JOB=mine USER=eve":                       "mine 0 eve  [] true",
		"JOBWATCH_JOB=mine USER=eve CUDA_VISIBLE_DEVICES=": "mine 0 eve  [] false",
	} {
		variables := strings.Fields(environment)
		j := describe([]string{"python"}, settings.Agent{}, func(name string) (string, bool) {
			if i := slices.IndexFunc(variables, func(v string) bool { return strings.HasPrefix(v, name+"=") }); i >= 0 {
				return variables[i][len(name)+1:], true
			}
			return "", false
		})
		if got := fmt.Sprintf("%s %d %s %s %v %v", j.id, j.attempt, j.user, j.account, j.gpus, j.anyGPU); got != want {
			t.Errorf("%s gave %s, want %s", environment, got, want)
		}
	}
}

func TestStacksAreTakenThroughThePrivateSocket(t *testing.T) {
	o, _, _ := shell(t, "", `echo "$JOBWATCH_SOCKET $JOBWATCH_JOB"; exec cat`)
	stdin, finish, err := os.Pipe()
	apitest.Must(t, err)
	defer stdin.Close()
	o.Stdin, o.Settings.Sources.Node.Processes.Path = stdin, "/proc"
	line, wait := begin(t, o)
	path, job, _ := strings.Cut(line, " ")
	response, err := apiclient.New(socket.Transport(path)).Stacks(t.Context(), connect.NewRequest(&v1.StacksRequest{Job: job}))
	finish.Close()
	wait()
	if err != nil || len(response.Msg.Stacks) != 1 || response.Msg.Stacks[0].State != "sleeping" {
		t.Errorf("got %v, %v", response, err)
	}
}
