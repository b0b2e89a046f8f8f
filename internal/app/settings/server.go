package settings

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/bus"
)

// Server holds the top-level keys of `jobwatch serve`. Only heartbeat_url changes without a restart.
type Server struct {
	// Listen is the address of the API, the pages and the nodes' connections.
	Listen string `yaml:"listen"`
	// DataDir holds the embedded server's data, the operator's token and the self-signed certificate. The default is ./jobwatch-data.
	DataDir string `yaml:"data_dir"`
	// TLS is used beyond loopback, with a self-signed certificate unless one is named.
	TLS bus.TLS `yaml:"tls"`
	// NATS is the bus and store, embedded unless it has urls.
	NATS bus.Settings `yaml:"nats"`
	// OtherClusters are served beside this process's own, with the same detectors and routing.
	OtherClusters []string `yaml:"other_clusters"`
	// WatchHost has the server collect from its own host as an agent would. By default it does where the host has GPUs.
	WatchHost *bool `yaml:"watch_host"`
	// Keep is how long incidents and jobs are kept after their last change.
	Keep time.Duration `yaml:"keep"`
	// HeartbeatURL is fetched each minute while detection runs, so that something else notices when it stops.
	HeartbeatURL string `yaml:"heartbeat_url"`
}

func defaultServer() Server { return Server{Listen: "127.0.0.1:8420", Keep: 90 * 24 * time.Hour} }

// Validate says which key cannot work.
func (s Server) Validate() error {
	if _, _, err := net.SplitHostPort(s.Listen); err != nil {
		return fmt.Errorf("listen %q must be HOST:PORT, such as 127.0.0.1:8420 or :8420", s.Listen)
	}
	if s.Keep < time.Hour {
		return errors.New("keep must be at least 1h")
	}
	if u, err := url.Parse(s.HeartbeatURL); s.HeartbeatURL != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
		return errors.New("heartbeat_url must be an http or https address")
	}
	return nil
}
