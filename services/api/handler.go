package api

import (
	"context"
	"net/http"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1/jobwatchv1connect"
	"github.com/jobwatch-hpc/jobwatch/services/auth"
)

// routes returns the API's handlers by their patterns. None reads a body until identify has named the caller.
func (a *API) routes(identify func(*http.Request) (auth.Caller, error)) map[string]http.Handler {
	routes := map[string]http.Handler{}
	add := func(pattern string, handler http.Handler) { routes[pattern] = a.guard(identify, handler) }
	options := HandlerOptions()
	add(jobwatchv1connect.NewJobServiceHandler(jobService{a}, options))
	add(jobwatchv1connect.NewSiteServiceHandler(siteService{a}, options))
	if a.options.Tokens != nil {
		add(jobwatchv1connect.NewTokenServiceHandler(tokenService{a}, options))
	}
	if a.writers != nil {
		add("POST "+remoteWritePath, http.HandlerFunc(a.remoteWrite))
	}
	return routes
}

// Handler serves every route, to the callers that identify names.
func (a *API) Handler(identify func(*http.Request) (auth.Caller, error)) http.Handler {
	mux := http.NewServeMux()
	for pattern, handler := range a.routes(identify) {
		mux.Handle(pattern, handler)
	}
	return mux
}

// HandlerOptions are the limits of a Connect handler.
func HandlerOptions() connect.HandlerOption {
	return connect.WithHandlerOptions(connect.WithReadMaxBytes(MaxRequestBytes), connect.WithCompressMinBytes(16<<10))
}

// WriteError answers in the protocol that the request spoke.
func WriteError(w http.ResponseWriter, r *http.Request, err error) {
	_ = connect.NewErrorWriter().Write(w, r, err) // It fails only when the caller has gone.
}

type callerKey struct{}

func (a *API) guard(identify func(*http.Request) (auth.Caller, error), next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := identify(r)
		switch {
		case err != nil:
			WriteError(w, r, err)
		case !caller.Operator() && caller.Role != auth.RolePrometheus && !a.limits.allow(caller.User+"\x00"+caller.Node, time.Now()):
			w.Header().Set("Retry-After", "1")
			WriteError(w, r, failure(connect.CodeResourceExhausted, "over the limit of %d requests a second", a.limits.perSecond))
		case r.ContentLength > MaxRequestBytes:
			WriteError(w, r, invalid("the request is over the limit of %d MiB", MaxRequestBytes>>20))
		default:
			r.Body = http.MaxBytesReader(w, r.Body, MaxRequestBytes)
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, caller)))
		}
	})
}

func callerOf(ctx context.Context) auth.Caller {
	caller, _ := ctx.Value(callerKey{}).(auth.Caller)
	return caller
}

// answer runs a request in its caller's session.
func answer[Response any](ctx context.Context, a *API, cluster string, run func(*Session, *Response) error) (*connect.Response[Response], error) {
	s, err := a.As(callerOf(ctx), cluster)
	if err != nil {
		return nil, err
	}
	response := new(Response)
	if err := run(s, response); err != nil {
		return nil, err
	}
	return connect.NewResponse(response), nil
}
