// Package api puts the API on a server. To the services of package access it adds what only a server
// has: tokens, sign-in links, Prometheus's remote write and a socket for the host's own users.
package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	"github.com/jobwatch-hpc/jobwatch/internal/app/socket"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/diagnosis"
	"github.com/jobwatch-hpc/jobwatch/internal/policy"
	"github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1/jobwatchv1connect"
	"github.com/jobwatch-hpc/jobwatch/services/server"
	"github.com/jobwatch-hpc/jobwatch/services/server/recorder"
)

// API is a server's API.
type API struct {
	*access.Gate
	Tokens *auth.Tokens

	service  *server.Service
	accounts *accounts
	// clusters and writers are keyed by the cluster's name.
	clusters map[string]access.Cluster
	writers  map[string]*remoteWriter
}

// Mount puts the API on a starting server, lets its nodes in, and writes the first operator's token.
func Mount(ctx context.Context, service *server.Service, version string) (*API, error) {
	a, err := open(ctx, service, version)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(service.DataDir, auth.AdminFile)
	written, err := a.Tokens.EnsureAdmin(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("the operator's token: %w", err)
	}
	if written {
		service.Log.Info("wrote an operator's token", zap.String("file", path))
	}
	a.Register(service.Mux, a.routes(), a.Identify)
	service.Bus.SetAuthenticator(func(token string) (bus.NodeIdentity, error) {
		caller, err := a.Tokens.Recheck(ctx, strings.TrimSpace(token))
		if err == nil && !caller.IsNode() {
			err = errors.New("not a node's token")
		}
		return bus.NodeIdentity{Cluster: caller.Cluster, Node: caller.Node}, err
	})
	return a, a.serveSocket(service.Settings().API.Socket)
}

func open(ctx context.Context, service *server.Service, version string) (a *API, err error) {
	a = &API{
		service: service, accounts: &accounts{service: service, byUser: map[string]membership{}},
		clusters: map[string]access.Cluster{}, writers: map[string]*remoteWriter{},
	}
	if a.Tokens, err = auth.OpenTokens(ctx, service.Bus, time.Now); err != nil {
		return nil, err
	}
	recorders := map[string]access.Recorder{}
	for _, c := range service.Clusters {
		cluster, err := openStored(ctx, c, service.Go)
		if err != nil {
			return nil, err
		}
		r, err := recorder.Open(ctx, recorder.Options{
			Bus: service.Bus, Streams: c.Cluster, Store: c.Store, Keep: service.Settings().Server.Keep, Log: service.Log,
			Settings: func() engine.Settings { return service.Settings().Engine() },
		})
		if err != nil {
			return nil, err
		}
		writer := newRemoteWriter(cluster, service.Log)
		a.clusters[c.Name()], a.writers[c.Name()], recorders[c.Name()] = cluster, writer, r
		service.Go(r.Run)
		service.Go(writer.run)
	}
	a.Gate = access.New(access.Options{
		Cluster: a.cluster, Routing: func() route.Settings { return service.Settings().Routing() },
		Policy:    func() *policy.Site { return service.Settings().Engine().Policy() },
		Diagnoses: func() diagnosis.Rows { return service.Settings().Diagnoses },
		Channel:   service.ChannelState, Recorders: recorders, Settings: service.Settings().API, Version: version, Log: service.Log,
	})
	return a, service.Metrics.Register(a.Metrics())
}

// cluster finds a cluster by name. The empty name is the server's own.
func (a *API) cluster(name string) (access.Cluster, bool) {
	c, ok := a.clusters[cmp.Or(name, a.service.Home.Name())]
	return c, ok
}

func (a *API) routes() access.Routes {
	routes := a.Routes()
	path, tokens := jobwatchv1connect.NewTokenServiceHandler(tokenService{a}, access.HandlerOptions())
	routes[path], routes["POST "+remoteWritePath] = tokens, http.HandlerFunc(a.remoteWrite)
	routes["POST "+alertsPath] = http.HandlerFunc(a.takeAlerts)
	return routes
}

// serveSocket makes the server's own host a login node, if the settings ask for that.
func (a *API) serveSocket(path string) error {
	if path == "" || path == "off" {
		return nil
	}
	listener, err := socket.Listen(path)
	if err != nil {
		return fmt.Errorf("the socket: %w", err)
	}
	a.service.Go(func(ctx context.Context) {
		if err := socket.Serve(ctx, listener, a.Register(http.NewServeMux(), a.routes(), a.identifyPeer)); err != nil {
			a.service.Log.Error("the socket has failed", zap.Error(err))
		}
	})
	return nil
}
