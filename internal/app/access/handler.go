package access

import (
	"context"
	"maps"
	"net/http"
	"sync"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/time/rate"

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
	return connect.WithHandlerOptions(connect.WithReadMaxBytes(MaxRequestBytes), connect.WithCompressMinBytes(16<<10))
}

// WriteError answers in the protocol that the request spoke.
func WriteError(w http.ResponseWriter, r *http.Request, err error) {
	_ = connect.NewErrorWriter().Write(w, r, err) // It fails only when the caller has gone.
}

type callerKey struct{}

func (g *Gate) guard(identify Identify, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := identify(r)
		switch {
		case err != nil:
			WriteError(w, r, err)
		case !caller.Operator() && caller.Role != auth.RolePrometheus && !g.limits.allow(caller.User+"\x00"+caller.Node, time.Now()):
			w.Header().Set("Retry-After", "1")
			WriteError(w, r, Errorf(connect.CodeResourceExhausted, "over the limit of %d requests a second", g.options.Settings.RequestsPerSecond))
		case r.ContentLength > MaxRequestBytes:
			WriteError(w, r, Invalid("the request is over the limit of %d MiB", MaxRequestBytes>>20))
		default:
			r.Body = http.MaxBytesReader(w, r.Body, MaxRequestBytes)
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, caller)))
		}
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

// limits gives each caller a rate of their own, so that one cannot crowd out the rest.
type limits struct {
	rate  rate.Limit
	burst int

	mu       sync.Mutex
	byCaller map[string]*rate.Limiter
	swept    time.Time
}

func newLimits(r rate.Limit, burst int) *limits {
	return &limits{rate: r, burst: burst, byCaller: map[string]*rate.Limiter{}}
}

func (l *limits) allow(caller string, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.Sub(l.swept) > time.Minute {
		l.swept = now
		maps.DeleteFunc(l.byCaller, func(_ string, r *rate.Limiter) bool { return r.TokensAt(now) >= float64(r.Burst()) })
	}
	if l.byCaller[caller] == nil {
		l.byCaller[caller] = rate.NewLimiter(l.rate, l.burst)
	}
	return l.byCaller[caller].AllowN(now, 1)
}
