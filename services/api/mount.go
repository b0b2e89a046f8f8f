package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"time"

	"connectrpc.com/connect"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/services/auth"
	"github.com/jobwatch-hpc/jobwatch/services/recorder"
	"github.com/jobwatch-hpc/jobwatch/services/server"
	"github.com/jobwatch-hpc/jobwatch/services/socket"
)

// Mount puts the API on a starting server, lets its nodes in, and writes the first operator's token.
func Mount(ctx context.Context, service *server.Service, version string) (*API, error) {
	a, err := open(ctx, service, version)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(service.DataDir, auth.AdminFile)
	if written, err := a.options.Tokens.EnsureAdmin(ctx, path); err != nil {
		return nil, fmt.Errorf("the operator's token: %w", err)
	} else if written {
		service.Log.Info("wrote an operator's token", zap.String("file", path))
	}
	for pattern, handler := range a.routes(a.Identify) {
		service.Mux.Handle(pattern, handler)
	}
	service.Bus.SetAuthenticator(func(token string) (bus.NodeIdentity, error) {
		caller, err := a.authenticate(ctx, token)
		if err == nil && !caller.IsNode() {
			err = errors.New("not a node's token")
		}
		return bus.NodeIdentity{Cluster: caller.Cluster, Node: caller.Node}, err
	})
	return a, a.serveSocket(service)
}

func open(ctx context.Context, service *server.Service, version string) (*API, error) {
	tokens, err := auth.OpenTokens(ctx, service.Bus, time.Now)
	if err != nil {
		return nil, err
	}
	clusters, writers := map[string]Cluster{}, map[string]*remoteWriter{}
	for _, c := range service.Clusters {
		if clusters[c.Name()], err = openCluster(ctx, c.Cluster, c.Store, service.Go); err != nil {
			return nil, err
		}
		writers[c.Name()] = newRemoteWriter(clusters[c.Name()], service.Log)
		service.Go(writers[c.Name()].run)
	}
	clusters[""] = clusters[service.Home.Name()]
	a := New(Options{
		Cluster: func(name string) (Cluster, bool) { return clusters[name], clusters[name] != nil },
		Routing: func() route.Settings { return service.Settings().Routing() },
		AccountsOf: func(ctx context.Context, user string) ([]string, error) {
			accounts, err := sources.AccountsOf(ctx, service.Settings().Sources, user)
			if errors.Is(err, ingest.ErrAbsent) {
				return nil, nil
			}
			return accounts, err
		},
		Tokens: tokens, Settings: service.Settings().API, Version: version, Log: service.Log,
	})
	a.writers = writers
	if a.recorders, err = startRecorders(ctx, service); err != nil {
		return nil, err
	}
	return a, service.Metrics.Register(a.refused)
}

func startRecorders(ctx context.Context, service *server.Service) (map[string]*recorder.Recorder, error) {
	recorders := map[string]*recorder.Recorder{}
	for _, c := range service.Clusters {
		r, err := recorder.Open(ctx, recorder.Options{
			Bus: service.Bus, Streams: c.Cluster, Store: c.Store, Keep: service.Settings().Server.Keep, Log: service.Log,
			Settings: func() engine.Settings { return service.Settings().Engine() },
		})
		if err != nil {
			return nil, err
		}
		recorders[c.Name()] = r
		service.Go(r.Run)
	}
	return recorders, nil
}

// serveSocket makes the server's own host a login node, if the settings ask for that.
func (a *API) serveSocket(service *server.Service) error {
	if path := a.options.Settings.Socket; path == "" || path == "off" {
		return nil
	}
	listener, err := socket.Listen(a.options.Settings.Socket)
	if err != nil {
		return fmt.Errorf("the socket: %w", err)
	}
	handler := a.Handler(func(r *http.Request) (auth.Caller, error) {
		peer, err := socket.PeerOf(r.Context())
		if err != nil {
			return auth.Caller{}, connect.NewError(connect.CodeUnauthenticated, err)
		}
		return a.localUser(peer.User, peer.UID), nil
	})
	service.Go(func(ctx context.Context) {
		if err := socket.Serve(ctx, listener, handler); err != nil {
			service.Log.Error("the socket has failed", zap.Error(err))
		}
	})
	return nil
}
