package remotewrite

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/metrics"
)

// The field numbers of prometheus.WriteRequest and its parts. Reading them directly skips
// the series that we have no use for, which are most, without allocating.
const (
	requestSeries             = 1
	seriesLabel, seriesSample = 1, 2
	labelName, labelValue     = 1, 2
	sampleValue, sampleMillis = 1, 2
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
	err = eachLabel(message, func(name, value []byte) {
		wanted, labels = wanted || string(name) == metrics.NameLabel && metrics.Reads(value), labels+1
	})
	if err != nil || !wanted {
		return s, err
	}
	if labels > metrics.MaxLabels {
		return s, fmt.Errorf("over the limit of %d labels", metrics.MaxLabels)
	}
	s.labels = make(metrics.Labels, 0, labels)
	_ = eachLabel(message, func(name, value []byte) {
		s.labels = append(s.labels, metrics.Label{Name: string(name), Value: string(value)})
	})
	err = eachField(message, func(f field) error {
		if f.number != seriesSample {
			return nil
		}
		sample, err := decodeSample(f.bytes)
		s.samples = append(s.samples, sample)
		return err
	})
	return s, err
}

func eachLabel(series []byte, each func(name, value []byte)) error {
	return eachField(series, func(label field) error {
		if label.number != seriesLabel {
			return nil
		}
		var name, value []byte
		err := eachField(label.bytes, func(f field) error {
			switch f.number {
			case labelName:
				name = f.bytes
			case labelValue:
				value = f.bytes
			}
			return nil
		})
		each(name, value)
		return err
	})
}

func decodeSample(message []byte) (s metrics.Sample, err error) {
	err = eachField(message, func(f field) error {
		switch f.number {
		case sampleValue:
			s.Value = math.Float64frombits(f.bits)
		case sampleMillis:
			s.Millis = int64(f.bits)
		}
		return nil
	})
	if err == nil && s.Millis <= 0 {
		err = errors.New("a sample has no time")
	}
	return s, err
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
