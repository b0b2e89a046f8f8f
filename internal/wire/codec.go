package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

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
	// The size says how many parts it takes, which spares encoding halves that are still too large.
	parts := max(2, len(batch)*9/8/limit+1)
	var batches [][]byte
	var errs []error
	for part := range slices.Chunk(events, min((len(events)+parts-1)/parts, MaxEvents/8)) {
		some, err := Split(part, limit)
		batches, errs = append(batches, some...), append(errs, err)
	}
	return batches, errors.Join(errs...)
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
		if e.Text != "" || len(e.GPUs) > 0 || e.Spec != nil || e.Command != nil || e.Processes != nil || e.NodeStatus != nil || e.Collective != nil ||
			len(e.Metrics) > 0 || e.Alert != nil {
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
	for _, m := range e.Metrics {
		detail.MetricNames, detail.MetricValues = append(detail.MetricNames, []byte(m.Name)), append(detail.MetricValues, m.Number)
	}
	return detail, errors.Join(
		pack(&detail.Spec, e.Spec), pack(&detail.Command, e.Command), pack(&detail.Processes, e.Processes), pack(&detail.NodeStatus, e.NodeStatus),
		pack(&detail.Collective, e.Collective), pack(&detail.Alert, e.Alert),
	)
}

func pack[T any](into *[]byte, part *T) (err error) {
	if part != nil {
		*into, err = json.Marshal(part)
	}
	return err
}

func unpack[T any](into **T, data []byte, what string) error {
	if len(data) == 0 {
		return nil
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

var errColumns = errors.New("its columns do not agree")

// Decode appends a batch's events to dst. They share no memory with data, and are not validated.
// After an error dst is returned as it was.
func Decode(dst []event.Event, data []byte) ([]event.Event, error) {
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	b := &s.batch
	if err := s.unmarshal(data); err != nil {
		return dst, fmt.Errorf("not a batch of events: %w", err)
	}
	if b.Version != formatVersion {
		return dst, fmt.Errorf("a batch of version %d, where this jobwatch reads version %d", b.Version, formatVersion)
	}
	if len(b.Types) > MaxEvents {
		return dst, fmt.Errorf("%d events is over the limit of %d in a batch", len(b.Types), MaxEvents)
	}
	all := slices.Grow(dst, len(b.Types))[:len(dst)+len(b.Types)]
	events := all[len(dst):]
	clear(events)
	for _, decode := range [...]func(*pb.Batch, []event.Event) error{decodeNames, decodeNumbers, decodeValues, decodeDetails} {
		if err := decode(b, events); err != nil {
			return dst, fmt.Errorf("a damaged batch: %w", err)
		}
	}
	return all, nil
}

func fits[T any](column []T, events []event.Event) bool {
	return len(column) == 0 || len(column) == len(events)
}

func decodeNames(b *pb.Batch, events []event.Event) error {
	rest := string(b.Names)
	names := make([]string, 1, len(b.NameLengths)+1)
	for _, length := range b.NameLengths {
		if uint64(length) > uint64(len(rest)) {
			return errColumns
		}
		names, rest = append(names, rest[:length]), rest[length:]
	}
	for _, c := range nameColumns(b) {
		if !fits(*c.column, events) {
			return errColumns
		}
		for i, number := range *c.column {
			if uint64(number) >= uint64(len(names)) {
				return errColumns
			}
			*c.field(&events[i]) = names[number]
		}
	}
	return nil
}

func decodeNumbers(b *pb.Batch, events []event.Event) error {
	for _, c := range numberColumns(b) {
		if !fits(*c.column, events) {
			return errColumns
		}
		var n int64
		for i, difference := range *c.column {
			n += difference
			c.set(&events[i], n)
		}
	}
	if b.Sent != nil {
		sent := time.Unix(0, *b.Sent).UTC()
		for i := range events {
			events[i].Sent = sent
		}
	}
	return nil
}

func decodeValues(b *pb.Batch, events []event.Event) error {
	if !fits(b.ValueCounts, events) || len(b.Signals) != len(b.Values) {
		return errColumns
	}
	values := make(event.Values, len(b.Values))
	for i, signal := range b.Signals {
		if signal > math.MaxUint16 {
			return fmt.Errorf("signal number %d is out of range", signal)
		}
		values[i] = event.Value{Signal: event.Signal(signal), Number: b.Values[i]}
	}
	for i, count := range b.ValueCounts {
		if uint64(count) > uint64(len(values)) {
			return errColumns
		}
		if count > 0 {
			events[i].Values, values = values[:count:count], values[count:]
		}
	}
	if len(values) > 0 {
		return errColumns
	}
	return nil
}

func decodeDetails(b *pb.Batch, events []event.Event) error {
	for _, detail := range b.Details {
		if uint64(detail.Index) >= uint64(len(events)) || len(detail.MetricNames) != len(detail.MetricValues) {
			return errColumns
		}
		e := &events[detail.Index]
		e.Text = string(detail.Text)
		for i, name := range detail.MetricNames {
			e.Metrics = append(e.Metrics, event.Metric{Name: string(name), Number: detail.MetricValues[i]})
		}
		for _, gpu := range detail.Gpus {
			e.GPUs = append(e.GPUs, string(gpu))
		}
		if err := errors.Join(
			unpack(&e.Spec, detail.Spec, "a job's state"), unpack(&e.Command, detail.Command, "a command"),
			unpack(&e.Processes, detail.Processes, "a job's processes"), unpack(&e.NodeStatus, detail.NodeStatus, "a node's state"),
			unpack(&e.Collective, detail.Collective, "a rank's collective"), unpack(&e.Alert, detail.Alert, "an alert"),
		); err != nil {
			return err
		}
	}
	return nil
}
