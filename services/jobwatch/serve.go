package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/channels"
	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
	"github.com/jobwatch-hpc/jobwatch/internal/app/socket"
	"github.com/jobwatch-hpc/jobwatch/services/api"
	"github.com/jobwatch-hpc/jobwatch/services/server"
	"github.com/jobwatch-hpc/jobwatch/services/server/demo"
	"github.com/jobwatch-hpc/jobwatch/services/server/historian"
	"github.com/jobwatch-hpc/jobwatch/services/web"
)

func (a *app) serve() *cobra.Command {
	var flags serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the service",
		Long: `Run the service, with NATS embedded unless the settings name one. It finds the scheduler,
follows each job's log, and takes events from agents, exporters and the SDKs.

The first start writes an operator's token to DIR/admin.token. Beyond loopback it uses TLS.
It reads the settings again when the file changes, or on SIGHUP.
With no channel configured, the terminal shows what would have been sent.

With --demo it watches a simulated cluster in which things go wrong, sends nothing outside,
and keeps its data in ./` + demo.DataDir + `.`,
		Example: `  jobwatch serve --demo
  jobwatch serve
  jobwatch serve --config /etc/jobwatch/jobwatch.yaml --data-dir /var/lib/jobwatch --listen :8420`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s := flags.over(a.settings)
			_, channelErr := channels.Open(s.Channels)
			_, runbookErr := runbooks.Load(s.Channels.Runbooks)
			if err := errors.Join(s.Server.Validate(), channelErr, runbookErr); err != nil {
				return usagef("%w", err)
			}
			collectSooner()
			ctx, stop := untilStopped(cmd.Context())
			defer stop()
			log := a.logger(zap.InfoLevel)
			warnIdle(log, s)
			err := server.Run(ctx, server.Options{
				Settings: s, ConfigFile: a.config, Log: log, Terminal: a.stdout, Isolated: flags.demo,
				Reload: func() (settings.Settings, error) {
					s, err := settings.Load(a.config)
					warnIdle(log, s)
					return flags.over(s), err
				},
				Mount: func(ctx context.Context, service *server.Service) error {
					rules, err := api.Mount(ctx, service, version())
					if err == nil {
						err = web.Mount(ctx, service, rules, web.Options{Demo: flags.demo, Terminal: a.stdout})
					}
					if err != nil {
						return err
					}
					if !flags.demo {
						return historian.Mount(service)
					}
					return demo.Mount(service, a.stdout)
				},
			})
			if errors.Is(err, server.ErrStartAfresh) {
				log.Warn(err.Error())
				return errors.Join(err, startAfresh())
			}
			return err
		},
	}
	dataDirFlag(cmd, &flags.dataDir)
	cmd.Flags().BoolVar(&flags.demo, "demo", false, "watch a simulated cluster, and send nothing outside")
	cmd.Flags().StringVar(&flags.listen, "listen", "", "the `ADDR` to listen on (default "+defaultListen+")")
	cmd.Flags().StringVar(&flags.socket, "socket", "", "also serve this host's users and jobs at a `PATH`, such as "+socket.DefaultPath)
	return cmd
}

// startAfresh replaces the program and keeps its process id, so it needs no supervisor. It returns only if it fails.
func startAfresh() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return syscall.Exec(self, os.Args, os.Environ())
}

// collectSooner trades a little CPU for much memory: most of a server's heap is buffers, which cost nothing to mark.
func collectSooner() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(40)
	}
}

type serveFlags struct {
	dataDir, listen, socket string
	demo                    bool
}

// over returns the settings with the flags applied.
func (f serveFlags) over(s settings.Settings) settings.Settings {
	if f.demo {
		s = demo.Settings(s)
	}
	s.Server.DataDir = cmp.Or(f.dataDir, s.Server.DataDir, defaultDataDir)
	s.Server.Listen = cmp.Or(f.listen, s.Server.Listen)
	s.API.Socket = cmp.Or(f.socket, s.API.Socket)
	return s
}

func dataDirFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "data-dir", "", "the `DIR` that holds the server's data (default ./"+defaultDataDir+")")
}

func warnIdle(log *zap.Logger, s settings.Settings) {
	for _, key := range s.Idle {
		log.Warn(key)
	}
}
