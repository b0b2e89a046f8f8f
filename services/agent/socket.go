package agent

import (
	"context"
	"errors"
	"net/http"
	"net/http/httputil"
	"slices"
	"time"

	"connectrpc.com/connect"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/app/apiclient"
	"github.com/jobwatch-hpc/jobwatch/internal/app/socket"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1/jobwatchv1connect"
)

// handler serves the socket. Reports are packed here, and every other call goes to the server, which decides.
func (a *agent) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /{service}/{method}", a.passOn)
	// A login node holds no jobs, so the bus would take no reports from it.
	if !a.credential.Login {
		const procedure = jobwatchv1connect.JobServiceReportProcedure
		mux.Handle("POST "+procedure, a.withinBudget(connect.NewUnaryHandler(procedure, a.report, access.HandlerOptions())))
	}
	return http.MaxBytesHandler(mux, access.MaxRequestBytes)
}

// withinBudget counts a request against its user's budgets on this node.
func (a *agent) withinBudget(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		peer, _ := socket.PeerOf(r.Context()) // The handler refuses an unknown one.
		entry, err := access.Enter(&a.ledger, peer.User, r)
		if err != nil {
			access.WriteError(w, r, access.OverBudget(err))
			return
		}
		defer entry.Leave()
		next.ServeHTTP(w, r)
	})
}

// passOn forwards a request to the server, with the node's token and the caller's name.
func (a *agent) passOn(w http.ResponseWriter, r *http.Request) {
	peer, err := socket.PeerOf(r.Context())
	if err != nil {
		access.WriteError(w, r, connect.NewError(connect.CodeUnauthenticated, err))
		return
	}
	proxy := httputil.ReverseProxy{
		Transport:     a.transport,
		FlushInterval: -1,
		ErrorLog:      zap.NewStdLog(zap.NewNop()),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.Header.Del("Upgrade")
			apiclient.Vouch(p.Out.Header, peer.User, peer.UID)
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { access.WriteError(w, r, serverAway()) },
	}
	proxy.ServeHTTP(w, r)
}

func serverAway() error {
	return connect.NewError(connect.CodeUnavailable, errors.New("the agent cannot reach the server: try again"))
}

func (a *agent) report(ctx context.Context, r *connect.Request[v1.ReportRequest]) (*connect.Response[v1.ReportResponse], error) {
	peer, err := socket.PeerOf(ctx)
	if err != nil {
		return nil, connect.NewError(connect.CodeUnauthenticated, err)
	}
	now := time.Now()
	events, err := access.ReportEvents(r.Msg, now)
	if err != nil {
		return nil, err
	}
	run, err := a.owners.check(ctx, peer, r.Msg.Job, int(r.Msg.Attempt))
	if err != nil {
		return nil, err
	}
	for i := range events {
		// The rank shares this node's clock, which the bus stamps on the message as it leaves.
		events[i].Node, events[i].Sent = a.credential.Node, time.Time{}
		if access.Confine(&events[i], run); events[i].Node != "" {
			events[i].Node = a.credential.Node // The server takes no other name from this node, not even the scheduler's.
		}
	}
	if err := a.ledger.Admit(peer.User, now, events); err != nil {
		a.sender.add(a.ledger.Notices(now, events, err)...)
		return nil, access.OverBudget(err)
	}
	if err := a.sender.offer(ctx, events, slices.ContainsFunc(events, isFact)); err != nil {
		return nil, connect.NewError(connect.CodeUnavailable, err)
	}
	return connect.NewResponse(&v1.ReportResponse{}), nil
}
