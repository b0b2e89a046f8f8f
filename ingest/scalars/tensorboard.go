package scalars

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"math/bits"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/trainlog"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

// A record is its length (8 bytes), the length's checksum (4), an Event message and the message's checksum (4).
const (
	headerBytes = 12
	// maxScalarRecord is the longest record that is decoded. Longer ones are graphs and images.
	maxScalarRecord = 1 << 20
)

// TensorBoard reads the scalars of an event file.
func TensorBoard(s trainlog.Settings) ingest.Format {
	return ingest.Format{
		Name:      "TensorBoard events",
		Recognise: func(head []byte) bool { return len(head) >= headerBytes && checked(head[:headerBytes]) },
		Read: func(r io.Reader, file ingest.File, sink ingest.Sink) error {
			return expectSteps(file, sink, func(emit func(event.Event)) error {
				// The best tag for the loss is known only at the end.
				found := newGathered(s)
				err := eachRecord(r, file, sink, found.takeEvent)
				columns := trainlog.NewColumns(s, file, found.names, emit)
				found.fill(columns)
				columns.Close()
				return err
			})
		},
	}
}

// checked reports whether data ends in the masked CRC-32C of the rest.
func checked(data []byte) bool {
	body := len(data) - 4
	sum := crc32.Checksum(data[:body], crc32.MakeTable(crc32.Castagnoli))
	return bits.RotateLeft32(sum, 17)+0xa282ead8 == binary.LittleEndian.Uint32(data[body:])
}

func eachRecord(r io.Reader, file ingest.File, sink ingest.Sink, each func([]byte) error) error {
	var header [headerBytes]byte
	var body bytes.Buffer
	for number, offset := 1, int64(0); ; number++ {
		fault := func(cause error) error {
			if errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF) {
				cause = errors.New("the file is cut short")
			}
			return file.Errorf(0, "record %d, at byte %d: %w", number, offset, cause)
		}
		if _, err := io.ReadFull(r, header[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fault(err)
		}
		length := int64(binary.LittleEndian.Uint64(header[:]))
		if !checked(header[:]) || length < 0 || length > 1<<40 {
			return fault(errors.New("the length is damaged"))
		}
		body.Reset()
		var into io.Writer = &body
		if length > maxScalarRecord {
			into = io.Discard
		}
		if _, err := io.CopyN(into, r, length+4); err != nil {
			return fault(err)
		}
		switch {
		case length > maxScalarRecord:
		case !checked(body.Bytes()):
			sink.Problem(fault(errors.New("the checksum is wrong")))
		default:
			if err := each(body.Bytes()[:length]); err != nil {
				sink.Problem(fault(err))
			}
		}
		offset += headerBytes + length + 4
	}
}

const (
	stepColumn = iota
	timeColumn
	noColumn = -1
)

// gathered holds the values of the tags that could matter.
type gathered struct {
	settings trainlog.Settings
	names    []string
	columns  map[string]int
	all      []scalar
}

func newGathered(s trainlog.Settings) gathered {
	return gathered{settings: s, names: []string{stepColumn: "step", timeColumn: "timestamp"}, columns: map[string]int{}}
}

type scalar struct {
	column            int
	step, time, value float64
}

// takeEvent reads Event{1: wall_time, 2: step, 5: Summary{1: Value}}.
func (s *gathered) takeEvent(message []byte) error {
	var next scalar
	var summary []byte
	err := eachField(message, func(number protowire.Number, word uint64, data []byte) {
		switch number {
		case 1:
			next.time = math.Float64frombits(word)
		case 2:
			next.step = float64(int64(word))
		case 5:
			summary = data
		}
	})
	if err != nil {
		return err
	}
	return eachField(summary, func(number protowire.Number, _ uint64, data []byte) {
		if tag, value, ok := scalarOf(data); ok && number == 1 {
			next.column, next.value = s.columnOf(tag), value
			if next.column != noColumn {
				s.all = append(s.all, next)
			}
		}
	})
}

func (s *gathered) columnOf(tag []byte) int {
	column, known := s.columns[string(tag)]
	if !known {
		column = noColumn
		// Megatron writes each scalar again, against samples and tokens in place of steps.
		if len(tag) < 1<<10 && !bytes.Contains(tag, []byte(" vs ")) && s.settings.Relevant(string(tag)) {
			column, s.names = len(s.names), append(s.names, string(tag))
		}
		s.columns[string(tag)] = column
	}
	return column
}

// scalarOf reads Value{1: tag, 2: simple_value, 8: TensorProto{1: dtype, 4: content, 5: float_val, 6: double_val}}.
func scalarOf(message []byte) (tag []byte, value float64, ok bool) {
	const float32Type, float64Type = 1, 2
	var tensor, content []byte
	var dtype uint64
	err := eachField(message, func(number protowire.Number, word uint64, data []byte) {
		switch number {
		case 1:
			tag = data
		case 2:
			dtype, content = float32Type, binary.LittleEndian.AppendUint32(nil, uint32(word))
		case 8:
			tensor = data
		}
	})
	err = errors.Join(err, eachField(tensor, func(number protowire.Number, word uint64, data []byte) {
		if number == 1 {
			dtype = word
		} else if number >= 4 && number <= 6 {
			content = data
		}
	}))
	switch {
	case err == nil && dtype == float32Type && len(content) == 4:
		return tag, float64(math.Float32frombits(binary.LittleEndian.Uint32(content))), true
	case err == nil && dtype == float64Type && len(content) == 8:
		return tag, math.Float64frombits(binary.LittleEndian.Uint64(content)), true
	}
	return nil, 0, false
}

// eachField walks a protobuf message. A field is a word or data, by its wire type.
func eachField(message []byte, each func(number protowire.Number, word uint64, data []byte)) error {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return fmt.Errorf("not a protobuf message: %w", protowire.ParseError(size))
		}
		_, _, tagSize := protowire.ConsumeTag(message)
		var word uint64
		var data []byte
		switch body := message[tagSize:size]; kind {
		case protowire.VarintType:
			word, _ = protowire.ConsumeVarint(body)
		case protowire.Fixed32Type:
			word = uint64(binary.LittleEndian.Uint32(body))
		case protowire.Fixed64Type:
			word = binary.LittleEndian.Uint64(body)
		case protowire.BytesType:
			data, _ = protowire.ConsumeBytes(body)
		}
		each(number, word, data)
		message = message[size:]
	}
	return nil
}

// fill hands over the values that have been gathered.
func (s *gathered) fill(columns *trainlog.Columns) {
	for _, one := range s.all {
		if columns.Reads(one.column) {
			columns.Set(stepColumn, one.step)
			columns.Set(timeColumn, one.time)
			columns.Set(one.column, one.value)
			columns.EndRow(true)
		}
	}
	s.all = nil
}
