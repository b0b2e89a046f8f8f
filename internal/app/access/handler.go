package access

import (
	"context"
	"io"
	"net/http"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	"github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1/jobwatchv1connect"
)

// Identify names the caller of a request.
type Identify func(*http.Request) (auth.Caller, error)

// Routes are handlers by their patterns.
type Routes map[string]http.Handler

// Routes returns the job and site services.
func (g *Gate) Routes() Routes {
	jobPath, jobs := jobwatchv1connect.NewJobServiceHandler(jobService{g}, HandlerOptions())
	sitePath, site := jobwatchv1connect.NewSiteServiceHandler(siteService{g}, HandlerOptions())
	return Routes{jobPath: jobs, sitePath: site, jobwatchv1connect.JobServiceListIncidentsProcedure: withLongAnswers(jobs)}
}

// Register adds routes to mux, and returns it. No route reads a body until identify has named the caller.
func (g *Gate) Register(mux *http.ServeMux, routes Routes, identify Identify) *http.ServeMux {
	for pattern, handler := range routes {
		mux.Handle(pattern, g.guard(identify, handler))
	}
	return mux
}

// HandlerOptions are the limits of a Connect handler.
func HandlerOptions() connect.HandlerOption {
	return connect.WithHandlerOptions(connect.WithReadMaxBytes(MaxRequestBytes), connect.WithCompressMinBytes(16<<10), boundedGzip(), boundedCodecs())
}

const drainTime = 2 * time.Second

// WriteError answers in the protocol that the request spoke.
func WriteError(w http.ResponseWriter, r *http.Request, err error) {
	// A client that is still writing when the connection closes sees a broken pipe, and not why it was refused.
	if connect.CodeOf(err) == connect.CodeResourceExhausted && http.NewResponseController(w).SetReadDeadline(time.Now().Add(drainTime)) == nil {
		_, _ = io.CopyN(io.Discard, r.Body, MaxRequestBytes)
	}
	_ = connect.NewErrorWriter().Write(w, r, err) // It fails only when the caller has gone.
}

type (
	callerKey struct{}
	entryKey  struct{}
)

func (g *Gate) guard(identify Identify, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := identify(r)
		if err == nil && r.ContentLength > MaxRequestBytes {
			err = Invalid("the request is over the limit of %d MiB", MaxRequestBytes>>20)
		}
		var entry *Entry
		if err == nil {
			entry, err = g.Enter(r, caller)
		}
		if err != nil {
			WriteError(w, r, err)
			return
		}
		defer entry.Leave()
		r.Body = http.MaxBytesReader(w, r.Body, MaxRequestBytes)
		ctx := context.WithValue(r.Context(), callerKey{}, caller)
		next.ServeHTTP(w, r.WithContext(context.WithValue(ctx, entryKey{}, entry)))
	})
}

// CallerOf returns the caller of a request that came through a registered route.
func CallerOf(ctx context.Context) auth.Caller {
	caller, _ := ctx.Value(callerKey{}).(auth.Caller)
	return caller
}

// answer runs a request in its caller's session.
func answer[Response any](ctx context.Context, g *Gate, cluster string, run func(*Session, *Response) error) (*connect.Response[Response], error) {
	s, err := g.As(CallerOf(ctx), cluster)
	if err != nil {
		return nil, err
	}
	response := new(Response)
	if err := run(s, response); err != nil {
		return nil, err
	}
	return connect.NewResponse(response), nil
}
