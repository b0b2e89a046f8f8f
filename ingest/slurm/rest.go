package slurm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/scheduler"
)

// The API versions to try, which reach a little past Slurm 26.05.
const oldestAPI, newestAPI = 37, 48

var errNoSuchAPI = errors.New("slurmrestd serves no API version that jobwatch knows: check url and api_version")

type restClient struct {
	settings Settings
	base     string
	http     *http.Client
	// version is the last that answered.
	version string
}

func newRESTClient(s Settings) *restClient {
	// slurmrestd holds a thread for each open connection.
	transport := &http.Transport{DisableKeepAlives: true}
	c := &restClient{settings: s, base: strings.TrimRight(s.URL, "/"), version: s.APIVersion, http: &http.Client{
		Transport: transport,
		Timeout:   scheduler.Timeout,
		// A redirect would carry the token to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if u, err := url.Parse(s.URL); err == nil && u.Scheme == "unix" {
		c.base = "http://localhost"
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", u.Path)
		}
	}
	return c
}

// list searches for a version when it has none, or when an upgrade has removed the one that it had.
func (c *restClient) list(ctx context.Context) (listing scheduler.Listing, err error) {
	if c.version != "" {
		if listing, err = c.get(ctx, c.version); !errors.Is(err, errNoSuchAPI) || c.settings.APIVersion != "" {
			return listing, err
		}
	}
	for n := newestAPI; n >= oldestAPI; n-- {
		version := fmt.Sprintf("v0.0.%d", n)
		if listing, err = c.get(ctx, version); !errors.Is(err, errNoSuchAPI) {
			if err == nil {
				c.version = version
			}
			break
		}
	}
	return listing, err
}

func (c *restClient) get(ctx context.Context, version string) (listing scheduler.Listing, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.base+"/slurm/"+version+"/jobs", nil)
	if err != nil {
		return listing, err
	}
	request.Header.Set("Accept", "application/json")
	if c.settings.User != "" {
		request.Header.Set("X-SLURM-USER-NAME", c.settings.User)
	}
	if c.settings.TokenFile != "" {
		token, err := os.ReadFile(c.settings.TokenFile)
		if err != nil {
			return listing, fmt.Errorf("slurmrestd's token: %w", err)
		}
		request.Header.Set("X-SLURM-USER-TOKEN", strings.TrimPrefix(strings.TrimSpace(string(token)), "SLURM_JWT="))
	}
	response, err := c.http.Do(request)
	if err != nil {
		return listing, fmt.Errorf("slurmrestd: %w", err)
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		return readJSON(response.Body, ingest.File{Name: "slurmrestd"}, c.settings.GPUPrefix())
	case http.StatusNotFound:
		return listing, errNoSuchAPI
	case http.StatusUnauthorized, http.StatusForbidden:
		return listing, fmt.Errorf("slurmrestd answered %s: the token in token_file may have expired", response.Status)
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
	return listing, fmt.Errorf("slurmrestd answered %s: %s", response.Status, strings.Join(strings.Fields(string(body)), " "))
}
