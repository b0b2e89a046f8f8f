// Package agent runs on each node. It samples the node's devices, serves the socket of the SDKs
// and the commands, and sends it all to a server, through a spool on disk when that is away.
package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"sync"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/ingest/procs"
	"github.com/jobwatch-hpc/jobwatch/ingest/sources"
	"github.com/jobwatch-hpc/jobwatch/internal/app/apiclient"
	"github.com/jobwatch-hpc/jobwatch/internal/app/collect"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/internal/app/socket"
	"github.com/jobwatch-hpc/jobwatch/internal/budget"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// Options are what an agent is made of.
type Options struct {
	// Agent must name the Server and the DataDir.
	settings.Agent
	Sources sources.Settings
	// Token is a node's, a join token or an operator's. It may be empty once the node has joined.
	Token   string
	Cluster string
	// TLS is for an https address. Nil trusts the system's authorities.
	TLS *tls.Config
	Log *zap.Logger
}

type agent struct {
	ledger     budget.Ledger
	credential credential
	transport  http.RoundTripper
	client     *apiclient.Client
	sender     *sender
	owners     *owners
	processes  *procs.Watcher
}

// Run works until ctx ends, and then tells the server that the node has stopped cleanly.
func Run(ctx context.Context, o Options) error {
	unlock, err := bus.LockDir(o.DataDir)
	if err != nil {
		return err
	}
	defer unlock()
	a := &agent{}
	a.credential, err = join(ctx, &o)
	if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return err
	}
	if a.transport, err = apiclient.NewTransport(o.Server, a.credential.Token, o.TLS); err != nil {
		return err
	}
	a.client = apiclient.New(a.transport)
	a.owners = &owners{client: a.client, known: map[ownerKey]cachedRun{}}
	a.processes = procs.New(o.Sources.Node.Processes, o.Host(a.credential.Node), procs.Options{UserName: socket.UserName})
	node, err := bus.DialNode(bus.NodeOptions{Server: o.Server, Token: a.credential.Token, TLS: o.TLS, Log: o.Log})
	if err != nil {
		return err
	}
	defer node.Close()
	spool, err := openSpool(filepath.Join(o.DataDir, "spool"), o.SpoolMiB<<20, o.Log)
	if err != nil {
		return err
	}
	a.sender = newSender(node.Publish, spool, o.Log)
	if err := node.OnLook(collect.Answering(ctx, a.processes, a.queue, o.Log)); err != nil {
		return err
	}
	listener, err := listen(&o)
	if err != nil {
		return err
	}
	o.Log.Info("the agent is running", zap.String("node", a.credential.Node), zap.Bool("login", a.credential.Login))
	a.work(ctx, &o, listener)
	return nil
}

// listen returns nil when the socket is off, or when the default one cannot be made: the agent still collects.
func listen(o *Options) (net.Listener, error) {
	if o.Socket == "off" {
		return nil, nil
	}
	listener, err := socket.Listen(cmp.Or(o.Socket, socket.DefaultPath))
	if err != nil && o.Socket == "" {
		o.Log.Warn("jobs on this node will find no socket: choose another with --socket", zap.Error(err))
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("the socket: %w", err)
	}
	return listener, nil
}

func (a *agent) work(ctx context.Context, o *Options, listener net.Listener) {
	var working sync.WaitGroup
	working.Go(func() { a.sender.run(ctx) })
	working.Go(func() {
		collect.Poller{
			Sources: append(sources.OfNode(o.Sources, o.Host(a.credential.Node)), a.processes), Cluster: a.credential.Cluster, Node: a.credential.Node,
			Interval: o.Interval, Publish: a.queue, Log: o.Log,
		}.Run(ctx)
	})
	if len(o.LocalLogs) > 0 && !o.Sources.Model.Logs.Disabled {
		working.Go(func() { a.followLocalLogs(ctx, o) })
	}
	if !o.Sources.Model.Logs.Disabled && !o.Sources.Model.FindMetrics.Disabled {
		working.Go(func() { a.findMetrics(ctx, o) })
	}
	if listener != nil {
		working.Go(func() {
			if err := socket.Serve(ctx, listener, a.handler()); err != nil {
				o.Log.Error("the socket has failed", zap.Error(err))
			}
		})
	}
	working.Wait()
	a.sender.flush(context.WithoutCancel(ctx))
}

// queue hands a poller's batch to the sender.
func (a *agent) queue(_ context.Context, events []event.Event) error {
	a.sender.add(events...)
	a.sender.hurry()
	return nil
}
