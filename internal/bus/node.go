package bus

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// ErrRefused means that the server does not accept the node's token.
var ErrRefused = errors.New("the server refused the token: it must be a node's, and not expired or revoked")

// NodeOptions say how a node reaches a server.
type NodeOptions struct {
	// Server is the HTTP address of a server, or several with commas between them.
	Server string
	Token  string
	// TLS is for https addresses. Nil trusts the system's authorities.
	TLS *tls.Config
	Log *zap.Logger
}

// Node is a node's connection. It connects in the background, and again whenever it is cut.
type Node struct {
	conn    *nats.Conn
	js      jetstream.JetStream
	dialer  *tunnelDialer
	probing atomic.Bool
	// failing is when the present server first failed to store, or nil.
	failing atomic.Pointer[time.Time]
}

// DialNode fails only if the options are wrong: the server need not be up yet.
func DialNode(o NodeOptions) (*Node, error) {
	dialer := &tunnelDialer{token: o.Token, tls: o.TLS}
	for address := range strings.SplitSeq(o.Server, ",") {
		u, err := url.Parse(strings.TrimSpace(address))
		if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return nil, fmt.Errorf("the server's address %q must be a URL, such as https://head:8420", address)
		}
		dialer.servers = append(dialer.servers, u.JoinPath(TunnelPath))
	}
	dialer.turn.Store(rand.Uint32())
	conn, err := nats.Connect("nats://tunnel", append(reconnectOptions(cmp.Or(o.Log, zap.NewNop())),
		nats.SetCustomDialer(dialer), nats.SkipHostLookup(),
		nats.Timeout(2*requestTimeout), nats.ReconnectWait(500*time.Millisecond), nats.ReconnectJitter(2*time.Second, 2*time.Second))...)
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(conn)
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &Node{conn: conn, js: js, dialer: dialer}, nil
}

// Identity waits for the server to say whom the token stands for. A bad token gives ErrRefused at once.
func (n *Node) Identity(ctx context.Context) (who NodeIdentity, err error) {
	err = retry(ctx, func(context.Context) error {
		last := n.dialer.last.Load()
		if last == nil {
			return nats.ErrDisconnected
		}
		who = last.who
		return last.err
	})
	return who, err
}

// Publish is that of a Publisher, for events that this node took itself.
func (n *Node) Publish(ctx context.Context, events []event.Event) error {
	who, err := n.Identity(ctx)
	if err != nil {
		return err
	}
	if n.dialer.older.Load() {
		// It would count these as malformed, or mix them with the log's steps.
		events = slices.DeleteFunc(slices.Clone(events), func(e event.Event) bool {
			return e.Type == event.TypeProcesses || e.Type == event.TypeStacks || e.Source == event.SourceMetrics
		})
	}
	return Publisher{js: n.js, cluster: who.Cluster, node: who.Node, onAttempt: n.onAttempt}.Publish(ctx, events)
}

// failoverAfter is how long a node keeps trying a server that stores nothing, if it has others to go to.
const failoverAfter = 5 * time.Second

// onAttempt takes the outcome of each publish attempt, and reconnects if the server is frozen or cannot reach the store.
func (n *Node) onAttempt(began time.Time, err error) {
	switch {
	case errors.Is(err, context.Canceled):
	case err == nil || permanent(err) || !n.conn.IsConnected():
		n.failing.Store(nil)
	case len(n.dialer.servers) > 1:
		n.failing.CompareAndSwap(nil, &began)
		if since := n.failing.Load(); since != nil && time.Since(*since) > failoverAfter && n.failing.CompareAndSwap(since, nil) {
			_ = n.conn.ForceReconnect() // It fails only on a closed connection.
		}
	case errors.Is(err, context.DeadlineExceeded):
		n.redial()
	}
}

// redial pings the only server, and reconnects if there is no answer, long before TCP would notice.
// The wait is long, because thousands of nodes reconnecting at once would overwhelm a server that is merely slow.
func (n *Node) redial() {
	if !n.probing.CompareAndSwap(false, true) {
		return
	}
	go func() {
		defer n.probing.Store(false)
		if errors.Is(n.conn.FlushTimeout(3*requestTimeout), nats.ErrTimeout) && n.conn.IsConnected() {
			_ = n.conn.ForceReconnect() // It fails only on a closed connection.
		}
	}()
}

// Close ends the connection.
func (n *Node) Close() { n.conn.Close() }

// tunnelDialer tries the servers in turn.
type tunnelDialer struct {
	servers []*url.URL
	token   string
	tls     *tls.Config
	turn    atomic.Uint32
	last    atomic.Pointer[dialResult]
	// older is set while the server is of a release with no levelHeader.
	older atomic.Bool
}

type dialResult struct {
	who NodeIdentity
	err error
}

// Dial ignores the address, which is NATS's idea of where it connects.
func (d *tunnelDialer) Dial(string, string) (conn net.Conn, err error) {
	var who NodeIdentity
	for range d.servers {
		if conn, who, err = d.dial(d.servers[d.turn.Add(1)%uint32(len(d.servers))]); err == nil {
			break
		}
	}
	d.last.Store(&dialResult{who, err})
	return conn, err
}

func (d *tunnelDialer) dial(server *url.URL) (net.Conn, NodeIdentity, error) {
	plain := &net.Dialer{Timeout: requestTimeout}
	dial := plain.Dial
	if server.Scheme == "https" {
		config := cmp.Or(d.tls, &tls.Config{}).Clone()
		config.NextProtos = nil // HTTP/2 has no upgrades.
		dial = (&tls.Dialer{NetDialer: plain, Config: config}).Dial
	}
	conn, err := dial("tcp", net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), server.Scheme)))
	if err != nil {
		return nil, NodeIdentity{}, err
	}
	upgraded := &bufferedConn{Conn: conn, reader: bufio.NewReaderSize(conn, 512)}
	who, err := d.upgrade(upgraded, server)
	if err != nil {
		conn.Close()
		return nil, who, fmt.Errorf("%s: %w", server.Redacted(), err)
	}
	return upgraded, who, nil
}

func (d *tunnelDialer) upgrade(conn *bufferedConn, server *url.URL) (who NodeIdentity, err error) {
	request, err := http.NewRequest(http.MethodGet, server.String(), nil)
	if err != nil {
		return who, err
	}
	request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {tunnelProtocol}, "Authorization": {"Bearer " + d.token}}
	if err := errors.Join(conn.SetDeadline(time.Now().Add(requestTimeout)), request.Write(conn)); err != nil {
		return who, err
	}
	response, err := http.ReadResponse(conn.reader, request)
	if err != nil {
		return who, err
	}
	if response.StatusCode == http.StatusUnauthorized {
		return who, ErrRefused
	}
	if response.StatusCode != http.StatusSwitchingProtocols {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 200))
		return who, fmt.Errorf("%s: %q", response.Status, strings.TrimSpace(string(reason)))
	}
	d.older.Store(response.Header.Get(levelHeader) == "")
	cluster, clusterErr := url.QueryUnescape(response.Header.Get(clusterHeader))
	node, nodeErr := url.QueryUnescape(response.Header.Get(nodeHeader))
	return NodeIdentity{cluster, node}, errors.Join(clusterErr, nodeErr, conn.SetDeadline(time.Time{}))
}

// bufferedConn keeps what was read past the end of the HTTP response.
type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c *bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
