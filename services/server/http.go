package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/internal/bus"
)

// stuckAfter is how long an engine may take no events, not even a tick, before it counts as stuck.
const stuckAfter = 30 * time.Second

// frontend is the HTTP server. It listens before anything else starts, so that a port in use is reported at once.
type frontend struct {
	server *http.Server
	mux    *http.ServeMux
	open   atomic.Bool
	done   chan struct{}
}

func (s *Service) listen() (*frontend, error) {
	own := s.options.Settings
	listener, err := net.Listen("tcp", own.Server.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w: choose another address with --listen", err)
	}
	bound := listener.Addr().(*net.TCPAddr)
	scheme, host := "http", reachableHost(own.Server.Listen, bound.IP)
	if !own.Server.TLS.Disabled && (!bound.IP.IsLoopback() || own.Server.TLS.CertFile != "") {
		config, err := s.tlsConfig(host)
		if err != nil {
			listener.Close()
			return nil, fmt.Errorf("tls: %w", err)
		}
		scheme, listener = "https", tls.NewListener(listener, config)
	}
	s.URL = scheme + "://" + net.JoinHostPort(host, strconv.Itoa(bound.Port))

	f := &frontend{mux: s.Mux, done: make(chan struct{})}
	f.server = &http.Server{
		Handler: f, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: zap.NewStdLog(s.Log.Named("http")),
		// Requests that stream end with the service, instead of holding up its shutdown.
		BaseContext: func(net.Listener) context.Context { return s.ctx },
	}
	go func() {
		defer close(f.done)
		if err := f.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.fail(err)
		}
	}()
	return f, nil
}

// reachableHost is the name to put in links.
func reachableHost(listen string, bound net.IP) string {
	if !bound.IsUnspecified() {
		host, _, _ := net.SplitHostPort(listen)
		return host
	}
	if host, err := os.Hostname(); err == nil {
		return host
	}
	return "localhost"
}

func (f *frontend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !f.open.Load() {
		w.Header().Set("Retry-After", "1")
		http.Error(w, "jobwatch is starting", http.StatusServiceUnavailable)
		return
	}
	f.mux.ServeHTTP(w, r)
}

func (f *frontend) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if f.server.Shutdown(ctx) != nil {
		f.server.Close()
	}
	<-f.done
}

func (s *Service) mountOwn() {
	s.metrics = newMetrics(s.Clusters)
	s.Metrics = s.metrics.registry
	s.Mux.Handle("GET "+bus.TunnelPath, s.Bus)
	s.Mux.Handle("GET /metrics", promhttp.HandlerFor(s.metrics.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	s.Mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	s.Mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := s.ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	})
}

// ready says why the process cannot do its work. A standby is ready.
func (s *Service) ready() error {
	if !s.Bus.Connected() {
		return errors.New("NATS cannot be reached")
	}
	for _, c := range s.Clusters {
		if applied := c.applied.Load(); applied != nil && time.Since(*applied) > stuckAfter {
			return fmt.Errorf("the engine of cluster %q has taken no events for %s", c.Name(), time.Since(*applied).Round(time.Second))
		}
	}
	return nil
}
