package server

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"os/signal"
	"reflect"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/channels"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/alerting/route"
	"github.com/jobwatch-hpc/jobwatch/alerting/runbooks"
	"github.com/jobwatch-hpc/jobwatch/engine"
	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
)

// config is one version of the settings, with the files that they name already read.
type config struct {
	settings.Settings
	channels channel.Set
	runbooks *runbooks.Library
	// replaced is closed when another version comes into force.
	replaced chan struct{}
}

// Sends reports whether a channel is configured.
func (s *Service) Sends(channel string) bool { return s.config.Load().channels[channel] != nil }

// ChannelState says how the way to a recipient stands. Only the process that sends the cluster's messages knows of failures.
func (s *Service) ChannelState(cluster string, to recipient.Recipient) route.ChannelState {
	state := route.ChannelState{Unconfigured: to.HasAddress() && !s.Sends(to.Channel)}
	if c, err := s.Cluster(cluster); err == nil {
		for _, health := range c.Channels() {
			if health.Fails(to) {
				state.Failing, state.Reason = true, health.Error
			}
		}
	}
	return state
}

// Runbooks returns the library now in force.
func (s *Service) Runbooks() *runbooks.Library { return s.config.Load().runbooks }

func (c *config) engine(cluster string) engine.Settings {
	s := c.Engine()
	s.Cluster = cluster
	return s
}

// configure puts the settings in force, or changes nothing.
func (s *Service) configure(wanted settings.Settings) (err error) {
	wanted.PublicURL = cmp.Or(wanted.PublicURL, s.URL)
	next := &config{Settings: wanted, replaced: make(chan struct{})}
	if next.runbooks, err = runbooks.Load(wanted.Channels.Runbooks); err != nil {
		return err
	}
	if !s.options.Isolated {
		if next.channels, err = channels.Open(wanted.Channels); err != nil {
			return err
		}
	}
	if old := s.config.Swap(next); old != nil {
		close(old.replaced)
	}
	return nil
}

func (s *Service) startReloading() {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	loaded, _ := os.ReadFile(s.options.ConfigFile)
	s.Go(func(ctx context.Context) {
		defer signal.Stop(hangups)
		ticker := time.NewTicker(s.options.pace.reload)
		defer ticker.Stop()
		for seen := loaded; ; {
			select {
			case <-ctx.Done():
				return
			case <-hangups:
				s.reload()
			case <-ticker.C:
				content, err := os.ReadFile(s.options.ConfigFile)
				// A half-written file can be valid too, so a change counts only when two reads in a row agree.
				if err == nil && bytes.Equal(content, seen) && !bytes.Equal(content, loaded) {
					loaded = content
					s.reload()
				}
				seen = content
			}
		}
	})
}

func (s *Service) reload() {
	wanted, err := s.options.Reload()
	if err == nil {
		fixed := s.Settings()
		fixed.Server.HeartbeatURL = wanted.Server.HeartbeatURL
		if fixed.Cluster != wanted.Cluster || !reflect.DeepEqual([]any{fixed.Server, fixed.API, fixed.Log}, []any{wanted.Server, wanted.API, wanted.Log}) {
			s.Log.Warn("changes to cluster, other_clusters, listen, data_dir, tls, nats, keep, watch_host, api and log wait for a restart")
		}
		wanted.Cluster, wanted.Server = fixed.Cluster, fixed.Server
		err = s.configure(wanted)
	}
	if err != nil {
		s.metrics.settingsOK.Set(0)
		s.Log.Error("the new settings are wrong, so the old ones stay in force", zap.Error(err))
		return
	}
	s.metrics.settingsOK.Set(1)
	s.Log.Info("reloaded the settings")
}
