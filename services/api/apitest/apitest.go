// Package apitest runs a real server, with its API, inside a test.
package apitest

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/app/apiclient"
	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/internal/bus/bustest"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api"
	"github.com/jobwatch-hpc/jobwatch/services/server"
)

// Quiet is settings under which nothing looks at the host's devices, ports or scheduler.
const Quiet = `
sources:
  scheduler: off
  dcgm: off
  amd_exporter: off
  nvidia_smi: off
  gpu_processes: off
  kernel_log: off
  ipmi: off
  hooks: off
  mmpmon: off
  fs_probe: off
agent: {proc: /nonexistent, sys: /nonexistent, interval: 200ms}
`

// Server polls no source, and sends nothing outside.
type Server struct {
	API *api.API
	// URL stays the same when the server starts again.
	URL, Admin string
	Settings   settings.Settings
	// Stop shuts the server down.
	Stop func()

	mounts []Mount
}

// Mount adds to a starting server, after its API.
type Mount func(context.Context, *server.Service, *api.API) error

// Storing has a server start with that many incidents in its store.
func Storing(count int, nth func(int) incident.Incident) Mount {
	return func(ctx context.Context, service *server.Service, _ *api.API) (err error) {
		for n := 0; n < count && err == nil; n++ {
			stored := nth(n)
			err = service.Home.Incidents.Put(ctx, stored.ID, stored)
		}
		return err
	}
}

// Start returns a server that is ready. Its settings are Quiet and more.
func Start(t testing.TB, more string, mounts ...Mount) *Server {
	t.Helper()
	s := &Server{mounts: mounts}
	var err error
	s.Settings, err = settings.Read(strings.NewReader(Quiet+more), "test.yaml")
	Must(t, err)
	s.Settings.Server.DataDir, s.Settings.Server.Listen = t.TempDir(), "127.0.0.1:0"
	s.Restart(t)
	s.Settings.Server.Listen = strings.TrimPrefix(s.URL, "http://")
	s.Admin, err = auth.ReadSecret(filepath.Join(s.Settings.Server.DataDir, auth.AdminFile))
	Must(t, err)
	return s
}

// Restart starts a server that was stopped, on its old data.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	mounted, ended := make(chan struct{}), make(chan struct{})
	var failure error
	go func() {
		defer close(ended)
		failure = server.Run(ctx, server.Options{Settings: s.Settings, Isolated: true, Mount: func(ctx context.Context, service *server.Service) (err error) {
			defer close(mounted)
			s.URL = service.URL
			s.API, err = api.Mount(ctx, service, "test")
			for i := 0; i < len(s.mounts) && err == nil; i++ {
				err = s.mounts[i](ctx, service, s.API)
			}
			return err
		}})
	}()
	s.Stop = func() { cancel(); <-ended }
	t.Cleanup(s.Stop)
	select {
	case <-mounted:
	case <-ended:
		t.Fatalf("the server did not start: %v", failure)
	}
	Await(t, "the server to be ready", func() bool {
		response, err := http.Get(s.URL + "/readyz")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
}

// Client calls the server with a token.
func (s *Server) Client(t testing.TB, token string) *apiclient.Client {
	t.Helper()
	transport, err := apiclient.NewTransport(s.URL, token, nil)
	Must(t, err)
	return apiclient.New(transport)
}

// Token issues a token as the operator.
func (s *Server) Token(t testing.TB, request *v1.CreateTokenRequest) string {
	t.Helper()
	response, err := s.Client(t, s.Admin).CreateToken(t.Context(), connect.NewRequest(request))
	Must(t, err)
	return response.Msg.Secret
}

// Send stores event lines as the operator.
func (s *Server) Send(t testing.TB, lines ...string) {
	t.Helper()
	response, err := s.Client(t, s.Admin).Send(t.Context(), connect.NewRequest(&v1.SendRequest{Lines: lines}))
	Must(t, err)
	if len(response.Msg.Problems) > 0 {
		t.Fatalf("lines were refused: %v", response.Msg.Problems)
	}
}

// StartJob reports a job that has held GPU 0 of a node for a minute, and waits until the engine knows it.
func (s *Server) StartJob(t testing.TB, job, user, account, node string) {
	t.Helper()
	s.Send(t, Line("job", -time.Minute, `"job":%q,"state":"running","user":%q,"account":%q,"nodes":{%q:["0"]}`, job, user, account, node))
	client := s.Client(t, s.Admin)
	Await(t, "job "+job, func() bool {
		response, err := client.ListJobs(t.Context(), connect.NewRequest(&v1.ListJobsRequest{Job: job}))
		return err == nil && response.Msg.Jobs[0].User == user
	})
}

// Incident waits for a job's first incident, and returns the operator's view.
func (s *Server) Incident(t testing.TB, job string) (incident *v1.Incident) {
	t.Helper()
	client := s.Client(t, s.Admin)
	Await(t, "an incident of job "+job, func() bool {
		response, err := client.ListIncidents(t.Context(), connect.NewRequest(&v1.ListIncidentsRequest{Job: job}))
		if err == nil && len(response.Msg.Incidents) > 0 {
			incident = response.Msg.Incidents[0]
		}
		return incident != nil
	})
	return incident
}

// Line is an event line of a type, whose time is that far from now, with more keys.
func Line(eventType string, fromNow time.Duration, keys string, args ...any) string {
	return fmt.Sprintf(`{"type":%q,"time":%q,%s}`, eventType, time.Now().Add(fromNow).Format(time.RFC3339Nano), fmt.Sprintf(keys, args...))
}

// Await fails the test unless met comes true within a generous time.
func Await(t testing.TB, what string, met func() bool) {
	t.Helper()
	bustest.Await(t, what, met)
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
