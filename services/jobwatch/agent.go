package main

import (
	"cmp"
	"os"
	"path/filepath"
	"runtime"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/internal/app/apiclient"
	"github.com/jobwatch-hpc/jobwatch/internal/app/socket"
	"github.com/jobwatch-hpc/jobwatch/services/agent"
)

const agentDataDir = "/var/lib/jobwatch-agent"

func (a *app) agent() *cobra.Command {
	var r remote
	var node, dataDir, socketPath string
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Report this node's devices, and serve the SDKs' socket",
		Long: `Run on each node: sample its GPUs, links, file systems and hardware, and serve the socket
through which jobs report with no token. While the server is away, events wait on disk.

The first start trades a join token, or an operator's, for the node's own, which it keeps.`,
		Example: `  jobwatch token create --join > join.token    # once, as an operator
  jobwatch agent --server https://head:8420 --token-file join.token --ca-file tls.crt`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			o := agent.Options{Agent: a.settings.Agent, Sources: a.settings.Sources, Cluster: r.cluster, Log: a.logger(zap.InfoLevel)}
			r.server, r.tokenFile, r.caFile = cmp.Or(r.server, o.Server), cmp.Or(r.tokenFile, o.TokenFile), cmp.Or(r.caFile, o.CAFile)
			o.Server, o.Node = cmp.Or(r.address(), "http://"+defaultListen), cmp.Or(node, o.Node)
			o.DataDir = cmp.Or(dataDir, o.DataDir, usualAgentDir(o.Host("").Node))
			o.Socket = cmp.Or(socketPath, os.Getenv(socket.PathVar), o.Socket)
			if o.Token, err = r.token(); err != nil {
				return err
			}
			if o.TLS, err = r.trust().Config(); err == nil {
				_, err = apiclient.NewTransport(o.Server, o.Token, o.TLS)
			}
			if err != nil {
				return usagef("%w", err)
			}
			ctx, stop := untilStopped(cmd.Context())
			defer stop()
			// The agent wakes for a few milliseconds at a time, and spreading those over cores costs more than the work.
			if os.Getenv("GOMAXPROCS") == "" {
				defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
			}
			return agent.Run(ctx, o)
		},
	}
	r.flags(cmd)
	cmd.Flags().StringVar(&node, "node", "", "this node's `NAME` in the scheduler (default the token's, or the host's)")
	cmd.Flags().StringVar(&dataDir, "data-dir", "", "`DIR` for the credential and the spool (default "+agentDataDir+"/NODE, or the user's cache)")
	cmd.Flags().StringVar(&socketPath, "socket", "", "the socket's `PATH`, or off (default $JOBWATCH_SOCKET, or "+socket.DefaultPath+")")
	return cmd
}

// usualAgentDir has the node's name in it, because homes and system images are shared between nodes.
func usualAgentDir(node string) string {
	if cache, err := os.UserCacheDir(); err == nil && os.Getuid() != 0 {
		return filepath.Join(cache, "jobwatch-agent", node)
	}
	return filepath.Join(agentDataDir, node)
}
