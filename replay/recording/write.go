package recording

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
	"github.com/jobwatch-hpc/jobwatch/internal/wire"
)

// frameSize is how many events a frame holds. It is also the most that damage costs before its place.
const frameSize = 2048

// Builder gathers events, compressed, until the header is known. Its zero value is empty.
type Builder struct {
	packer  *zstd.Encoder
	waiting []event.Event
	frames  []byte
	err     error
}

// Add appends an event.
func (b *Builder) Add(e event.Event) {
	b.waiting = append(b.waiting, e)
	if len(b.waiting) == frameSize {
		b.flush()
	}
}

// Size is about how many bytes the events take.
func (b *Builder) Size() int { return len(b.frames) }

func (b *Builder) flush() {
	b.frames, b.waiting = b.appendEvents(b.frames, b.waiting), b.waiting[:0]
}

// Finish returns the file. The first events, if any, go before those that were added.
func (b *Builder) Finish(h Header, first ...event.Event) ([]byte, error) {
	b.flush()
	header, err := json.Marshal(h)
	if err != nil {
		return nil, fmt.Errorf("a recording's header: %w", err)
	}
	if len(header) > maxFrame {
		return nil, fmt.Errorf("a recording's header is over the limit of %d MiB", maxFrame>>20)
	}
	file := b.appendFrame(fmt.Appendf(nil, "%s%d\n", magic, formatVersion), frameHeader, header)
	for events := range slices.Chunk(first, frameSize) {
		file = b.appendEvents(file, events)
	}
	return b.appendFrame(append(file, b.frames...), frameEnd, nil), b.err
}

func (b *Builder) appendEvents(file []byte, events []event.Event) []byte {
	batches, err := wire.Split(events, maxFrame/2)
	if err != nil {
		b.err = err
	}
	for _, batch := range batches {
		file = b.appendFrame(file, frameEvents, batch)
	}
	return file
}

func (b *Builder) appendFrame(file []byte, kind byte, content []byte) []byte {
	if b.packer == nil {
		b.packer, _ = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20), zstd.WithEncoderCRC(false)) // These options are valid.
	}
	packed := b.packer.EncodeAll(content, nil)
	file = binary.BigEndian.AppendUint32(append(file, kind), uint32(len(packed)))
	return append(binary.BigEndian.AppendUint32(file, checksum(kind, packed)), packed...)
}

func checksum(kind byte, packed []byte) uint32 {
	return crc32.Update(uint32(kind), crc32.IEEETable, packed)
}
