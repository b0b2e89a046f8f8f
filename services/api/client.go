package api

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1/jobwatchv1connect"
)

// Client calls every service of the API.
type Client struct {
	jobwatchv1connect.JobServiceClient
	jobwatchv1connect.SiteServiceClient
	jobwatchv1connect.TokenServiceClient
}

// NewClient returns a client whose transport decides where requests go.
func NewClient(transport http.RoundTripper) *Client {
	const anywhere = "http://jobwatch"
	client := &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return &Client{
		jobwatchv1connect.NewJobServiceClient(client, anywhere),
		jobwatchv1connect.NewSiteServiceClient(client, anywhere),
		jobwatchv1connect.NewTokenServiceClient(client, anywhere),
	}
}

// NewTransport sends each request to a server, with the token. Of several servers, which have
// commas between them, it keeps to one until a request fails. A nil config trusts the system's authorities.
func NewTransport(servers, token string, config *tls.Config) (http.RoundTripper, error) {
	t := &transport{token: token, next: http.DefaultTransport.(*http.Transport).Clone()}
	t.next.TLSClientConfig = config.Clone()
	for address := range strings.SplitSeq(servers, ",") {
		u, err := url.Parse(strings.TrimSpace(address))
		if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return nil, fmt.Errorf("the server's address %q must be a URL, such as https://head:8420", address)
		}
		t.servers = append(t.servers, u)
	}
	return t, nil
}

type transport struct {
	servers []*url.URL
	turn    atomic.Uint32
	token   string
	next    *http.Transport
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	turn := t.turn.Load()
	server := *t.servers[turn%uint32(len(t.servers))]
	server.Path = strings.TrimRight(server.Path, "/") + r.URL.Path
	r = r.Clone(r.Context())
	r.URL, r.Host = &server, ""
	r.Header.Del("Authorization")
	if t.token != "" {
		r.Header.Set("Authorization", "Bearer "+t.token)
	}
	response, err := t.next.RoundTrip(r)
	if err != nil && r.Context().Err() == nil {
		t.turn.CompareAndSwap(turn, turn+1)
	}
	return response, err
}
