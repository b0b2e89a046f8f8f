package bus

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

func (b *Bus) join(ctx context.Context) error {
	options, err := b.settings.clientOptions()
	if err != nil {
		return err
	}
	options = append(options, nats.Name("jobwatch "+b.process), nats.PingInterval(2*time.Second), nats.MaxPingsOutstanding(2),
		nats.ReconnectWait(500*time.Millisecond))
	if b.conn, err = nats.Connect(strings.Join(b.settings.URLs, ","), append(options, reconnectOptions(b.log)...)...); err != nil {
		return fmt.Errorf("nats: %w", err)
	}
	for !b.conn.IsConnected() {
		if !wait.Sleep(ctx, 50*time.Millisecond) {
			return fmt.Errorf("no server in nats.urls could be reached: %w", cmp.Or(b.conn.LastError(), ctx.Err()))
		}
	}
	b.replicas = max(b.settings.Replicas, 1)
	if b.settings.Replicas == 0 && b.conn.ConnectedClusterName() != "" {
		b.replicas = 3
	}
	return nil
}

func (s Settings) clientOptions() ([]nats.Option, error) {
	var options []nats.Option
	if s.CredentialsFile != "" {
		options = append(options, nats.UserCredentials(s.CredentialsFile))
	}
	if s.TokenFile != "" {
		token, err := os.ReadFile(s.TokenFile)
		if err != nil {
			return nil, fmt.Errorf("nats.token_file: %w", err)
		}
		options = append(options, nats.Token(strings.TrimSpace(string(token))))
	}
	remote := slices.ContainsFunc(s.URLs, func(address string) bool {
		if !strings.Contains(address, "://") {
			address = "nats://" + address
		}
		u, err := url.Parse(address)
		return err != nil || !isLoopback(u.Hostname())
	})
	if !s.TLS.Disabled && (remote || s.TLS != TLS{}) {
		config, err := s.TLS.Config()
		if err != nil {
			return nil, fmt.Errorf("nats.tls: %w", err)
		}
		options = append(options, nats.Secure(config))
	}
	return options, nil
}
