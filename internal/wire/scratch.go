package wire

import (
	"math"
	"reflect"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	pb "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

// scratch is a batch whose columns keep their memory from one message to the next. The protobuf library makes
// each anew, which was most of what a server allocated to decode.
type scratch struct {
	batch pb.Batch
	// columns are by field number.
	columns [128]column
	used    []column
}

// column is a packed field of a scratch batch.
type column interface {
	// add appends the field's entries, and reports whether they were well formed.
	add(packed []byte) bool
	// release keeps the memory for the next message.
	release()
}

type packedColumn[T any] struct {
	field   *[]T
	spare   []T
	consume func([]byte) (uint64, int)
	convert func(uint64) T
}

func (c *packedColumn[T]) add(packed []byte) bool {
	entries := *c.field
	if entries == nil {
		entries = c.spare[:0]
	}
	for len(packed) > 0 {
		entry, n := c.consume(packed)
		if n < 0 {
			return false
		}
		entries, packed = append(entries, c.convert(entry)), packed[n:]
	}
	*c.field = entries
	return true
}

func (c *packedColumn[T]) release() { c.spare = *c.field }

var scratches = sync.Pool{New: func() any {
	s := &scratch{}
	for field, value := range reflect.ValueOf(&s.batch).Elem().Fields() {
		// The tag is like "zigzag64,16,rep,packed,name=times".
		encoding, rest, _ := strings.Cut(field.Tag.Get("protobuf"), ",")
		digits, _, _ := strings.Cut(rest, ",")
		number, err := strconv.Atoi(digits)
		if err != nil || number >= len(s.columns) {
			continue
		}
		switch field := value.Addr().Interface(); encoding {
		case "varint":
			s.columns[number] = columnOf(field, protowire.ConsumeVarint, func(n uint64) uint32 { return uint32(n) })
		case "zigzag64":
			s.columns[number] = columnOf(field, protowire.ConsumeVarint, protowire.DecodeZigZag)
		case "fixed64":
			s.columns[number] = columnOf(field, protowire.ConsumeFixed64, math.Float64frombits)
		}
	}
	return s
}}

// columnOf gives nil for a field of another type, which is left to the library.
func columnOf[T any](field any, consume func([]byte) (uint64, int), convert func(uint64) T) column {
	if list, ok := field.(*[]T); ok {
		return &packedColumn[T]{field: list, consume: consume, convert: convert}
	}
	return nil
}

// unmarshal does what proto.Unmarshal does. The batch is valid until the next call.
func (s *scratch) unmarshal(data []byte) error {
	for _, c := range s.used {
		c.release()
	}
	s.used = s.used[:0]
	s.batch.Reset()
	for len(data) > 0 {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return protowire.ParseError(size)
		}
		field := data[:size]
		data = data[size:]
		if kind == protowire.BytesType && int(number) < len(s.columns) && s.columns[number] != nil {
			_, _, tag := protowire.ConsumeTag(field)
			if packed, _ := protowire.ConsumeBytes(field[tag:]); s.columns[number].add(packed) {
				s.used = append(s.used, s.columns[number])
				continue
			}
		}
		if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(field, &s.batch); err != nil {
			return err
		}
	}
	return nil
}
