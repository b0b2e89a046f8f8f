package sdk

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1/jobwatchv1connect"
)

const (
	defaultSocket  = "/run/jobwatch/agent.sock"
	maxAnswerBytes = 64 << 20
)

// connection reaches an agent or a server. It uses no proxy and follows no redirect.
type connection struct {
	transport *http.Transport
	token     string
	clients   []jobwatchv1connect.JobServiceClient
	failures  atomic.Uint64
}

func dial(o Options) (*connection, error) {
	c := &connection{transport: &http.Transport{}}
	servers, socket := o.route()
	if socket != "" {
		servers = "http://localhost"
		c.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}
	} else {
		c.token = cmp.Or(o.Token, setting("JOBWATCH_TOKEN"))
		if err := c.trust(cmp.Or(o.CAFile, setting("JOBWATCH_CA_FILE"))); err != nil {
			return nil, err
		}
	}
	for url := range strings.SplitSeq(servers, ",") {
		url = strings.TrimSpace(url)
		if !strings.HasPrefix(url, "http://") && !strings.HasPrefix(url, "https://") {
			return nil, errors.New("the server's address must start with http:// or https://")
		}
		c.clients = append(c.clients, jobwatchv1connect.NewJobServiceClient(c, url, connect.WithReadMaxBytes(maxAnswerBytes)))
	}
	return c, nil
}

// route chooses the servers or a socket.
func (o Options) route() (servers, socket string) {
	if o.Socket != "" || o.Server != "" {
		return o.Server, o.Socket
	}
	servers, chosen := setting("JOBWATCH_SERVER"), setting("JOBWATCH_SOCKET")
	socket = cmp.Or(chosen, defaultSocket)
	if servers == "" {
		return "", socket
	}
	if _, err := os.Stat(socket); err != nil || chosen == "" && cmp.Or(o.Token, setting("JOBWATCH_TOKEN")) != "" {
		return servers, ""
	}
	return "", socket
}

func (c *connection) trust(caFile string) error {
	if caFile == "" {
		return nil
	}
	pem, err := os.ReadFile(caFile)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return fmt.Errorf("%s holds no PEM certificate", caFile)
	}
	c.transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	return nil
}

// client moves on to the next server each time that one cannot be reached.
func (c *connection) client() jobwatchv1connect.JobServiceClient {
	return c.clients[c.failures.Load()%uint64(len(c.clients))]
}

// Do makes the connection a [connect.HTTPClient].
func (c *connection) Do(request *http.Request) (*http.Response, error) {
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		c.failures.Add(1)
	}
	return response, err
}

// rejected reports whether the service itself said that it would never take the request.
func rejected(err error) bool {
	code := connect.CodeOf(err)
	return connect.IsWireError(err) && (code == connect.CodeInvalidArgument || code == connect.CodePermissionDenied)
}
