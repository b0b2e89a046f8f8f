// Package remotewrite receives Prometheus's remote write, version 1.0.
package remotewrite

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"mime"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/snappy"
	"google.golang.org/protobuf/encoding/protowire"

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

// The field numbers of prometheus.WriteRequest and its parts. Reading them directly skips
// the series that we have no use for, which are most, without allocating.
const (
	requestSeries             = 1
	seriesLabel, seriesSample = 1, 2
)

type series struct {
	labels  metrics.Labels
	samples []metrics.Sample
}

// decode returns the request's series that the mapper reads. A bad series is a problem, and its neighbours are kept.
func decode(request []byte, sink ingest.Sink) ([]series, error) {
	var all []series
	var bad int
	var firstFault error
	err := eachField(request, func(f field) error {
		if f.number != requestSeries {
			return nil
		}
		if s, err := decodeSeries(f.bytes); err != nil {
			bad, firstFault = bad+1, cmp.Or(firstFault, err)
		} else if len(s.samples) > 0 {
			all = append(all, s)
		}
		return nil
	})
	if err == nil && bad > 0 {
		sink.Problem(fmt.Errorf("remote write: %d series left out: %w", bad, firstFault))
	}
	return all, err
}

func decodeSeries(message []byte) (s series, err error) {
	wanted, labels := false, 0
	err = eachPair(message, seriesLabel, func(name, value field) error {
		wanted, labels = wanted || string(name.bytes) == metrics.NameLabel && metrics.Reads(value.bytes), labels+1
		return nil
	})
	if err != nil || !wanted {
		return s, err
	}
	if labels > metrics.MaxLabels {
		return s, fmt.Errorf("over the limit of %d labels", metrics.MaxLabels)
	}
	s.labels = make(metrics.Labels, 0, labels)
	_ = eachPair(message, seriesLabel, func(name, value field) error {
		s.labels = append(s.labels, metrics.Label{Name: string(name.bytes), Value: string(value.bytes)})
		return nil
	})
	err = eachPair(message, seriesSample, func(value, millis field) error {
		if int64(millis.bits) <= 0 {
			return errors.New("a sample has no time")
		}
		s.samples = append(s.samples, metrics.Sample{Millis: int64(millis.bits), Value: math.Float64frombits(value.bits)})
		return nil
	})
	return s, err
}

// eachPair calls each with fields 1 and 2 of every part of a series that has the number:
// a label's name and value, or a sample's value and time.
func eachPair(series []byte, number protowire.Number, each func(first, second field) error) error {
	return eachField(series, func(part field) error {
		if part.number != number {
			return nil
		}
		var pair [2]field
		err := eachField(part.bytes, func(f field) error {
			if f.number == 1 || f.number == 2 {
				pair[f.number-1] = f
			}
			return nil
		})
		return cmp.Or(err, each(pair[0], pair[1]))
	})
}

// field is one field of a message: its bytes if it has a length, else its bits.
type field struct {
	number protowire.Number
	bytes  []byte
	bits   uint64
}

func eachField(message []byte, each func(field) error) error {
	for len(message) > 0 {
		number, kind, n := protowire.ConsumeTag(message)
		if n < 0 {
			return protowire.ParseError(n)
		}
		message = message[n:]
		f := field{number: number}
		switch kind {
		case protowire.BytesType:
			f.bytes, n = protowire.ConsumeBytes(message)
		case protowire.VarintType:
			f.bits, n = protowire.ConsumeVarint(message)
		case protowire.Fixed64Type:
			f.bits, n = protowire.ConsumeFixed64(message)
		default:
			n = protowire.ConsumeFieldValue(number, kind, message)
		}
		if n < 0 {
			return protowire.ParseError(n)
		}
		if err := each(f); err != nil {
			return err
		}
		message = message[n:]
	}
	return nil
}
