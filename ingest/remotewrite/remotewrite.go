// Package remotewrite receives Prometheus's remote write, version 1.0.
package remotewrite

import (
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/snappy"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/metrics"
)

// The limits of one request, as sent and as decompressed. Prometheus sends well under 1 MiB.
const (
	MaxRequestBytes = 8 << 20
	maxDecodedBytes = 32 << 20
)

// Receiver turns requests into events. Prometheus spreads one scrape over many requests,
// so samples wait until their scrape is whole. It is safe for concurrent use.
type Receiver struct {
	mu     sync.Mutex
	mapper *metrics.Mapper
}

// NewReceiver returns a Receiver for one cluster.
func NewReceiver() *Receiver { return &Receiver{mapper: metrics.NewMapper()} }

// Write takes one request, and returns the HTTP status to answer with and, for a refusal, its reason.
// The events come from Flush.
func (r *Receiver) Write(request *http.Request, sink ingest.Sink) (status int, err error) {
	body, status, err := readBody(request)
	if err != nil {
		return status, err
	}
	all, err := decode(body, sink)
	if err != nil {
		return http.StatusBadRequest, fmt.Errorf("the body is not a WriteRequest: %w", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range all {
		if err := r.mapper.Add(s.labels, s.samples...); err != nil {
			return http.StatusServiceUnavailable, err
		}
	}
	return http.StatusNoContent, nil
}

// Flush emits the scrapes that are whole or overdue. Call it about once a second.
func (r *Receiver) Flush(now time.Time, sink ingest.Sink) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.mapper.FlushSettled(now, sink)
}

func readBody(request *http.Request) (body []byte, status int, err error) {
	_, parameters, _ := mime.ParseMediaType(request.Header.Get("Content-Type"))
	if message := parameters["proto"]; message != "" && message != "prometheus.WriteRequest" {
		return nil, http.StatusUnsupportedMediaType, errors.New("only remote write 1.0 is accepted: set protobuf_message to prometheus.WriteRequest")
	}
	if encoding := request.Header.Get("Content-Encoding"); encoding != "" && !strings.EqualFold(encoding, "snappy") {
		return nil, http.StatusUnsupportedMediaType, fmt.Errorf("the encoding is %.40q, and must be snappy", encoding)
	}
	compressed, err := io.ReadAll(io.LimitReader(request.Body, MaxRequestBytes+1))
	if err != nil {
		return nil, http.StatusBadRequest, fmt.Errorf("reading the body: %w", err)
	}
	if size, _ := snappy.DecodedLen(compressed); len(compressed) > MaxRequestBytes || size > maxDecodedBytes {
		return nil, http.StatusRequestEntityTooLarge,
			fmt.Errorf("the request is over the limit of %d MiB, or %d MiB decompressed", MaxRequestBytes>>20, maxDecodedBytes>>20)
	}
	if body, err = snappy.Decode(nil, compressed); err != nil {
		return nil, http.StatusBadRequest, fmt.Errorf("the body is not a Snappy block: %w", err)
	}
	return body, 0, nil
}
