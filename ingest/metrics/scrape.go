package metrics

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/readings"
	"github.com/jobwatch-hpc/jobwatch/internal/hostlist"
)

// The limits of scraping.
const (
	maxPageBytes  = 64 << 20
	scrapeTimeout = 8 * time.Second
	scrapesAtOnce = 128
)

// ParseAddress reads an exporter's address: a URL, or a host and port. The path defaults to /metrics.
func ParseAddress(address string) (*url.URL, error) {
	full := address
	if !strings.Contains(address, "://") {
		full = "http://" + address
	}
	u, err := url.Parse(full)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || full != address && u.Port() == "" {
		return nil, errors.New("an exporter's address is HOST:PORT, or an http or https URL")
	}
	if u.Path == "" || u.Path == "/" {
		u.Path = "/metrics"
	}
	return u, nil
}

// ParseAddresses reads a host list of addresses, such as n[01-64]:9400.
func ParseAddresses(list string) ([]*url.URL, error) {
	// The brackets of an IPv6 address are no range.
	if u, err := ParseAddress(list); err == nil && strings.Contains(u.Hostname(), ":") {
		return []*url.URL{u}, nil
	}
	addresses, err := hostlist.Expand(list)
	if err != nil {
		return nil, err
	}
	urls := make([]*url.URL, len(addresses))
	for i, address := range addresses {
		if urls[i], err = ParseAddress(address); err != nil {
			return nil, err
		}
	}
	return urls, nil
}

// newClient goes through no proxy and follows no redirect: a node must not be able to send the service elsewhere.
func newClient() *http.Client {
	return &http.Client{
		Timeout:       scrapeTimeout,
		Transport:     &http.Transport{MaxIdleConnsPerHost: 1, IdleConnTimeout: 2 * time.Minute, DisableCompression: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// page is one exporter's address, and what is known of its series.
type page struct {
	url    *url.URL
	mapper *Mapper
}

func (p page) scrape(ctx context.Context, client *http.Client, now time.Time, sink ingest.Sink) error {
	file := p.mapper.File
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.url.String(), nil)
	if err != nil {
		return file.Errorf(0, "%w", err)
	}
	request.Header.Set("Accept", "text/plain;version=0.0.4")
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return file.Errorf(0, "the answer was %s", response.Status)
	}
	// The page is read whole first, because one that breaks off can end in half a number.
	body := bodies.Get().(*bytes.Buffer)
	defer func() { body.Reset(); bodies.Put(body) }()
	if _, err := body.ReadFrom(io.LimitReader(response.Body, maxPageBytes+1)); err != nil {
		return file.Errorf(0, "%w", err)
	}
	if body.Len() > maxPageBytes {
		return file.Errorf(0, "the page is over the limit of %d MiB", maxPageBytes>>20)
	}
	var problems ingest.Collected
	count, err := scanText(body, file, &problems, func(_ int, _ []byte, labels Labels, s Sample) error {
		return p.mapper.Add(append(labels, Label{"instance", p.url.Host}), Sample{cmp.Or(s.Millis, now.UnixMilli()), s.Value})
	})
	if err == nil && count == 0 {
		// This is some other service's page, so one error replaces a problem for each line.
		return file.Errorf(0, "%w", errNoSeries)
	}
	readings.Forward(problems, sink)
	p.mapper.Flush(sink)
	return err
}

var bodies = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// Scraper is the source of one or more exporters.
type Scraper struct {
	name   string
	pages  []page
	client *http.Client
}

// NewScraper scrapes the exporters at urls. If node is empty, each exporter's events name its own.
func NewScraper(name, node string, urls ...*url.URL) *Scraper {
	s := &Scraper{name: name, client: newClient()}
	for _, u := range urls {
		m := NewMapper()
		m.Node, m.File = node, ingest.File{Name: u.Redacted()}
		s.pages = append(s.pages, page{u, m})
	}
	return s
}

// Name is the one given to NewScraper.
func (s *Scraper) Name() string { return s.name }

// Poll scrapes every exporter. Some nodes are always down, so it fails only if none answers.
func (s *Scraper) Poll(ctx context.Context, now time.Time, sink ingest.Sink) error {
	if len(s.pages) == 1 {
		return s.pages[0].scrape(ctx, s.client, now, sink)
	}
	began := time.Now()
	var sinkInUse sync.Mutex
	errs := make([]error, len(s.pages))
	var group errgroup.Group
	group.SetLimit(scrapesAtOnce)
	for i, p := range s.pages {
		group.Go(func() error {
			// Add the time that this page waited for its turn, or its counters' rates would be skewed.
			var found ingest.Collected
			errs[i] = p.scrape(ctx, s.client, now.Add(time.Since(began)), &found)
			sinkInUse.Lock()
			defer sinkInUse.Unlock()
			readings.Forward(found, sink)
			return nil
		})
	}
	_ = group.Wait()
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if len(errs) > 0 && len(errs) == len(s.pages) {
		return fmt.Errorf("none of %d exporters answers, such as: %w", len(errs), errs[0])
	}
	for _, err := range errs {
		sink.Problem(err)
	}
	return nil
}

// Close drops the connections that are kept between scrapes.
func (s *Scraper) Close() error {
	s.client.CloseIdleConnections()
	return nil
}
