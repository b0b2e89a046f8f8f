package settings

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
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

// API holds the keys under "api".
type API struct {
	// RequestsPerSecond is the rate that one user or node may keep up. Twice as many may come at once.
	RequestsPerSecond int `yaml:"requests_per_second"`
	// Patience is how long a request waits for the engine to learn of a job, or to take a change.
	Patience time.Duration `yaml:"patience"`
	// StacksWait is how long `jobwatch stacks` waits for a job's nodes, which take from 2 to 10 s.
	StacksWait time.Duration `yaml:"stacks_wait"`
	// Socket is a path at which the server knows its host's users by their uid, as a login node does.
	Socket string `yaml:"socket"`
}

func defaultAPI() API {
	return API{RequestsPerSecond: 500, Patience: 2 * time.Second, StacksWait: 12 * time.Second}
}

// Validate refuses limits that would shut everyone out.
func (a API) Validate() error {
	if a.RequestsPerSecond < 1 || a.RequestsPerSecond > 1_000_000 {
		return errors.New("requests_per_second must be from 1 to 1000000")
	}
	if a.StacksWait <= 0 || a.StacksWait > 50*time.Second {
		return errors.New("stacks_wait must be over 0, and at most 50s, or the command gives up first")
	}
	if a.Patience > 4*time.Second {
		return errors.New("patience must be at most 4s, or agents give up first")
	}
	return nil
}

// Web holds the keys under "web".
type Web struct {
	// LinkLifetime is how long the links in an alert work.
	LinkLifetime time.Duration `yaml:"link_lifetime"`
	// Proxy describes the site's own sign-in proxy.
	Proxy Proxy `yaml:"proxy"`
}

// Proxy is a reverse proxy that signs people in, and names them in a header.
type Proxy struct {
	// Header holds the user's name, as the scheduler knows it.
	Header string `yaml:"header"`
	// Addresses are those that the header is believed from, each an IP address or a network.
	Addresses []string `yaml:"addresses"`
	// Operators are the users who see the whole cluster.
	Operators []string `yaml:"operators"`
}

func defaultWeb() Web { return Web{LinkLifetime: 7 * 24 * time.Hour} }

// Validate refuses links that would never work.
func (w Web) Validate() error {
	if w.LinkLifetime < time.Second {
		return errors.New("link_lifetime must be at least 1s")
	}
	return nil
}

// Validate refuses a header that anyone could set.
func (p Proxy) Validate() error {
	if p.Header != "" && len(p.Addresses) == 0 {
		return errors.New("header needs addresses: list those that the proxy connects from")
	}
	if p.Header == "" && len(p.Addresses)+len(p.Operators) > 0 {
		return errors.New("name the header in which the proxy gives the user, such as X-Forwarded-User")
	}
	for _, address := range p.Addresses {
		if !network(address).IsValid() {
			return fmt.Errorf("addresses: %q is not an IP address, or a network such as 10.0.0.0/24", address)
		}
	}
	return nil
}

// Trusts reports whether a connection from remote, which is an address and a port, is the proxy's.
func (p Proxy) Trusts(remote string) bool {
	peer, err := netip.ParseAddrPort(remote)
	return err == nil && slices.ContainsFunc(p.Addresses, func(address string) bool { return network(address).Contains(peer.Addr().Unmap()) })
}

// network is not valid for text that is neither an address nor a network.
func network(text string) netip.Prefix {
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(address, address.BitLen())
	}
	prefix, _ := netip.ParsePrefix(text)
	return prefix
}
