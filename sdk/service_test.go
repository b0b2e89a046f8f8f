package sdk

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"connectrpc.com/connect"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1/jobwatchv1connect"
)

func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		for _, part := range []string{"JOBWATCH_", "SLURM", "PBS_", "RANK", "CUDA_"} {
			if strings.Contains(name, part) {
				os.Unsetenv(name)
			}
		}
	}
	goleak.VerifyTestMain(m)
}

// outage is how a service fails.
type outage string

const (
	none     outage = ""
	down     outage = "down"
	slow     outage = "slow"
	refusing outage = "refusing"
	unknown  outage = "unknown job"
)

// service is a JobService behind pipes, so that it runs on a fake clock.
type service struct {
	conns chan net.Conn

	mu       sync.Mutex
	outage   outage
	reports  []*v1.ReportRequest
	requests []proto.Message
	// streams are what each call of WatchIncidents sends before it breaks off.
	streams  [][]*Incident
	warnings []error
}

func (s *service) handler() http.Handler {
	_, handler := jobwatchv1connect.NewJobServiceHandler(s)
	return handler
}

// start gives a run that talks to a new service.
func start(t *testing.T, o outage) (*Run, *service) {
	s := &service{conns: make(chan net.Conn), outage: o}
	server := &http.Server{Handler: s.handler()}
	go func() { _ = server.Serve(s) }() // It ends with the test.
	t.Cleanup(func() { server.Close() })
	run := Start(Options{Job: "42", Socket: "pipe", OnError: func(err error) { s.locked(func() { s.warnings = append(s.warnings, err) }) }})
	run.mu.Lock()
	defer run.mu.Unlock()
	run.connection.transport.DialContext = func(context.Context, string, string) (net.Conn, error) {
		if s.state() == down {
			return nil, syscall.ECONNREFUSED
		}
		near, far := net.Pipe()
		s.conns <- far
		return near, nil
	}
	t.Cleanup(func() { _ = run.Finish(context.Background()) }) // Tests that care call it themselves.
	return run, s
}

func (s *service) Accept() (net.Conn, error) {
	if conn, ok := <-s.conns; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}
func (s *service) Close() error   { close(s.conns); return nil }
func (s *service) Addr() net.Addr { return &net.UnixAddr{} }

func (s *service) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *service) state() (o outage) {
	s.locked(func() { o = s.outage })
	return o
}

func (s *service) progress() (all []*v1.Progress) {
	s.locked(func() {
		for _, report := range s.reports {
			all = append(all, report.Progress...)
		}
	})
	return all
}

func (s *service) steps() (steps []*v1.Step) {
	for _, p := range s.progress() {
		if step := p.GetStep(); step != nil {
			steps = append(steps, step)
		}
	}
	return steps
}

func take[Out any](ctx context.Context, s *service, message proto.Message) (*connect.Response[Out], error) {
	switch s.state() {
	case slow:
		<-ctx.Done()
		return nil, ctx.Err()
	case refusing:
		return nil, connect.NewError(connect.CodeResourceExhausted, errors.New("too many requests"))
	case unknown:
		return nil, connect.NewError(connect.CodeNotFound, errors.New("no such job"))
	}
	s.locked(func() {
		if report, ok := message.(*v1.ReportRequest); ok {
			s.reports = append(s.reports, report)
		} else {
			s.requests = append(s.requests, message)
		}
	})
	return connect.NewResponse(new(Out)), nil
}

func (s *service) Report(ctx context.Context, r *connect.Request[v1.ReportRequest]) (*connect.Response[v1.ReportResponse], error) {
	return take[v1.ReportResponse](ctx, s, r.Msg)
}

func (s *service) Subscribe(ctx context.Context, r *connect.Request[v1.SubscribeRequest]) (*connect.Response[v1.SubscribeResponse], error) {
	if to := r.Msg.Recipients; len(to) > 0 && to[0].Channel == "email" && !strings.Contains(to[0].To, "@") {
		return nil, connect.NewError(connect.CodeInvalidArgument, errors.New("not an address"))
	}
	return take[v1.SubscribeResponse](ctx, s, r.Msg)
}

func (s *service) Unsubscribe(ctx context.Context, r *connect.Request[v1.UnsubscribeRequest]) (*connect.Response[v1.UnsubscribeResponse], error) {
	return take[v1.UnsubscribeResponse](ctx, s, r.Msg)
}

func (s *service) Choose(ctx context.Context, r *connect.Request[v1.ChooseRequest]) (*connect.Response[v1.ChooseResponse], error) {
	return take[v1.ChooseResponse](ctx, s, r.Msg)
}

func (s *service) SetLimits(ctx context.Context, r *connect.Request[v1.SetLimitsRequest]) (*connect.Response[v1.SetLimitsResponse], error) {
	return take[v1.SetLimitsResponse](ctx, s, r.Msg)
}

func (s *service) ListIncidents(_ context.Context, r *connect.Request[v1.ListIncidentsRequest]) (*connect.Response[v1.ListIncidentsResponse], error) {
	if r.Header().Get("Authorization") != "Bearer secret" {
		return nil, connect.NewError(connect.CodeUnauthenticated, errors.New("this needs a token"))
	}
	return connect.NewResponse(&v1.ListIncidentsResponse{Incidents: []*Incident{{Id: "of " + r.Msg.Job}}}), nil
}

func (s *service) WatchIncidents(_ context.Context, _ *connect.Request[v1.WatchIncidentsRequest], stream *connect.ServerStream[v1.WatchIncidentsResponse]) error {
	var next []*Incident
	s.locked(func() {
		if len(s.streams) > 0 {
			next, s.streams = s.streams[0], s.streams[1:]
		}
	})
	if next == nil {
		return connect.NewError(connect.CodeNotFound, errors.New("no such job"))
	}
	for _, incident := range next {
		if err := stream.Send(&v1.WatchIncidentsResponse{Incident: incident}); err != nil {
			return err
		}
	}
	return connect.NewError(connect.CodeUnavailable, errors.New("open another stream"))
}
