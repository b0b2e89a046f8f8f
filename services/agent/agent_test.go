package agent

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/ingest/follow"
	"github.com/jobwatch-hpc/jobwatch/ingest/procs"
	"github.com/jobwatch-hpc/jobwatch/internal/app/apiclient"
	"github.com/jobwatch-hpc/jobwatch/internal/app/socket"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/replay/recording"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestMain(m *testing.M) {
	follow.RunIfChild()
	os.Exit(m.Run())
}

const brisk = "alerts: {wait: 1ms}\napi: {patience: 50ms}"

func optionsFor(t *testing.T, s *apitest.Server, token string) Options {
	// A socket's path must be short.
	dir, err := os.MkdirTemp("/tmp", "jw")
	apitest.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	o := Options{Agent: s.Settings.Agent, Sources: s.Settings.Sources, Token: token, Log: zap.NewNop()}
	o.Server, o.Node, o.DataDir, o.Socket = s.URL, "n01", dir, filepath.Join(dir, "agent.sock")
	return o
}

// start returns a client of the agent's socket.
func start(t *testing.T, o Options) (client *apiclient.Client, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := Run(ctx, o); err != nil {
			t.Error(err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	apitest.Await(t, "the socket", func() bool { _, err := os.Stat(o.Socket); return err == nil || t.Failed() })
	return apiclient.New(socket.Transport(o.Socket)), stop
}

func report(t *testing.T, client *apiclient.Client, job string, progress *v1.Progress) error {
	_, err := client.Report(t.Context(), connect.NewRequest(&v1.ReportRequest{Job: job, Node: "n99", Progress: []*v1.Progress{progress}}))
	return err
}

func TestOwnerReportsThroughAnOutageAndARestart(t *testing.T) {
	t.Parallel()
	s, me := apitest.Start(t, brisk), socket.UserName(t.Context(), os.Getuid())
	s.StartJob(t, "1", me, "vision", "n01")
	s.StartJob(t, "2", "neighbour", "vision", "n01")
	s.StartJob(t, "3", me, "vision", "n02")
	o := optionsFor(t, s, s.Admin)
	client, stop := start(t, o)

	heartbeat := &v1.Progress{What: &v1.Progress_Heartbeat{Heartbeat: &v1.Heartbeat{}}}
	apitest.Must(t, report(t, client, "1", heartbeat))
	for _, job := range []string{"2", "3", "4"} {
		if err := report(t, client, job, heartbeat); connect.CodeOf(err) != connect.CodeNotFound {
			t.Errorf("a report for job %s gave %v", job, err)
		}
	}
	// The agent joined with an operator's token, which must not rub off on its callers.
	borrowed := connect.NewRequest(&v1.GetStatusRequest{})
	borrowed.Header().Set("Authorization", "Bearer "+s.Admin)
	apiclient.Vouch(borrowed.Header(), "neighbour", 4321)
	if status, err := client.GetStatus(t.Context(), borrowed); err != nil || status.Msg.Caller != "user "+me {
		t.Errorf("the server took the caller for %v, %v", status, err)
	}

	s.Stop()
	if _, err := client.GetStatus(t.Context(), borrowed); connect.CodeOf(err) != connect.CodeUnavailable {
		t.Errorf("with the server away, a call gave %v", err)
	}
	apitest.Must(t, report(t, client, "1", &v1.Progress{What: &v1.Progress_Error{Error: &v1.Failure{Class: "cuda_oom", Text: "no memory"}}}))
	stop()
	s.Restart(t)
	o.Token = ""
	start(t, o)
	s.Send(t, apitest.Line("job", 0, `"job":"1","state":"failed"`))
	apitest.Await(t, "the spooled error, on the agent's own node", func() bool {
		cause := s.Incident(t, "1").Cause
		return cause.Quote == "no memory" && cause.Node == "n01"
	})
}

func TestCleanStopIsReported(t *testing.T) {
	t.Parallel()
	s := apitest.Start(t, brisk)
	_, stop := start(t, optionsFor(t, s, s.Token(t, &v1.CreateTokenRequest{Role: "join"})))
	stop()
	apitest.Await(t, "the stop", func() bool {
		status, err := s.Client(t, s.Admin).GetStatus(t.Context(), connect.NewRequest(&v1.GetStatusRequest{}))
		return err == nil && slices.ContainsFunc(status.Msg.Sources, func(source *v1.SourceStatus) bool {
			return source.Node == "n01" && source.Name == "agent" && source.Status == "stopped"
		})
	})
}

func TestLoginNodeGivesAUserTheirToken(t *testing.T) {
	t.Parallel()
	s := apitest.Start(t, brisk)
	client, _ := start(t, optionsFor(t, s, s.Token(t, &v1.CreateTokenRequest{Role: "login", Node: "n01"})))
	made, err := client.CreateToken(t.Context(), connect.NewRequest(&v1.CreateTokenRequest{}))
	apitest.Must(t, err)
	status, err := s.Client(t, made.Msg.Secret).GetStatus(t.Context(), connect.NewRequest(&v1.GetStatusRequest{}))
	if err != nil || status.Msg.Caller != "user "+socket.UserName(t.Context(), os.Getuid()) {
		t.Errorf("the token stands for %v, %v", status, err)
	}
}

func TestLocalLogIsFollowed(t *testing.T) {
	t.Parallel()
	s := apitest.Start(t, brisk)
	o := optionsFor(t, s, s.Admin)
	o.LocalLogs = []string{o.DataDir}
	path := filepath.Join(o.DataDir, "job.out")
	start(t, o)
	apitest.Await(t, "the agent's first message", func() bool {
		status, err := s.Client(t, s.Admin).GetStatus(t.Context(), connect.NewRequest(&v1.GetStatusRequest{}))
		return err == nil && len(status.Msg.Sources) > 0
	})
	s.Send(t, apitest.Line("job", 0, `"job":"1","state":"running","uid":%d,"user":"me","stdout":%q,"nodes":{"n01":[]}`, os.Getuid(), path))
	apitest.Must(t, os.WriteFile(path, []byte("step 1 loss 2.1\nstep 2 loss 2.0\nstep 3 loss 1.9\n"+
		"step 4 loss nan\nstep 5 loss nan\nstep 6 loss nan\nstep 7 loss nan\nstep 8 loss nan\nstep 9 loss nan\n"), 0o600))
	if kind := s.Incident(t, "1").Cause.Kind; kind != "loss_nonfinite" {
		t.Errorf("got %s", kind)
	}
}

func TestWrongTokenIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	s := apitest.Start(t, brisk)
	for token, want := range map[string]string{
		"":      "no credential",
		"wrong": "did not issue",
		s.Token(t, &v1.CreateTokenRequest{User: "ann"}):               "a node joins with",
		s.Token(t, &v1.CreateTokenRequest{Role: "node", Node: "n02"}): "that of node n02",
	} {
		if err := Run(t.Context(), optionsFor(t, s, token)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// startJobProcess runs a script as a job of this user on n01, on a server and in this host's /proc.
func startJobProcess(t *testing.T, s *apitest.Server, o *Options, script string) (job string) {
	return startJobProcessOn(t, s, o, "n01", script)
}

func startJobProcessOn(t *testing.T, s *apitest.Server, o *Options, node, script string) (job string) {
	// No real job on this host has such an id.
	job = fmt.Sprint(4_000_000_000 + rand.IntN(100_000_000))
	process := exec.Command("sh", "-c", script)
	process.Dir, process.Env = t.TempDir(), []string{"SLURM_JOB_ID=" + job, "SLURMD_NODENAME=" + node, "PATH=" + os.Getenv("PATH")}
	s.Send(t, apitest.Line("job", 0, `"job":%q,"state":"running","uid":%d,"user":"me","nodes":{%q:[]}`, job, os.Getuid(), node))
	apitest.Must(t, process.Start())
	t.Cleanup(func() { _, _ = process.Process.Kill(), process.Wait() })
	o.Sources.Node.Processes = procs.Settings{Path: "/proc", PySpy: "off"}
	return job
}

func TestStacksAreTakenThroughTheSocket(t *testing.T) {
	t.Parallel()
	s := apitest.Start(t, brisk)
	o := optionsFor(t, s, s.Admin)
	job := startJobProcess(t, s, &o, "kill -STOP $$")
	client, _ := start(t, o)
	apitest.Await(t, "the stopped rank", func() bool {
		response, err := client.Stacks(t.Context(), connect.NewRequest(&v1.StacksRequest{Job: job}))
		return err == nil && len(response.Msg.Stacks) == 1 && response.Msg.Stacks[0].State == "stopped" && response.Msg.Stacks[0].Nodes[0] == "n01"
	})
}

func TestTheEngineAsksForTheStacksOfAStalledJob(t *testing.T) {
	t.Parallel()
	s := apitest.Start(t, brisk+"\ndetectors: {training_stalled: {min_silence: 2s}}")
	o := optionsFor(t, s, s.Admin)
	job := startJobProcess(t, s, &o, "exec sleep 600")
	start(t, o)
	for step := range 12 {
		s.Send(t, apitest.Line("step", 0, `"job":%q,"source":"log","step":%d,"values":{"loss":2}`, job, step))
		time.Sleep(100 * time.Millisecond)
	}
	apitest.Await(t, "the stacks event", func() bool {
		s.Send(t, apitest.Line("heartbeat", 0, `"job":%q,"source":"log"`, job))
		time.Sleep(500 * time.Millisecond)
		response, err := s.Client(t, s.Admin).Export(t.Context(), connect.NewRequest(&v1.ExportRequest{Job: job}))
		apitest.Must(t, err)
		answered := false
		_, err = recording.Each(response.Msg.Recording, func(e *event.Event) { answered = answered || e.Type == event.TypeStacks })
		return err == nil && answered
	})
}
