package wire

import (
	"encoding/json"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	pb "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

// Split encodes the events, in order, as batches of at most limit bytes. An event that fits in no
// batch is left out and named in the error, and the batches hold its neighbours.
func Split(events []event.Event, limit int) ([][]byte, error) {
	if len(events) == 0 {
		return nil, nil
	}
	batch, err := Encode(events)
	if err == nil && len(batch) <= limit {
		return [][]byte{batch}, nil
	}
	if len(events) == 1 {
		if err == nil {
			err = fmt.Errorf("%d bytes is over the limit of %d", len(batch), limit)
		}
		return nil, fmt.Errorf("%s event (job %.40q, node %.40q): %w", events[0].Type, events[0].Job, events[0].Node, err)
	}
	first, firstErr := Split(events[:len(events)/2], limit)
	second, secondErr := Split(events[len(events)/2:], limit)
	return append(first, second...), errors.Join(firstErr, secondErr)
}

// Encode writes up to MaxEvents events as one batch. Equal events give equal bytes.
func Encode(events []event.Event) ([]byte, error) {
	if len(events) > MaxEvents {
		return nil, fmt.Errorf("%d events is over the limit of %d in a batch", len(events), MaxEvents)
	}
	b := &pb.Batch{Version: formatVersion, Types: make([]uint32, len(events))}
	encodeNames(b, events)
	for _, c := range numberColumns(b) {
		var last int64
		for i := range events {
			n := c.get(&events[i])
			put(c.column, len(events), i, n-last)
			last = n
		}
	}
	for i := range events {
		e := &events[i]
		put(&b.ValueCounts, len(events), i, uint32(len(e.Values)))
		for _, v := range e.Values {
			b.Signals, b.Values = append(b.Signals, uint32(v.Signal)), append(b.Values, v.Number)
		}
		if e.Text != "" || len(e.GPUs) > 0 || e.Spec != nil || e.Command != nil {
			detail, err := encodeDetail(i, e)
			if err != nil {
				return nil, err
			}
			b.Details = append(b.Details, detail)
		}
	}
	return proto.Marshal(b)
}

// put sets entry i of a column. The column is allocated at its first entry that is not zero, so an unused one costs nothing.
func put[T uint32 | int64](column *[]T, length, i int, entry T) {
	if entry == 0 {
		return
	}
	if *column == nil {
		*column = make([]T, length)
	}
	(*column)[i] = entry
}

func encodeNames(b *pb.Batch, events []event.Event) {
	numbers := map[string]uint32{"": 0}
	for _, c := range nameColumns(b) {
		var last string
		var number uint32
		for i := range events {
			if name := *c.field(&events[i]); name != last {
				var known bool
				number, known = numbers[name]
				if !known {
					number = uint32(len(numbers))
					numbers[name] = number
					b.Names, b.NameLengths = append(b.Names, name...), append(b.NameLengths, uint32(len(name)))
				}
				last = name
			}
			put(c.column, len(events), i, number)
		}
	}
}

func encodeDetail(index int, e *event.Event) (*pb.BatchDetail, error) {
	detail := &pb.BatchDetail{Index: uint32(index), Text: []byte(e.Text)}
	for _, gpu := range e.GPUs {
		detail.Gpus = append(detail.Gpus, []byte(gpu))
	}
	var specErr, commandErr error
	if e.Spec != nil {
		detail.Spec, specErr = json.Marshal(e.Spec)
	}
	if e.Command != nil {
		detail.Command, commandErr = json.Marshal(e.Command)
	}
	return detail, errors.Join(specErr, commandErr)
}
