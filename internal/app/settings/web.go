package settings

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"
)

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
