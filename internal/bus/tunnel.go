package bus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/time/rate"
)

// TunnelPath is where a server's HTTP address turns a node's connection into one to NATS.
const TunnelPath = "/bus"

const (
	tunnelProtocol = "jobwatch-nats"
	clusterHeader  = "Jobwatch-Cluster"
	nodeHeader     = "Jobwatch-Node"

	// A node that sends more than nodeBytesPerSecond is slowed down.
	nodeBytesPerSecond = 4 << 20
	// recheckEvery is how long a connection outlives its token.
	recheckEvery = 30 * time.Second
)

// ServeHTTP answers on TunnelPath.
func (b *Bus) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	who, err := b.door.identify(token)
	switch {
	case errors.Is(err, errNotReady) || !b.Connected():
		http.Error(w, "the server cannot store events now", http.StatusServiceUnavailable)
		return
	case err != nil:
		http.Error(w, "a valid node's token is needed", http.StatusUnauthorized)
		return
	case !strings.EqualFold(r.Header.Get("Upgrade"), tunnelProtocol):
		http.Error(w, "a proxy in front of jobwatch must pass the Upgrade header on", http.StatusUpgradeRequired)
		return
	}
	inner, err := b.door.server.InProcessConn()
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	outer, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		inner.Close()
		http.Error(w, "the connection cannot be upgraded", http.StatusHTTPVersionNotSupported)
		return
	}
	// A connection that has already failed ends the splice at its first read.
	_ = outer.SetDeadline(time.Time{})
	fmt.Fprintf(outer, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n%s: %s\r\n%s: %s\r\n\r\n",
		tunnelProtocol, clusterHeader, url.QueryEscape(who.Cluster), nodeHeader, url.QueryEscape(who.Node))

	// Returning lets go of the request's buffers, which count when there are thousands of nodes.
	limit, checked := rate.NewLimiter(nodeBytesPerSecond, 4*nodeBytesPerSecond), time.Now()
	go splice(outer, inner, 256, func(int) bool { return true })
	go splice(inner, outer, 4<<10, func(n int) bool {
		if time.Since(checked) > min(recheckEvery, 3*b.leaseTTL) {
			if _, err := b.door.identify(token); err != nil {
				return false
			}
			checked = time.Now()
		}
		return limit.WaitN(context.Background(), n) == nil
	})
}

// splice copies for as long as both ends are open and each piece is allowed.
func splice(to io.WriteCloser, from net.Conn, bufferBytes int, allow func(n int) bool) {
	defer to.Close()
	defer from.Close()
	buffer := make([]byte, bufferBytes)
	for {
		n, err := from.Read(buffer)
		if err != nil || !allow(n) {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
