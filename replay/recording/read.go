package recording

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/wire"
)

// Reader reads one recording, a frame at a time.
type Reader struct {
	Header Header

	in       *bufio.Reader
	unpacker *zstd.Decoder
	packed   bytes.Buffer
	content  []byte
	// offset is where the current frame begins, and next where the following one does.
	offset, next int64
	events       int
	last         time.Time
}

func newReader(in io.Reader) *Reader {
	unpacker, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxFrame)) // These options are valid.
	return &Reader{in: bufio.NewReader(in), unpacker: unpacker}
}

// Open reads a recording's header. Settings that the file does not have keep their defaults.
func Open(in io.Reader) (*Reader, error) {
	r := newReader(in)
	line, err := r.in.ReadSlice('\n')
	if !recognise(line) {
		return nil, errors.New("not a recording")
	}
	version, badNumber := strconv.Atoi(string(bytes.TrimSpace(line[len(magic):])))
	if err != nil || badNumber != nil {
		return nil, r.broken(errors.New("its first line has no version"))
	}
	if version < 1 || version > formatVersion {
		return nil, fmt.Errorf("the recording has format %d, and this version of jobwatch reads 1 to %d", version, formatVersion)
	}
	r.next = int64(len(line))
	kind, err := r.frame()
	if err == nil && kind != frameHeader {
		err = errors.New("it has no header")
	}
	if err == nil {
		err = json.Unmarshal(r.content, &r.Header)
	}
	if err != nil {
		return nil, r.broken(err)
	}
	if r.Header.Settings, err = readSettings(r.content, version); err != nil {
		return nil, fmt.Errorf("the recording's settings cannot be read: %w", err)
	}
	return r, nil
}

// Events hands over the events in the order stored, until each fails. The slice is reused between
// calls. In a damaged file it hands over all before the damage, and the error says where that is.
func (r *Reader) Events(each func([]event.Event) error) error {
	var events []event.Event
	for {
		kind, err := r.frame()
		if err == nil && kind == frameEnd {
			return r.atEnd()
		}
		if err == nil {
			events, err = wire.Decode(events[:0], r.content)
		}
		for i := 0; i < len(events) && err == nil; i++ {
			err = events[i].Validate()
		}
		if err != nil {
			return r.broken(err)
		}
		r.events += len(events)
		if len(events) > 0 {
			r.last = events[len(events)-1].Time
		}
		if err := each(events); err != nil {
			return err
		}
	}
}

func (r *Reader) atEnd() error {
	if _, err := r.in.Peek(1); err == nil {
		r.offset = r.next
		return r.broken(errors.New("something follows its end"))
	}
	return nil
}

// frame reads the next frame into content.
func (r *Reader) frame() (kind byte, err error) {
	r.offset = r.next
	var prefix [framePrefix]byte
	if _, err := io.ReadFull(r.in, prefix[:]); err != nil {
		return 0, err
	}
	kind, length := prefix[0], int64(binary.BigEndian.Uint32(prefix[1:]))
	if length > maxFrame {
		return 0, fmt.Errorf("a frame is over the limit of %d MiB", maxFrame>>20)
	}
	r.packed.Reset()
	if _, err := io.CopyN(&r.packed, r.in, length); err != nil {
		return 0, err
	}
	if checksum(kind, r.packed.Bytes()) != binary.BigEndian.Uint32(prefix[5:]) {
		return 0, errors.New("a checksum is wrong")
	}
	r.next += framePrefix + length
	r.content, err = r.unpacker.DecodeAll(r.packed.Bytes(), r.content[:0])
	return kind, err
}

func (r *Reader) broken(cause error) error {
	where := fmt.Sprintf("at byte %d, after %d events", r.offset, r.events)
	if !r.last.IsZero() {
		where += " that reach " + r.last.UTC().Format(time.RFC3339)
	}
	if errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the recording is cut short %s", where)
	}
	return fmt.Errorf("the recording is damaged %s: %w", where, cause)
}

// Each reads a recording that is in memory, and returns its header.
func Each(file []byte, take func(*event.Event)) (Header, error) {
	return each(bytes.NewReader(file), take)
}

func each(in io.Reader, take func(*event.Event)) (Header, error) {
	r, err := Open(in)
	if err != nil {
		return Header{}, err
	}
	return r.Header, r.each(take)
}

func (r *Reader) each(take func(*event.Event)) error {
	return r.Events(func(events []event.Event) error {
		for i := range events {
			take(&events[i])
		}
		return nil
	})
}
