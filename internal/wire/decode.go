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

var errColumns = errors.New("its columns do not agree")

// Decode appends a batch's events to dst. They share no memory with data, and are not validated.
// After an error dst is returned as it was.
func Decode(dst []event.Event, data []byte) ([]event.Event, error) {
	b := &pb.Batch{}
	if err := proto.Unmarshal(data, b); err != nil {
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
		if uint64(detail.Index) >= uint64(len(events)) {
			return errColumns
		}
		e := &events[detail.Index]
		e.Text = string(detail.Text)
		for _, gpu := range detail.Gpus {
			e.GPUs = append(e.GPUs, string(gpu))
		}
		if len(detail.Spec) > 0 {
			if err := json.Unmarshal(detail.Spec, &e.Spec); err != nil {
				return fmt.Errorf("a job's state: %w", err)
			}
		}
		if len(detail.Command) > 0 {
			if err := json.Unmarshal(detail.Command, &e.Command); err != nil {
				return fmt.Errorf("a command: %w", err)
			}
		}
	}
	return nil
}
