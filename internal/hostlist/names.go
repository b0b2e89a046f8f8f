package hostlist

import (
	"net/netip"
	"strings"
)

// Short drops a host name's domain. An address stays whole.
func Short(host string) string {
	dot := strings.IndexByte(host, '.')
	if dot < 0 {
		return host
	}
	if last := host[len(host)-1]; last >= '0' && last <= '9' {
		if _, err := netip.ParseAddr(host); err == nil {
			return host
		}
	}
	return host[:dot]
}

// Alike reports whether two names are equal, or one is the other without its domain. n1.east and n1.west are not alike.
func Alike(a, b string) bool {
	return a == b || a != "" && b != "" && (Short(a) == b || Short(b) == a)
}
