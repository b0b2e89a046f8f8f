// Package apiclient calls a server's API, for the commands and the agent.
package apiclient

import (
	"context"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1/jobwatchv1connect"
)

// Client calls every service of the API.
type Client struct {
	jobwatchv1connect.JobServiceClient
	jobwatchv1connect.SiteServiceClient
	jobwatchv1connect.TokenServiceClient
}

// New returns a client whose transport decides where requests go.
func New(transport http.RoundTripper) *Client {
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

// NewTransport sends each request to a server, with the token. Given several servers, separated by commas,
// it picks one that is ready and keeps to it until a request fails. A nil config trusts the system's authorities.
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
	// chosen is nil until one of several servers has said that it is ready, and again after a failure.
	chosen atomic.Pointer[url.URL]
	token  string
	next   *http.Transport
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	chosen := t.choose(r.Context())
	server := *chosen
	server.Path = strings.TrimRight(server.Path, "/") + r.URL.Path
	r = r.Clone(r.Context())
	r.URL, r.Host = &server, ""
	r.Header.Del("Authorization")
	if t.token != "" {
		r.Header.Set("Authorization", "Bearer "+t.token)
	}
	response, err := t.next.RoundTrip(r)
	if err != nil || response.StatusCode == http.StatusServiceUnavailable {
		t.chosen.CompareAndSwap(chosen, nil)
	}
	return response, err
}

// choiceTimeout is how long the servers have to say that they are ready.
const choiceTimeout = 3 * time.Second

// choose asks all the servers at once, because a frozen one takes connections and never answers.
func (t *transport) choose(ctx context.Context) *url.URL {
	if len(t.servers) == 1 {
		return t.servers[0]
	}
	if chosen := t.chosen.Load(); chosen != nil {
		return chosen
	}
	ctx, cancel := context.WithTimeout(ctx, choiceTimeout)
	defer cancel()
	answers := make(chan *url.URL, len(t.servers))
	for _, server := range t.servers {
		go func() { answers <- t.ifReady(ctx, server) }()
	}
	for range t.servers {
		if server := <-answers; server != nil {
			t.chosen.Store(server)
			return server
		}
	}
	// The request itself then finds out what is wrong.
	return t.servers[rand.N(len(t.servers))]
}

func (t *transport) ifReady(ctx context.Context, server *url.URL) *url.URL {
	probe, err := http.NewRequestWithContext(ctx, http.MethodGet, server.JoinPath("readyz").String(), nil)
	if err != nil {
		return nil
	}
	response, err := t.next.RoundTrip(probe)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil
	}
	return server
}

// An agent adds these headers to a request that it passes on from its socket.
const (
	UserHeader = "Jobwatch-User"
	UIDHeader  = "Jobwatch-Uid"
)

// Vouch marks a node's request as made for a user at its socket.
func Vouch(header http.Header, user string, uid int) {
	header.Set(UserHeader, url.QueryEscape(user))
	header.Set(UIDHeader, strconv.Itoa(uid))
}
